"""The count reward, 1 / sqrt(N), on formations or on a baseline's observations."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foxfleet_core.config.schema import FoxSettings
from foxfleet_core.exploration.formations import count_resolutions, list_resolutions
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.exploration.anchors import AnchorGrid
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.exploration.count_table import CountTable, Keys
from foxfleet_learner.exploration.schedule import ReturnRangeNormalizer
from foxfleet_learner.metric_accumulator import MetricAccumulator

WINDOW_STEPS = 10_000
_CALIBRATION_WINDOWS = 3
MAX_FIRST_VISIT_FRACTION = 0.4
_BASELINE_BINS = [8, 4]


class CountBonus(Bonus):
    """Counts every collected step once, and rewards a sampled step by the count that its next observation has by then.

    Where nearly every formation is new the reward is a constant, and how fine is too fine depends on the task. So
    each step has a key at each of several resolutions, all are counted, and the reward uses the finest at which at
    most MAX_FIRST_VISIT_FRACTION of the last window's steps were first visits. After the first few windows the choice
    only coarsens, so the reward still decays as the run goes on. With `fox.anchor`, it is the mean over that
    resolution and the next.

    A baseline's keys follow the formation's. They then earn the reward, and formations are counted only to compare.
    """

    stored_names: ClassVar = {"table": "table", "grid": "grid", "normalizer": "normalizer"}
    may_retain_inputs = False

    def __init__(self, settings: FoxSettings, *, method: str = "fox", gamma: float = 1) -> None:
        super().__init__()
        self.grid = None
        self.normalizer = ReturnRangeNormalizer(gamma) if settings.normalise == "return-range" else None
        if settings.is_anchored:
            baseline_bins = [] if method == "fox" else _BASELINE_BINS
            self.grid = AnchorGrid(list_resolutions(settings), baseline_bins, is_joint=method == "joint-count")
        self._weight = (1 - settings.feature_fraction) * settings.count_weight
        self._shift = float(settings.normalise == "nonpositive")
        self._resolution_count = count_resolutions(settings)
        self.table = CountTable(settings.count_slots)
        self.level, self._step_count = 0 if self.grid else self._resolution_count // 2, 0
        self._distinct_counts, self._distinct_counts_before_window = np.zeros((2, self._resolution_count), np.int64)
        self._metrics = MetricAccumulator()
        self._recent_steps = self._recent_first_visits = 0.0

    def observe_steps(self, host_fields: Mapping[str, NDArray[Any]]) -> None:
        if self.grid is not None and len(host_fields["positions"]):
            self.grid.observe(host_fields["positions"])
        # Windows end on exact step counts, so the choice does not depend on how steps were grouped on arrival.
        all_keys, steps_to_window_end = self._build_keys(host_fields), WINDOW_STEPS - self._step_count % WINDOW_STEPS
        for keys in np.split(all_keys, range(steps_to_window_end, len(all_keys), WINDOW_STEPS)):
            finest_level = 0 if self._step_count < _CALIBRATION_WINDOWS * WINDOW_STEPS else self.level
            is_first_visit = np.zeros(keys.shape, bool)
            is_first_visit[:, finest_level:] = self.table.add(keys[:, finest_level:])
            self._distinct_counts += is_first_visit[:, : self._resolution_count].sum(axis=0)
            self._recent_first_visits += self._select_rewarded(is_first_visit).mean(axis=1).sum()
            self._recent_steps += len(keys)
            self._step_count += len(keys)
            if self._step_count % WINDOW_STEPS == 0:
                self._choose_level(finest_level)

    def forward(self, batch: Batch, hidden: Tensor, latent: Tensor | None) -> Tensor:
        counts = self.table.get_counts(self._select_rewarded(self._build_keys(batch.host_fields)))
        reward = np.roll((np.maximum(counts, 1, dtype=np.float32) ** -0.5).mean(axis=1), -1)
        step_rewards = reward[batch.is_step]
        self._metrics.add(
            ("count_reward_mean", "count_reward_std"), torch.tensor([step_rewards.mean(), step_rewards.std()])
        )
        reward = reward - self._shift if self.normalizer is None else self.normalizer(reward, batch)
        return batch.to_device(self._weight * reward)

    def take_figures(self) -> dict[str, float]:
        metrics = self._metrics.take_means() | {"distinct_formations": int(self._distinct_counts[self.level])}
        if self._resolution_count > 1:
            metrics["formation_resolution"] = self.level
        if self._recent_steps:
            metrics["first_visit_share"] = float(self._recent_first_visits / self._recent_steps)
        self._recent_steps = self._recent_first_visits = 0.0
        return metrics

    def get_extra_state(self) -> dict[str, Any]:
        distinct_counts = torch.from_numpy(np.stack([self._distinct_counts, self._distinct_counts_before_window]))
        return {"level": self.level, "steps": self._step_count, "distinct": distinct_counts}

    def set_extra_state(self, state: Any) -> None:
        self.level, self._step_count = state["level"], state["steps"]
        self._distinct_counts, self._distinct_counts_before_window = state["distinct"].numpy().copy()

    def _build_keys(self, host_fields: Mapping[str, NDArray[Any]]) -> Keys:
        keys = host_fields["keys"]
        return keys if self.grid is None else self.grid.anchor_keys(keys, host_fields["positions"])

    def _choose_level(self, finest_level: int) -> None:
        fractions = (self._distinct_counts - self._distinct_counts_before_window) / WINDOW_STEPS
        levels = range(finest_level, self._resolution_count)
        self.level = next((level for level in levels if fractions[level] <= MAX_FIRST_VISIT_FRACTION), levels[-1])
        self._distinct_counts_before_window = self._distinct_counts.copy()

    def _select_rewarded(self, per_key: NDArray[Any]) -> NDArray[Any]:
        """Return the columns of `per_key` [rows, keys] that earn the reward."""
        if per_key.shape[1] > self._resolution_count:
            return per_key[:, self._resolution_count :]
        return per_key[:, self.level : self.level + (1 if self.grid is None else 2)]
