"""A shard's deduplication, record log and snapshots."""

import os
from contextlib import suppress

import pytest

from foxfleet_core.errors import FoxfleetError
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_replay import shard as shard_module
from foxfleet_replay.shard import Shard
from foxfleet_replay.snapshot import CorruptSnapshotError, read_snapshot, write_snapshot
from support.replay import RECORD_BYTES, InMemoryReplay, generate_episode

both_logs = pytest.mark.parametrize("shares_memory", [False, True])


def test_retried_insert_is_stored_once():
    replay = InMemoryReplay("replay.episodes=2")
    (shard,) = replay.add_shards([5])
    assert shard.insert([generate_episode(0, 1), generate_episode(0, 5)]) == 5, "whether evicted or live"
    assert shard.insert([generate_episode(1, 1), generate_episode(1, 1)]) == 6
    assert shard.buffer.ids.tolist() == [(0, 5), (1, 1)]


def test_shard_rejects_another_run():
    shard = InMemoryReplay().connect(Shard())
    with pytest.raises(FoxfleetError, match="holds episodes of run run"):
        shard.attach(pb.AttachCommand(run_id="other"), list)


@both_logs
def test_snapshot_restores_everything_and_corruption_is_detected(tmp_path, shares_memory):
    path, copy_path = tmp_path / "snapshot", tmp_path / "copy"
    (shard,) = InMemoryReplay("replay.episodes=70").add_shards([80], shares_memory=shares_memory)
    shard.sample(pb.SampleCommand(episode_count=1, priorities={75: 3}, max_priority=4))
    shard.save_snapshot(path)
    header, episodes = read_snapshot(path)
    assert list(episodes) == [generate_episode(0, number) for number in range(11, 81)]
    assert (header.priorities[64], header.max_priority) == (3, 4)
    Shard.restore(path, shares_memory=shares_memory).save_snapshot(copy_path)
    data = path.read_bytes()
    assert copy_path.read_bytes() == data
    for corrupt in (b"", data[:40], data[:-1], data[:-100] + bytes([data[-100] ^ 1]) + data[-99:]):
        path.write_bytes(corrupt)
        with pytest.raises(CorruptSnapshotError):
            Shard.restore(path)


def cycle_buffer(replay, shard, numbers):
    """Insert episodes of 40 steps, and sample after each tenth."""
    episode = generate_episode(0, 1, steps=40)
    for number in numbers:
        shard.insert([episode._replace(number=number)])
        if number % 10 == 0:
            replay.take_batch()


@both_logs
def test_snapshot_during_eviction_is_whole(tmp_path, monkeypatch, shares_memory):
    replay = InMemoryReplay("replay.episodes=20", batch_episodes=2)
    (shard,) = replay.add_shards([20], shares_memory=shares_memory)

    def evict_then_write(*arguments):
        cycle_buffer(replay, shard, range(21, 500))
        write_snapshot(*arguments)

    monkeypatch.setattr(shard_module, "write_snapshot", evict_then_write)
    shard.save_snapshot(tmp_path / "snapshot")
    assert shard.buffer.first_offset > 2**21, "the log is released in whole MiB"
    assert list(read_snapshot(tmp_path / "snapshot")[1]) == [generate_episode(0, number) for number in range(1, 21)]


@both_logs
def test_log_and_cache_stop_growing_once_buffer_is_full(shares_memory):
    replay, episode_bytes = InMemoryReplay("replay.episodes=50", batch_episodes=2), 41 * RECORD_BYTES
    (shard,) = replay.add_shards([0], shares_memory=shares_memory)

    def measure_log_bytes():
        if shares_memory:
            return 512 * os.fstat(shard.record_log.descriptor).st_blocks
        byte_count = 0
        for offset in range(0, shard.buffer.end_offset, episode_bytes):
            with suppress(KeyError):
                byte_count += len(shard.record_log.read(offset, episode_bytes))
        return byte_count

    cache_sizes = set()
    for start in range(1, 2000, 200):
        cycle_buffer(replay, shard, range(start, start + 200))
        # Outstanding requests retain the episodes of a few rounds.
        assert 50 * episode_bytes <= measure_log_bytes() <= 120 * episode_bytes + shares_memory * 2**20
        cache_sizes.add(replay.cache.byte_count)
    assert len(cache_sizes) == 1 and max(cache_sizes) <= (0 if shares_memory else 75 * episode_bytes)
