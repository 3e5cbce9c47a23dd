"""The conversion of envs' `info` dictionaries to `Step.info`."""

from collections.abc import Iterable, Mapping
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBER_TYPES = (int, float, np.integer, np.floating, np.bool_)


def extract_numbers(infos: Iterable[Any]) -> dict[str, float]:
    """Return each finite scalar in the dictionaries `infos`, averaged over the dictionaries that have its key."""
    values_by_key: dict[str, list[float]] = {}
    for info in infos:
        for key, entry in info.items() if isinstance(info, Mapping) else ():
            value = entry[()] if isinstance(entry, np.ndarray) else entry  # Unwraps a 0-d array.
            if isinstance(key, str) and isinstance(value, _NUMBER_TYPES) and isfinite(value):
                values_by_key.setdefault(key, []).append(float(value))
    return {key: fmean(values) for key, values in values_by_key.items()}


def stack_numbers(numbers_by_env: Mapping[int, Mapping[str, float]], num_envs: int) -> dict[str, NDArray[Any]]:
    """Return an array [num_envs] for each key in `numbers_by_env`, with NaN for the envs that lack the key."""
    arrays: dict[str, NDArray[Any]] = {}
    for env_index, numbers in numbers_by_env.items():
        for key, value in numbers.items():
            arrays.setdefault(key, np.full(num_envs, np.nan))[env_index] = value
    return arrays
