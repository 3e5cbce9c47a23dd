"""Benchmarking one shard's speed and memory."""

import itertools
import time
from typing import Any

from foxfleet.bench.cpu_time import CLOCK_TICK_SECONDS, get_cpu_seconds
from foxfleet.bench.shard_harness import RUN_ID, ShardHarness, start_shard_harness
from foxfleet.bench.synthetic import Shape, generate_episodes
from foxfleet_actor.replay_client import ReplayClient
from foxfleet_actor.rollout_collector import CompletedEpisode
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.exploration import build_run_schema

_JOB_EPISODES = 16


def time_replay(*, episode_bytes: int, episodes: int, writers: int, seconds: float) -> dict[str, Any]:
    """Fill a shard with `episodes`, then sample it while `writers` connections insert at the default replay ratio."""
    config = resolve_config(
        {"env": "smac:bench", "replay": {"episodes": episodes, "memory": 2 * episodes * episode_bytes}}
    )
    shape = Shape(3, 26, 26, 19, _JOB_EPISODES, 1, 1)
    steps = min(100_000, max(1, episode_bytes // build_run_schema(shape.spec, config).dtype.itemsize - 1))
    shape = shape._replace(shortest=steps, longest=steps)
    job = [CompletedEpisode(episode.records, True, 0) for episode in generate_episodes(shape, config)]
    destination = memoryview(bytearray(job[0].records))
    with start_shard_harness(config, shape.spec) as harness:
        clients = itertools.cycle([ReplayClient(RUN_ID, None) for _ in range(writers)])
        empty_bytes = harness.measure_memory()
        for _ in range(max(writers, -(-episodes // _JOB_EPISODES))):
            next(clients).insert(job, harness.hello.shard)
            harness.wait_for_inserts()
        sampled_count = inserted_count = 0
        start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds([harness.service])
        while (elapsed := time.perf_counter() - start_time) < seconds or not sampled_count:
            while len(harness.replay.requests) < config.replay.prefetch:
                harness.replay.request_sample()
            sampled_count += _read_batch(harness, destination)
            if sampled_count > config.replay.ratio * inserted_count:
                next(clients).insert(job, harness.hello.shard)
                inserted_count += len(job)
        cpu_seconds = max(get_cpu_seconds([harness.service]) - start_cpu_seconds, CLOCK_TICK_SECONDS)
        memory_bytes, stored_bytes = harness.measure_memory(), harness.replay.byte_count
    megabytes = sampled_count * len(destination) / 1e6
    return {
        "episode_bytes": len(destination),
        "writers": writers,
        "sampled_mb_per_second": round(megabytes / elapsed),
        "sampled_mb_per_shard_cpu_second": round(megabytes / cpu_seconds),
        "stored_mb": round(stored_bytes / 1e6),
        "empty_shard_mb": round(empty_bytes / 1e6),
        "memory_per_stored_byte": round((memory_bytes - empty_bytes) / stored_bytes, 3),
    }


def _read_batch(harness: ShardHarness, destination: memoryview) -> int:
    """Copy each episode of the oldest request into `destination`, as an uncached learner does. Return their count."""
    replay, shard_id = harness.replay, harness.hello.shard.id
    request = replay.requests[0]
    while not request.is_sampled:
        harness.handle_reports(wait=True)
    index = request.indices[shard_id]
    if not replay.is_shared(shard_id):
        replay.fetch_episodes(request, shard_id, index)
    while None in request.fetched.values():
        harness.handle_reports(wait=True)
    for sequence, offset in index[["sequence", "offset"]].tolist():
        replay.read_episode(request, (shard_id, sequence), offset, destination)
    replay.requests.popleft()
    return len(index)
