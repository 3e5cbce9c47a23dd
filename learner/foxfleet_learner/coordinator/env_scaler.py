"""Giving the actors more envs each when no more actors arrive."""

from foxfleet_core.load import measure_load
from foxfleet_proto.v1.learner_pb2 import Status

# Longer than an added actor takes to start, so that adding actors comes first.
_WINDOW_SECONDS = 15
_MIN_WAIT_FRACTION = 0.3
# Creating the envs again may compile them again.
_MIN_REMAINING_SECONDS = 90
# Episodes in progress are acted in by older weights, so their steps stay a small part of those collected.
_MAX_IN_PROGRESS_FRACTION = 0.2
_MAX_IN_PROGRESS_BYTES_PER_ACTOR = 128 * 2**20


class EnvScaler:
    """Doubles `num_envs`, up to `max_envs`, while the learner waits for a stable number of saturated actors.

    A vectorized step has a fixed cost, so more envs make each actor faster.
    """

    def __init__(self, num_envs: int, max_envs: int, *, record_bytes: int) -> None:
        self.num_envs, self._max_envs, self._record_bytes = num_envs, max_envs, record_bytes
        self._window_start: Status | None = None

    def observe_status(self, status: Status, episode_count: int) -> None:
        """`episode_count` is the number of episodes that make up `status.env_steps`."""
        start = self._window_start
        if start is None or not start.updates or status.waiting_for or status.actors != start.actors:
            self._window_start = status
            return
        if (load := measure_load(start.load, status.load)).seconds < _WINDOW_SECONDS:
            return
        self._window_start = status
        doubled, recent_steps = 2 * self.num_envs, status.env_steps - start.env_steps
        steps_per_actor = doubled * status.env_steps / episode_count
        if (
            doubled <= self._max_envs
            and load.actor_wait_fraction > _MIN_WAIT_FRACTION
            and load.is_actor_bound(status.actors)
            and (status.total_steps - status.env_steps) * load.seconds > _MIN_REMAINING_SECONDS * recent_steps > 0
            and steps_per_actor * status.actors <= _MAX_IN_PROGRESS_FRACTION * status.env_steps
            and steps_per_actor * self._record_bytes <= _MAX_IN_PROGRESS_BYTES_PER_ACTOR
        ):
            self.num_envs = doubled
