"""The learner's main loop: it admits and removes peers, routes their reports, and drives the training loop."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty

import grpc
from pydantic import ValidationError

from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory, write_json
from foxfleet_core.spec import EnvSpec
from foxfleet_learner import metrics
from foxfleet_learner.coordinator.servicer import LearnerServicer, Peer, PeerEvent, ProtocolError
from foxfleet_learner.coordinator.training_loop import TrainingLoop
from foxfleet_learner.storage.checkpoint import Progress
from foxfleet_proto.v1 import learner_pb2 as pb

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_STATUS_INTERVAL_SECONDS = 0.02
_LOG_INTERVAL_SECONDS = 30


class Coordinator:
    """The networks' sizes come from the environment, so a new run is opened when its first actor reports them."""

    def __init__(
        self,
        config: Config,
        run_info: pb.RunInfo,
        progress: Progress,
        directory: RunDirectory,
        servicer: LearnerServicer,
        build_training_loop: Callable[[EnvSpec], TrainingLoop],
        *,
        metrics_address: str,
    ) -> None:
        self._total_steps, self._is_deterministic = config.steps, config.deterministic
        self._run_info, self._progress, self._directory, self._servicer = run_info, progress, directory, servicer
        self._build_training_loop, self._metrics_address = build_training_loop, metrics_address
        self._peers: list[Peer] = []
        self._spec: EnvSpec | None = None
        self._loop: TrainingLoop | None = None
        self._seconds = dict.fromkeys(metrics.ACTIVITIES, 0.0)
        self._actors_busy_seconds = 0.0
        self._last_status_time = self._last_log_time = time.monotonic()

    @property
    def is_finished(self) -> bool:
        return self._loop is not None and self._loop.is_finished

    def open_run(self, spec: EnvSpec) -> TrainingLoop:
        self._spec, self._loop = spec, (loop := self._build_training_loop(spec))
        loop.start()
        for peer in self._peers:
            if peer.role == "replay":
                loop.replay.add(peer)
        return loop

    def run(self, stop: threading.Event) -> None:
        """Train until the run finishes or `stop` is set, then save a checkpoint."""
        trained = False
        while not stop.is_set() and not self.is_finished:
            start_time = time.monotonic()
            self._handle_events(timeout=0 if trained else POLL_SECONDS)
            if loop := self._loop:
                loop.run_periodic_tasks()
                loop.dispatch_jobs()
                trained = loop.train_step()
                waiting = "waiting_for_replay" if loop.is_update_due or not loop.replay else "waiting_for_actors"
                self._add_time("training" if trained else waiting, time.monotonic() - start_time)
            self._publish_status()
        self._save_final_checkpoint()

    def close(self, *, send_finish: bool) -> None:
        for peer in self._peers:
            if send_finish:
                peer.send((pb.ActorCommand if peer.role == "actor" else pb.ShardCommand)(finish=pb.FinishCommand()))
            peer.close_stream()
        if self._loop:
            self._loop.recorder.close()

    def build_status(self) -> pb.Status:
        loop = self._loop
        evaluation = loop.recorder.latest_evaluation if loop else {}
        seconds = self._seconds
        return pb.Status(
            env_steps=self._progress.env_steps,
            total_steps=self._total_steps,
            updates=loop.algorithm.update_count if loop else 0,
            actors=len(loop.actors) if loop else 0,
            shards=len(loop.replay) if loop else 0,
            eval_return=evaluation.get("eval_return"),
            eval_win_rate=evaluation.get("eval_win_rate"),
            waiting_for="an actor" if not (loop and loop.actors) else "" if loop.replay else "a replay shard",
            load=pb.TimeBreakdown(
                training=seconds["training"],
                waiting_for_actors=seconds["waiting_for_actors"],
                waiting_for_replay=seconds["waiting_for_replay"],
                actors_busy=self._actors_busy_seconds,
            ),
        )

    def _save_final_checkpoint(self) -> None:
        if self._loop:
            self._loop.save_checkpoint()
            self._loop.recorder.wait_for_writes()

    def _add_time(self, activity: str, seconds: float) -> None:
        metrics.ACTIVITY_SECONDS[activity].inc(seconds)
        self._seconds[activity] += seconds

    def _handle_events(self, *, timeout: float) -> None:
        """Handle the events that are queued, after waiting up to `timeout` seconds for the first."""
        events = self._servicer.events
        if timeout:
            with suppress(Empty):
                self._handle_event(events.get(timeout=timeout))
        for _ in range(events.qsize()):
            self._handle_event(events.get())

    def _handle_event(self, event: PeerEvent) -> None:
        peer, report = event
        if report is None:
            self._remove_peer(peer)
        elif peer not in self._peers and not peer.rejection:
            self._add_peer(peer)
        elif not peer.rejection:
            try:
                self._handle_report(peer, report)
            except (ProtocolError, ValidationError) as error:
                self._reject_peer(peer, grpc.StatusCode.INVALID_ARGUMENT, str(error))

    def _handle_report(self, peer: Peer, report: pb.ActorReport | pb.ShardReport) -> None:
        loop = self._loop
        if report.HasField("hello"):
            raise ProtocolError(f"duplicate Hello from {peer.role} {peer.hello.metrics_address}")
        if isinstance(report, pb.ShardReport):
            if loop and peer in loop.replay:
                loop.handle_shard_report(peer, report)
        elif report.HasField("failure"):
            self._handle_actor_failure(peer, report.failure)
        elif report.HasField("spec"):
            self._handle_spec(peer, EnvSpec.model_validate_json(report.spec))
        elif loop:
            self._actors_busy_seconds += report.busy_seconds
            loop.handle_actor_report(peer, report)

    def _add_peer(self, peer: Peer) -> None:
        shard_ids = {other.hello.shard.id for other in (*self._peers, peer) if other.role == "replay"}
        if self._is_deterministic and len(shard_ids) > 1:
            self._reject_peer(peer, grpc.StatusCode.FAILED_PRECONDITION, "a deterministic run has one shard")
            return
        self._peers.append(peer)
        if peer.role == "actor":
            initialize = pb.InitializeCommand(run=self._run_info, actor_index=self._progress.actors_joined)
            peer.send(pb.ActorCommand(initialize=initialize))
            self._progress.actors_joined += 1
        elif self._loop:
            self._loop.replay.add(peer)
        self._write_scrape_targets()

    def _remove_peer(self, peer: Peer) -> None:
        if peer not in self._peers:
            return
        self._peers.remove(peer)
        if self._loop:
            (self._loop.remove_actor if peer.role == "actor" else self._loop.replay.remove)(peer)
        self._write_scrape_targets()

    def _reject_peer(self, peer: Peer, status: grpc.StatusCode, reason: str) -> None:
        log.error("rejected a stream (%s): %s", peer.role, reason)
        peer.reject(status, reason)
        self._remove_peer(peer)

    def _handle_spec(self, peer: Peer, spec: EnvSpec) -> None:
        loop = self._loop or self.open_run(spec)
        if self._spec and self._spec.accepts(spec):
            loop.actors.add(peer)
        else:
            self._handle_actor_failure(peer, f"an actor's environment ({spec}) differs from the run's ({self._spec})")

    def _handle_actor_failure(self, peer: Peer, reason: str) -> None:
        """Stop the run, unless other actors are running the same environment without error."""
        if self._loop and any(other is not peer for other in self._loop.actors):
            self._reject_peer(peer, grpc.StatusCode.FAILED_PRECONDITION, reason)
            return
        self._save_final_checkpoint()
        raise FoxfleetError(reason)

    def _write_scrape_targets(self) -> None:
        targets = [{"targets": [self._metrics_address], "labels": {"service": "learner"}}]
        for role in ("actor", "replay"):
            addresses = [peer.hello.metrics_address for peer in self._peers if peer.role == role]
            targets.append({"targets": addresses, "labels": {"service": role}})
        write_json(self._directory.scrape_targets_path, targets)

    def _publish_status(self) -> None:
        if (now := time.monotonic()) - self._last_status_time < _STATUS_INTERVAL_SECONDS:
            return
        self._last_status_time = now
        self._servicer.status = status = self.build_status()
        metrics.publish_status(status)
        if self._loop:
            self._loop.env_scaler.observe_status(status, self._progress.episodes)
        if not status.waiting_for or now - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            if status.waiting_for:
                log.info("waiting for %s", status.waiting_for)
