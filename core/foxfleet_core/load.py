"""Where a run's time goes, from two of the learner's time breakdowns."""

from typing import Literal, NamedTuple

from foxfleet_proto.v1.learner_pb2 import TimeBreakdown

_MAX_WAIT_FRACTION = 0.05
_SATURATED_UTILIZATION = 0.9
_BOTTLENECK_WAIT_FRACTION = 0.2


class Load(NamedTuple):
    seconds: float
    """The window's length. It is negative if the learner restarted within it."""
    actor_wait_fraction: float
    """The fraction of the window in which the learner waited for actors."""
    replay_wait_fraction: float
    demand: float
    """The number of actors that the learner would fully utilize. It is independent of how many there are."""

    def is_actor_bound(self, actor_count: int) -> bool:
        """Whether faster collection would speed up a run with `actor_count` actors."""
        return self.actor_wait_fraction > _MAX_WAIT_FRACTION and self.demand > _SATURATED_UTILIZATION * actor_count

    def get_bottleneck(self, actor_count: int) -> Literal["learner", "actors", "replay", "replay.lead_steps"]:
        if self.actor_wait_fraction + self.replay_wait_fraction < _BOTTLENECK_WAIT_FRACTION:
            return "learner"
        if self.replay_wait_fraction > self.actor_wait_fraction:
            return "replay"
        # If the learner waits for actors that have spare capacity, the rate limiter is holding them back.
        return "actors" if self.is_actor_bound(actor_count) else "replay.lead_steps"


def measure_load(start: TimeBreakdown, end: TimeBreakdown) -> Load:
    """Demand is the actors' busy time for each second in which the learner was not waiting for them."""
    actor_wait, replay_wait = (
        end.waiting_for_actors - start.waiting_for_actors,
        end.waiting_for_replay - start.waiting_for_replay,
    )
    seconds, busy_seconds = (
        end.training - start.training + actor_wait + replay_wait,
        end.actors_busy - start.actors_busy,
    )
    if seconds <= 0 or busy_seconds < 0:
        return Load(min(seconds, busy_seconds), 0, 0, 0)
    return Load(
        seconds, actor_wait / seconds, replay_wait / seconds, busy_seconds / max(seconds - actor_wait, 1e-3 * seconds)
    )
