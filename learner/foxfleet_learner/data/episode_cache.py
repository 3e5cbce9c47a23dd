"""A byte-budgeted copy of the newest episodes, on the learner's device."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foxfleet_core.config.schema import LearnerSettings
from foxfleet_core.episodes.records import Records, RecordSchema
from foxfleet_core.memory import get_memory_limit
from foxfleet_learner.data.sharded_replay_client import EpisodeKey
from foxfleet_learner.kernels.transfers import copy_to_device

# While the cache grows, the old copy exists beside the new one.
_DEVICE_MEMORY_FRACTION, _HOST_MEMORY_FRACTION = 0.35, 0.2
# The cache is this much larger than the shards' contents, since shards do not evict in exactly the order of arrival.
_MIN_HEADROOM, _GROWTH_HEADROOM = 1.1, 1.5


def choose_cache_bytes(settings: LearnerSettings, schema: RecordSchema, device: torch.device) -> int:
    """Return the budget of the records on `device`, which leaves memory for the mirror of `schema`'s host fields."""
    budget, host_bytes = settings.cache_memory, _HOST_MEMORY_FRACTION * get_memory_limit()
    mirrored_fraction = sum(schema.dtype[name].itemsize for name in schema.host_fields) / schema.dtype.itemsize
    if device.type != "cuda":
        return int((host_bytes if budget is None else budget) / (1 + mirrored_fraction))
    if budget is not None:
        return budget
    return int(min(_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0], host_bytes / mirrored_fraction))


class EpisodeCache:
    """A ring of records, first in, first out. It grows with the replay buffer, up to `max_bytes`.

    Each record that was ever added has a position, which counts up from 0. Its row in the ring is that modulo the
    capacity, so an episode may wrap around. The schema's host fields are mirrored in host memory.
    """

    def __init__(self, schema: RecordSchema, device: torch.device, *, max_bytes: int) -> None:
        self.device, self._dtype, self._max_rows = device, schema.dtype, max_bytes // schema.dtype.itemsize
        self._host_field_names = schema.host_fields
        self._positions: OrderedDict[EpisodeKey, int] = OrderedDict()
        self._start = self._end = 0
        self._allocate(0)

    @property
    def byte_count(self) -> int:
        return self._ring.nbytes

    @property
    def free_rows(self) -> int:
        return len(self._ring) - (self._end - self._start)

    def get_positions(self, keys: Iterable[EpisodeKey]) -> list[int]:
        """Return the position of each episode's first record, or -1 for an episode that is not cached."""
        return [self._positions.get(key, -1) for key in keys]

    def reserve(self, replay_bytes: int) -> None:
        """Grow the ring, within its budget, until it can hold a replay buffer of `replay_bytes`."""
        replay_rows = replay_bytes // self._dtype.itemsize
        if len(self._ring) >= min(self._max_rows, _MIN_HEADROOM * replay_rows):
            return
        ring, host_fields = self._ring, self._host_fields
        segments = list(self._split_at_wrap(self._start, self._end - self._start))
        self._allocate(min(self._max_rows, int(_GROWTH_HEADROOM * replay_rows)))
        for rows, source in segments:
            self._write(self._start + source.start, ring[rows], {name: host_fields[name][rows] for name in host_fields})

    def add(self, keys: Iterable[EpisodeKey], row_counts: Iterable[int], records: Records) -> None:
        """Add the episodes `keys`, whose `records` are concatenated, evicting the oldest as needed."""
        if len(records) > len(self._ring):
            return
        raw = copy_to_device(records.view(np.uint8).reshape(len(records), -1), self.device)
        self._write(self._end, raw, {name: records[name] for name in self._host_field_names})
        for key, row_count in zip(keys, row_counts, strict=True):
            self._positions[key] = self._end
            self._positions.move_to_end(key)
            self._end += row_count
        self._start = max(self._start, self._end - len(self._ring))
        while next(iter(self._positions.values())) < self._start:
            self._positions.popitem(last=False)

    def gather(self, positions: NDArray[np.int64]) -> tuple[Tensor, dict[str, NDArray[Any]]]:
        """Return the records at `positions` as bytes [rows, record bytes] on the device, and their host fields."""
        rows = positions % len(self._ring)
        # Records are aligned to 8 bytes, and wider elements are gathered faster.
        raw = self._ring.view(torch.int64).index_select(0, copy_to_device(rows, self.device)).view(torch.uint8)
        return raw, {name: values.take(rows, axis=0) for name, values in self._host_fields.items()}

    def _allocate(self, row_count: int) -> None:
        self._ring = torch.empty(row_count, self._dtype.itemsize, dtype=torch.uint8, device=self.device)
        self._host_fields = {name: np.empty(row_count, self._dtype[name]) for name in self._host_field_names}

    def _write(self, position: int, raw: Tensor, host_fields: dict[str, NDArray[Any]]) -> None:
        for rows, source in self._split_at_wrap(position, len(raw)):
            self._ring[rows] = raw[source]
            for name, values in host_fields.items():
                self._host_fields[name][rows] = values[source]

    def _split_at_wrap(self, position: int, count: int) -> Iterator[tuple[slice, slice]]:
        """Yield the ring's rows for `count` records from `position`, each slice with its part of range(count)."""
        copied = 0
        while copied < count:
            row = (position + copied) % len(self._ring)
            size = min(count - copied, len(self._ring) - row)
            yield slice(row, row + size), slice(copied, copied + size)
            copied += size
