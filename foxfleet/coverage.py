"""FoX's pure-exploration experiment (the paper's figure 2)."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from foxfleet.launch import local, run_directories
from foxfleet.launch.display import display_run_progress
from foxfleet_core.config.loading import merge_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory

MetricRecords = list[dict[str, float]]

# The same network for every method, and the count as the only reward.
_COUNT_ONLY = {
    "learner": {"reward_scale": 0, "normalize_returns": False},
    "fox": {
        "count_weight": 0.1,
        "feature_fraction": 0,
        "awareness_weight": 0,
        "normalise": "none",
        "half_life": None,
        "anchor": False,
        "formation_q": False,
        "local_q": False,
    },
    "eval": {"every_steps": 2**53, "final_episodes": 1},
    "checkpoint": {"replay": False, "keep": 1},
}
_RANDOM = {"explore": "fox", "epsilon": {"start": 1, "end": 1}, "replay": {"ratio": 0.1}}
METHODS: dict[str, dict[str, Any]] = {
    "formations": {"explore": "fox"},
    "joint observations": {"explore": "joint-count"},
    "individual observations": {"explore": "individual-count"},
    "random actions": _RANDOM,
}
_CALIBRATION_STEPS = 30_000
_COLUMNS = ("env_steps", "distinct_formations", "count_reward_mean")


def compare_count_methods(
    output_directory: Path, settings: Mapping[str, Any], *, seed_count: int
) -> dict[str, list[int]]:
    """Train or resume `seed_count` runs per method in `output_directory`; return their distinct formation counts."""
    config = resolve_config(settings)
    settings = merge_settings(_COUNT_ONLY, {"epsilon": {"steps": max(1, config.steps // 5)}}, settings)
    if config.fox.decimals is None and config.fox.resolution is None:
        # Counts are comparable only at one resolution, so all runs use the one that a random policy selects.
        calibration_records = _train_run(
            output_directory / "calibration",
            merge_settings(settings, _RANDOM, {"steps": min(config.steps, _CALIBRATION_STEPS)}),
        )
        settings = merge_settings(settings, {"fox": {"resolution": calibration_records[-1]["formation_resolution"]}})
    runs = {
        method: [
            _train_run(
                output_directory / f"{method.split()[0]}-{seed}",
                merge_settings(settings, method_settings, {"seed": seed}),
            )
            for seed in range(config.seed, config.seed + seed_count)
        ]
        for method, method_settings in METHODS.items()
    }
    _write_table(output_directory / "coverage.csv", runs, first_seed=config.seed)
    _plot_coverage(output_directory / "coverage.png", runs, config.env)
    return {
        method: [
            round(np.interp(config.steps, *_extract_series(records, "distinct_formations"))) for records in method_runs
        ]
        for method, method_runs in runs.items()
    }


def _train_run(path: Path, settings: Mapping[str, Any]) -> MetricRecords:
    open_run = run_directories.resume_run if RunDirectory(path).config_path.exists() else run_directories.create_run
    with open_run(path, settings) as run_directory, display_run_progress(run_directory) as on_status:
        finished = local.train_locally(run_directory, on_status)
    if not finished:
        raise FoxfleetError("interrupted; repeat the command to resume")
    return [record for record in run_directory.read_metrics() if record["env_steps"]]


def _extract_series(records: MetricRecords, name: str) -> tuple[list[float], list[float]]:
    records = [record for record in records if name in record]
    return [record["env_steps"] for record in records], [record[name] for record in records]


def _write_table(path: Path, runs: Mapping[str, list[MetricRecords]], *, first_seed: int) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["method", "seed", *_COLUMNS])
        for method, method_runs in runs.items():
            for seed, records in enumerate(method_runs, start=first_seed):
                writer.writerows([method, seed, *(record.get(name) for name in _COLUMNS)] for record in records)


def _plot_coverage(path: Path, runs: Mapping[str, list[MetricRecords]], env: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    reward_axes, count_axes = figure.subplots(1, 2)
    for index, (method, method_runs) in enumerate(runs.items()):
        is_control = METHODS[method] is _RANDOM
        color = "grey" if is_control else f"C{index}"
        for seed, records in enumerate(method_runs):
            count_axes.plot(
                *_extract_series(records, "distinct_formations"), color=color, label=None if seed else method
            )
            if not is_control:
                reward_axes.plot(*_extract_series(records, "count_reward_mean"), color=color)
    reward_axes.set(xlabel="steps", ylabel="mean count reward", ylim=(0, 1.02))
    count_axes.set(xlabel="steps", ylabel="distinct formations visited", ylim=(0, None))
    count_axes.legend(frameon=False)
    figure.suptitle(f"Pure exploration on {env}, by what is counted (a line for each seed)", parse_math=False)
    figure.savefig(path, dpi=130)
