"""Timing the learner's update."""

import statistics
import time
from dataclasses import replace
from typing import Any

import torch

from foxfleet.bench.synthetic import Shape, generate_episodes
from foxfleet_core.config.schema import Config
from foxfleet_core.exploration import build_run_schema
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.algorithms.self_check import select_verified_context
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.kernels.compute_context import create_compute_context

_WARM_UP_UPDATES, _MIN_SAMPLES = 12, 3


def time_update(shape: Shape, config: Config, *, threads: int, seconds: float) -> dict[str, Any]:
    """Return the median time from a batch on the device to the end of the optimizer's step."""
    context = create_compute_context(config.learner, threads=threads, gru_units=config.agent.hidden)
    context = select_verified_context(config, context)
    device, algorithm = context.device, build_q_learning(shape.spec, config, context)
    batch = Batch.from_episodes(generate_episodes(shape, config), build_run_schema(shape.spec, config), device)
    algorithm.observe_steps(batch.host_fields)
    # A GPU's updates are timed in groups, since the host prepares each while the device runs the one before.
    group_size, warm_up_updates = (8, _WARM_UP_UPDATES) if device.type == "cuda" else (1, 2)

    def measure_updates(count: int) -> tuple[float, float]:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        for _ in range(count):
            algorithm.update(replace(batch))  # A copy has none of the cached values that a new batch lacks.
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - wall_start) / count, (time.process_time() - cpu_start) / count

    measure_updates(warm_up_updates)
    samples, deadline = list[tuple[float, float]](), time.perf_counter() + seconds
    while len(samples) < _MIN_SAMPLES or time.perf_counter() < deadline:
        samples.append(measure_updates(group_size))
    wall_ms, cpu_ms = (round(1e3 * statistics.median(times), 2) for times in zip(*samples, strict=True))
    result = {"mixer": config.mixer, "explore": config.explore, "device": str(device), "threads": threads}
    result["precision"] = str(context.precision).removeprefix("torch.")
    draws = {"draws": config.fox.draws} if config.explore == "fox" else {}
    return result | draws | {"steps": batch.step_count, "wall_ms": wall_ms, "cpu_ms": cpu_ms}
