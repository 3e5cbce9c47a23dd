"""Reading the directories that PyMARL and its forks write through sacred's FileStorageObserver."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from foxfleet.api.runs import Curve, read_json
from foxfleet.pymarl.names import NON_LEARNING_KEYS, get_task_name
from foxfleet.reports.results import (
    MIN_STEP_RATIO,
    RETURN,
    WIN_RATE,
    RunResult,
    clean_curves,
    match_metrics,
    select_points,
)
from foxfleet_core.config.loading import flatten_settings
from foxfleet_core.errors import FoxfleetError

_EXCLUDED_SETTINGS = {
    *NON_LEARNING_KEYS,
    "seed",
    "env_args.seed",
    "t_max",
    "test_interval",
    "test_nepisode",
    "log_interval",
}
_LOG_FILES = ("run.json", "info.json", "metrics.json")


def is_sacred_run(path: Path) -> bool:
    return (path / "run.json").is_file() or ((path / "config.json").is_file() and (path / "info.json").is_file())


def read_sacred_run(path: Path, metric_patterns: Sequence[str] = ()) -> tuple[RunResult, list[str]]:
    """Return the run in `path`, and warnings about skipped files and values. Only config.json must be readable."""
    config = read_json(path / "config.json")
    if not isinstance(config, dict) or not isinstance(config.get("env"), str):
        raise FoxfleetError("config.json has no `env`, so it is not from PyMARL")
    (metadata, info, metrics), warnings = _read_logs(path)
    # FoX's football logs the goal difference. An episode ends at the halfway line, so that equals the win rate.
    win_key = "test_score_reward_mean" if config["env"].startswith("academy_") else "test_battle_won_mean"
    # Without a common reward, EPyMARL logs one return per agent.
    return_key = "test_total_return_mean" if config.get("common_reward") is False else "test_return_mean"
    returns, win_rates = (_read_curve(key, info, metrics, metadata.get("start_time")) for key in (return_key, win_key))
    completed = metadata.get("status") == "COMPLETED"
    reports_wins = any(key in log for key in (win_key, win_key.removeprefix("test_")) for log in (info, metrics))
    if reports_wins and returns.steps.size and np.isin(win_rates.steps, returns.steps).all():
        reports_defeats = bool((win_rates.values == 0).any())
        last_step = returns.steps[-1]
        # The log may have been saved between an evaluation's return and its other statistics.
        length_steps = info.get("test_ep_length_mean_T", [last_step])
        if not completed and last_step not in win_rates.steps and (reports_defeats or last_step not in length_steps):
            warnings.append(f"the evaluation at step {last_step:,.0f} is only partly logged and is skipped")
            returns = select_points(returns, slice(-1))
        if not reports_defeats:
            win_rates = _add_winless_evaluations(win_rates, returns)
    metric_names = sorted({*metrics, *(name for name in info if f"{name}_T" in info)})
    requested_curves = {
        name: _read_curve(name, info, metrics, None) for name in match_metrics(metric_names, metric_patterns)
    }
    curves, value_warnings = clean_curves(requested_curves | {RETURN: returns, WIN_RATE: win_rates})
    # The status alone is not enough: PyMARL ends with os._exit, which leaves finished runs as RUNNING.
    min_final_step = MIN_STEP_RATIO * float(config.get("t_max") or math.inf)
    run = RunResult(
        path,
        env=get_task_name(config),
        seed=seed if isinstance(seed := config.get("seed"), int) else None,
        settings={key: value for key, value in flatten_settings(config).items() if key not in _EXCLUDED_SETTINGS},
        curves=curves,
        label=f"PyMARL {config.get('name', '')}".strip(),
        from_sacred=True,
        metric_names=[*metric_names, *curves],
        finished=completed or bool((returns.steps >= min_final_step).any()),
    )
    return run, warnings + value_warnings


def _read_logs(path: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the contents of _LOG_FILES, empty for a missing or corrupt file, and a warning for each corrupt one."""
    logs, warnings = [], []
    for name in _LOG_FILES:
        try:
            log = read_json(path / name) if (path / name).exists() else {}
        except FoxfleetError:
            log = None
        if not isinstance(log, dict):
            warnings.append(f"{name} is not a readable JSON object and is skipped")
        logs.append(log if isinstance(log, dict) else {})
    return logs, warnings


def _read_curve(key: str, info: Mapping[str, Any], metrics: Mapping[str, Any], start_time: str | None) -> Curve:
    """Return the series `key`, possibly empty, from whichever of `info` and `metrics` has more points.

    Every fork writes info.json. EPyMARL also writes metrics.json, the only file with timestamps.
    """
    series = metrics.get(key, {})
    # A heartbeat may save a file between the logging of a step and of its value.
    metrics_points = list(zip(series.get("steps", []), series.get("values", []), strict=False))
    info_points = list(zip(info.get(f"{key}_T", []), info.get(key, []), strict=False))
    points = max(metrics_points, info_points, key=len)
    steps, values = np.array([[_decode_scalar(cell) for cell in point] for point in points]).reshape(-1, 2).T
    timestamps = series.get("timestamps", [])
    if start_time is None or len(timestamps) != len(points):
        return Curve(steps, values)
    start = datetime.fromisoformat(start_time)
    return Curve(steps, values, np.array([(datetime.fromisoformat(t) - start).total_seconds() for t in timestamps]))


def _add_winless_evaluations(win_rates: Curve, returns: Curve) -> Curve:
    """Return a win rate for each step of `returns`: 0 where `win_rates` has none.

    PyMARL averages an info key over an evaluation's episodes, counting absence as 0, and logs nothing if no episode
    had it. An environment that sets the key only on a win therefore has no entry for an evaluation without wins.
    """
    values_by_step = dict(zip(win_rates.steps, win_rates.values, strict=True))
    return returns._replace(values=np.array([values_by_step.get(step, 0.0) for step in returns.steps]))


def _decode_scalar(cell: Any) -> float:
    """Return the number in `cell`, or NaN if it has none.

    sacred encodes a numpy scalar as {"py/object": ..., "value": x} and an array as {..., "values": [x]}, through
    jsonpickle. The named class is never imported.
    """
    match cell:
        case {"value": inner} | {"values": inner} | [inner]:
            return _decode_scalar(inner)
    try:
        return float(cell)
    except TypeError, ValueError, OverflowError:
        return math.nan
