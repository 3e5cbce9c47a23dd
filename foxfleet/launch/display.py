"""The progress display of `train` and `sweep`: live bars on a terminal, and plain lines elsewhere."""

import json
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from foxfleet.formatting import format_number
from foxfleet_core.config.algorithms import PPO_ALGORITHMS
from foxfleet_core.load import measure_load
from foxfleet_core.run_directory import RunDirectory
from foxfleet_proto.v1.learner_pb2 import Status

StatusCallback = Callable[[Status], None]

_PRINT_INTERVAL_SECONDS = 10
_WINDOW_SECONDS = 30
_MIN_LOAD_SECONDS = 2
_FEW_UPDATES = 20


class StatusFormatter:
    """Formats successive statuses of one run. Speed and bottleneck are measured over the last half minute."""

    def __init__(self) -> None:
        self._history: deque[tuple[float, Status]] = deque()

    def format_status(self, status: Status, now: float) -> str:
        parts = [f"{status.env_steps:,}/{status.total_steps:,} steps"] if status.total_steps else []
        is_finishing = 0 < status.total_steps <= status.env_steps
        if status.waiting_for:
            self._history.clear()
            return "  ".join([*parts, "finishing" if is_finishing else f"waiting for {status.waiting_for}"])
        self._history.append((now, status))
        while now - self._history[0][0] > _WINDOW_SECONDS:
            self._history.popleft()
        start_time, start = self._history[0]
        speed = (status.env_steps - start.env_steps) / (now - start_time) if now > start_time else 0
        if speed > 0:
            parts.append(f"{speed:,.0f} steps/s")
        if status.HasField("eval_win_rate"):
            parts.append(f"wins {status.eval_win_rate:.0%}")
        if status.HasField("eval_return"):
            parts.append(f"return {format_number(status.eval_return)}")
        if is_finishing:
            return "  ".join([*parts, "finishing"])
        if speed > 0:
            parts.append(f"{timedelta(seconds=round(min(1e9, (status.total_steps - status.env_steps) / speed)))} left")
        if (load := measure_load(start.load, status.load)).seconds >= _MIN_LOAD_SECONDS:
            actors = f"{status.actors} actor{'s' * (status.actors != 1)}"
            parts.append(f"{actors}, bottleneck: {load.get_bottleneck(status.actors)}")
        return "  ".join(parts)


class ProgressDisplay:
    """A row for each run in progress. Any thread may use it."""

    def __init__(self, bars: Progress | None) -> None:
        self._bars = bars

    def print_line(self, line: str) -> None:
        if self._bars:
            self._bars.console.out(line, highlight=False)
        else:
            print(f"{line}\n", end="", flush=True)  # One write, so that threads' lines do not interleave.

    @contextmanager
    def open_row(self, name: str = "") -> Iterator[StatusCallback]:
        """Yield a function to call with each new status of the run `name`."""
        formatter, bars, prefix = StatusFormatter(), self._bars, f"{name}  " if name else ""
        task = bars.add_task(f"{prefix}starting", total=None) if bars else TaskID(0)
        last_print_time = time.monotonic()

        def show_status(status: Status) -> None:
            nonlocal last_print_time
            now = time.monotonic()
            line = prefix + formatter.format_status(status, now)
            if bars:
                total = status.total_steps or None
                bars.update(task, description=line, total=total, completed=status.env_steps, refresh=True)
            elif now - last_print_time >= _PRINT_INTERVAL_SECONDS:
                self.print_line(line)
                last_print_time = now

        try:
            yield show_status
        finally:
            if bars:
                bars.remove_task(task)


@contextmanager
def open_progress_display() -> Iterator[ProgressDisplay]:
    # Rich's live display needs ipywidgets in a notebook, so that gets plain lines too.
    if Console().is_jupyter or not Console().is_terminal:
        yield ProgressDisplay(None)
        return
    columns = BarColumn(12), TextColumn("{task.description}", markup=False)
    with Progress(*columns, auto_refresh=False, transient=True) as bars:
        yield ProgressDisplay(bars)


@contextmanager
def display_run_progress(directory: RunDirectory, *, shows_status: bool = True) -> Iterator[StatusCallback]:
    """Yield a function to call with each new status of the run in `directory`. It prints only if `shows_status`."""
    print(f"Training in {directory.path}", flush=True)
    if not shows_status:
        yield lambda _: None
        return
    with open_progress_display() as display, display.open_row() as show_status:
        yield show_status


def format_evaluation(evaluation: Mapping[str, Any]) -> str:
    def format_interval(name: str, format_value: Callable[[float], str]) -> str:
        interval = evaluation.get(f"{name}_interval")
        return f" (95% interval {format_value(interval[0])} to {format_value(interval[1])})" if interval else ""

    mean_return = format_number(evaluation["eval_return"]) + format_interval("eval_return", format_number)
    rate = evaluation["eval_win_rate"]
    wins = "" if rate is None else f"{rate:.0%} wins{format_interval('eval_win_rate', '{:.1%}'.format)} and "
    return f"{wins}a mean return of {mean_return} over {evaluation['eval_episodes']} greedy episodes"


def format_summary(directory: RunDirectory) -> str:
    summary = json.loads(directory.summary_path.read_text())
    duration = timedelta(seconds=round(summary["seconds"]))
    text = f"Finished {summary['env_steps']:,} steps in {duration}: {format_evaluation(summary)}"
    if summary["updates"] < _FEW_UPDATES:
        is_ppo = directory.read_config().algorithm in PPO_ALGORITHMS
        remedy = (
            "raise steps or lower ppo.batch_steps" if is_ppo else "raise steps or replay.ratio, or use a smaller batch"
        )
        text += f". It made only {summary['updates']} updates: {remedy}"
    return text


def print_summary(directory: RunDirectory, *, finished: bool) -> None:
    command = f"foxfleet train --resume {shlex.quote(str(directory.path))}"
    print(format_summary(directory) if finished else f"Stopped. Resume with: {command}")
