"""Visit counts in a fixed amount of memory."""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Keys = NDArray[np.uint64]
Counts = NDArray[np.uint32]

_PROBE_LENGTH = 16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class CountTable(nn.Module):
    """A hash table whose counts are exact until it evicts a key.

    It probes linearly over _PROBE_LENGTH slots. If all are occupied, it evicts the key with the lowest count. That
    minimizes the error: the reward treats an absent key as visited once, which is true of most evicted keys.
    """

    def __init__(self, slots: int) -> None:
        super().__init__()
        self._keys, self._counts = np.zeros(slots, np.uint64), np.zeros(slots, np.uint32)

    def add(self, keys: Keys) -> NDArray[np.bool_]:
        """Increment the count of each of `keys` in order, and return a mask of the first visits."""
        return self._probe_keys(keys, add=True) == 1

    def get_counts(self, keys: Keys) -> Counts:
        return self._probe_keys(keys, add=False)

    def _probe_keys(self, keys: Keys, *, add: bool) -> Counts:
        counts = np.empty(keys.shape, np.uint32)
        _probe_keys(self._keys, self._counts, keys.flatten(), counts.reshape(-1), add)
        return counts

    def get_extra_state(self) -> dict[str, Tensor]:
        slots = np.flatnonzero(self._counts)
        columns = {"slots": slots.astype(np.int32), "keys": self._keys[slots], "counts": self._counts[slots]}
        return {name: torch.from_numpy(column) for name, column in columns.items()}

    def set_extra_state(self, state: Any) -> None:
        slots = state["slots"].numpy()
        self._counts = np.zeros_like(self._counts)
        self._keys[slots], self._counts[slots] = state["keys"].numpy(), state["counts"].numpy()


@numba.njit(cache=True, nogil=True)
def _probe_keys(table_keys: Keys, table_counts: Counts, keys: Keys, counts: Counts, add: bool) -> None:
    start_slot_count = np.uint64(len(table_keys) - _PROBE_LENGTH + 1)
    for index in range(len(keys)):
        key = keys[index]
        key_hash = ((key ^ (key >> np.uint64(32))) * _HASH_MULTIPLIER) >> np.uint64(32)
        start_slot: Any = np.int64(key_hash % start_slot_count)
        slot = start_slot
        count: Any = 0
        for candidate in range(start_slot, start_slot + _PROBE_LENGTH):
            if table_counts[candidate] == 0 or table_keys[candidate] == key:
                slot, count = candidate, np.int64(table_counts[candidate])
                break
            if table_counts[candidate] < table_counts[slot]:
                slot = candidate
        if add:
            count = min(count + 1, 2**32 - 1)
            table_keys[slot], table_counts[slot] = key, count
        counts[index] = count
