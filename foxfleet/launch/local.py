"""Training a run on this machine: starting its fleet, restarting services that exit, and stopping it."""

import logging
from contextlib import nullcontext
from pathlib import Path

from joblib import cpu_count

from foxfleet.launch.display import StatusCallback
from foxfleet.launch.fleet import LocalFleet
from foxfleet.launch.interrupts import StopRequest, handle_interrupts
from foxfleet.launch.scaling import ActorScaler, choose_initial_actors
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_replay.snapshot import SNAPSHOT_NAME

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


def validate_foreground(role: str | None) -> None:
    if role not in (None, "learner", "actor"):
        raise FoxfleetError(f"foreground must be 'learner' or 'actor', not {role!r}")


def train_locally(
    directory: RunDirectory,
    on_status: StatusCallback,
    *,
    stop: StopRequest | None = None,
    cores: int | None = None,
    foreground: str | None = None,
) -> bool:
    """Train the run in `directory`, passing its status to `on_status`. Return False if it was interrupted.

    `stop` interrupts it in place of Ctrl-C. `cores` is its part of a machine that other runs are using too.
    `foreground`, `learner` or `actor`, gives that service the terminal; the run then has one actor.
    """
    config, cores = directory.read_config(), cores or cpu_count()
    if foreground:  # One core also gives the learner one thread, so that one call at a time reaches a breakpoint.
        config, cores = config.model_copy(update={"actors": 1}), 1
    with nullcontext(stop) if stop else handle_interrupts() as stop:
        while not stop.graceful:
            with LocalFleet(directory.path / "logs", foreground=foreground) as fleet:
                learner = fleet.start_learner(directory.path, spare_cores=cpu_count() - cores)
                for _ in range(choose_initial_actors(config, cores)):
                    fleet.start_actor()
                for path in _list_shard_directories(directory, config):
                    fleet.start_shard(path)
                scaler = None if config.actors or config.deterministic else ActorScaler(fleet, cores)
                try:
                    _supervise(fleet, directory, config.steps, scaler, on_status, stop)
                finally:
                    fleet.stop(stop)
                if learner.process.returncode > 0:
                    raise learner.get_error()
                if fleet.sockets.is_intact:
                    break
    return directory.has_finished(config.steps)


def _list_shard_directories(directory: RunDirectory, config: Config) -> list[Path]:
    """A resumed run keeps every shard that has a snapshot, or their episodes would be left out."""
    saved = [int(path.parent.name) + 1 for path in directory.path.glob(f"replay/[0-9]*/{SNAPSHOT_NAME}")]
    return [directory.path / "replay" / str(index) for index in range(max([config.shards, *saved]))]


def _supervise(
    fleet: LocalFleet,
    directory: RunDirectory,
    total_steps: int,
    scaler: ActorScaler | None,
    on_status: StatusCallback,
    stop: StopRequest,
) -> None:
    """Return when the run finishes, when `stop` is requested, or when the fleet has to move to new sockets."""
    (learner,), status, max_env_steps = fleet.learners, pb.Status(), 0
    while not stop.graceful:
        learner.wait(_POLL_SECONDS)
        if not fleet.sockets.is_intact:
            log.warning("%s was removed, so the services are restarted on new sockets", fleet.sockets.path)
            return
        for service in fleet.services:
            service.trim_log()
            if service.is_running:
                service.kill_if_suspended()
            elif service.process.returncode or not directory.has_finished(total_steps):
                service.restart(max_env_steps)
            elif service is learner:  # Actors and shards exit by themselves a moment before it.
                return
        if latest := fleet.status_client.get_status():
            status = latest
            if scaler:
                scaler.add_actors_if_needed(status)
        else:
            status.waiting_for = "the learner"
        max_env_steps = max(max_env_steps, status.env_steps)
        on_status(status)
    if not stop.by_callback:
        log.warning("Stopping: the services are saving their state. A second Ctrl-C kills them.")
