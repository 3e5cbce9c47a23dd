"""Benchmarking one run while its fleet grows."""

import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from foxfleet.bench.cpu_time import get_cpu_seconds
from foxfleet.launch import run_directories
from foxfleet.launch.fleet import LocalFleet
from foxfleet_core.config.loading import merge_settings
from foxfleet_core.run_directory import RunDirectory
from foxfleet_proto.v1 import learner_pb2 as pb

ACTORS_PER_SHARD = 16
_POLL_SECONDS = 0.1
_NEVER = 2**53
_SETTINGS = {
    "env": "python:foxfleet.bench.synthetic_env:SyntheticEnv",
    "steps": _NEVER,
    "log_every_steps": 100,
    "learner": {"threads": 1},
    "eval": {"every_steps": _NEVER},
    "checkpoint": {"replay": False},
}


def time_scaling(settings: Mapping[str, Any], *, max_actors: int, seconds: float) -> Iterator[dict[str, Any]]:
    """Double the actors up to `max_actors`, with a shard per ACTORS_PER_SHARD, and measure each size for `seconds`."""
    with (
        tempfile.TemporaryDirectory() as path,
        run_directories.create_run(Path(path, "run"), merge_settings(_SETTINGS, settings)) as directory,
        LocalFleet(directory.path / "logs") as services,
    ):
        fleet = _GrowingFleet(directory, services)
        for actors in sorted({min(2**power, max_actors) for power in range(max_actors.bit_length() + 1)}):
            shards = -(-actors // ACTORS_PER_SHARD)
            fleet.scale_to(actors, shards)
            yield {"actors": actors, "shards": shards} | fleet.measure_throughput(seconds)


class _GrowingFleet:
    def __init__(self, directory: RunDirectory, fleet: LocalFleet) -> None:
        self._directory, self._fleet = directory, fleet
        fleet.start_learner(directory.path)

    def scale_to(self, actors: int, shards: int) -> None:
        while len(self._fleet.shards) < shards:
            self._fleet.start_shard()
        while len(self._fleet.actors) < actors:
            self._fleet.start_actor()
        while not ((status := self._wait_for_status()).updates and (status.actors, status.shards) == (actors, shards)):
            time.sleep(_POLL_SECONDS)

    def measure_throughput(self, seconds: float) -> dict[str, Any]:
        time.sleep(seconds / 3)  # New envs start together, and so at first end together.
        first, cpu_before, start_time = self._wait_for_status(), self._get_cpu_seconds_by_role(), time.monotonic()
        samples: list[tuple[float, int]] = []
        while (elapsed := time.monotonic() - start_time) < seconds or len(samples) < 2:
            samples.append((elapsed, (last := self._wait_for_status()).env_steps))
            time.sleep(_POLL_SECONDS)
        # Steps arrive a job at a time, so a fitted slope is steadier than the difference of the ends.
        times, steps = zip(*samples, strict=True)
        speed = statistics.linear_regression(times, steps).slope
        record, cpu = self._directory.read_metrics()[-1], self._get_cpu_seconds_by_role()
        return {
            "steps_per_second": round(speed),
            "replay_ratio": round(record["sampled_steps"] / max(1, record["env_steps"]), 2),
            "learner_busy": round((last.load.training - first.load.training) / elapsed, 2),
        } | {
            f"{role}_cpu_us_per_step": round(1e6 * (cpu[role] - cpu_before[role]) / max(1, speed * elapsed))
            for role in cpu
        }

    def _wait_for_status(self) -> pb.Status:
        while True:
            for service in self._fleet.services:
                if not service.is_running:
                    raise service.get_error()
            if status := self._fleet.status_client.get_status():
                return status
            time.sleep(_POLL_SECONDS)

    def _get_cpu_seconds_by_role(self) -> dict[str, float]:
        fleet = self._fleet
        return {
            role: get_cpu_seconds(services)
            for role, services in (("learner", fleet.learners), ("replay", fleet.shards), ("actor", fleet.actors))
        }
