"""Choosing the scale of the reward from the data, so that learning does not depend on its units."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from torch import nn

from foxfleet_learner.data.batch import Batch

RETURN_RANGE = 10.0
"""The scaled returns of a batch span at most this. Bonus weights are in the same units."""
# A narrower range, relative to the returns themselves, is rounding error.
_MIN_RELATIVE_RANGE = 1e-9


class ReturnStatistics(NamedTuple):
    """Of the discounted returns from each step of a batch, in the task's units."""

    minimum: float
    maximum: float
    mean: float


class ReturnScale(nn.Module):
    """`scale` brings the widest range of returns seen within one batch to RETURN_RANGE. It is 1 until returns vary.

    A range, unlike a standard deviation, is as valid for a rare reward as for a dense one. It is taken within a batch
    because a level that all of its returns share is learnt by the offset, not by the networks.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma, self._max_range = gamma, 0.0
        self._max_return: float | None = None

    @property
    def scale(self) -> float:
        return RETURN_RANGE / self._max_range if self._max_range else 1.0

    @property
    def value_limit(self) -> float:
        """In scaled units: the highest return so far, and a margin for policies that are better than any so far."""
        return self.scale * (self._max_return or 0.0) + RETURN_RANGE / 2

    def observe(self, batch: Batch) -> ReturnStatistics:
        statistics = measure_returns(batch.host_fields["reward"], batch, self._gamma)
        self._max_return = statistics.maximum if self._max_return is None else max(self._max_return, statistics.maximum)
        return_range = statistics.maximum - statistics.minimum
        if return_range > _MIN_RELATIVE_RANGE * abs(statistics.mean):
            self._max_range = max(self._max_range, return_range)
        return statistics

    def get_extra_state(self) -> dict[str, float | None]:
        return {"max_range": self._max_range, "max_return": self._max_return}

    def set_extra_state(self, state: Any) -> None:
        self._max_range, self._max_return = state["max_range"], state.get("max_return")


def measure_returns(rewards: NDArray[np.float32], batch: Batch, gamma: float) -> ReturnStatistics:
    """`rewards` is [rows], and 0 on the final rows of `batch`."""
    rewards, terminated = np.ascontiguousarray(rewards), np.ascontiguousarray(batch.info.terminated)
    return ReturnStatistics(*_measure_returns(rewards, batch.final_rows, terminated, gamma))


@numba.njit(cache=True)
def _measure_returns(
    rewards: NDArray[np.float32], final_rows: NDArray[np.int64], terminated: NDArray[np.bool_], gamma: float
) -> tuple[float, float, float]:
    """A truncated episode is continued with the batch's mean reward, so a constant cost per step adds no range."""
    step_count = final_rows[-1] + 1 - len(final_rows)
    mean_reward = rewards[: final_rows[-1]].astype(np.float64).sum() / step_count
    tail_value = mean_reward / (1 - gamma) if gamma < 1 else 0.0
    minimum, maximum, total, first_row = np.inf, -np.inf, 0.0, 0
    for episode, final_row in enumerate(final_rows):
        value = 0.0 if terminated[episode] else tail_value
        for row in range(final_row - 1, first_row - 1, -1):
            value = rewards[row] + gamma * value
            minimum, maximum, total = min(minimum, value), max(maximum, value), total + value
        first_row = final_row + 1
    return minimum, maximum, total / step_count
