import random

from hypothesis import given, settings
from hypothesis import strategies as st

from foxfleet_learner.coordinator.rate_limiter import JOBS_PER_ACTOR, RateLimiter, StepCounts

MAX_EPISODE_STEPS = 20


@settings(max_examples=100)
@given(
    ratio=st.sampled_from([0.25, 1, 8]),
    lead=st.sampled_from([1, 7, 500]),
    actors=st.sampled_from([1, 3, 40]),
    batch=st.sampled_from([1, 32]),
    learner_speed=st.sampled_from([0.05, 0.5, 0.95]),
    seed=st.integers(0, 100),
)
def test_ratio_holds_without_deadlock(ratio, lead, actors, batch, learner_speed, seed):
    """Jobs and updates finish in random order, at any relative speed."""
    limiter, generator = RateLimiter(ratio, lead, total_steps=3000, record_bytes=100), random.Random(seed)
    jobs, collected, episodes, sampled = [], 0, 0, 0
    while True:
        can_sample = episodes >= batch
        while len(jobs) < JOBS_PER_ACTOR * actors and (
            steps := limiter.compute_job_steps(
                StepCounts(collected, sum(jobs), sampled), actor_count=actors, can_sample=can_sample
            )
        ):
            jobs.append(steps)
        can_train = can_sample and limiter.can_train(collected=collected, sampled=sampled)
        if can_train and (not jobs or generator.random() < learner_speed):
            sampled += sum(generator.randint(1, MAX_EPISODE_STEPS) for _ in range(batch))
        elif jobs:
            target_steps = collected + jobs.pop(generator.randrange(len(jobs)))
            while collected < target_steps:
                collected, episodes = collected + generator.randint(1, MAX_EPISODE_STEPS), episodes + 1
        else:
            break
        overshoot = JOBS_PER_ACTOR * actors * MAX_EPISODE_STEPS
        assert (
            -batch * MAX_EPISODE_STEPS / ratio
            <= collected - sampled / ratio
            <= batch * MAX_EPISODE_STEPS + lead + overshoot
        )
    assert 3000 <= collected <= 3000 + overshoot
    assert 0 <= sampled - ratio * collected < batch * MAX_EPISODE_STEPS
