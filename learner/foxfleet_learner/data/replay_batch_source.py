"""Batches sampled from replay: the shards draw keys, and the records come from the nearest copy."""

from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from foxfleet_core.config.schema import ReplaySettings
from foxfleet_core.episodes.index import EpisodeIndex
from foxfleet_learner import metrics
from foxfleet_learner.data.batch import Batch, EpisodeInfo, count_allocated_rows
from foxfleet_learner.data.episode_cache import EpisodeCache
from foxfleet_learner.data.sharded_replay_client import (
    EpisodeKey,
    InsertedEpisodes,
    SampleRequest,
    ShardedReplayClient,
)
from foxfleet_learner.kernels.transfers import HostCopy, copy_to_device

_MIN_ERROR = 1e-3


class _PendingErrors(NamedTuple):
    keys: list[EpisodeKey]
    batch: Batch
    errors: HostCopy


class ReplayBatchSource:
    """An episode is read from the cache, or else from its shard's shared memory, or else fetched from its shard.

    Where it comes from never affects which episodes are sampled. A CPU learner does not cache what is in shared memory.
    """

    def __init__(
        self, replay: ShardedReplayClient, cache: EpisodeCache, settings: ReplaySettings, *, lockstep: bool = False
    ) -> None:
        """In `lockstep` a batch is requested only once it is needed, with the errors of all earlier ones applied."""
        self._replay, self._cache, self._settings, self._lockstep = replay, cache, settings, lockstep
        self._schema, self._device = replay.schema, cache.device
        self._last_keys: list[EpisodeKey] = []
        self._pending_errors: _PendingErrors | None = None

    def add_episodes(self, episodes: InsertedEpisodes) -> None:
        if episodes.is_shared and self._device.type == "cpu":
            return
        self._cache.reserve(self._replay.byte_count)
        row_counts = episodes.entries["size"] // episodes.records.itemsize
        self._cache.add(_list_keys(episodes.shard_id, episodes.entries), row_counts.tolist(), episodes.records)
        metrics.CACHE_BYTES.set(self._cache.byte_count)

    def take_batch(self) -> Batch | None:
        requests, batch = self._replay.requests, None
        # Every answered request starts its fetches now, so that they overlap with the updates before it.
        readiness = [request.is_sampled and self._fetch_missing(request) for request in requests]
        if readiness and readiness[0]:
            batch = self._build_batch(requests[0])
            requests.popleft()
        request_count = int(batch is None) if self._lockstep else self._settings.prefetch
        while self._replay.can_sample and len(requests) < request_count:
            self._replay.request_sample()
        return batch

    def report_errors(self, batch: Batch, errors: Tensor) -> None:
        if self._settings.priority_exponent:
            previous, self._pending_errors = (
                self._pending_errors,
                _PendingErrors(self._last_keys, batch, HostCopy(errors)),
            )
            self._update_priorities(previous)
            # On a GPU the errors are applied one update late, so that the host does not wait for this one.
            if self._lockstep or self._device.type == "cpu":
                self.flush()

    def export_state(self) -> dict[str, Any]:
        """The priorities are in the replay client's state."""
        self.flush()
        return {}

    def flush(self) -> None:
        self._update_priorities(self._pending_errors)
        self._pending_errors = None

    def _update_priorities(self, pending: _PendingErrors | None) -> None:
        if pending is not None:
            keys, batch, errors = pending
            mean_errors = np.add.reduceat(np.abs(errors.wait()), batch.first_rows) / (batch.row_counts - 1)
            priorities = np.fmax(mean_errors, _MIN_ERROR).clip(max=1e30) ** self._settings.priority_exponent
            self._replay.update_priorities(keys, priorities)

    def _fetch_missing(self, request: SampleRequest) -> bool:
        """Fetch the episodes of `request` that have no local copy. Return whether all of them are here."""
        for shard_id, index in request.indices.items():
            if not self._replay.is_shared(shard_id):
                positions = self._cache.get_positions(_list_keys(shard_id, index))
                if min(positions) < 0:
                    self._replay.fetch_episodes(request, shard_id, index[np.array(positions) < 0])
        return None not in request.fetched.values()

    def _build_batch(self, request: SampleRequest) -> Batch:
        keys = self._last_keys = [key for item in request.indices.items() for key in _list_keys(*item)]
        indices = list(request.indices.values())
        index = indices[0] if len(indices) == 1 else np.concatenate(indices)
        priorities = index["priority"].tolist()
        lowest_priority, exponent = min(priorities), self._settings.importance_exponent
        info = EpisodeInfo(
            row_counts=index["size"] // self._schema.dtype.itemsize,
            terminated=index["terminated"],
            sequences=index["sequence"],
            importance_weights=np.array([(lowest_priority / p) ** exponent for p in priorities], np.float32),
        )
        positions = np.array(self._cache.get_positions(keys))
        misses = np.flatnonzero(positions < 0).tolist()
        offsets = index["offset"].tolist()

        def read_miss(miss_index: int, destination: memoryview) -> None:
            self._replay.read_episode(request, keys[misses[miss_index]], offsets[misses[miss_index]], destination)

        missed = Batch.from_reader(read_miss, info.select(misses), self._schema, self._device) if misses else None
        batch = missed if missed and len(misses) == len(keys) else self._gather_batch(info, positions, missed)
        if missed is not None:
            self._cache_misses([keys[miss] for miss in misses], missed)
        return batch

    def _gather_batch(self, info: EpisodeInfo, positions: NDArray[np.int64], missed: Batch | None) -> Batch:
        """Gather the episodes at the cache's `positions`. Those at -1 are taken from `missed`, in order."""
        row_counts = info.row_counts
        ends = row_counts.cumsum()
        used_rows = int(ends[-1])
        # Padding rows repeat the last record.
        source_rows = np.minimum(np.arange(count_allocated_rows(used_rows, self._device)), used_rows - 1)
        episodes = np.repeat(np.arange(len(ends)), row_counts)[source_rows]
        raw, host_fields = self._cache.gather((positions - (ends - row_counts))[episodes] + source_rows)
        if missed is not None:
            rows = np.flatnonzero(positions[episodes] < 0)
            missed_rows = np.minimum(np.arange(len(rows)), missed.used_rows - 1)
            device_rows, device_missed_rows = copy_to_device(np.stack([rows, missed_rows]), self._device)
            raw[device_rows] = missed.raw[device_missed_rows]
            for name, values in host_fields.items():
                values[rows] = missed.host_fields[name][missed_rows]
        return Batch.from_padded(raw, host_fields, info, self._schema)

    def _cache_misses(self, keys: list[EpisodeKey], missed: Batch) -> None:
        """Cache missed episodes if that evicts nothing, which refills the cache after the learner restarts."""
        shard_ids = {shard_id for shard_id, _ in keys}
        if self._device.type == "cpu":
            shard_ids = set(filterfalse(self._replay.is_shared, shard_ids))
        if not shard_ids:
            return
        metrics.CACHE_MISSES.inc(sum(shard_id in shard_ids for shard_id, _ in keys))
        self._cache.reserve(self._replay.byte_count)
        assert missed.host_records is not None
        episodes = dict(
            zip(keys, np.split(missed.host_records[: missed.used_rows], missed.first_rows[1:]), strict=True)
        )
        for key, records in episodes.items():
            if key[0] in shard_ids and len(records) <= self._cache.free_rows:
                self._cache.add([key], [len(records)], records)
        metrics.CACHE_BYTES.set(self._cache.byte_count)


def _list_keys(shard_id: str, index: EpisodeIndex) -> list[EpisodeKey]:
    return [(shard_id, sequence) for sequence in index["sequence"].tolist()]
