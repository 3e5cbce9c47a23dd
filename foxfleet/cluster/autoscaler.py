"""Computing the actor replica count from the learner's load."""

import math
import re
from collections import deque
from dataclasses import dataclass

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.load import measure_load
from foxfleet_proto.v1.learner_pb2 import Status, TimeBreakdown

MAX_ACTORS = 1000
SCALE_DOWN_WINDOWS = 5
# The actors' utilization after scaling in each direction. Both are below saturation, which provides hysteresis.
_SCALE_UP_TARGET, _SCALE_DOWN_TARGET = 0.8, 0.7


@dataclass(frozen=True)
class ReplicaBounds:
    minimum: int
    maximum: int

    @classmethod
    def parse(cls, text: str) -> ReplicaBounds:
        match = re.fullmatch(r"([0-9]{1,4})-([0-9]{1,4})", text)
        if not (match and 1 <= int(match[1]) <= int(match[2]) <= MAX_ACTORS):
            raise FoxfleetError(f"invalid actor range {text!r}; expected MIN-MAX with 1 <= MIN <= MAX <= {MAX_ACTORS}")
        return cls(int(match[1]), int(match[2]))

    def clamp(self, replicas: int) -> int:
        return min(max(replicas, self.minimum), self.maximum)

    def __str__(self) -> str:
        return f"{self.minimum}-{self.maximum}"


class Autoscaler:
    """Follows `Load.demand`, the number of actors that the learner would fully utilize.

    One window of `window_seconds` with high demand scales up, by a factor of at most `max_growth`.
    SCALE_DOWN_WINDOWS low ones scale down.
    """

    def __init__(self, window_seconds: float, *, max_growth: int = 2) -> None:
        self._window_seconds, self._max_growth = window_seconds, max_growth
        self._actor_counts = (0, 0)
        self._window_start_load = TimeBreakdown()
        self._demands: deque[float] = deque(maxlen=SCALE_DOWN_WINDOWS)

    def compute_replicas(self, status: Status, replicas: int, bounds: ReplicaBounds) -> int:
        """Return the desired replica count within `bounds`. `replicas` of 0 is a manual pause and is preserved."""
        desired_replicas = self._estimate_replicas(status, replicas)
        return bounds.clamp(desired_replicas) if replicas else 0

    def _estimate_replicas(self, status: Status, replicas: int) -> int:
        load, actor_counts = measure_load(self._window_start_load, status.load), (replicas, status.actors)
        if actor_counts != self._actor_counts or load.seconds < 0 or status.waiting_for:
            self._actor_counts, self._window_start_load = actor_counts, status.load
            self._demands.clear()
            return replicas
        if load.seconds < self._window_seconds:
            return replicas
        self._window_start_load = status.load
        self._demands.append(load.demand)
        # Do not scale up while existing replicas are still pending.
        if load.is_actor_bound(replicas) and status.actors >= replicas:
            return min(math.ceil(load.demand / _SCALE_UP_TARGET), self._max_growth * replicas)
        if len(self._demands) == SCALE_DOWN_WINDOWS:
            return min(math.ceil(max(self._demands) / _SCALE_DOWN_TARGET), replicas)
        return replicas
