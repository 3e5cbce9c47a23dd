"""The index of a shard's episodes: first in, first out, within a capacity, sampled by priority."""

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.episodes.index import INDEX_DTYPE, EpisodeIndex
from foxfleet_replay.sampler import SumTree

ID_DTYPE = np.dtype([("actor", "<u8"), ("number", "<u8")])


class EpisodeBuffer:
    """Not thread-safe. The newest episode is kept whatever its size. Records are in a RecordLog, at their offsets."""

    def __init__(self) -> None:
        self.end_offset = 0
        """The log offset of the next episode."""
        self._max_episodes = self._max_bytes = 2**62
        # Positions `_start` to `_end` of these three are live.
        self._index: EpisodeIndex = np.empty(0, INDEX_DTYPE)
        self._ids = np.empty(0, ID_DTYPE)
        self._tree: SumTree | None = None
        """None while every priority is 1, as without prioritized replay, when sampling is a multiplication."""
        self._start = self._end = 0

    def __len__(self) -> int:
        return self._end - self._start

    @property
    def index(self) -> EpisodeIndex:
        """A view of the live episodes, oldest first."""
        return self._index[self._start : self._end]

    @property
    def ids(self) -> NDArray[np.void]:
        return self._ids[self._start : self._end]

    @property
    def first_offset(self) -> int:
        return int(self._index["offset"][self._start]) if len(self) else self.end_offset

    @property
    def byte_count(self) -> int:
        return self.end_offset - self.first_offset

    @property
    def total_priority(self) -> float:
        return float(len(self)) if self._tree is None else self._tree.total

    def append(self, entries: EpisodeIndex, ids: NDArray[np.void]) -> None:
        """Add `entries`, whose sequence numbers exceed all earlier ones, and fill in their offsets in place."""
        ends = self.end_offset + entries["size"].cumsum()
        entries["offset"], self.end_offset = ends - entries["size"], int(ends[-1])
        if self._end + len(entries) > len(self._index):
            self._compact(2 * (len(self) + len(entries)) + 64)
        start, self._end = self._end, self._end + len(entries)
        self._index[start : self._end], self._ids[start : self._end] = entries, ids
        self._set_weights(np.arange(start, self._end), entries["priority"])
        self._evict()

    def set_capacity(self, *, episode_count: int, byte_count: int) -> None:
        self._max_episodes, self._max_bytes = episode_count, byte_count
        self._evict()

    def set_priorities(self, sequences: NDArray[np.uint64], priorities: NDArray[np.float64]) -> None:
        """Set the `priorities` of the episodes numbered `sequences`, skipping those that have been evicted."""
        if len(self):
            positions = self._start + self.index["sequence"][:-1].searchsorted(sequences)
            is_live = self._index["sequence"][positions] == sequences
            self._index["priority"][positions[is_live]] = priorities[is_live]
            self._set_weights(positions[is_live], priorities[is_live])

    def sample(self, count: int, seed: int) -> EpisodeIndex:
        """Return `count` entries, sampled with replacement in proportion to priority."""
        fractions = np.random.default_rng(seed).random(count)
        if self._tree is None:
            return self.index.take((fractions * len(self)).astype(np.intp), mode="clip")
        return self._index.take(np.minimum(self._tree.find_positions(fractions), self._end - 1))

    def _set_weights(self, positions: NDArray[np.intp], priorities: NDArray[np.float64]) -> None:
        """Update the tree, after `priorities` have been stored at `positions` of the index."""
        if self._tree is not None:
            self._tree.set_weights(positions, priorities)
        elif np.count_nonzero(priorities != 1):
            self._build_tree()

    def _build_tree(self) -> None:
        self._tree = SumTree(len(self._index))
        self._tree.set_weights(np.arange(self._start, self._end), self.index["priority"])

    def _evict(self) -> None:
        excess = len(self) - self._max_episodes
        if self.byte_count > self._max_bytes:
            excess = max(excess, int(self.index["offset"].searchsorted(self.end_offset - self._max_bytes)))
        if (count := min(excess, len(self) - 1)) > 0:
            if self._tree is not None:
                self._tree.set_weights(np.arange(self._start, self._start + count), 0)
            self._start += count

    def _compact(self, capacity: int) -> None:
        """Move the live episodes to new arrays. `capacity` is twice their number, so this is amortized."""
        index, ids, count = self.index, self.ids, len(self)
        self._index, self._ids = np.zeros(capacity, INDEX_DTYPE), np.zeros(capacity, ID_DTYPE)
        self._index[:count], self._ids[:count] = index, ids
        self._start, self._end = 0, count
        if self._tree is not None:
            self._build_tree()
