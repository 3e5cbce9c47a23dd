"""Point estimates and 95% confidence intervals."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_TAIL_PROBABILITY = 0.025


class Estimate(NamedTuple):
    """Each field has the shape of one run's values. `low` and `high` are NaN if every task has a single run."""

    value: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def compute_interquartile_mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the mean of `values` over the last axis, trimmed by `count // 4` at each end, as in rliable."""
    count = values.shape[-1]
    return np.sort(values, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1)


def compute_bootstrap_estimate(tasks: Sequence[NDArray[np.float64]], *, resample_count: int) -> Estimate:
    """Return the interquartile mean over `tasks`, each [..., runs], with a stratified percentile bootstrap interval."""
    value = compute_interquartile_mean(np.concatenate(tasks, axis=-1))
    if all(runs.shape[-1] == 1 for runs in tasks):
        return Estimate(value, value * np.nan, value * np.nan)
    generator = np.random.default_rng(0)
    # Sorted first, so that the interval does not depend on the order of the runs.
    samples = [
        np.sort(runs)[..., generator.integers(runs.shape[-1], size=(resample_count, runs.shape[-1]))] for runs in tasks
    ]
    low, high = np.quantile(
        compute_interquartile_mean(np.concatenate(samples, axis=-1)),
        [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY],
        axis=-1,
    )
    return Estimate(value, low, high)


def compute_wilson_interval(wins: int, episodes: int) -> tuple[float, float]:
    """Return the Wilson interval of the rate `wins / episodes`, which has nonzero width at 0% and 100%."""
    z = NormalDist().inv_cdf(1 - _TAIL_PROBABILITY)
    center = (wins + z**2 / 2) / (episodes + z**2)
    half_width = z * (wins * (episodes - wins) / episodes + z**2 / 4) ** 0.5 / (episodes + z**2)
    return 0.0 if wins == 0 else center - half_width, 1.0 if wins == episodes else center + half_width


def compute_mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the Student's t interval of the mean of two or more `values`."""
    from scipy.special import stdtrit  # Lazy import: it is slow, and reports do not need it.

    half_width = stdtrit(len(values) - 1, 1 - _TAIL_PROBABILITY) * np.std(values, ddof=1) / len(values) ** 0.5
    return float(np.mean(values) - half_width), float(np.mean(values) + half_width)
