"""Computing a report's scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foxfleet.reports.alignment import align_group, are_steps_close, format_paths
from foxfleet.reports.discovery import load_runs
from foxfleet.reports.grouping import group_runs
from foxfleet.reports.labels import parse_renames, rename_groups, shorten_names
from foxfleet.reports.marl_eval import build_marl_eval
from foxfleet.reports.plugin_code import describe_code_differences
from foxfleet.reports.results import METRIC_TITLES, RETURN, WIN_RATE, RunGroup, RunResult, match_metrics
from foxfleet.statistics import Estimate, compute_bootstrap_estimate
from foxfleet_core.errors import FoxfleetError, format_suggestion

ALL_TASKS = "all tasks"
_RESAMPLE_COUNT = 10_000
_MIN_RELIABLE_RUN_COUNT = 5


@dataclass(frozen=True)
class ScoreRow:
    task: str
    name: str
    run_count: int
    steps: float | None
    seconds: float | None
    scores: dict[str, Estimate]
    """By metric. The win rate is present only if every run has one at its scored step."""
    by_run: dict[str, list[float]]
    """By metric, the values from which `scores` are computed."""


@dataclass(frozen=True)
class Comparison:
    groups: list[RunGroup]
    rows: list[ScoreRow]
    marl_eval: dict[str, Any]
    notes: list[str]
    """Runs that are left out or shorten a comparison, and other limits on the scores."""
    metric_titles: dict[str, str]
    """By metric to plot."""
    labels: dict[str, str]
    """By task and method name, its short form for figures and paper tables."""

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(group.task for group in self.groups))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(group.name for group in self.groups))


def compare_runs(
    paths: Sequence[Path],
    *,
    steps: float | None = None,
    ignore: Sequence[str] = (),
    metrics: Sequence[str] = (),
    renames: Sequence[str] = (),
) -> Comparison:
    """Score the runs under `paths`, at step `steps` if given. Runs that differ only in `ignore` are pooled.

    `metrics` are names or patterns of further metrics to plot. Each of `renames` is `OLD=NEW`.
    """
    runs, notes = load_runs(paths, metrics)
    if not runs:
        raise FoxfleetError("\n".join(["no run has a readable evaluation:", *notes]))
    requested_metrics = _resolve_metrics(runs, metrics)
    titles = METRIC_TITLES | {metric: METRIC_TITLES.get(metric, metric) for metric in requested_metrics}
    unaligned_groups, groups = group_runs(runs, ignore), []
    new_names = parse_renames(renames, unaligned_groups, titles)
    for unaligned_group in rename_groups(unaligned_groups, new_names):
        group, alignment_notes = align_group(unaligned_group, steps)
        groups.append(group)
        notes += alignment_notes + _collect_group_warnings(group)
    rows = [_score_group(group) for group in groups]
    marl_eval, marl_eval_notes = build_marl_eval(groups)
    notes += describe_code_differences(groups) + _collect_task_warnings(groups, rows) + marl_eval_notes
    for metric in requested_metrics:
        if runs_without_metric := [run for group in groups for run in group.runs if metric not in run.curves]:
            notes.append(f"These runs have no {metric} to plot: {format_paths(runs_without_metric)}.")
    if any(row.run_count < _MIN_RELIABLE_RUN_COUNT for row in rows):
        notes.append(
            f"With fewer than {_MIN_RELIABLE_RUN_COUNT} runs, a bootstrap interval is much too narrow; "
            "a single run has none."
        )
    titles = {metric: new_names.get(metric, title) for metric, title in titles.items()}
    labels = {ALL_TASKS: ALL_TASKS} | shorten_names(groups, new_names.values())
    return Comparison(groups, rows + _aggregate_tasks(rows), marl_eval, notes, titles, labels)


def _resolve_metrics(runs: Sequence[RunResult], patterns: Sequence[str]) -> list[str]:
    """Return the metrics of `runs` that match `patterns`, each of which must match one."""
    known_metrics = sorted({name for run in runs for name in run.metric_names})
    for pattern in patterns:
        if not match_metrics(known_metrics, [pattern]):
            suggestion = format_suggestion(pattern, known_metrics)
            raise FoxfleetError(f"--metric {pattern}: no run has this metric; {suggestion}")
    return match_metrics(known_metrics, patterns)


def _score_group(group: RunGroup) -> ScoreRow:
    by_run = {}
    for metric in (WIN_RATE, RETURN):
        values = [value for run in group.runs if (value := run.get_value(metric, run.scored_step)) is not None]
        if len(values) == len(group.runs):
            by_run[metric] = values
    times = [seconds[run.scored_index] for run in group.runs if (seconds := run.curves[RETURN].seconds) is not None]
    steps = float(np.median([run.scored_step for run in group.runs]))
    median_seconds = float(np.median(times)) if len(times) == len(group.runs) else None
    scores = {
        metric: compute_bootstrap_estimate([np.array(values)], resample_count=_RESAMPLE_COUNT)
        for metric, values in by_run.items()
    }
    return ScoreRow(group.task, group.name, len(group.runs), steps, median_seconds, scores, by_run)


def _aggregate_tasks(rows: list[ScoreRow]) -> list[ScoreRow]:
    """Return a row for each method that has a win rate on every task. Returns have no common scale to aggregate."""
    tasks = {row.task for row in rows}
    aggregate_rows = []
    for name in dict.fromkeys(row.name for row in rows):
        task_scores = [np.array(row.by_run[WIN_RATE]) for row in rows if row.name == name and WIN_RATE in row.by_run]
        # Unequal run counts would weight the tasks unequally.
        if len(task_scores) == len(tasks) > 1 and len({len(scores) for scores in task_scores}) == 1:
            estimate = compute_bootstrap_estimate(task_scores, resample_count=_RESAMPLE_COUNT)
            values = np.concatenate(task_scores).tolist()
            aggregate_rows.append(
                ScoreRow(ALL_TASKS, name, len(values), None, None, {WIN_RATE: estimate}, {WIN_RATE: values})
            )
    return aggregate_rows


def _collect_group_warnings(group: RunGroup) -> list[str]:
    notes = []
    runs_without_win_rate = [run for run in group.runs if run.get_value(WIN_RATE, run.scored_step) is None]
    if runs_without_win_rate and any(WIN_RATE in run.curves for run in group.runs):
        paths = format_paths(runs_without_win_rate)
        notes.append(f"{group} has no win rate, because these runs have none at the scored step: {paths}.")
    seed, run_count = Counter(run.seed for run in group.runs).most_common(1)[0]
    if run_count > 1 and seed is not None:
        notes.append(f"{group}: {run_count} runs have seed {seed}, and each counts as a separate run.")
    return notes


def _collect_task_warnings(groups: list[RunGroup], rows: list[ScoreRow]) -> list[str]:
    notes = []
    for task in dict.fromkeys(group.task for group in groups):
        if not are_steps_close([row.steps or 0 for row in rows if row.task == task]):
            notes.append(f"{task}: the methods are scored at different steps. --steps compares them at one.")
        if len({group.runs[0].from_sacred for group in groups if group.task == task}) > 1:
            notes.append(f"{task}: PyMARL's values are as logged. Check that its reward and environment match.")
    return notes
