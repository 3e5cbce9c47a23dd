"""A service's Prometheus endpoint."""

from collections.abc import Iterable

from prometheus_client import Counter, disable_created_metrics, start_http_server

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.transport import Credentials, split_address, validate_address

HEARTBEAT_METRIC = "foxfleet_learner_heartbeat_timestamp_seconds"


def initialize_labels(counter: Counter, label_values: Iterable[str]) -> Counter:
    """Export `counter` as 0 for each of `label_values`, because Prometheus misses a new series' first increase."""
    for value in label_values:
        counter.labels(value)
    return counter


def serve_metrics(address: str, credentials: Credentials | None) -> str:
    """Serve /metrics on `address`, and return the bound address. With `credentials`, require mutual TLS."""
    validate_address(address, credentials)
    host, port = split_address(address)
    disable_created_metrics()
    try:
        if credentials is None:
            server, _ = start_http_server(port, host)
        else:
            credentials = credentials.for_metrics
            server, _ = start_http_server(
                port,
                host,
                certfile=str(credentials.certificate),
                keyfile=str(credentials.key),
                client_cafile=str(credentials.authority),
                client_auth_required=True,
            )
            # Run the TLS handshake on the connection's thread, or an idle client would block all scrapes and probes.
            server.socket.do_handshake_on_connect = False  # type: ignore[attr-defined]
            server.handle_error = lambda *_: None  # type: ignore[method-assign]
    except OSError as error:
        raise FoxfleetError(f"cannot serve metrics on {address}: {error.strerror}") from None
    return f"{address.rpartition(':')[0]}:{server.server_port}"
