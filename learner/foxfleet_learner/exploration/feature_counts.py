"""Visit counts of each feature of the state on its own, which stay informative where joint states never repeat."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foxfleet_learner.data.batch import Batch
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.exploration.schedule import ReturnRangeNormalizer
from foxfleet_learner.metric_accumulator import MetricAccumulator

BIN_COUNT = 8
MIN_FREQUENCY = 1e-3
"""Added to each bin's frequency, so that one outlier does not set the reward's scale."""
MAX_FEATURES = 1024
"""Of a larger state, such as an image, evenly spaced features are counted, which bounds the time and memory."""
_MIN_RANGE = 1e-30
_METRICS = ("feature_reward_mean", "feature_reward_std")


class FeatureCounts(nn.Module):
    """A histogram of each of `feature_count` features, over the range that it has had so far."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self._bounds = np.zeros((2, feature_count), np.float32)
        self._counts = np.zeros((feature_count, BIN_COUNT), np.int64)
        self._first_bins = BIN_COUNT * np.arange(feature_count)

    def add(self, states: NDArray[Any]) -> None:
        """Count `states` [steps, features]."""
        if not len(states):
            return
        states = states.astype(np.float32)
        bounds = np.stack([states.min(axis=0), states.max(axis=0)])
        if not self._counts.any():
            self._bounds = bounds
        elif (bounds[0] < self._bounds[0]).any() or (bounds[1] > self._bounds[1]).any():
            self._widen_bounds(bounds)
        self._counts += np.bincount(self._find_bins(states).ravel(), minlength=self._counts.size).reshape(-1, BIN_COUNT)

    def compute_novelty(self, states: NDArray[Any]) -> NDArray[np.float32]:
        """Return [rows]: the mean of 1 / sqrt(frequency) over the features of `states` [rows, features]."""
        frequencies = self._counts / max(1, self._counts[0].sum())
        per_bin = ((frequencies + MIN_FREQUENCY) ** -0.5).astype(np.float32)
        novelty: NDArray[np.float32] = per_bin.take(self._find_bins(states.astype(np.float32))).mean(axis=1)
        return novelty

    def get_extra_state(self) -> dict[str, Tensor]:
        return {"bounds": torch.tensor(self._bounds), "counts": torch.tensor(self._counts)}

    def set_extra_state(self, state: Any) -> None:
        self._bounds, self._counts = state["bounds"].numpy().copy(), state["counts"].numpy().copy()

    def _find_bins(self, states: NDArray[np.float32]) -> NDArray[np.int64]:
        """Return the index of each value of `states` [rows, features] in the flattened counts."""
        minimum, maximum = self._bounds
        scaled = (states - minimum) * (BIN_COUNT / np.maximum(maximum - minimum, _MIN_RANGE))
        bins: NDArray[np.int64] = scaled.clip(0, BIN_COUNT - 1).astype(np.int64) + self._first_bins
        return bins

    def _widen_bounds(self, bounds: NDArray[np.float32]) -> None:
        """Cover `bounds` too, and move each count to the new bin that contains the center of its old one."""
        minimum, maximum = self._bounds
        centers = minimum + (maximum - minimum) * (np.arange(BIN_COUNT, dtype=np.float32)[:, None] + 0.5) / BIN_COUNT
        self._bounds = np.stack([np.minimum(minimum, bounds[0]), np.maximum(maximum, bounds[1])])
        old_counts, self._counts = self._counts, np.zeros_like(self._counts)
        np.add.at(self._counts.reshape(-1), self._find_bins(centers.astype(np.float32)), old_counts.T)


class FeatureCountBonus(Bonus):
    """Rewards a step by how rare the values of its next state are, feature by feature."""

    stored_names: ClassVar = {"counts": "counts", "normalizer": "normalizer"}
    may_retain_inputs = False

    def __init__(self, state_size: int, *, weight: float, gamma: float) -> None:
        super().__init__()
        self._stride = math.ceil(state_size / MAX_FEATURES)
        self.counts, self.normalizer = FeatureCounts(math.ceil(state_size / self._stride)), ReturnRangeNormalizer(gamma)
        self._weight, self._metrics = weight, MetricAccumulator()

    def observe_steps(self, host_fields: Mapping[str, NDArray[Any]]) -> None:
        self.counts.add(host_fields["state"][:, :: self._stride])

    def forward(self, batch: Batch, hidden: Tensor, latent: Tensor | None) -> Tensor:
        reward = np.roll(self.counts.compute_novelty(batch.host_fields["state"][:, :: self._stride]), -1)
        step_rewards = reward[batch.is_step]
        self._metrics.add(_METRICS, torch.tensor([step_rewards.mean(), step_rewards.std()]))
        return batch.to_device(self._weight * self.normalizer(reward, batch))

    def take_figures(self) -> dict[str, float]:
        return self._metrics.take_means()
