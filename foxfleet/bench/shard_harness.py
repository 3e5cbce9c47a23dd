"""A real shard process, with the learner's end of its control stream but no training."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from foxfleet.launch.fleet import LocalFleet
from foxfleet.launch.processes import ServiceProcess
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.rpc.transport import Server
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.coordinator.servicer import LearnerServicer
from foxfleet_learner.data.batch_size import BatchSize
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.storage.checkpoint import ReplayState
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc

RUN_ID = "bench"
_REPORT_TIMEOUT = 60


class ShardHarness(NamedTuple):
    replay: ShardedReplayClient
    hello: pb.Hello
    service: ServiceProcess
    servicer: LearnerServicer

    def handle_reports(self, *, wait: bool) -> None:
        """Handle the shard's queued reports; with `wait`, at least one."""
        for _ in range(max(wait, self.servicer.events.qsize())):
            peer, report = self.servicer.events.get(timeout=_REPORT_TIMEOUT)
            if not isinstance(report, pb.ShardReport):
                raise FoxfleetError("the replay shard exited during the benchmark")
            self.replay.handle_report(peer, report)

    def wait_for_inserts(self) -> None:
        """Handle every report of the insert that has just returned."""
        self.handle_reports(wait=True)
        while not self.replay.is_fully_counted:
            self.handle_reports(wait=True)

    def measure_memory(self) -> int:
        """Return the shard's resident bytes plus those of its shared memory file, which it does not map."""
        process_id = self.service.process.pid
        path = Path(f"/proc/{process_id}/fd/{self.hello.shared_memory.descriptor}")
        shared_bytes = 512 * path.stat().st_blocks if self.hello.HasField("shared_memory") else 0
        return psutil.Process(process_id).memory_info().rss + shared_bytes


@contextmanager
def start_shard_harness(config: Config, spec: EnvSpec) -> Iterator[ShardHarness]:
    """Start a shard, and attach it to a run of `config` and `spec`."""
    with tempfile.TemporaryDirectory() as logs, LocalFleet(Path(logs)) as fleet, ExitStack() as cleanup:
        servicer, server = LearnerServicer(), Server("foxfleet.v1.Learner", fleet.learner_address, None, threads=4)
        learner_pb2_grpc.add_LearnerServicer_to_server(servicer, server.grpc)
        server.start()
        cleanup.callback(server.stop, 0)
        service = fleet.start_shard()
        peer = servicer.events.get(timeout=_REPORT_TIMEOUT).peer
        cleanup.callback(peer.close_stream)
        replay = ShardedReplayClient(
            config.replay,
            build_run_schema(spec, config),
            ReplayState(),
            run_id=RUN_ID,
            batch_size=BatchSize(config.learner.batch_episodes, config.learner.batch_steps),
            seed=config.seed,
            allows_shared_memory=True,
        )
        replay.add(peer)
        harness = ShardHarness(replay, peer.hello, service, servicer)
        harness.handle_reports(wait=True)
        yield harness
