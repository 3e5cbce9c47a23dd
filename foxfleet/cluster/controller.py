"""The controller pod: records the learner's status, autoscales the actors, and scales an ended run to zero."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from foxfleet.cluster.autoscaler import Autoscaler
from foxfleet.cluster.names import SERVICES
from foxfleet.cluster.repairs import replace_outdated_learner, resize_to_fit_config
from foxfleet.cluster.runs import RunClient
from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.status_client import StatusClient
from foxfleet_core.rpc.transport import Credentials
from foxfleet_proto.v1 import learner_pb2 as pb

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 3
_REPAIR_INTERVAL_SECONDS = 15
# Two Prometheus scrape intervals, so that the last evaluation and the final state are scraped.
SCALE_DOWN_DELAY_SECONDS = 25


def run_controller(
    run: RunClient,
    *,
    learner: str,
    credentials: Credentials | None,
    config_path: Path | None,
    window_seconds: float,
    stop: threading.Event,
) -> None:
    """Poll the learner at address `learner` until `stop` is set."""
    config = None
    if config_path:
        # The learner reports an invalid config, and the controller must keep running to replace its pod.
        with log_errors():
            config = resolve_config(read_settings(config_path))
    controller, repair_time = Controller(run, Autoscaler(window_seconds)), 0.0
    with closing(StatusClient(learner, credentials)) as status_client:
        while not stop.wait(POLL_INTERVAL_SECONDS):
            status, now = status_client.get_status(timeout=POLL_INTERVAL_SECONDS), time.monotonic()
            with log_errors():
                if controller.reconcile(status, now):
                    scale_to_zero(run)
            if now >= repair_time:
                repair_time = now + _REPAIR_INTERVAL_SECONDS
                with log_errors():
                    replace_outdated_learner(run)
                    if config:
                        resize_to_fit_config(run, config)


def scale_to_zero(run: RunClient) -> None:
    log.info("the run has ended; scaling its services to 0 replicas")
    for service in SERVICES:
        run.set_replicas(service, 0)


@contextmanager
def log_errors() -> Iterator[None]:
    """Log a FoxfleetError, such as a failed API request that the next poll repeats."""
    try:
        yield
    except FoxfleetError as error:
        log.error("%s", error)


class Controller:
    """Acts only on a live learner's status, so a run that is reapplied with more steps is not scaled to zero."""

    def __init__(self, run: RunClient, autoscaler: Autoscaler | None) -> None:
        self._run, self._autoscaler = run, autoscaler
        self._ended_at: float | None = None

    def reconcile(self, status: pb.Status | None, now: float) -> bool:
        """Handle the learner's `status`, None if it is unavailable. `now` is monotonic time in seconds.

        Return whether the run ended at least SCALE_DOWN_DELAY_SECONDS ago, so that its pods can be stopped.
        """
        if status is None or status.state == pb.Status.RUNNING:
            self._ended_at = None
        elif self._ended_at is None:
            self._ended_at = now
        # A learner that is still loading reports total_steps of 0, which must not overwrite the stored status.
        if status and status.total_steps:
            self._run.write_status(status)
        if status and status.state == pb.Status.RUNNING:
            self._autoscale_actors(status)
        return self._ended_at is not None and now - self._ended_at >= SCALE_DOWN_DELAY_SECONDS

    def _autoscale_actors(self, status: pb.Status) -> None:
        if self._autoscaler and (bounds := self._run.get_bounds()):
            replicas = self._run.get_replicas("actor")
            if (desired_replicas := self._autoscaler.compute_replicas(status, replicas, bounds)) != replicas:
                log.info("scaling the actors from %d to %d", replicas, desired_replicas)
                self._run.set_replicas("actor", desired_replicas)
