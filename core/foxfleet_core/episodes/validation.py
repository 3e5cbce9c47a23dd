"""Checking that received bytes are episodes that are safe to train on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.episodes.records import RecordSchema


class InvalidEpisodeError(ValueError):
    """Bytes that are not an episode of this run."""


def validate_episodes(data: bytes, sizes: Sequence[int], schema: RecordSchema) -> None:
    """Raise InvalidEpisodeError unless `data` is valid episodes of `sizes` bytes each, concatenated."""
    record_size, max_rows = schema.dtype.itemsize, schema.episode_limit + 1
    for size in sizes:
        if size % record_size or not 2 <= size // record_size <= max_rows:
            raise InvalidEpisodeError(f"{size} bytes are not 2 to {max_rows} records of {record_size} bytes")
    if not sizes:
        return
    records = np.frombuffer(data, schema.dtype)
    for field in schema.fields:
        values = records[field.name]
        if values.dtype.kind == "f" and not _is_finite(values):
            raise InvalidEpisodeError(f"{field.name} holds NaN or infinity")
        if field.bound is not None and (values.min() < 0 or values.max() >= field.bound):
            raise InvalidEpisodeError(f"{field.name} holds a number outside 0 to {field.bound - 1}")

    available = np.ascontiguousarray(records["available"])
    final_rows = np.cumsum(sizes) // record_size - 1
    if available.view(np.uint8).max() > 1 or not available[final_rows].any(axis=-1).all():
        raise InvalidEpisodeError("available is not a mask with an action for every agent")
    first_actions = np.arange(0, available.size, available.shape[-1]).reshape(available.shape[:2])
    is_action_available = available.ravel()[first_actions + records["actions"]]
    is_action_available[final_rows] = True
    if not is_action_available.all():
        raise InvalidEpisodeError("actions holds an unavailable action")


def _is_finite(values: NDArray[Any]) -> bool:
    if values.dtype == np.float16:  # numpy converts half floats one at a time; their bits are far quicker to test.
        return bool((values.view(np.uint16) & 0x7FFF).max() < 0x7C00)
    return bool(np.isfinite(values).all())
