"""Export to the raw format of InstaDeep's marl-eval: environment, task, algorithm, run, step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet.reports.alignment import (
    are_steps_close,
    find_evaluation_index,
    find_nearest_index,
    format_paths,
    select_cutoff,
)
from foxfleet.reports.results import MIN_STEP_RATIO, RETURN, WIN_RATE, RunGroup, RunResult

# A finished method shortens the export, unless it would leave less than this fraction.
_MIN_FINISHED_FRACTION = 0.1


def build_marl_eval(groups: Sequence[RunGroup]) -> tuple[dict[str, Any], list[str]]:
    """Return the contents of marl-eval.json for `groups`, and notes that name what is omitted or shortens it."""
    groups_by_family = defaultdict(list)
    for group in groups:
        groups_by_family[group.runs[0].env.partition(":")[0]].append(group)
    notes: list[str] = []
    return {family: _build_environment(family, members, notes) for family, members in groups_by_family.items()}, notes


def _build_environment(family: str, groups: list[RunGroup], notes: list[str]) -> dict[str, Any]:
    """Return the tasks of `family`, and append to `notes`.

    marl-eval requires the same metrics and number of evaluations throughout an environment, and no commas in names.
    """
    retained_groups, last_step_by_task = [], {}
    for task in dict.fromkeys(group.task for group in groups):
        task_groups = [group for group in groups if group.task == task]
        last_steps = [min(run.scored_step for run in group.runs) for group in task_groups]
        task_groups, last_step_by_task[task] = _limit_groups(task_groups, last_steps, task, "steps", notes)
        retained_groups += task_groups

    def get_sparsest_steps(candidates: list[RunGroup]) -> NDArray[np.float64]:
        last_step = last_step_by_task[candidates[0].task]
        runs = [run for group in candidates for run in group.runs]
        return min((run.evaluation_steps[: find_evaluation_index(run, last_step) + 1] for run in runs), key=len)

    counts = [len(get_sparsest_steps([group])) for group in retained_groups]
    groups, count = _limit_groups(retained_groups, counts, family, "evaluations per run", notes)
    selections = []
    for task in dict.fromkeys(group.task for group in groups):
        task_groups = [group for group in groups if group.task == task]
        steps = get_sparsest_steps(task_groups)
        targets = steps[np.arange(1, int(count) + 1) * len(steps) // int(count) - 1]
        selections += [
            (group, run, [run.evaluation_steps[find_nearest_index(run, target)] for target in targets])
            for group in task_groups
            for run in group.runs
        ]
    runs_without_win_rate = [
        run
        for _, run, run_steps in selections
        if any(run.get_value(WIN_RATE, step) is None for step in (*run_steps, run.scored_step))
    ]
    if runs_without_win_rate and any(WIN_RATE in run.curves for _, run, _ in selections):
        paths = format_paths(runs_without_win_rate)
        notes.append(f"marl-eval.json has no win_rate for {family}, because these runs lack values: {paths}.")
    metrics = [RETURN] if runs_without_win_rate else [RETURN, WIN_RATE]
    tasks: dict[str, Any] = {}
    for group, run, run_steps in selections:
        entries = tasks.setdefault(group.task.removeprefix(f"{family}:"), {})
        entries = entries.setdefault(group.name.replace(",", ";"), {})
        entries[f"run_{len(entries) + 1}"] = _build_run(run, metrics, run_steps)
    return tasks


def _limit_groups(
    groups: list[RunGroup], lengths: Sequence[float], scope: str, unit: str, notes: list[str]
) -> tuple[list[RunGroup], float]:
    """Return the `groups` whose `lengths` suffice for the export, and their minimum length. Append to `notes`."""
    pairs = list(zip(groups, lengths, strict=True))
    cutoff = select_cutoff(
        [length for group, length in pairs for _ in group.runs],
        [run.finished for group in groups for run in group.runs],
    )
    retained = []
    for group, length in pairs:
        fraction = _MIN_FINISHED_FRACTION if any(run.finished for run in group.runs) else MIN_STEP_RATIO
        if length >= fraction * cutoff:
            retained.append((group, length))
        else:
            notes.append(f"marl-eval.json omits {group}, which has {length:,.0f} {unit}: {format_paths(group.runs)}.")
    minimum, maximum = min(length for _, length in retained), max(length for _, length in retained)
    if not are_steps_close([minimum, maximum]):
        paths = format_paths(run for group, length in retained if length == minimum for run in group.runs)
        notes.append(f"marl-eval.json limits {scope} to {minimum:,.0f} {unit}, the length of {paths}.")
    return [group for group, _ in retained], minimum


def _build_run(run: RunResult, metrics: list[str], steps: list[float]) -> dict[str, Any]:
    """Return `metrics` at each of `steps`, which are evaluation steps of `run`, and at its scored step."""

    def get_values(step: float) -> dict[str, Any]:
        return {metric.removeprefix("eval_"): [run.get_value(metric, step)] for metric in metrics}

    entries = {f"step_{number}": {"step_count": round(step)} | get_values(step) for number, step in enumerate(steps, 1)}
    return entries | {"absolute_metrics": get_values(run.scored_step)}
