"""Service behaviour that Kubernetes relies on: `--stay`, the final status, and authenticated metrics."""

import socket
import ssl
from contextlib import ExitStack, contextmanager
from http.client import HTTPSConnection

import pytest

from foxfleet_core.monitoring import serve_metrics
from foxfleet_core.rpc.certificates import create_credentials
from foxfleet_core.rpc.transport import Credentials, open_channel, split_address
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc
from support.factories import SMALL
from support.processes import format_set_options, read_summary, start_foxfleet, wait_until


@contextmanager
def start_persistent_learner(run_directory, assignments, listen="127.0.0.1:0"):
    """Yield a `--stay` learner's process, its address, and a function that returns its status."""
    config = format_set_options(f"{SMALL} env=matrix explore=none {assignments}")
    with start_foxfleet("learner", "--stay", "--out", run_directory, "--listen", listen, *config) as learner:
        address = wait_until(lambda: learner.stdout.readline().partition("listening on ")[2].strip())
        with open_channel(address, None) as channel:
            yield learner, address, lambda: learner_pb2_grpc.LearnerStub(channel).GetStatus(pb.StatusRequest())


@pytest.mark.slow
def test_services_keep_running_and_report_final_state(tmp_path):
    run_directory = tmp_path / "run"
    with ExitStack() as stack:
        learner, address, get_status = stack.enter_context(start_persistent_learner(run_directory, "steps=500"))
        peers = [stack.enter_context(start_foxfleet(role, "--learner", address)) for role in ("actor", "replay")]
        wait_until(lambda: get_status().state == pb.Status.FINISHED)
        first_status, results = get_status(), read_summary(run_directory)
        assert (first_status.env_steps, first_status.updates) == (results["env_steps"], results["updates"])
        assert first_status.load.training > 0 and first_status.load.actors_busy > 0
        learner.terminate()
        assert learner.wait() == 0

        with start_persistent_learner(run_directory, "steps=500", address) as (_, _, get_status):
            wait_until(lambda: get_status().state == pb.Status.FINISHED)
            first_status.ClearField("load")
            assert get_status() == first_status and read_summary(run_directory) == results

        with start_persistent_learner(run_directory, "steps=100000000 checkpoint.every_seconds=1", address) as (
            learner,
            _,
            get_status,
        ):
            wait_until(lambda: get_status().env_steps > first_status.env_steps)
            (run_directory / "checkpoints").rename(run_directory / "kept")
            (run_directory / "checkpoints").touch()
            wait_until(lambda: get_status().state == pb.Status.CHECKPOINT_FAILED)
            causes = "File exists", "Not a directory"  # The second, if a checkpoint was being written at that moment.
            assert any(f"cannot write to {run_directory}: {cause}" in get_status().failure for cause in causes)

        for peer in peers:
            assert peer.poll() is None
        peers[1].kill()  # a shard belongs to one run
        stack.enter_context(start_foxfleet("replay", "--learner", address))
        with start_persistent_learner(tmp_path / "other", "learner.reward_scale=1e38", address) as (_, _, get_status):
            wait_until(lambda: get_status().state == pb.Status.NON_FINITE)
            assert "NaN or infinite" in get_status().failure


def test_metrics_require_credentials_and_idle_client_does_not_block(tmp_path):
    create_credentials(tmp_path / "keys")
    credentials = Credentials(tmp_path / "keys")
    host, port = split_address(serve_metrics("127.0.0.1:0", credentials))
    context = ssl.create_default_context(cafile=credentials.authority)
    context.check_hostname = False

    def scrape_metrics():
        connection = HTTPSConnection(host, port, context=context, timeout=20)
        connection.request("GET", "/metrics")
        return connection.getresponse().read()

    with socket.create_connection((host, port)):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            scrape_metrics()
        context.load_cert_chain(credentials.certificate, credentials.key)
        assert b"process_cpu_seconds_total" in scrape_metrics()
