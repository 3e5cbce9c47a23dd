"""Recording whole episodes from a batch of envs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.env_runner import EnvRunner
from foxfleet_core.episodes.env_metrics import EnvMetricSums, read_env_metrics
from foxfleet_core.episodes.records import Records, RecordSchema
from foxfleet_core.exploration import FeatureWriter
from foxfleet_core.rpc.transport import MAX_PAYLOAD_BYTES, validate_payload_size


class CompletedEpisode(NamedTuple):
    records: bytes
    terminated: bool
    outcome: int


class RolloutCollector:
    """Episodes that are still in progress carry over from one call of `collect` to the next."""

    def __init__(self, runner: EnvRunner, schema: RecordSchema, feature_writer: FeatureWriter | None) -> None:
        self.runner, self._feature_writer = runner, feature_writer
        self.env_metrics = EnvMetricSums()
        self._all_envs = np.arange(len(runner.episode_lengths))
        self._records: Records = np.zeros((len(self._all_envs), 2), schema.dtype)
        self._record_observations(self._all_envs)

    def collect(
        self,
        step_count: int,
        epsilon: float,
        *,
        drain: bool = False,
        constant_fields: Mapping[str, float] | None = None,
        should_return: Callable[[bool], bool] = lambda _: False,
    ) -> list[CompletedEpisode]:
        """Step until the completed episodes total at least `step_count` steps.

        With `drain`, continue until those in progress by then have ended too; dropping them would favor short ones.
        `constant_fields` go into the record of every step that this call takes.
        `should_return` is called before each step, with whether any episode has completed, and can end the call early.
        """
        runner, lengths, all_envs = self.runner, self.runner.episode_lengths, self._all_envs
        data, endings = bytearray(), list[tuple[int, bool, int]]()
        is_active = np.ones(len(all_envs), bool)
        while (step_count > 0 or (drain and is_active.any())) and not should_return(bool(endings)):
            actions, step, completed, crashed = runner.step(epsilon)
            records, rows = self._reserve_records(int(lengths.max()) + 1), lengths - 1
            records["actions"][all_envs, rows] = actions
            records["reward"][all_envs, rows] = step.reward
            for name, values in {**runner.policy.selector.get_record_fields(), **(constant_fields or {})}.items():
                records[name][all_envs, rows] = values
            self._record_observations(all_envs)
            done = completed | crashed
            if not len(done_indices := done.nonzero()[0]):
                continue
            indices = (completed & is_active).nonzero()[0]
            final_rows = lengths[indices]
            records["actions"][indices, final_rows] = records["reward"][indices, final_rows] = 0
            record_bytes = records.view(np.uint8)
            for index, length in zip(indices.tolist(), final_rows.tolist(), strict=True):
                data += record_bytes[index, : (length + 1) * records.itemsize].data
                endings.append((len(data), bool(step.terminated[index]), int(step.outcome[index])))
                step_count -= length
            if step.info:
                self.env_metrics.add_episodes(read_env_metrics(step.info, index) for index in indices.tolist())
            if step_count <= 0:
                is_active &= ~done
            runner.reset(done)
            self._record_observations(done_indices)
        return self._finish_episodes(memoryview(data), endings)

    def _reserve_records(self, count: int) -> Records:
        """Return the buffer with at least `count` records for each env. It grows on demand, up to the limit."""
        num_envs, capacity = self._records.shape
        if count > capacity:
            validate_payload_size(f"an episode of {count - 1:,} steps", count * self._records.itemsize)
            limit = min(self.runner.env.spec.episode_limit + 1, MAX_PAYLOAD_BYTES // self._records.itemsize)
            grown = np.zeros((num_envs, min(2 * capacity, limit)), self._records.dtype)
            grown[:, :capacity] = self._records
            self._records = grown
        return self._records

    def _record_observations(self, env_indices: NDArray[np.intp]) -> None:
        rows = self.runner.episode_lengths[env_indices]
        for name, values in self.runner.view._asdict().items():
            self._records[name][env_indices, rows] = values if env_indices is self._all_envs else values[env_indices]

    def _finish_episodes(self, data: memoryview, endings: list[tuple[int, bool, int]]) -> list[CompletedEpisode]:
        """Write the features of the concatenated records `data`, which is far cheaper than per episode, and split it.

        `endings` holds each episode's end offset in `data`, whether it terminated, and its outcome.
        """
        if self._feature_writer and endings:
            self._feature_writer.write_features(np.frombuffer(data, self._records.dtype))
        episodes, start = [], 0
        for end, terminated, outcome in endings:
            episodes.append(CompletedEpisode(bytes(data[start:end]), terminated, outcome))
            start = end
        return episodes
