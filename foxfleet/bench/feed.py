"""Benchmarking the data path: real shards and the real learner service, with no envs and no arithmetic."""

import multiprocessing
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from prometheus_client import Counter

from foxfleet.bench.cpu_time import CLOCK_TICK_SECONDS, get_cpu_seconds
from foxfleet.bench.null_algorithm import NullAlgorithm
from foxfleet.bench.producer import run_producer
from foxfleet.bench.synthetic import Shape
from foxfleet.launch.processes import ServiceProcess
from foxfleet.launch.sockets import SocketDirectory
from foxfleet_core.config.loading import merge_settings, resolve_config
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner import metrics
from foxfleet_learner.service import serve

Transport = Literal["local", "tcp"]

_POLL_SECONDS = 0.05
_NEVER = 2**53
_SETTINGS = {
    "env": "no-family",
    "steps": _NEVER,
    "replay": {"ratio": 8},
    "eval": {"every_steps": _NEVER},
    "checkpoint": {"every_steps": _NEVER, "replay": False},
}


class _Counters(NamedTuple):
    seconds: float
    learner_cpu_seconds: float
    shard_cpu_seconds: float
    collected_steps: float
    sampled_steps: float
    received_bytes: float


def time_feed(shape: Shape, settings: Mapping[str, Any], *, transport: Transport, seconds: float) -> dict[str, Any]:
    """Fill the replay buffer with episodes of `shape`, then measure for `seconds`. The learner is this process."""
    defaults = merge_settings(_SETTINGS, {"learner": {"batch_episodes": shape.episodes}})
    config = resolve_config(defaults, settings)
    if (config.steps, config.eval.every_steps) != (_NEVER, _NEVER):
        raise FoxfleetError("bench feed runs for --seconds and has no envs; do not set steps or eval.every_steps")
    record_bytes = build_run_schema(shape.spec, config).dtype.itemsize
    mean_length = (shape.shortest + shape.longest) / 2
    buffer_steps = min(config.replay.episodes * mean_length, config.replay.memory / record_bytes)
    with _start_services(config, shape, transport) as read_counters:
        while (start := read_counters()).collected_steps < buffer_steps or not start.sampled_steps:
            time.sleep(_POLL_SECONDS)
        time.sleep(seconds)
        while (end := read_counters()).collected_steps == start.collected_steps:
            time.sleep(_POLL_SECONDS)
    change = _Counters(*(after - before for before, after in zip(start, end, strict=True)))
    steps = change.collected_steps
    collected_bytes = steps * (1 + 1 / mean_length) * record_bytes
    return {
        "transport": transport,
        "shards": config.shards,
        "steps_per_second": round(steps / change.seconds),
        "steps_per_learner_cpu_second": round(steps / change.learner_cpu_seconds),
        "steps_per_shard_cpu_second": round(steps / max(change.shard_cpu_seconds, CLOCK_TICK_SECONDS)),
        "wire_bytes_per_collected_byte": round(change.received_bytes / collected_bytes, 2),
        "replay_ratio": round(change.sampled_steps / steps, 2),
    }


@contextmanager
def _start_services(config: Config, shape: Shape, transport: Transport) -> Iterator[Callable[[], _Counters]]:
    """Start the shards, producer and learner. Yield a reader of their counters, which raises if one exits."""
    with ExitStack() as cleanup:
        directory, sockets = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), SocketDirectory()
        cleanup.callback(sockets.close)
        address = sockets.get_address("learner") if transport == "local" else _find_loopback_address()
        stop = threading.Event()
        learner = cleanup.enter_context(ThreadPoolExecutor(1)).submit(
            serve,
            config,
            RunDirectory(directory / "run"),
            listen=address,
            metrics_address="127.0.0.1:0",
            credentials=None,
            stop=stop,
            build_algorithm=lambda *_: NullAlgorithm(),
        )
        cleanup.callback(stop.set)
        shards = []
        for name in (f"replay-{index}" for index in range(config.shards)):
            listen = sockets.get_address(name) if transport == "local" else "127.0.0.1:0"
            options = [f"--learner={address}", f"--listen={listen}", f"--launcher-sockets={sockets.path}"]
            shards.append(ServiceProcess(name, ["replay", *options], directory))
            cleanup.callback(shards[-1].kill)
        producer = multiprocessing.get_context("spawn").Process(target=run_producer, args=(address, shape))
        producer.start()
        cleanup.callback(producer.join)
        cleanup.callback(producer.kill)

        def read_counters() -> _Counters:
            if learner.done():
                learner.result()
            for shard in shards:
                if not shard.is_running:
                    raise shard.get_error()
            if not producer.is_alive():
                raise FoxfleetError(f"the episode producer exited with status {producer.exitcode}")
            counts = map(_read_counter, (metrics.STEPS, metrics.SAMPLED_STEPS, metrics.RECEIVED_BYTES))
            return _Counters(time.perf_counter(), time.process_time(), get_cpu_seconds(shards), *counts)

        yield read_counters


def _read_counter(counter: Counter) -> float:
    return next(iter(counter.collect())).samples[0].value


def _find_loopback_address() -> str:
    """Return an address with an unused port, which the shards must know before the learner listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
