"""A pod's liveness probe. The kubelet's HTTP probes cannot present a client certificate."""

import ssl
import time
from http.client import HTTPException, HTTPSConnection

from prometheus_client.parser import text_string_to_metric_families

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.monitoring import HEARTBEAT_METRIC
from foxfleet_core.rpc.transport import Credentials

HEARTBEAT_TIMEOUT_SECONDS = 600
_RESPONSE_TIMEOUT_SECONDS = 15


def check_liveness(port: int, credentials: Credentials) -> None:
    """Raise unless the service on local `port` responds and, if it is a learner, its heartbeat is recent."""
    credentials = credentials.for_metrics
    context = ssl.create_default_context(cafile=credentials.authority)
    context.load_cert_chain(credentials.certificate, credentials.key)
    context.check_hostname = False
    connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=_RESPONSE_TIMEOUT_SECONDS)
    try:
        connection.request("GET", f"/metrics?name[]={HEARTBEAT_METRIC}")
        text = connection.getresponse().read().decode()
    except (OSError, HTTPException) as error:
        raise FoxfleetError(f"the service on port {port} does not respond: {error}") from None
    for family in text_string_to_metric_families(text):
        if (heartbeat_age := time.time() - family.samples[0].value) > HEARTBEAT_TIMEOUT_SECONDS:
            raise FoxfleetError(f"the learner's main loop has stalled: no heartbeat for {heartbeat_age:.0f} s")
