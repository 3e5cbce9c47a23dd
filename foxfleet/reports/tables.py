"""Formatting the score table as text, CSV and LaTeX, and the evaluations as CSV."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from foxfleet.formatting import format_number
from foxfleet.reports.comparison import ScoreRow
from foxfleet.reports.results import RETURN, WIN_RATE, RunGroup

HEADINGS = ("Task", "Method", "Runs", "Steps", "Time", "Win rate (%)", "Return")


def format_compact(number: float, digits: int = 3) -> str:
    """Format `number` with `digits` significant digits and a suffix, such as 250k or 1.5M."""
    rounded = float(f"{number:.{digits}g}")
    scale, suffix = next(pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (0, "")) if abs(rounded) >= pair[0])
    return f"{rounded / (scale or 1):g}{suffix}"


def format_duration(seconds: float | None) -> str:
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))


def format_value(metric: str, value: float | None) -> str:
    """Format a return, or a win rate as a percentage. A nonzero `value` never prints as zero, and None is empty."""
    if value is None:
        return ""
    if metric != WIN_RATE:
        return format_number(value)
    percent = 100 * value
    return format_number(percent) if 0 < abs(percent) < 0.1 else f"{percent:z.1f}"


def format_score(row: ScoreRow, metric: str) -> tuple[str, str]:
    """Return the interquartile mean of `metric` in `row` and its interval, each empty if missing."""
    if metric not in row.scores:
        return "", ""
    value, low, high = (format_value(metric, float(x)) for x in row.scores[metric])
    return value, "" if math.isnan(row.scores[metric].low) else f"[{low}, {high}]"


def format_leading_cells(row: ScoreRow) -> list[str]:
    return [
        row.task,
        row.name,
        str(row.run_count),
        "" if row.steps is None else format_compact(row.steps),
        format_duration(row.seconds),
    ]


def format_text_table(rows: Sequence[ScoreRow]) -> str:
    lines = [list(HEADINGS)] + [
        format_leading_cells(row) + [" ".join(format_score(row, metric)) for metric in (WIN_RATE, RETURN)]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def format_csv_table(rows: Sequence[ScoreRow]) -> str:
    headings = [f"{name}_{statistic}" for name in ("win_rate", "return") for statistic in ("iqm", "low", "high")]
    lines = [["task", "method", "runs", "steps", "seconds", *headings]]
    for row in rows:
        scores = [x for name in (WIN_RATE, RETURN) for x in row.scores.get(name, [None] * 3)]
        lines.append(_format_csv_cells(row, [row.run_count, row.steps, row.seconds, *scores]))
    return _serialize_csv(lines)


def format_evaluations_csv(groups: Sequence[RunGroup]) -> str:
    """Return a CSV row for each evaluation of each run in `groups`."""
    lines = [["task", "method", "seed", "steps", "seconds", "win_rate", "return"]]
    for group in groups:
        for run in group.runs:
            steps, returns, seconds = run.curves[RETURN]
            for index, step in enumerate(steps):
                elapsed = None if seconds is None else seconds[index]
                win_rate = run.get_value(WIN_RATE, step)
                lines.append(_format_csv_cells(group, [run.seed, step, elapsed, win_rate, returns[index]]))
    return _serialize_csv(lines)


def _serialize_csv(lines: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def _format_csv_cells(method: ScoreRow | RunGroup, numbers: Iterable[Any]) -> list[str]:
    return [_escape_formula(method.task), _escape_formula(method.name), *map(_format_csv_number, numbers)]


def _format_csv_number(number: float | None) -> str:
    if number is None or math.isnan(number):
        return ""
    return str(number) if isinstance(number, int) else f"{number:.10g}"


def _escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it, as it would `+ awareness`."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
