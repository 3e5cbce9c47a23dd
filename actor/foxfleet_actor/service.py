"""The actor service's main loop."""

import threading
import time
from contextlib import nullcontext

from foxfleet_actor import metrics
from foxfleet_actor.rollout_worker import RolloutWorker
from foxfleet_actor.watchdog import Watchdog
from foxfleet_core.compute import configure_cpu_process
from foxfleet_core.config.schema import ActorSettings, Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.monitoring import serve_metrics
from foxfleet_core.rpc.control_stream import ControlStream, open_control_streams
from foxfleet_core.rpc.transport import PROTOCOL, Credentials, open_channel
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc

# The values of the metric's `work` label, which are part of the monitoring interface.
_WORK_LABELS = {"initialize": "prepare", "collect": "collect", "evaluate": "evaluate", "finish": "finish"}


def serve(
    *,
    learner: str,
    metrics_address: str,
    credentials: Credentials | None,
    stop: threading.Event,
    uses_watchdog: bool = True,
) -> None:
    """Execute the commands of the learner at the address `learner` until its run finishes or `stop` is set."""
    configure_cpu_process()
    hello = pb.Hello(protocol=PROTOCOL, metrics_address=serve_metrics(metrics_address, credentials))
    stub = learner_pb2_grpc.LearnerStub(open_channel(learner, credentials))
    actor = _Actor(credentials, stop, uses_watchdog=uses_watchdog)
    try:
        for stream in open_control_streams(stub.Act, pb.ActorReport(hello=hello), stop):
            try:
                actor.serve_stream(stream)
            except FoxfleetError as error:
                stream.send(pb.ActorReport(failure=str(error)))
                stream.close()
                raise
    finally:
        actor.close_worker()


class _Actor:
    """Keeps its envs, and any episodes not yet inserted, when the same run's learner disconnects and returns."""

    def __init__(self, credentials: Credentials | None, stop: threading.Event, *, uses_watchdog: bool) -> None:
        self._credentials, self._stop, self._uses_watchdog = credentials, stop, uses_watchdog
        self._worker: RolloutWorker | None = None
        self._watchdog = Watchdog(lambda: self._worker.step_count if self._worker else 0)
        self._stall_timeout = ActorSettings().stall_seconds

    def serve_stream(self, stream: ControlStream[pb.ActorReport, pb.ActorCommand]) -> None:
        for command in stream.receive_commands():
            kind, start_time = command.WhichOneof("command"), time.monotonic()
            if kind == "initialize":
                self._stall_timeout = Config.model_validate_json(command.initialize.run.config).actor.stall_seconds
            with self._watchdog.monitor_progress(self._stall_timeout) if self._uses_watchdog else nullcontext():
                report = self._execute_command(command)
            seconds = time.monotonic() - start_time
            metrics.BUSY.labels(_WORK_LABELS.get(kind or "", "unknown")).inc(seconds)
            if report is not None:
                report.busy_seconds = seconds
                stream.send(report)

    def close_worker(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def _execute_command(self, command: pb.ActorCommand) -> pb.ActorReport | None:
        match command.WhichOneof("command"):
            case "finish":
                self._stop.set()
            case "initialize":
                if self._worker is None or self._worker.run_id != command.initialize.run.id:
                    self.close_worker()
                    self._worker = RolloutWorker(command.initialize, self._credentials, self._stop)
                return pb.ActorReport(spec=self._worker.spec.model_dump_json())
            case "collect" if self._worker:
                return pb.ActorReport(collect_result=self._worker.collect(command.collect))
            case "evaluate" if self._worker:
                result = self._worker.evaluate(command.evaluate)
                if len(result.results) == command.evaluate.episode_count:  # Otherwise another actor runs them all.
                    return pb.ActorReport(evaluate_result=result)
        return None
