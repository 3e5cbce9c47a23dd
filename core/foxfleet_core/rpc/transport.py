"""gRPC servers and channels. Without credentials they stay on this machine."""

import ipaddress
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.memory import format_bytes

PROTOCOL = 2
MAX_MESSAGE_BYTES = 256 * 2**20
MAX_PAYLOAD_BYTES = MAX_MESSAGE_BYTES // 2
MAX_CALL_BYTES = 2 * MAX_MESSAGE_BYTES
# Every service of a deployment holds the same certificate, under this name, so addresses can change freely.
CERTIFICATE_NAME = "foxfleet"

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Pings turn a suspended or partitioned peer into a closed stream.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Channels to one address otherwise share a connection, and with it the delay before the next attempt.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.so_reuseport", 0),
    ("grpc.enable_http_proxy", 0),
]


@dataclass(frozen=True)
class Credentials:
    """A directory with ca.crt, tls.crt and tls.key, for mutual TLS."""

    directory: Path

    def __post_init__(self) -> None:
        for path in (self.authority, self.certificate, self.key):
            if not path.is_file():
                raise FoxfleetError(f"{path} is missing; `foxfleet credentials DIRECTORY` creates credentials")

    @property
    def authority(self) -> Path:
        return self.directory / "ca.crt"

    @property
    def certificate(self) -> Path:
        return self.directory / "tls.crt"

    @property
    def key(self) -> Path:
        return self.directory / "tls.key"

    @property
    def for_metrics(self) -> Credentials:
        """Those in the subdirectory `metrics`, if it exists. Runs that share them cannot call each other's services."""
        return Credentials(path) if (path := self.directory / "metrics").is_dir() else self


def validate_payload_size(subject: str, size: int) -> None:
    """Reject `size` bytes that must travel in one message and cannot. `subject` names them in the error."""
    if size > MAX_PAYLOAD_BYTES:
        raise FoxfleetError(f"{subject} takes {format_bytes(size)}; the limit is {format_bytes(MAX_PAYLOAD_BYTES)}")


def validate_address(address: str, credentials: Credentials | None) -> None:
    """Reject an `address` other than loopback or a Unix socket, unless there are `credentials`."""
    if address.startswith("unix:"):
        return
    host, port = split_address(address)
    if credentials is None and host != "localhost" and not _is_loopback(host):
        raise FoxfleetError(
            f"{host}:{port} is not a loopback address, so it needs --credentials; `foxfleet credentials` creates them"
        )


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise FoxfleetError(f"{address!r} is not an address; write HOST:PORT")
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Server:
    """A bound server with health checks and reflection. Add a servicer to `grpc`, then call `start`."""

    def __init__(self, service: str, address: str, credentials: Credentials | None, *, threads: int) -> None:
        validate_address(address, credentials)
        self._service = service
        self.grpc = grpc.server(ThreadPoolExecutor(threads), options=_OPTIONS, maximum_concurrent_rpcs=threads)
        self._health = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        reflection.enable_server_reflection([service, health.SERVICE_NAME, reflection.SERVICE_NAME], self.grpc)
        try:
            if credentials is None:
                port = self.grpc.add_insecure_port(address)
            else:
                pair = credentials.key.read_bytes(), credentials.certificate.read_bytes()
                tls = grpc.ssl_server_credentials([pair], credentials.authority.read_bytes(), require_client_auth=True)
                port = self.grpc.add_secure_port(address, tls)
        except RuntimeError:
            raise FoxfleetError(f"cannot listen on {address}: the address is in use or is not local") from None
        self.address = address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"

    def start(self) -> None:
        self._health.set(self._service, health_pb2.HealthCheckResponse.SERVING)
        self.grpc.start()

    def stop(self, grace_seconds: float) -> None:
        self._health.enter_graceful_shutdown()
        self.grpc.stop(grace_seconds).wait()


def open_channel(address: str, credentials: Credentials | None) -> grpc.Channel:
    validate_address(address, credentials)
    if credentials is None:
        return grpc.insecure_channel(address, _OPTIONS)
    tls = grpc.ssl_channel_credentials(
        credentials.authority.read_bytes(), credentials.key.read_bytes(), credentials.certificate.read_bytes()
    )
    return grpc.secure_channel(address, tls, [*_OPTIONS, ("grpc.ssl_target_name_override", CERTIFICATE_NAME)])
