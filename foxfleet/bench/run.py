"""Benchmarking a whole run."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from foxfleet.launch import local, run_directories
from foxfleet_core.errors import FoxfleetError
from foxfleet_proto.v1.learner_pb2 import Status

_GOAL_WIN_RATE = 0.9


def time_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Train with `settings`. Times are from process start; the speed is from the first update to the last step."""
    start_time = psutil.Process().create_time()
    training: list[tuple[float, Status]] = []

    def record_status(status: Status) -> None:
        if status.updates:
            training.append((time.time() - start_time, status))

    with tempfile.TemporaryDirectory() as path, run_directories.create_run(Path(path), settings) as directory:
        if not local.train_locally(directory, record_status):
            raise FoxfleetError("the run was interrupted")
        summary = json.loads(directory.summary_path.read_text())
    collecting = [(seconds, status.env_steps) for seconds, status in training if status.env_steps < status.total_steps]
    if len(collecting) < 2:
        raise FoxfleetError("the run was too short to time; raise --steps")
    (start_seconds, start_steps), (end_seconds, end_steps) = collecting[0], collecting[-1]
    goal = next(((seconds, status) for seconds, status in training if status.eval_win_rate >= _GOAL_WIN_RATE), None)
    return {
        "seconds_to_first_update": round(start_seconds, 1),
        "steps_per_second": round((end_steps - start_steps) / (end_seconds - start_seconds)),
        "seconds_to_90_percent_wins": goal and round(goal[0], 1),
        "steps_to_90_percent_wins": goal and goal[1].env_steps,
        "total_seconds": round(time.time() - start_time, 1),
    } | {name: summary[name] for name in ("env_steps", "updates", "eval_return", "eval_win_rate")}
