"""Metrics averaged over the updates between two records."""

import torch
from torch import Tensor


def compute_mean_and_std(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation of `values` under `weights`, which sum to 1."""
    mean = values @ weights
    return mean, ((values - mean).square() @ weights).sqrt()


class MetricAccumulator:
    """Sums stay on their device until `take_means`, so adding to them never waits for a GPU."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], tuple[Tensor, int]] = {}

    def add(self, names: tuple[str, ...], values: Tensor) -> None:
        """Add one observation of each of `names`. `values` is [names], so that this is one operation."""
        total, count = self._sums.get(names) or (torch.zeros_like(values), 0)
        self._sums[names] = total.add_(values), count + 1

    def take_means(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {
            name: value / count
            for names, (total, count) in sums.items()
            for name, value in zip(names, total.tolist(), strict=True)
        }
