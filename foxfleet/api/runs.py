"""Reading a run directory, during or after training."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError, format_suggestion
from foxfleet_core.run_directory import RunDirectory

LABEL_FILE = "label.txt"
"""The run's label in reports. The file is in the run directory or its parent."""


class Curve(NamedTuple):
    """One metric over a run. The arrays have equal length."""

    steps: NDArray[np.float64]
    values: NDArray[np.float64]
    seconds: NDArray[np.float64] | None = None
    """Elapsed training time at each point. None only for runs from other trainers."""


class Run:
    """A run directory. Each property is read on first access and then cached."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._directory = RunDirectory(self.path)
        self.config: Config = self._directory.read_config()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """summary.json, or None until the run has finished."""
        return read_json(self._directory.summary_path) if self._directory.summary_path.exists() else None

    @cached_property
    def metrics(self) -> list[dict[str, float]]:
        """The records of metrics.jsonl. `pandas.DataFrame(run.metrics)` converts them to a table."""
        try:
            return self._directory.read_metrics() if self._directory.metrics_path.exists() else []
        except (OSError, ValueError) as error:
            raise FoxfleetError(f"cannot read {self._directory.metrics_path}: {error}") from None

    @cached_property
    def metric_names(self) -> list[str]:
        return sorted(set().union(*self.metrics))

    def curve(self, name: str) -> Curve:
        """Return the metric `name`, such as `eval_win_rate`, from every record that has it."""
        if name not in self.metric_names:
            raise FoxfleetError(f"{self.path} has no metric {name!r}; {format_suggestion(name, self.metric_names)}")
        rows = [(record["env_steps"], record[name], record["seconds"]) for record in self.metrics if name in record]
        return Curve(*np.array(rows, float).T)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FoxfleetError(f"cannot read {path}: {error}") from None
