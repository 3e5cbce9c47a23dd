"""Choosing the step at which a method's runs are scored, and the runs that have an evaluation there."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from foxfleet.reports.results import MIN_STEP_RATIO, RunGroup, RunResult, select_points


def align_group(group: RunGroup, requested_step: float | None) -> tuple[RunGroup, list[str]]:
    """Return `group` with only the runs that can be scored at one step, each with its `scored_index`, and notes.

    The step is `requested_step` if a run was evaluated there, and otherwise follows `select_cutoff`.
    """
    intervals = [float(np.median(np.diff(run.evaluation_steps))) for run in group.runs if len(run.evaluation_steps) > 1]
    tolerance = min(intervals, default=0) / 2

    def is_at_step(step: float, target: float) -> bool:
        return are_steps_close([step, target]) or abs(step - target) < tolerance

    runs = [_truncate_run(run, requested_step) for run in group.runs] if requested_step else group.runs
    if requested_step and any(is_at_step(run.last_step, requested_step) for run in runs):
        step = requested_step
    else:
        step = select_cutoff([run.last_step for run in runs], [run.finished for run in runs])
    included, notes = [], []
    for original, run in zip(group.runs, runs, strict=True):
        scored_run = replace(run, scored_index=find_evaluation_index(run, step))
        if is_at_step(scored_run.scored_step, step):
            included.append(scored_run)
            continue
        if original.last_step < step:
            reason = f"{'it' if run.finished else 'it is unfinished and'} ends at step {original.last_step:,.0f}"
        else:
            reason = f"its nearest evaluation is at step {scored_run.scored_step:,.0f}"
        notes.append(f"{run.path} is left out: {reason}, and {group} is scored at step {step:,.0f}.")
    aligned = replace(group, runs=included)
    return aligned, notes + _describe_alignment(aligned, step, requested_step)


def select_cutoff(lengths: Sequence[float], finished: Sequence[bool]) -> float:
    """Return the element of `lengths` that retains the most data: its value times the number of runs that reach it.

    `finished` has one flag per run. An unfinished run never shortens a finished one. A tie retains more runs.
    """
    finished_lengths = [length for length, is_finished in zip(lengths, finished, strict=True) if is_finished]
    candidates = finished_lengths + [length for length in lengths if length > max(finished_lengths, default=-1)]
    return max(sorted(candidates), key=lambda cutoff: cutoff * sum(n >= MIN_STEP_RATIO * cutoff for n in lengths))


def find_evaluation_index(run: RunResult, step: float) -> int:
    """Return the index of the last evaluation of `run` if it is close to `step`, and otherwise of the nearest."""
    return len(run.evaluation_steps) - 1 if are_steps_close([step, run.last_step]) else find_nearest_index(run, step)


def find_nearest_index(run: RunResult, step: float) -> int:
    """Return the index of the evaluation of `run` that is nearest to `step`."""
    return int(np.abs(run.evaluation_steps - step).argmin())


def are_steps_close(steps: Sequence[float]) -> bool:
    return min(steps) >= MIN_STEP_RATIO * max(steps)


def format_paths(runs: Iterable[RunResult]) -> str:
    return ", ".join(str(run.path) for run in runs)


def _truncate_run(run: RunResult, step: float) -> RunResult:
    """Return `run` without any point after its evaluation nearest to `step`."""
    last_step = run.evaluation_steps[find_nearest_index(run, step)]
    curves = {metric: select_points(curve, curve.steps <= last_step) for metric, curve in run.curves.items()}
    return replace(run, curves={metric: curve for metric, curve in curves.items() if curve.steps.size})


def _describe_alignment(group: RunGroup, step: float, requested_step: float | None) -> list[str]:
    """Return notes that name the runs which shorten `group`, or are not scored where a reader would assume."""
    if any(run.scored_step < run.last_step for run in group.runs):
        shortest_runs = [run for run in group.runs if run.scored_step == run.last_step]
        return [f"{group} is scored at step {step:,.0f}, where its shortest runs end: {format_paths(shortest_runs)}."]
    target = requested_step or step
    notes = [
        f"{run.path} is scored at step {run.scored_step:,.0f}, its nearest evaluation to step {target:,.0f}."
        for run in group.runs
        if not are_steps_close([run.scored_step, target])
    ]
    if not requested_step and not any(run.finished for run in group.runs):
        notes.append(f"{group} is scored at step {step:,.0f}, on unfinished runs: {format_paths(group.runs)}.")
    return notes
