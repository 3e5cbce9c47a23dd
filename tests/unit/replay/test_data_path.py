"""Shards, the learner's replay client, its cache and its batch source, together."""

import math
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from foxfleet_core.episodes.index import INDEX_DTYPE
from foxfleet_learner.coordinator.servicer import ProtocolError
from foxfleet_learner.data.batch import count_batch_rows
from foxfleet_learner.data.episode_cache import EpisodeCache
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_replay.shard import Shard
from support.factories import CPU
from support.replay import RECORD_BYTES, SCHEMA, InMemoryReplay, generate_episode, list_episode_ids

CACHE_BUDGETS = [0, 30 * RECORD_BYTES, 200 * RECORD_BYTES, 2**30]


def assert_batch_equals(batch, episodes):
    data = b"".join(episode.records for episode in episodes)
    padding_rows = count_batch_rows(len(data) // RECORD_BYTES, CPU.device) - len(data) // RECORD_BYTES
    data += data[-RECORD_BYTES:] * padding_rows
    assert batch.raw.numpy().tobytes() == data
    assert batch.host_fields.keys() == {"keys", "reward"}
    for name, values in batch.host_fields.items():
        assert np.array_equal(values, np.frombuffer(data, SCHEMA.dtype)[name])
    assert batch.row_counts.tolist() == [len(episode.records) // RECORD_BYTES for episode in episodes]
    assert batch.info.terminated.tolist() == [episode.terminated for episode in episodes]


@pytest.mark.parametrize("shared_flags", [(False,), (False, False, False), (True, True), (True, False)], ids=str)
@pytest.mark.parametrize("cache_bytes", CACHE_BUDGETS)
@pytest.mark.parametrize("capacity", [3, 40])
def test_batches_equal_sampled_episodes_under_delays_and_restarts(
    shared_flags, cache_bytes, capacity, tmp_path, monkeypatch
):
    monkeypatch.setattr("foxfleet_replay.record_log._RELEASE_BYTES", 2**12)
    monkeypatch.setattr("foxfleet_core.episodes.records.MESSAGE_BYTES", 30 * RECORD_BYTES)
    random = Random(f"{shared_flags} {cache_bytes} {capacity}")
    replay = InMemoryReplay(f"replay.episodes={capacity} replay.prefetch=3", batch_episodes=6, cache_bytes=cache_bytes)
    shards = [replay.connect(Shard(shares_memory=flag)) for flag in shared_flags]
    episodes, ids_by_key, batch_count = {}, {}, 0
    for index, shard in enumerate(shards):
        shard.save_snapshot(tmp_path / str(index))
    events = {"insert": 8, "command": 35, "report": 45, "batch": 20, "snapshot": 1, "shard": 1, "learner": 0.3}
    for event in random.choices(list(events), list(events.values()), k=1800):
        index = random.randrange(len(shards))
        shard, path = shards[index], tmp_path / str(index)
        if shard not in replay.connections:
            if random.random() < 0.1:
                is_restart = random.random() < 0.5
                shards[index] = Shard.restore(path, shares_memory=shared_flags[index]) if is_restart else shard
                replay.connect(shards[index])
        elif event == "insert":
            for _ in range(random.randint(1, 3)):
                episode = generate_episode(index, len(episodes) + 1, steps=random.randint(1, 20))
                episodes[episode[:2]] = episode
                ids_by_key[shard.id, shard.insert([episode])] = episode[:2]
        elif event == "command":
            replay.connections[shard].execute_command()
        elif event == "report":
            replay.deliver_report(replay.connections[shard])
        elif event == "snapshot":
            shard.save_snapshot(path)
        elif event == "shard":
            replay.disconnect(shard)
        elif event == "learner":
            replay.restart_learner(replay.client.export_state())
        else:
            requests = list(replay.client.requests)
            if batch := replay.source.take_batch():
                keys = [(shard_id, int(e["sequence"])) for shard_id, rows in requests[0].indices.items() for e in rows]
                assert_batch_equals(batch, [episodes[ids_by_key[key]] for key in keys])
                batch_count += 1
        assert replay.cache.byte_count <= cache_bytes
    assert batch_count > 10
    assert len(set(replay.counted_ids)) == len(replay.counted_ids) and set(replay.counted_ids) <= episodes.keys()


@given(max_rows=st.integers(0, 120), seed=st.integers(0, 1000))
def test_cache_keeps_newest_episodes_through_wrap_and_growth(max_rows, seed):
    random, cache = Random(seed), EpisodeCache(SCHEMA, CPU.device, max_bytes=max_rows * RECORD_BYTES)
    expected = {}
    for number in range(40):
        cache.reserve(random.randint(0, 3 * number) * RECORD_BYTES)
        data = generate_episode(0, number, steps=random.randint(1, 12)).records
        cache.add([("shard", number)], [len(data) // RECORD_BYTES], np.frombuffer(data, SCHEMA.dtype))
        if len(data) <= cache.byte_count:
            expected[number] = data
        while sum(map(len, expected.values())) > cache.byte_count:
            del expected[min(expected)]
        positions = cache.get_positions(("shard", key) for key in range(number + 1))
        assert [key for key, position in enumerate(positions) if position >= 0] == list(expected)
        for key, data in expected.items():
            raw, host_fields = cache.gather(positions[key] + np.arange(len(data) // RECORD_BYTES))
            assert raw.numpy().tobytes() == data
            assert np.array_equal(host_fields["keys"], np.frombuffer(data, SCHEMA.dtype)["keys"])
    assert cache.byte_count <= max_rows * RECORD_BYTES


def test_cache_and_shared_memory_do_not_change_samples():
    def list_samples(cache_bytes, shares_memory):
        replay = InMemoryReplay(
            "replay.episodes=60 replay.priority_exponent=0.5", batch_episodes=8, cache_bytes=cache_bytes, lockstep=True
        )
        shards, samples = replay.add_shards([3, 40], shares_memory=shares_memory), []
        for number in range(1, 30):
            shards[number % 2].insert([generate_episode(2, number)])
            replay.deliver_all()
            batch = replay.take_batch()
            replay.source.report_errors(batch, batch.field("reward").clone())
            samples.append((list_episode_ids(batch), batch.info.importance_weights.tolist()))
        return samples

    expected = list_samples(0, shares_memory=True)
    for cache_bytes in CACHE_BUDGETS:
        assert list_samples(cache_bytes, shares_memory=False) == expected


@pytest.mark.parametrize("cache_bytes", [30 * RECORD_BYTES, 2**30])
def test_sampling_is_uniform_over_unequal_connected_shards(cache_bytes):
    replay = InMemoryReplay(cache_bytes=cache_bytes)
    shards = replay.add_shards([3, 50, 20, 0])
    counts = replay.count_samples()
    assert len(counts) == 73 and chisquare(list(counts.values())).pvalue > 1e-4
    replay.disconnect(shards[2])
    counts = replay.count_samples()
    assert len(counts) == 53 and chisquare(list(counts.values())).pvalue > 1e-4


def test_sampling_follows_priorities_across_shards():
    replay = InMemoryReplay("replay.priority_exponent=0.5 replay.importance_exponent=1", cache_bytes=CACHE_BUDGETS[1])
    shards = replay.add_shards([10, 40])
    for _ in range(30):
        batch = replay.take_batch()
        errors = np.array([(9, -1)[actor] for actor, _ in list_episode_ids(batch)], np.float32)
        replay.source.report_errors(batch, torch.from_numpy(batch.repeat_per_row(errors) * batch.is_step))
    shards[1].insert([generate_episode(2, 1)])  # It gets the highest priority in the run, not in its shard.
    counts = replay.count_samples()
    expected = np.array([1 if actor == 1 else 3 for actor, _ in counts])
    assert len(counts) == 51 and chisquare(list(counts.values()), 5000 * expected / expected.sum()).pvalue > 1e-4
    batch = replay.take_batch()
    weights = [1 if actor == 1 else 1 / 3 for actor, _ in list_episode_ids(batch)]
    assert batch.info.importance_weights.tolist() == pytest.approx(weights)


@pytest.mark.parametrize("assignment", ["replay.episodes=60", f"replay.memory={60 * 4 * RECORD_BYTES}"])
def test_full_shard_is_sampled_while_other_is_disconnected(assignment):
    replay = InMemoryReplay(assignment, batch_episodes=50)
    replay.disconnect(replay.add_shards([40, 40])[1])
    assert replay.client.episode_count == 30 and len(replay.take_batch().row_counts) == 50


def test_capacity_is_divided_among_shards():
    replay = InMemoryReplay("replay.episodes=60")
    replay.add_shards([50, 50, 50])
    assert replay.client.episode_count == 60 and len(replay.counted_ids) == 150


@pytest.mark.parametrize("shares_memory", [False, True])
def test_episode_bytes_are_sent_once_with_large_cache_and_never_with_shared_memory(shares_memory):
    replay, random = InMemoryReplay("replay.episodes=100", batch_episodes=8), Random(0)
    shards, inserted_bytes = replay.add_shards([0, 0], shares_memory=shares_memory), 0
    for number in range(1, 500):
        episode = generate_episode(0, number, steps=random.randint(1, 20))
        shards[number % 2].insert([episode])
        inserted_bytes += len(episode.records)
        if number > 8:
            replay.take_batch()
    replay.deliver_all()
    assert replay.received_bytes == (0 if shares_memory else inserted_bytes)


def test_cache_refills_after_learner_restart():
    replay = InMemoryReplay(batch_episodes=8, lockstep=True)
    replay.add_shards([10, 10])
    replay.restart_learner(replay.client.export_state())
    assert len(replay.count_samples(50)) == 20
    assert replay.received_bytes == 2 * 20 * 4 * RECORD_BYTES, "once when inserted, and once after the restart"


def test_each_episode_is_counted_once_across_disconnections_and_restarts(tmp_path):
    replay = InMemoryReplay()
    (shard,) = replay.add_shards([2])
    shard.save_snapshot(tmp_path / "snapshot")
    replay.disconnect(shard)
    shard.insert([generate_episode(0, 2), generate_episode(0, 3)])  # A retry, and one that the learner misses.
    replay.connect(shard)
    replay.deliver_all()
    replay.disconnect(shard)
    restarted = replay.connect(Shard.restore(tmp_path / "snapshot"))
    restarted.insert([generate_episode(0, 2), generate_episode(0, 4)])
    replay.disconnect(restarted)
    replay.connect(restarted)
    replay.deliver_all()
    assert replay.counted_ids == [(0, 1), (0, 2), (0, 3), (0, 4)]


def test_restarted_learner_does_not_wait_for_episodes_that_restarted_shard_lost(tmp_path):
    replay = InMemoryReplay()
    (shard,) = replay.add_shards([2])
    shard.save_snapshot(tmp_path / "snapshot")
    state = replay.client.export_state()
    shard.insert([generate_episode(0, 3)])
    replay.deliver_all()
    replay.disconnect(shard)
    replay.connect(Shard.restore(tmp_path / "snapshot"))
    replay.restart_learner(state)
    replay.deliver_all()
    assert replay.client.is_fully_counted


def test_fetch_for_dropped_request_stays_readable():
    replay = InMemoryReplay("replay.episodes=4 replay.prefetch=1", batch_episodes=20, cache_bytes=0)
    shard, departing = replay.add_shards([2, 2])
    assert replay.source.take_batch() is None
    replay.deliver_all()
    shard.insert([generate_episode(0, 3), generate_episode(0, 4)])  # Evicts the sampled episodes.
    replay.deliver_all()
    assert replay.source.take_batch() is None, "it has sent its fetches"
    replay.disconnect(departing)
    assert replay.source.take_batch() is None, "it has sent the next request"
    assert set(list_episode_ids(replay.take_batch())) == {(0, 3), (0, 4)}


def build_index(*changes):
    defaults = {"sequence": 2, "offset": 0, "size": 4 * RECORD_BYTES, "priority": 1, "terminated": False, "outcome": 0}
    return np.array([tuple((defaults | change).values()) for change in changes], INDEX_DTYPE).tobytes()


RECORDS = generate_episode(0, 1).records


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"inserted": {"index": b""}}, "has 0 bytes"),
        ({"inserted": {"index": b"short"}}, "has 5 bytes"),
        ({"inserted": {"index": build_index({}), "records": RECORDS[:-1]}}, "bytes of records"),
        ({"inserted": {"index": build_index({"sequence": 1}), "records": RECORDS}}, "do not rise"),
        ({"inserted": {"index": build_index({}, {}), "records": 2 * RECORDS}}, "do not rise"),
        *(
            ({"sample_result": {"request_id": 1, "index": build_index({name: value})}}, f"has {name}")
            for name, values in (
                ("size", [-RECORD_BYTES, RECORD_BYTES, 2 * RECORD_BYTES + 1, 42 * RECORD_BYTES]),
                ("offset", [-1]),
                ("priority", [0, math.nan, math.inf]),
            )
            for value in values
        ),
        ({"sample_result": {"request_id": 1, "index": build_index({}, {})}}, "2 episodes; expected 1"),
        ({"fetch_result": {"request_id": 1, "index": build_index({}), "records": b"x"}}, "bytes of records"),
        ({"fetch_result": {"request_id": 1, "index": build_index({}), "records": RECORDS}}, "not the next"),
        ({"stats": {"episode_count": 1, "total_priority": math.nan}}, "total_priority nan"),
        ({"stats": {"episode_count": 1}}, "total_priority 0"),
        ({"stats": {"total_priority": 1}}, "for 0 episodes"),
    ],
)
def test_malformed_report_is_rejected(report, message):
    replay = InMemoryReplay(batch_episodes=1)
    (shard,) = replay.add_shards([1])
    replay.client.request_sample()
    state = replay.client.export_state()
    with pytest.raises(ProtocolError, match=message):
        replay.client.handle_report(replay.connections[shard].peer, pb.ShardReport(**report))
    assert replay.client.export_state() == state


def test_sample_outside_shared_memory_and_duplicate_result_are_rejected():
    replay = InMemoryReplay(batch_episodes=1)
    (shard,) = replay.add_shards([1], shares_memory=True)
    replay.client.request_sample()

    def report_sample(offset):
        report = pb.ShardReport(sample_result={"request_id": 1, "index": build_index({"offset": offset})})
        replay.client.handle_report(replay.connections[shard].peer, report)

    with pytest.raises(ProtocolError, match="outside the shard's log"):
        report_sample(2**40)
    report_sample(0)
    with pytest.raises(ProtocolError, match="duplicate SampleResult"):
        report_sample(0)
