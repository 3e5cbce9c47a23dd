"""Batches of the episodes in the order that they arrive, each used once."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxfleet_core.episodes.behavior import WEIGHTS_VERSION
from foxfleet_core.episodes.records import Records, RecordSchema
from foxfleet_learner.data.batch import Batch, EpisodeInfo
from foxfleet_learner.data.sharded_replay_client import InsertedEpisodes


class _QueuedEpisode(NamedTuple):
    records: Records
    terminated: bool


class OnPolicyBatchSource:
    """A batch is the oldest episodes that number at least `min_episodes` and hold at least `min_steps` steps.

    In `lockstep` it is the oldest job's episodes instead, which are those of one weights version.
    """

    def __init__(
        self, schema: RecordSchema, device: torch.device, *, min_steps: int, min_episodes: int, lockstep: bool = False
    ) -> None:
        self._schema, self._device, self._lockstep = schema, device, lockstep
        self._min_steps, self._min_episodes = min_steps, min_episodes
        self._queue: deque[_QueuedEpisode] = deque()
        self._taken_count = 0
        self.step_count = 0
        """The steps in the queue."""

    @property
    def has_batch(self) -> bool:
        return self._is_batch(self.step_count, len(self._queue))

    def add_episodes(self, episodes: InsertedEpisodes) -> None:
        index = episodes.entries
        ends = (index["size"] // episodes.records.itemsize).cumsum()
        self._queue += map(
            _QueuedEpisode, np.split(episodes.records, ends[:-1]), index["terminated"].tolist(), strict=True
        )
        self.step_count += len(episodes.records) - len(index)

    def take_batch(self) -> Batch | None:
        """Return the next batch; if `has_batch` is false, a smaller one."""
        episodes, step_count = list[_QueuedEpisode](), 0
        while self._queue and not self._is_complete(episodes, step_count):
            episodes.append(self._queue.popleft())
            step_count += len(episodes[-1].records) - 1
        if not episodes:
            return None
        self.step_count -= step_count
        self._taken_count += len(episodes)
        info = EpisodeInfo(
            row_counts=np.array([len(episode.records) for episode in episodes]),
            terminated=np.array([episode.terminated for episode in episodes]),
            # A shard's own numbers restart with it, which would change a resumed deterministic run.
            sequences=np.arange(self._taken_count - len(episodes), self._taken_count, dtype=np.uint64) + 1,
            importance_weights=np.ones(len(episodes), np.float32),
        )

        def read(index: int, destination: memoryview) -> None:
            destination[:] = episodes[index].records.view(np.uint8).data

        return Batch.from_reader(read, info, self._schema, self._device)

    def report_errors(self, batch: Batch, errors: Tensor) -> None:
        pass

    def export_state(self) -> dict[str, Any]:
        """Return the queue. Its episodes have been counted, so no shard reports them again."""
        data = bytearray().join(episode.records.view(np.uint8).data for episode in self._queue)
        return {
            "records": torch.from_numpy(np.frombuffer(data, np.uint8)),
            "episodes": [[len(records), terminated] for records, terminated in self._queue],
            "taken": self._taken_count,
        }

    def import_state(self, state: dict[str, Any]) -> None:
        records = np.frombuffer(state["records"].numpy().tobytes(), self._schema.dtype)
        self._taken_count = state["taken"]
        for row_count, terminated in state["episodes"]:
            self._queue.append(_QueuedEpisode(records[:row_count], terminated))
            records, self.step_count = records[row_count:], self.step_count + row_count - 1

    def _is_batch(self, step_count: int, episode_count: int) -> bool:
        return step_count >= self._min_steps and episode_count >= self._min_episodes

    def _is_complete(self, episodes: list[_QueuedEpisode], step_count: int) -> bool:
        if not self._is_batch(step_count, len(episodes)):
            return False
        return (
            not self._lockstep or self._queue[0].records[0][WEIGHTS_VERSION] != episodes[0].records[0][WEIGHTS_VERSION]
        )
