"""One shard's state, shared by the threads that serve actors' inserts and the one that executes commands."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, islice
from pathlib import Path

import numpy as np

from foxfleet_core.episodes.index import INDEX_DTYPE, EpisodeIndex
from foxfleet_core.episodes.records import RecordSchema, chunk_episodes
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.memory import get_memory_limit
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_replay import metrics
from foxfleet_replay.buffer import ID_DTYPE, EpisodeBuffer
from foxfleet_replay.record_log import HeapLog, RecordLog, SharedMemoryLog
from foxfleet_replay.snapshot import SnapshotHeader, StoredEpisode, read_snapshot, write_snapshot

log = logging.getLogger(__name__)

# The rest is for inserts and fetches in flight.
_MEMORY_FRACTION = 0.8
_RESTORE_EPISODES = 64

SendReports = Callable[[Iterable[pb.ShardReport]], None]


class Shard:
    """Reports are queued under the lock, so an episode's insertion is reported before any sample that holds it.

    An evicted episode is no longer sampled, but stays readable until the learner and any snapshot have released it.
    """

    def __init__(self, shard_id: str | None = None, *, shares_memory: bool = False) -> None:
        self.id, self.run_id = shard_id or uuid.uuid4().hex, ""
        self.schema: RecordSchema | None = None
        self.writes_snapshots = False
        self.record_log: RecordLog = SharedMemoryLog(self.id) if shares_memory else HeapLog()
        self.buffer = EpisodeBuffer()
        self._last_sequence, self._max_priority = 0, 1.0
        self._last_numbers: dict[int, int] = {}
        self._lock = threading.Lock()
        self._send_reports: SendReports | None = None
        self._sends_records = True
        self._retained_offsets: dict[str, int] = {}
        """For each reader, the log offset from which it may still read."""

    @classmethod
    def restore(cls, path: Path, *, shares_memory: bool = False) -> Shard:
        """Return the shard that the snapshot at `path` holds."""
        header, episodes = read_snapshot(path)
        shard = cls(header.shard_id, shares_memory=shares_memory)
        shard.run_id, shard._max_priority = header.run_id, header.max_priority
        shard._last_numbers = dict(header.last_numbers)
        sequences, priorities = iter(header.sequences), iter(header.priorities)
        for group in batched(episodes, _RESTORE_EPISODES, strict=False):
            shard._append(group, islice(sequences, len(group)), islice(priorities, len(group)))
        return shard

    def attach(self, command: pb.AttachCommand, send_reports: SendReports) -> None:
        """Start reporting to a learner, beginning with the episodes that it has not counted."""
        if self.run_id not in ("", command.run_id):
            raise FoxfleetError(
                f"this shard holds episodes of run {self.run_id}, but the learner's run is {command.run_id}; "
                "start a shard with a --folder of its own"
            )
        with self._lock:
            self.run_id, self.schema = command.run_id, RecordSchema.model_validate_json(command.record_schema)
            self.writes_snapshots, self._sends_records = command.writes_snapshots, not command.uses_shared_memory
            self._send_reports, self._retained_offsets["learner"] = send_reports, self.buffer.first_offset
            # A snapshot may be older than the learner's count, and a sequence number must never be reused.
            self._last_sequence = max(self._last_sequence, command.counted_sequence)
            self._report_inserted(self.buffer.index[self.buffer.index["sequence"] > command.counted_sequence])

    def detach(self) -> None:
        with self._lock:
            self._send_reports = None

    def insert(self, episodes: Sequence[StoredEpisode]) -> int:
        """Store the validated `episodes` that have never been stored, and return the newest sequence number."""
        with self._lock:
            new_episodes = []
            for episode in episodes:
                if episode.number > self._last_numbers.get(episode.actor, 0):
                    self._last_numbers[episode.actor] = episode.number
                    new_episodes.append(episode)
            metrics.INSERTED.inc(len(new_episodes))
            metrics.DUPLICATES.inc(len(episodes) - len(new_episodes))
            if count := len(new_episodes):
                sequences = range(self._last_sequence + 1, self._last_sequence + 1 + count)
                self._report_inserted(self._append(new_episodes, sequences, [self._max_priority] * count))
            return self._last_sequence

    def set_capacity(self, command: pb.SetCapacityCommand) -> None:
        assert self.schema is not None
        longest_episode_bytes = (self.schema.episode_limit + 1) * self.schema.dtype.itemsize
        byte_count = min(command.byte_count, int(_MEMORY_FRACTION * get_memory_limit()))
        if byte_count < min(command.byte_count, command.episode_count * longest_episode_bytes):
            log.warning("this shard has memory for only %d of the %d bytes allowed", byte_count, command.byte_count)
        with self._lock:
            self.buffer.set_capacity(episode_count=command.episode_count, byte_count=byte_count)
            metrics.CAPACITY_EPISODES.set(command.episode_count)
            metrics.CAPACITY_BYTES.set(byte_count)
            self._send([pb.ShardReport(stats=self._publish_stats())])

    def sample(self, command: pb.SampleCommand) -> None:
        with self._lock:
            self._max_priority = command.max_priority
            if command.priorities:
                sequences, priorities = zip(*command.priorities.items(), strict=True)
                self.buffer.set_priorities(np.array(sequences, np.uint64), np.array(priorities))
            index = self.buffer.sample(command.episode_count, command.seed)
            metrics.SAMPLED_BYTES.inc(int(index["size"].sum()))
            result = pb.SampleResult(request_id=command.request_id, index=index.tobytes())
            self._send([pb.ShardReport(sample_result=result, stats=self._publish_stats())])
        self._release_before(command.release_offset)

    def release(self, command: pb.ReleaseCommand) -> None:
        self._release_before(command.offset)

    def fetch(self, command: pb.FetchCommand) -> None:
        request_id, index = command.request_id, np.frombuffer(command.index, INDEX_DTYPE)
        self._send(
            pb.ShardReport(
                fetch_result=pb.FetchResult(
                    request_id=request_id, index=index[chunk].tobytes(), records=self._read_records(index[chunk])
                )
            )
            for chunk in chunk_episodes(index["size"].tolist())
        )

    def save_snapshot(self, path: Path) -> None:
        """Write the episodes that are live now to `path`. Inserts and samples continue meanwhile."""
        with self._lock:
            index, ids = self.buffer.index.copy(), self.buffer.ids.copy()
            last_numbers, max_priority = list(self._last_numbers.items()), self._max_priority
            self._retained_offsets["snapshot"] = self.buffer.first_offset

        def iterate_episodes() -> Iterator[StoredEpisode]:
            entries = index[["terminated", "outcome", "offset", "size"]].tolist()
            for (actor, number), (terminated, outcome, offset, size) in zip(ids.tolist(), entries, strict=True):
                yield StoredEpisode(actor, number, terminated, outcome, self.record_log.read(offset, size))

        header = SnapshotHeader(
            run_id=self.run_id,
            shard_id=self.id,
            last_numbers=last_numbers,
            sequences=index["sequence"].tolist(),
            priorities=index["priority"].tolist(),
            max_priority=max_priority,
        )
        try:
            write_snapshot(path, header, iterate_episodes)
        finally:
            with self._lock:
                del self._retained_offsets["snapshot"]

    def _release_before(self, offset: int) -> None:
        """Free the evicted episodes before the log `offset`, from which the learner may still read."""
        with self._lock:
            self._retained_offsets["learner"] = max(self._retained_offsets["learner"], offset)
            self.record_log.release(min(self.buffer.first_offset, *self._retained_offsets.values()))

    def _append(
        self, episodes: Sequence[StoredEpisode], sequences: Iterable[int], priorities: Iterable[float]
    ) -> EpisodeIndex:
        rows = zip(episodes, sequences, priorities, strict=True)
        entries = np.array(
            [(sequence, 0, len(e.records), priority, e.terminated, e.outcome) for e, sequence, priority in rows],
            INDEX_DTYPE,
        )
        self.record_log.write(self.buffer.end_offset, [episode.records for episode in episodes])
        self.buffer.append(entries, np.array([episode[:2] for episode in episodes], ID_DTYPE))
        self._last_sequence = int(entries["sequence"][-1])
        return entries

    def _report_inserted(self, index: EpisodeIndex) -> None:
        stats, sends_records = self._publish_stats(), self._sends_records
        self._send(
            pb.ShardReport(
                inserted=pb.InsertedEpisodes(
                    index=index[chunk].tobytes(), records=self._read_records(index[chunk]) if sends_records else b""
                ),
                stats=stats,
            )
            for chunk in chunk_episodes(index["size"].tolist())
        )

    def _read_records(self, index: EpisodeIndex) -> bytes:
        return b"".join(map(self.record_log.read, index["offset"].tolist(), index["size"].tolist(), strict=True))

    def _publish_stats(self) -> pb.ShardStats:
        buffer = self.buffer
        metrics.EPISODES.set(len(buffer))
        metrics.BYTES.set(buffer.byte_count)
        return pb.ShardStats(
            episode_count=len(buffer),
            byte_count=buffer.byte_count,
            total_priority=buffer.total_priority,
            last_sequence=self._last_sequence,
            first_offset=buffer.first_offset,
        )

    def _send(self, reports: Iterable[pb.ShardReport]) -> None:
        if self._send_reports is not None:
            self._send_reports(reports)
