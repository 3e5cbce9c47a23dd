"""A run's services as processes on this machine."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from foxfleet.launch.interrupts import StopRequest
from foxfleet.launch.processes import ServiceProcess
from foxfleet.launch.sockets import SocketDirectory
from foxfleet_core.rpc.status_client import StatusClient

log = logging.getLogger(__name__)

_ACTOR_STOP_TIMEOUT, _SAVE_TIMEOUT, _FORCED_STOP_TIMEOUT = 10, 300, 2
_SLOW_STOP_SECONDS = 4
_POLL_SECONDS = 0.05


class LocalFleet:
    """Starts services on private Unix sockets. Leaving the `with` block kills those that still run."""

    def __init__(self, log_directory: Path, *, foreground: str | None = None) -> None:
        """The services of the role `foreground`, `learner` or `actor`, use this process's standard streams."""
        self._log_directory, self._foreground = log_directory, foreground
        self.sockets = SocketDirectory()
        self.learner_address = self.sockets.get_address("learner")
        self.status_client = StatusClient(self.learner_address, None)
        self.learners: list[ServiceProcess] = []
        self.actors: list[ServiceProcess] = []
        self.shards: list[ServiceProcess] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for service in self.services:
            service.kill()
        self.status_client.close()
        self.sockets.close()

    @property
    def services(self) -> list[ServiceProcess]:
        return [*self.learners, *self.actors, *self.shards]

    def start_learner(self, run_directory: Path, *, spare_cores: int = 0) -> ServiceProcess:
        """Start the learner on `run_directory`, whose code the caller has already been given consent to run."""
        options = [f"--out={run_directory}", "--listen", self.learner_address, f"--spare-cores={spare_cores}"]
        return self._start(self.learners, "learner", ["learner", *options, "--trust-code"])

    def start_actor(self) -> ServiceProcess:
        options = ["--learner", self.learner_address, *(["--no-watchdog"] if self._foreground == "actor" else [])]
        return self._start(self.actors, f"actor-{len(self.actors)}", ["actor", *options])

    def start_shard(self, snapshot_directory: Path | None = None) -> ServiceProcess:
        name = f"replay-{len(self.shards)}"
        options = ["--learner", self.learner_address, f"--listen={self.sockets.get_address(name)}"]
        options += [f"--folder={snapshot_directory}"] if snapshot_directory else []
        return self._start(self.shards, name, ["replay", *options])

    def stop(self, request: StopRequest) -> None:
        """Stop the services in the order that episodes flow, so that each is counted and reaches a snapshot."""
        _stop_services(self.actors, _ACTOR_STOP_TIMEOUT, request)
        _stop_services([*self.learners, *self.shards], _SAVE_TIMEOUT, request)

    def _start(self, group: list[ServiceProcess], name: str, arguments: list[str]) -> ServiceProcess:
        arguments = [*arguments, f"--launcher-sockets={self.sockets.path}"]
        group.append(
            ServiceProcess(name, arguments, self._log_directory, in_foreground=arguments[0] == self._foreground)
        )
        return group[-1]


def _stop_services(services: Sequence[ServiceProcess], timeout: float, request: StopRequest) -> None:
    """Send SIGTERM, and SIGKILL after `timeout` seconds or soon after a second Ctrl-C."""
    start_time = time.monotonic()
    deadline, reported = start_time + timeout, False
    for service in services:
        service.terminate()
    while (running := [service for service in services if service.is_running]) and time.monotonic() < deadline:
        if request.forced:
            deadline = min(deadline, time.monotonic() + _FORCED_STOP_TIMEOUT)
        elif not reported and time.monotonic() - start_time > _SLOW_STOP_SECONDS:
            reported = True
            for service in running:
                service.dump_stack()
                message = "Waiting up to %d s for %s to stop; %s shows where it is. Ctrl-C kills it."
                log.warning(message, timeout, service.name, service.log_path)
        for service in running:
            service.trim_log()
        running[0].wait(_POLL_SECONDS)
    for service in running:
        log.warning("%s did not stop, and was killed", service.name)
        service.kill()
