"""How many episodes make a batch."""

from dataclasses import dataclass

MIN_EPISODES = 4
"""With fewer, the steps of a batch are too alike."""
# Early batches are small, so that a short run makes many updates too.
_INITIAL_STEPS, _STEPS_PER_BATCH = 128, 0.5


@dataclass(frozen=True)
class BatchSize:
    """A fixed number of `episodes`, or else as many as add up to about `steps`."""

    episodes: int | None = None
    steps: int | None = None

    def count_episodes(self, *, mean_length: float, batch_index: int) -> int:
        """Return the size of the run's batch number `batch_index`, for episodes of `mean_length` steps."""
        if self.episodes is not None:
            return self.episodes
        assert self.steps is not None
        steps = min(self.steps, _INITIAL_STEPS + _STEPS_PER_BATCH * batch_index)
        count = max(MIN_EPISODES, round(steps / mean_length))
        # Three significant bits, since a GPU captures a graph for each number of episodes.
        granularity = 2 ** max(0, count.bit_length() - 3)
        return count // granularity * granularity
