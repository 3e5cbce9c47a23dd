"""Keeping a bonus strong while the task's reward teaches nothing, and removing it once the reward does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from foxfleet_learner.algorithms.return_scale import measure_returns
from foxfleet_learner.data.batch import Batch

_MIN_FACTOR = 0.01
_BUDGET_FRACTION = 0.8
_RETURN_TOLERANCE = 1e-5
_PENALTY_ONLY_WEIGHT = 0.05
_MEAN_RATE, _RANGE_RATE = 0.05, 0.02


class BonusDecay(nn.Module):
    """A factor that halves with every `half_life` episodes whose return exceeds the lowest so far.

    Where rewards are sparse, an episode without a positive one counts _PENALTY_ONLY_WEIGHT times, since a team that
    only avoids penalties has yet to find its task.

    It also falls linearly to 0 at _BUDGET_FRACTION of `decay_steps`, so the final policy maximizes the task's reward
    even if returns never differ. Replay samples an episode `replay_ratio` times on average.
    """

    def __init__(self, half_life: int, *, decay_steps: int | None, replay_ratio: float) -> None:
        super().__init__()
        self._half_life, self._decay_steps, self._replay_ratio = half_life, decay_steps, replay_ratio
        self._step_count = self._better_episode_count = 0.0
        self._min_return: float | None = None

    @property
    def factor(self) -> float:
        factor = 0.5 ** (self._better_episode_count / self._half_life)
        if self._decay_steps:
            factor *= 1 - self._step_count / (_BUDGET_FRACTION * self._decay_steps)
        return factor if factor >= _MIN_FACTOR else 0.0

    def observe(self, batch: Batch) -> float:
        """Count the episodes of `batch`, and return the new factor."""
        rewards = batch.host_fields["reward"][: batch.used_rows]
        returns = np.add.reduceat(rewards, batch.first_rows, dtype=np.float64)
        if self._min_return is None or returns.min() < self._min_return:
            self._min_return = float(returns.min())
        is_better = returns - self._min_return > _RETURN_TOLERANCE * abs(self._min_return)
        is_penalty_only = has_sparse_rewards(batch) & (np.maximum.reduceat(rewards, batch.first_rows) <= 0)
        weights = np.where(is_penalty_only, _PENALTY_ONLY_WEIGHT, 1)
        self._better_episode_count += float(weights @ is_better) / self._replay_ratio
        self._step_count += batch.step_count / self._replay_ratio
        return self.factor

    def get_extra_state(self) -> dict[str, float | None]:
        return {"steps": self._step_count, "episodes": self._better_episode_count, "min_return": self._min_return}

    def set_extra_state(self, state: Any) -> None:
        self._step_count, self._better_episode_count = state["steps"], state["episodes"]
        self._min_return = state["min_return"]


def has_sparse_rewards(batch: Batch) -> bool:
    """Return whether most steps of `batch` have a reward of 0."""
    return 2 * int(np.count_nonzero(batch.host_fields["reward"][: batch.used_rows])) < batch.step_count


class ReturnRangeNormalizer(nn.Module):
    """Centers a reward, so that neither stalling nor dying pays, and scales its discounted returns to a range of 1."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma, self._mean, self._range, self._batch_count = gamma, 0.0, 0.0, 0

    def forward(self, reward: NDArray[np.float32], batch: Batch) -> NDArray[np.float32]:
        self._batch_count += 1
        self._mean += max(_MEAN_RATE, 1 / self._batch_count) * (float(reward[batch.is_step].mean()) - self._mean)
        centered: NDArray[Any] = (reward - np.float32(self._mean)) * batch.is_step
        returns = measure_returns(centered, batch, self._gamma)
        self._range += max(_RANGE_RATE, 1 / self._batch_count) * (returns.maximum - returns.minimum - self._range)
        # A constant reward leaves only rounding error, which must not be amplified.
        return np.asarray(centered / max(self._range, 1e-3 * abs(self._mean), 1e-12), np.float32)

    def get_extra_state(self) -> dict[str, float]:
        return {"mean": self._mean, "range": self._range, "batches": self._batch_count}

    def set_extra_state(self, state: Any) -> None:
        self._mean, self._range, self._batch_count = state["mean"], state["range"], state["batches"]
