"""Benchmarking an actor against its bare environment."""

import threading
import time
from contextlib import closing
from typing import Any

import numpy as np

from foxfleet.bench.shard_harness import RUN_ID, start_shard_harness
from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.rollout_worker import RolloutWorker
from foxfleet_core.compute import configure_cpu_process
from foxfleet_core.config.schema import Config
from foxfleet_learner.coordinator.rate_limiter import BASE_LEAD_STEPS, JOBS_PER_ACTOR
from foxfleet_proto.v1 import learner_pb2 as pb


def time_actor(config: Config, *, seconds: float) -> dict[str, Any]:
    """Time an actor at epsilon 1 and its bare env on random actions, interleaved so that drift cancels."""
    configure_cpu_process()
    num_envs, lead_steps = config.actor.games, config.replay.lead_steps or BASE_LEAD_STEPS
    job_steps = max(1, lead_steps // (2 * JOBS_PER_ACTOR))
    initialize = pb.InitializeCommand(run=pb.RunInfo(id=RUN_ID, config=config.model_dump_json()))
    with (
        closing(RolloutWorker(initialize, None, threading.Event())) as worker,
        closing(make_env(config.env, num_envs=num_envs, seed=1, args=config.env_args)) as env,
        start_shard_harness(config, worker.spec) as harness,
    ):
        bare_env = _RandomRollout(env, num_envs)
        command = pb.CollectCommand(steps=job_steps, epsilon=1, shard=harness.hello.shard)

        def time_job() -> tuple[int, float, float]:
            previous_steps, start_time = worker.step_count, time.perf_counter()
            worker.collect(command)
            step_count, actor_seconds = worker.step_count - previous_steps, time.perf_counter() - start_time
            harness.wait_for_inserts()
            # A shard frees evicted episodes only when it is sampled.
            harness.replay.requests.clear()
            harness.replay.request_sample()
            return step_count * num_envs, actor_seconds, bare_env.time_steps(step_count)

        time_job()  # Warm-up.
        totals = np.array(time_job())
        while totals[1:].sum() < seconds:
            totals += time_job()
    steps, actor_seconds, bare_seconds = totals.tolist()
    return {
        "env": config.env,
        "games": num_envs,
        "bare_steps_per_second": round(steps / bare_seconds),
        "actor_steps_per_second": round(steps / actor_seconds),
        "share": round(bare_seconds / actor_seconds, 3),
    }


class _RandomRollout:
    def __init__(self, env: BatchedEnv, num_envs: int) -> None:
        self._env, self._generator = env, np.random.default_rng(0)
        self._view = env.reset(np.ones(num_envs, bool))

    def time_steps(self, step_count: int) -> float:
        """Step the envs `step_count` times, and return the seconds spent in their own calls."""
        seconds = 0.0
        for _ in range(step_count):
            available = self._view.available
            actions = ((1 + self._generator.random(available.shape)) * available).argmax(axis=-1)
            start_time = time.perf_counter()
            step = self._env.step(actions)
            done = step.terminated | step.truncated | (False if step.crashed is None else step.crashed)
            self._view = self._env.reset(done) if done.any() else step.view
            seconds += time.perf_counter() - start_time
        return seconds
