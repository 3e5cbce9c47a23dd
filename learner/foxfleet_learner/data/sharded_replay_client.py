"""The shards in the run, as one replay buffer."""

import math
import os
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.config.schema import ReplaySettings
from foxfleet_core.episodes.index import INDEX_DTYPE, EpisodeIndex, get_shared_memory_name
from foxfleet_core.episodes.records import Records, RecordSchema
from foxfleet_learner import metrics
from foxfleet_learner.coordinator.servicer import Peer, ProtocolError
from foxfleet_learner.data.batch_size import BatchSize
from foxfleet_learner.data.shared_log_reader import SharedLogReader
from foxfleet_learner.storage.checkpoint import ReplayState
from foxfleet_proto.v1 import learner_pb2 as pb

EpisodeKey = tuple[str, int]
"""A shard's id and a sequence number."""

_FETCH_FIELDS = ["sequence", "offset", "size"]


@dataclass
class _ShardState:
    peer: Peer
    shared_memory: SharedLogReader | None
    """The shard's log, if the learner can read it directly."""
    stats: pb.ShardStats | None = None
    release_offset: int = 0
    """No later report names an episode before this offset."""
    pending_fetches: deque[tuple[int, int, int]] = field(default_factory=deque)
    """The `_FETCH_FIELDS` of each episode that the shard has yet to send, also for requests that were dropped."""


class InsertedEpisodes(NamedTuple):
    shard_id: str
    entries: EpisodeIndex
    records: Records
    is_shared: bool
    """The learner can read these records again from the shard's memory."""


@dataclass
class SampleRequest:
    """One batch's episodes. The dictionaries have an entry for each shard that was asked."""

    id: int
    counts: dict[str, int] = field(default_factory=dict)
    priorities: dict[str, dict[int, float]] = field(default_factory=dict)
    """The new priorities that went with the request."""
    release_offsets: dict[str, int] = field(default_factory=dict)
    indices: dict[str, EpisodeIndex] = field(default_factory=dict)
    """The shards' answers so far."""
    fetched: dict[EpisodeKey, memoryview | None] = field(default_factory=dict)
    """The records of episodes that were fetched for this batch; None until they arrive."""

    @property
    def is_sampled(self) -> bool:
        return len(self.indices) == len(self.counts)


class ShardedReplayClient:
    """Divides each batch among the shards by a multinomial draw on their total priorities.

    An episode's probability is then its fraction of the whole buffer's priority, however unequal the shards are and
    whichever are connected. A shard keeps a sampled episode readable until its request has been completed.
    """

    requests: deque[SampleRequest]
    """Outstanding, oldest first. The batch source removes one after it has read its episodes."""
    _max_priority: float

    def __init__(
        self,
        settings: ReplaySettings,
        schema: RecordSchema,
        state: ReplayState,
        *,
        run_id: str,
        batch_size: BatchSize,
        seed: int,
        writes_snapshots: bool = True,
        lockstep: bool = False,
        allows_shared_memory: bool = False,
    ) -> None:
        """In `lockstep`, the requests that a departing shard interrupts are repeated with the same seeds."""
        self._settings, self.schema, self._batch_size, self._seed = settings, schema, batch_size, seed
        self._run_id, self._writes_snapshots = run_id, writes_snapshots
        self._lockstep, self._allows_shared_memory = lockstep, allows_shared_memory
        self._shards: dict[str, _ShardState] = {}
        self._insert_count = 0
        self._shard_capacity = self._compute_shard_capacity()
        self.episode_count = self.byte_count = 0
        self.is_final = False
        """Whether the run has collected all its steps, so that no more episodes will arrive."""
        self._import_state(state)

    def __len__(self) -> int:
        return len(self._shards)

    def __contains__(self, peer: Peer) -> bool:
        shard = self._shards.get(peer.hello.shard.id)
        return shard is not None and shard.peer is peer

    @property
    def is_fully_counted(self) -> bool:
        """Whether every episode that the shards hold has been counted."""
        return all(
            shard.stats is not None and self._counted_sequences[shard_id] >= shard.stats.last_sequence
            for shard_id, shard in self._shards.items()
        )

    @property
    def can_sample(self) -> bool:
        """Whether there is enough to train on: a batch, as much as one shard may hold, or all that there will be."""
        max_episodes, max_bytes = self._shard_capacity.episode_count, self._shard_capacity.byte_count
        min_episodes = 1 if self.is_final else min(self._count_batch_episodes(), max_episodes)
        return self.episode_count >= min_episodes or 2 * self.byte_count > max_bytes

    def add(self, peer: Peer) -> None:
        shard_id = peer.hello.shard.id
        if shard_id in self._shards:  # It has restarted before its old stream timed out.
            self.remove(self._shards[shard_id].peer)
        shared_memory = _open_shared_memory(peer.hello) if self._allows_shared_memory else None
        self._shards[shard_id] = _ShardState(peer, shared_memory)
        attach = pb.AttachCommand(
            run_id=self._run_id,
            record_schema=self.schema.model_dump_json(),
            counted_sequence=self._counted_sequences.setdefault(shard_id, 0),
            uses_shared_memory=shared_memory is not None,
            writes_snapshots=self._writes_snapshots,
        )
        peer.send(pb.ShardCommand(attach=attach))
        self._shard_capacity = self._compute_shard_capacity()
        self.broadcast(pb.ShardCommand(set_capacity=self._shard_capacity))

    def remove(self, peer: Peer) -> None:
        """The other shards keep their capacity, since a shard that leaves is expected back."""
        if peer in self:
            shard_id = peer.hello.shard.id
            if (shared_memory := self._shards.pop(shard_id).shared_memory) is not None:
                shared_memory.close()
            if self._lockstep:
                self._import_state(self.export_state())
            self.requests = deque(request for request in self.requests if shard_id not in request.counts)
            self._sum_stats()
        peer.close_stream()

    def broadcast(self, command: pb.ShardCommand) -> None:
        for shard in self._shards.values():
            shard.peer.send(command)

    def select_insert_shard(self) -> Peer:
        self._insert_count += 1
        return list(self._shards.values())[self._insert_count % len(self)].peer

    def has_pending_inserts(self, shard: Peer, sequence: int) -> bool:
        """Whether `shard` has yet to report the episodes up to `sequence`. One that has restarted may never do so."""
        return shard in self and self._counted_sequences[shard.hello.shard.id] < sequence

    def handle_report(self, peer: Peer, report: pb.ShardReport) -> InsertedEpisodes | None:
        """Apply `report`, and return its newly inserted episodes, if any. Raise ProtocolError if it is malformed."""
        shard_id, inserted = peer.hello.shard.id, None
        shard = self._shards[shard_id]
        if report.HasField("stats"):
            _validate_stats(report.stats)
        match report.WhichOneof("report"):
            case "inserted":
                inserted = self._read_inserted(shard_id, report.inserted)
                self._counted_sequences[shard_id] = int(inserted.entries["sequence"][-1])
            case "sample_result":
                self._handle_sample_result(shard_id, report.sample_result)
            case "fetch_result":
                self._handle_fetch_result(shard_id, report.fetch_result)
        if report.HasField("stats"):
            shard.stats = pb.ShardStats()
            shard.stats.CopyFrom(report.stats)  # A reference would keep the whole report in memory.
            # Any other report follows all inserts so far. A shard that was restored from an old snapshot has skipped
            # sequence numbers, which a learner that was restored from an old checkpoint would otherwise wait for.
            if inserted is None:
                self._counted_sequences[shard_id] = max(self._counted_sequences[shard_id], shard.stats.last_sequence)
            if self._counted_sequences[shard_id] >= shard.stats.last_sequence:
                shard.release_offset = shard.stats.first_offset
            self._sum_stats()
        return inserted

    def request_sample(self) -> None:
        """Append a request for one batch to `requests`."""
        totals = np.array([shard.stats.total_priority if shard.stats else 0 for shard in self._shards.values()])
        self._request_count += 1
        generator = np.random.default_rng([self._seed, 2, self._request_count])
        counts = generator.multinomial(self._count_batch_episodes(), totals / totals.sum())
        self.requests.append(request := SampleRequest(self._request_count))
        for (shard_id, shard), count in zip(self._shards.items(), counts.tolist(), strict=True):
            if count:
                request.counts[shard_id], request.release_offsets[shard_id] = count, shard.release_offset
                request.priorities[shard_id] = self._new_priorities.pop(shard_id, {})
                sample = pb.SampleCommand(
                    request_id=request.id,
                    episode_count=count,
                    seed=generator.integers(2**63).item(),
                    priorities=request.priorities[shard_id],
                    max_priority=self._max_priority,
                    release_offset=self._get_release_offset(shard_id),
                )
                if shard.shared_memory is not None:
                    shard.shared_memory.release(sample.release_offset)
                shard.peer.send(pb.ShardCommand(sample=sample))

    def release_evicted(self) -> None:
        """Let the shards free their evicted episodes. For a batch source that makes no sample requests."""
        for shard in self._shards.values():
            if shard.shared_memory is not None:
                shard.shared_memory.release(shard.release_offset)
            shard.peer.send(pb.ShardCommand(release=pb.ReleaseCommand(offset=shard.release_offset)))

    def is_shared(self, shard_id: str) -> bool:
        return self._shards[shard_id].shared_memory is not None

    def fetch_episodes(self, request: SampleRequest, shard_id: str, index: EpisodeIndex) -> None:
        """Ask for the records of those episodes in `index` that `request` has not asked for already."""
        positions = []
        for position, sequence in enumerate(index["sequence"].tolist()):
            if (shard_id, sequence) not in request.fetched:
                request.fetched[shard_id, sequence] = None
                positions.append(position)
        if positions:
            shard, index = self._shards[shard_id], index[positions]
            shard.pending_fetches += index[_FETCH_FIELDS].tolist()
            shard.peer.send(pb.ShardCommand(fetch=pb.FetchCommand(request_id=request.id, index=index.tobytes())))

    def read_episode(self, request: SampleRequest, key: EpisodeKey, offset: int, destination: memoryview) -> None:
        """Copy the records of the episode `key` into `destination`, from shared memory or from what was fetched."""
        if (shared_memory := self._shards[key[0]].shared_memory) is not None:
            shared_memory.read_into(destination, offset)
        else:
            records = request.fetched[key]
            assert records is not None
            destination[:] = records

    def update_priorities(self, keys: Iterable[EpisodeKey], priorities: NDArray[np.floating]) -> None:
        """The shards receive `priorities` with their next request."""
        self._max_priority = max(self._max_priority, float(priorities.max()))
        for (shard_id, sequence), priority in zip(keys, priorities.tolist(), strict=True):
            self._new_priorities[shard_id][sequence] = priority

    def export_state(self) -> ReplayState:
        """Return the state as if the outstanding requests had not been made."""
        priorities: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for by_shard in (*(request.priorities for request in self.requests), self._new_priorities):
            for shard_id, by_sequence in by_shard.items():
                priorities[shard_id] |= by_sequence
        return ReplayState(
            counted_sequences=dict(self._counted_sequences),
            request_count=self._request_count - len(self.requests),
            new_priorities={shard_id: list(by_sequence.items()) for shard_id, by_sequence in priorities.items()},
            max_priority=self._max_priority,
        )

    def _import_state(self, state: ReplayState) -> None:
        self._counted_sequences, self._max_priority = dict(state.counted_sequences), state.max_priority
        self.requests = deque()
        self._request_count = state.request_count
        self._new_priorities: defaultdict[str, dict[int, float]] = defaultdict(
            dict, {shard_id: dict(pairs) for shard_id, pairs in state.new_priorities.items()}
        )

    def _get_release_offset(self, shard_id: str) -> int:
        """Return the lowest log offset that an outstanding request, or a fetch for a dropped one, may still read."""
        oldest = next(request for request in self.requests if shard_id in request.counts)
        fetch_offsets = (offset for _, offset, _ in self._shards[shard_id].pending_fetches)
        return min([oldest.release_offsets[shard_id], *fetch_offsets])

    def _read_inserted(self, shard_id: str, message: pb.InsertedEpisodes) -> InsertedEpisodes:
        index, shared_memory = self._parse_index(shard_id, message.index), self._shards[shard_id].shared_memory
        sequences, counted_sequence = index["sequence"], self._counted_sequences[shard_id]
        if sequences[0] <= counted_sequence or (sequences[1:] <= sequences[:-1]).any():
            raise ProtocolError(f"InsertedEpisodes has sequence numbers that do not rise from {counted_sequence}")
        byte_count = int(index["size"].sum())
        if shared_memory is None:
            data = message.records
            metrics.RECEIVED_BYTES.inc(len(data))
        else:
            data = os.pread(shared_memory.descriptor, byte_count, int(index["offset"][0]))
        if len(data) != byte_count:
            raise ProtocolError(f"InsertedEpisodes has {len(data)} bytes of records; its index has {byte_count}")
        return InsertedEpisodes(shard_id, index, np.frombuffer(data, self.schema.dtype), shared_memory is not None)

    def _handle_sample_result(self, shard_id: str, result: pb.SampleResult) -> None:
        if request := self._find_request(shard_id, result.request_id):
            if shard_id in request.indices:
                raise ProtocolError(f"duplicate SampleResult for request {request.id}")
            index = self._parse_index(shard_id, result.index)
            if len(index) != request.counts[shard_id]:
                raise ProtocolError(f"SampleResult has {len(index)} episodes; expected {request.counts[shard_id]}")
            request.indices[shard_id] = index

    def _handle_fetch_result(self, shard_id: str, result: pb.FetchResult) -> None:
        index, data = self._parse_index(shard_id, result.index), memoryview(result.records)
        if len(data) != index["size"].sum():
            raise ProtocolError(f"FetchResult has {len(data)} bytes of records; its index has {index['size'].sum()}")
        metrics.RECEIVED_BYTES.inc(len(data))
        request, pending = self._find_request(shard_id, result.request_id), self._shards[shard_id].pending_fetches
        for sequence, offset, size in index[_FETCH_FIELDS].tolist():
            if not pending or pending.popleft() != (sequence, offset, size):
                raise ProtocolError(f"FetchResult has episode {sequence}, which is not the next that was requested")
            if request:
                request.fetched[shard_id, sequence], data = data[:size], data[size:]

    def _find_request(self, shard_id: str, request_id: int) -> SampleRequest | None:
        """Return the request `request_id`, or None if it was dropped because another of its shards left."""
        return next(
            (request for request in self.requests if request.id == request_id and shard_id in request.counts), None
        )

    def _parse_index(self, shard_id: str, data: bytes) -> EpisodeIndex:
        if not data or len(data) % INDEX_DTYPE.itemsize:
            raise ProtocolError(
                f"an episode index has {len(data)} bytes; expected a multiple of {INDEX_DTYPE.itemsize}"
            )
        index, record_bytes = np.frombuffer(data, INDEX_DTYPE), self.schema.dtype.itemsize
        max_bytes = (self.schema.episode_limit + 1) * record_bytes
        shared_memory = self._shards[shard_id].shared_memory
        log_bytes = math.inf if shared_memory is None else os.fstat(shared_memory.descriptor).st_size
        for _, offset, size, priority, _, _ in index.tolist():
            if size % record_bytes or not 2 * record_bytes <= size <= max_bytes:
                raise ProtocolError(f"an episode index has size {size}: not an episode of {record_bytes}-byte records")
            if not 0 <= offset <= log_bytes - size:
                raise ProtocolError(f"an episode index has offset {offset}, which is outside the shard's log")
            if not 0 < priority < math.inf:
                raise ProtocolError(f"an episode index has priority {priority}; expected a positive, finite number")
        return index

    def _count_batch_episodes(self) -> int:
        mean_rows = self.byte_count / self.schema.dtype.itemsize / max(1, self.episode_count)
        return self._batch_size.count_episodes(mean_length=max(1, mean_rows - 1), batch_index=self._request_count)

    def _sum_stats(self) -> None:
        stats = [shard.stats for shard in self._shards.values() if shard.stats is not None]
        self.episode_count = sum(shard_stats.episode_count for shard_stats in stats)
        self.byte_count = sum(shard_stats.byte_count for shard_stats in stats)

    def _compute_shard_capacity(self) -> pb.SetCapacityCommand:
        shard_count = max(1, len(self))
        return pb.SetCapacityCommand(
            episode_count=-(-self._settings.episodes // shard_count), byte_count=self._settings.memory // shard_count
        )


def _validate_stats(stats: pb.ShardStats) -> None:
    is_empty = not stats.episode_count
    if (stats.total_priority or stats.byte_count) if is_empty else not 0 < stats.total_priority < math.inf:
        raise ProtocolError(
            f"ShardStats has total_priority {stats.total_priority} and byte_count {stats.byte_count} "
            f"for {stats.episode_count} episodes"
        )


def _open_shared_memory(hello: pb.Hello) -> SharedLogReader | None:
    """Return a reader of the shard's log, or None if it has none that this process can open."""
    path = Path(f"/proc/{hello.shared_memory.process_id}/fd/{hello.shared_memory.descriptor}")
    try:
        # In another PID namespace, the same numbers name an unrelated file.
        is_log = str(path.readlink()) == f"/memfd:{get_shared_memory_name(hello.shard.id)} (deleted)"
        return SharedLogReader(os.open(path, os.O_RDONLY)) if is_log else None
    except OSError:
        return None
