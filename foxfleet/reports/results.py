"""The trainer-independent representation of a run that reports use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet.api.runs import Curve

WIN_RATE, RETURN = "eval_win_rate", "eval_return"
METRIC_TITLES = {
    WIN_RATE: "Win rate",
    RETURN: "Return",
    "count_reward_mean": "Count reward",
    "feature_reward_mean": "Feature count reward",
    "awareness_reward_mean": "Awareness reward",
    "distinct_formations": "Distinct formations",
    "first_visit_share": "Share of first visits",
}
"""The metrics that every report plots."""
PLUGIN_DIGEST = "plugin_digest"
"""A key of a run's `versions`. Reports treat it as a setting."""
MIN_STEP_RATIO = 0.9
"""Steps within this ratio count as equal: runs with one step budget end up to an evaluation interval apart."""


@dataclass(frozen=True)
class RunResult:
    path: Path
    env: str
    seed: int | None
    settings: dict[str, Any]
    """By dotted key. Runs of a task with equal `label` and `settings` are seeds of one method."""
    curves: dict[str, Curve]
    """By metric. Each is non-empty and finite, with increasing steps. RETURN defines the evaluations."""
    label: str | None = None
    from_sacred: bool = False
    finished: bool = True
    """Whether the run reached its own step budget."""
    scored_index: int = -1
    """The index of the evaluation that the score table uses."""
    metric_names: Sequence[str] = ()
    """Every metric that the run logged, whether or not it is in `curves`."""
    plugin_digest: str | None = None
    plugin_commit: str | None = None

    @property
    def evaluation_steps(self) -> NDArray[np.float64]:
        return self.curves[RETURN].steps

    @property
    def last_step(self) -> float:
        return float(self.evaluation_steps[-1])

    @property
    def scored_step(self) -> float:
        return float(self.evaluation_steps[self.scored_index])

    def get_value(self, metric: str, step: float) -> float | None:
        """Return the value of `metric` logged at exactly `step`, or None."""
        if (curve := self.curves.get(metric)) is None:
            return None
        index = np.searchsorted(curve.steps, step)
        return float(curve.values[index]) if index < len(curve.steps) and curve.steps[index] == step else None


@dataclass(frozen=True)
class RunGroup:
    """The runs of one method on one task."""

    task: str
    name: str
    settings: dict[str, Any]
    runs: list[RunResult]

    def __str__(self) -> str:
        return f"{self.name} on {self.task}"


def match_metrics(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the `names` that equal one of `patterns`, or match it as a shell wildcard pattern."""
    return [name for name in names if any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)]


def select_points(curve: Curve, selector: Any) -> Curve:
    """Return the points of `curve` that the numpy index `selector` selects."""
    return Curve(*(None if column is None else column[selector] for column in curve))  # type: ignore[arg-type]


def clean_curves(curves: dict[str, Curve]) -> tuple[dict[str, Curve], list[str]]:
    """Return `curves` with only finite points, one per step in increasing order, and warnings about the others.

    Of several points at one step, the last is kept. A curve with no remaining point is dropped.
    """
    cleaned, warnings = {}, []
    for metric, curve in curves.items():
        valid = select_points(curve, np.isfinite(curve.steps) & np.isfinite(curve.values))
        if invalid_count := len(curve.steps) - len(valid.steps):
            warnings.append(f"{invalid_count} of {len(curve.steps)} {metric} values are not finite and are skipped")
        _, offsets = np.unique(valid.steps[::-1], return_index=True)
        if offsets.size:
            cleaned[metric] = select_points(valid, -1 - offsets)
    return cleaned, warnings
