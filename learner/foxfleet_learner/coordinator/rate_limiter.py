"""Holding the replay ratio, whatever the number and speed of the actors."""

from dataclasses import dataclass
from typing import NamedTuple

# With a second job queued, an actor keeps working while the learner is busy with an update.
JOBS_PER_ACTOR = 2
_MAX_JOB_BYTES = 32 * 2**20
# The automatic lead makes jobs long enough to outweigh their overhead, but stays a small part of the collected steps.
BASE_LEAD_STEPS, _LEAD_STEPS_PER_ENV, _MAX_LEAD_FRACTION = 2000, 60, 0.05


class StepCounts(NamedTuple):
    collected: int
    pending: int
    """Steps of jobs that have been dispatched and not yet counted."""
    sampled: int


@dataclass(frozen=True)
class RateLimiter:
    """Keeps sampled / ratio <= collected <= sampled / ratio + lead, to within a batch and the episodes' ends.

    The two sides cannot both wait. The learner waits only when sampled >= ratio x collected, and the actors then
    have `lead` >= 1 steps of capacity. Prefetched batches do not count until they are trained on, and until the
    buffer holds a batch the actors are never blocked. So no batch size, prefetch or shard count can deadlock.
    """

    ratio: float
    lead_steps: int | None
    """None lets the lead follow the fleet's size."""
    total_steps: int
    record_bytes: int

    def can_train(self, *, collected: int, sampled: int) -> bool:
        return sampled < self.ratio * collected

    def compute_lead(self, collected: int, *, actor_count: int, envs_per_actor: int) -> int:
        fleet_lead = actor_count * max(BASE_LEAD_STEPS, _LEAD_STEPS_PER_ENV * envs_per_actor)
        return self.lead_steps or max(BASE_LEAD_STEPS, min(fleet_lead, int(_MAX_LEAD_FRACTION * collected)))

    def compute_job_steps(
        self, counts: StepCounts, *, actor_count: int, can_sample: bool, envs_per_actor: int = 1
    ) -> int:
        """Return the size of the next job, or 0 if the actors must wait."""
        lead = self.compute_lead(counts.collected, actor_count=actor_count, envs_per_actor=envs_per_actor)
        limit = (counts.sampled / self.ratio if can_sample else counts.collected) + lead
        # Half the lead is for jobs in progress, and half for collected steps that keep the learner busy.
        size = bound_job_steps(lead // (2 * JOBS_PER_ACTOR * actor_count), self.record_bytes)
        size = min(size, self.total_steps - counts.collected - counts.pending)
        return size if size > 0 and counts.collected + counts.pending + size <= limit else 0


@dataclass(frozen=True)
class LockstepRateLimiter(RateLimiter):
    """One job, then all the updates that it allows, and so on.

    A job's size does not depend on the steps that remain, so a run that ends early and is given more steps equals one
    that had them from the start.
    """

    def compute_job_steps(
        self, counts: StepCounts, *, actor_count: int, can_sample: bool, envs_per_actor: int = 1
    ) -> int:
        is_update_due = can_sample and self.can_train(collected=counts.collected, sampled=counts.sampled)
        if counts.pending or counts.collected >= self.total_steps or is_update_due:
            return 0
        return bound_job_steps((self.lead_steps or BASE_LEAD_STEPS) // 2, self.record_bytes)


def bound_job_steps(steps: int, record_bytes: int) -> int:
    return max(1, min(steps, _MAX_JOB_BYTES // record_bytes))
