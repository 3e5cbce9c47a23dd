"""A client for the objects in one Kubernetes namespace."""

import json
import ssl
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from foxfleet.cluster.names import validate_namespace_name
from foxfleet_core.errors import FoxfleetError

try:
    from kubernetes import client, config
    from kubernetes.stream import stream, ws_client
    from kubernetes.utils import parse_quantity as parse_quantity
    from urllib3.exceptions import HTTPError
    from urllib3.util import create_urllib3_context
    from websocket import ABNF, WebSocketConnectionClosedException, WebSocketException
    from yaml import YAMLError  # type: ignore[import-untyped]
except ModuleNotFoundError:
    raise FoxfleetError(
        'this command requires the `cluster` extra: run `pip install ".[cluster]"` in a clone of foxfleet'
    ) from None

type Manifest = dict[str, Any]

_API_GROUPS = {
    "Deployment": "apis/apps/v1",
    "StatefulSet": "apis/apps/v1",
    "Job": "apis/batch/v1",
    "NetworkPolicy": "apis/networking.k8s.io/v1",
}
_REQUEST_TIMEOUT_SECONDS = 30
STREAM_TIMEOUT_SECONDS: float = 120


class NotFoundError(FoxfleetError):
    """The requested object does not exist."""


class NamespaceClient:
    """Accesses the namespace `name`. Without `kubeconfig`, uses the pod's service account or kubectl's default."""

    def __init__(self, name: str, kubeconfig: Path | None = None, context: str | None = None) -> None:
        validate_namespace_name(name)
        self.name, configuration = name, client.Configuration()
        try:
            if kubeconfig or context or not Path(config.incluster_config.SERVICE_TOKEN_FILENAME).exists():
                config.load_kube_config(kubeconfig and str(kubeconfig), context, configuration)
            else:
                config.load_incluster_config(configuration)
        except (config.ConfigException, YAMLError, OSError, TypeError) as error:
            raise FoxfleetError(f"cannot load {kubeconfig or 'the default kubeconfig'}: {error}") from None
        self.api = client.ApiClient(configuration)
        # Strict X.509 checking, the default since Python 3.13, rejects the CA of older clusters that kubectl accepts.
        # The certificate chain and the host name are still verified.
        ssl_context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
        ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not configuration.ssl_ca_cert:
            ssl_context.load_default_certs()
        self.api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = ssl_context

    def get_object(self, kind: str, name: str) -> Manifest:
        return self._send_request("GET", kind, name)

    def list_objects(self, kind: str, selector: str = "", *, fields: str = "") -> list[Manifest]:
        """Return the objects of `kind` that match the label `selector` and the field selector `fields`."""
        return self._send_request("GET", kind, labelSelector=selector, fieldSelector=fields)["items"]

    def create_object(self, manifest: Manifest) -> Manifest:
        return self._send_request("POST", manifest["kind"], body=manifest)

    def patch_object(self, kind: str, name: str, patch: Manifest) -> None:
        """Apply the strategic merge `patch`. `name` may end in a subresource, such as `actor/scale`."""
        self._send_request("PATCH", kind, name, body=patch)

    def delete_object(self, kind: str, name: str) -> None:
        """Delete the object `name`, if it exists, without waiting for its pods to exit."""
        with suppress(NotFoundError):
            self._send_request("DELETE", kind, name)

    def _send_request(
        self, method: str, kind: str, name: str = "", *, body: Manifest | None = None, **query: str
    ) -> Manifest:
        """Return the response's JSON. The library's typed models would drop the fields that they do not know."""
        resource = f"{kind.lower()}s".replace("policys", "policies")
        path = f"/{_API_GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{resource}/{name}".removesuffix("/")
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        with self._translate_errors():
            request = self.api.param_serialize(
                method,
                path,
                query_params=[(key, value) for key, value in query.items() if value],
                header_params={"Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self.api.call_api(*request, _request_timeout=_REQUEST_TIMEOUT_SECONDS)
            content = response.read()
            if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
                raise client.ApiException(response.status, response.reason, body=content)
        return json.loads(content)

    def stream_command(self, pod: str, command: list[str]) -> Generator[bytes]:
        """Run `command` in `pod` and yield its stdout in chunks. Raise at the end unless it exited with status 0."""
        output = {ws_client.STDERR_CHANNEL: bytearray(), ws_client.ERROR_CHANNEL: bytearray()}
        with self._translate_errors():
            options = {"stdout": True, "stderr": True, "binary": True, "_preload_content": False}
            connect = client.CoreV1Api(self.api).connect_get_namespaced_pod_exec
            session = stream(connect, pod, self.name, command=command, **options)
            # WSClient's read methods take quadratic time and retain all output, so this reads its socket directly.
            with closing(session), suppress(WebSocketConnectionClosedException, ConnectionError):
                session.sock.settimeout(STREAM_TIMEOUT_SECONDS)
                while (message := session.sock.recv_data())[0] != ABNF.OPCODE_CLOSE:
                    channel, payload = int.from_bytes(message[1][:1]), message[1][1:]
                    if channel == ws_client.STDOUT_CHANNEL:
                        yield payload
                    elif channel in output:
                        output[channel] += payload
        result = json.loads(output[ws_client.ERROR_CHANNEL] or "{}")
        if result.get("status") != "Success":
            stderr = output[ws_client.STDERR_CHANNEL].decode(errors="replace").strip().removeprefix("error: ")
            raise FoxfleetError(stderr or result.get("message") or f"the connection to pod {pod} was lost")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise NotFoundError(
                    f"namespace {self.name} has no complete foxfleet run: {_get_error_message(error)}"
                ) from None
            raise FoxfleetError(f"Kubernetes rejected the request: {_get_error_message(error)}") from None
        except (HTTPError, WebSocketException) as error:
            raise FoxfleetError(f"cannot reach Kubernetes at {self.api.configuration.host}: {error}") from None


def _get_error_message(error: Any) -> str:
    """Return the message in the JSON body of `error`, or its HTTP status if a proxy sent another format."""
    try:
        return json.loads(error.body)["message"]
    except ValueError, TypeError, KeyError:
        return f"{error.status} {error.reason}"
