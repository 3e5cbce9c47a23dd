"""The real data path in one thread, with the test deciding when each message is delivered."""

from collections import Counter, deque
from random import Random

import numpy as np

from foxfleet_core.exploration import build_run_schema
from foxfleet_learner.coordinator.servicer import Peer
from foxfleet_learner.data.batch_size import BatchSize
from foxfleet_learner.data.episode_cache import EpisodeCache
from foxfleet_learner.data.replay_batch_source import ReplayBatchSource
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.storage.checkpoint import ReplayState
from foxfleet_replay.service import build_hello
from foxfleet_replay.shard import Shard
from foxfleet_replay.snapshot import StoredEpisode
from support.factories import CPU, build_small_config, make_spec

SPEC, CONFIG = make_spec(), build_small_config()
SCHEMA = build_run_schema(SPEC, CONFIG)
RECORD_BYTES = SCHEMA.dtype.itemsize


def generate_episode(actor, number, steps=3):
    """Random bytes, except that the first two rewards are `actor` and `number`, which identify it in a batch."""
    records = np.frombuffer(bytearray(Random(f"{actor} {number}").randbytes((steps + 1) * RECORD_BYTES)), SCHEMA.dtype)
    records["reward"] = 0
    records["reward"][:2] = actor, number
    return StoredEpisode(actor, number, number % 2 == 0, 1, records.view(np.uint8).tobytes())


def list_episode_ids(batch):
    rewards = batch.field("reward").numpy().astype(int)
    return list(zip(rewards[batch.first_rows].tolist(), rewards[batch.first_rows + 1].tolist(), strict=True))


class ShardConnection:
    """A shard's control stream. As on a real one, a report's records are read only when it is delivered."""

    def __init__(self, shard):
        self.shard, self.peer = shard, Peer("replay", build_hello(shard, "unix:shard", "127.0.0.1:0"))
        self._reports = deque()

    def execute_command(self):
        """Return whether there was a command."""
        if self.peer.outbox.empty():
            return False
        command = self.peer.outbox.get()
        name = command.WhichOneof("command")
        if name == "attach":
            self.shard.attach(command.attach, lambda reports: self._reports.append(iter(reports)))
        elif name != "snapshot":
            getattr(self.shard, name)(getattr(command, name))
        return True

    def take_report(self):
        while self._reports:
            if report := next(self._reports[0], None):
                return report
            self._reports.popleft()
        return None


class InMemoryReplay:
    """Shards, and the learner's client, cache and batch source."""

    def __init__(self, assignments="", *, batch_episodes=50, cache_bytes=2**30, lockstep=False):
        self._settings = build_small_config(f"learner.batch_episodes=1 {assignments}").replay
        self._batch_episodes, self._cache_bytes, self._lockstep = batch_episodes, cache_bytes, lockstep
        self.connections, self.counted_ids, self.received_bytes = {}, [], 0
        self.restart_learner(ReplayState())

    def restart_learner(self, state):
        shards = list(self.connections)
        for shard in shards:
            self.disconnect(shard)
        self.client = ShardedReplayClient(
            self._settings,
            SCHEMA,
            state,
            run_id="run",
            batch_size=BatchSize(self._batch_episodes),
            seed=0,
            lockstep=self._lockstep,
            allows_shared_memory=True,
        )
        self.cache = EpisodeCache(SCHEMA, CPU.device, max_bytes=self._cache_bytes)
        self.source = ReplayBatchSource(self.client, self.cache, self._settings, lockstep=self._lockstep)
        for shard in shards:
            self.connect(shard)

    def connect(self, shard):
        self.connections[shard] = connection = ShardConnection(shard)
        self.client.add(connection.peer)
        connection.execute_command()
        return shard

    def disconnect(self, shard):
        shard.detach()
        self.client.remove(self.connections.pop(shard).peer)

    def add_shards(self, episode_counts, *, shares_memory=False):
        """Each shard gets the episodes of the actor with its index."""
        shards = [self.connect(Shard(shares_memory=shares_memory)) for _ in episode_counts]
        self.deliver_all()
        for actor, (shard, count) in enumerate(zip(shards, episode_counts, strict=True)):
            for number in range(1, count + 1):
                shard.insert([generate_episode(actor, number)])
        self.deliver_all()
        return shards

    def deliver_report(self, connection):
        """Return whether there was a report."""
        if (report := connection.take_report()) is None:
            return False
        self.received_bytes += len(report.inserted.records) + len(report.fetch_result.records)
        if inserted := self.client.handle_report(connection.peer, report):
            row_counts = inserted.entries["size"] // RECORD_BYTES
            rewards = inserted.records["reward"].astype(int).tolist()
            self.counted_ids += [tuple(rewards[row : row + 2]) for row in row_counts.cumsum() - row_counts]
            self.source.add_episodes(inserted)
        return True

    def deliver_all(self):
        for connection in self.connections.values():
            while connection.execute_command() or self.deliver_report(connection):
                pass

    def take_batch(self):
        for _ in range(5):
            if batch := self.source.take_batch():
                return batch
            self.deliver_all()
        raise AssertionError("no batch after 5 round trips")

    def count_samples(self, batch_count=100):
        return Counter(episode_id for _ in range(batch_count) for episode_id in list_episode_ids(self.take_batch()))
