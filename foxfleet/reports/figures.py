"""Rendering a report's figures. Each shows one metric, with a panel per task, sized for a paper's columns."""

import io
import itertools
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from foxfleet.reports.comparison import Comparison, ScoreRow
from foxfleet.reports.results import METRIC_TITLES, RETURN, WIN_RATE, RunGroup
from foxfleet.reports.tables import format_compact
from foxfleet.statistics import compute_bootstrap_estimate
from foxfleet.style import PAPER_STYLE, get_color

# Their count is coprime to that of the colors, so that 70 methods are distinct. A tuple is (offset, dash lengths).
_LINE_STYLES = (
    "-",
    (0, (3.5, 1.3)),
    (0, (1, 1)),
    (0, (4.5, 1.2, 1, 1.2)),
    (0, (8, 1.5)),
    (0, (3, 1, 1, 1, 1, 1)),
    (0, (2, 2.4)),
)
_MAX_STEM_LENGTH = 100
MAX_POINT_COUNT, _RESAMPLE_COUNT = 100, 1000
# In inches. A fixed layout renders several times faster than one that measures its text.
_PANEL_SIZE_BY_COLUMN_COUNT = {1: (2.6, 1.75), 2: (2.6, 1.75), 3: (1.6, 1.25)}
_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 0.62, 0.16, 0.28, 0.46
_LEGEND_ROW_HEIGHT, _CHARACTER_WIDTH = 0.165, 0.066


@dataclass(frozen=True)
class RenderedFigure:
    name: str
    metric: str
    caption: str
    svg: str
    pdf: bytes
    width_inches: float


def render_figures(comparison: Comparison) -> list[RenderedFigure]:
    with matplotlib.style.context(["default", PAPER_STYLE]):
        return list(_generate_figures(comparison))


def _generate_figures(comparison: Comparison) -> Iterator[RenderedFigure]:
    stems: list[str] = []
    for metric, title in comparison.metric_titles.items():
        stem = _build_file_stem(metric, stems)
        stems.append(stem)
        for x_axis in ("steps", "time") if metric in (WIN_RATE, RETURN) else ("steps",):
            groups = [group for group in comparison.groups if _extract_series(group, metric, x_axis)]
            if groups:
                figure = _plot_curves(groups, comparison, metric, x_axis)
                yield _serialize_figure(figure, f"{stem}-by-{x_axis}", metric, f"{title} against {x_axis}")
        if rows := [row for row in comparison.rows if metric in row.scores]:
            yield _serialize_figure(
                _plot_final_scores(rows, comparison, metric), f"{stem}-final", metric, f"{title} at the scored step"
            )


def _build_file_stem(metric: str, used_stems: list[str]) -> str:
    """Return a name for the files of `metric` that is not in `used_stems`. An env's metric may have any name."""
    stem = re.sub(r"[^a-z0-9]+", "-", METRIC_TITLES.get(metric, metric).lower())[:_MAX_STEM_LENGTH].strip("-")
    candidates = (f"{stem or 'metric'}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem or "metric"], candidates) if name not in used_stems)


def _extract_series(group: RunGroup, metric: str, x_axis: str) -> list[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    curves = [run.curves[metric] for run in group.runs if metric in run.curves]
    pairs = [(curve.steps if x_axis == "steps" else curve.seconds, curve.values) for curve in curves]
    return [(_downsample(x), _downsample(y)) for x, y in pairs if x is not None]


def _downsample(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Reduce `values` to at most MAX_POINT_COUNT means of consecutive elements. The first is kept as it is."""
    edges = np.append(0, np.linspace(1, len(values), min(len(values), MAX_POINT_COUNT)).round().astype(np.intp))
    return np.add.reduceat(values, edges[:-1]) / np.diff(edges)


def _plot_curves(groups: list[RunGroup], comparison: Comparison, metric: str, x_axis: str) -> Figure:
    names = comparison.names
    figure, panels = _create_panels(groups, comparison)
    for task, axes in panels.items():
        series = [(group, _extract_series(group, metric, x_axis)) for group in groups if group.task == task]
        x_max = max(x[-1] for _, runs in series for x, _ in runs)
        unit, label = (1, "Environment steps") if x_axis == "steps" else _select_time_unit(x_max)
        for group, runs in series:
            # An aggregate over only some of the runs would misstate the method.
            aggregate = len(runs) == len(group.runs)
            _plot_group(axes, [(x / unit, y) for x, y in runs], names.index(group.name), aggregate=aggregate)
        axes.set(xlabel=label, xlim=(0, 1.02 * (x_max or 1) / unit))
        axes.xaxis.set(
            major_locator=MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]), major_formatter=_create_compact_formatter()
        )
        _configure_y_axis(axes, metric, comparison.metric_titles[metric])
    return figure


def _plot_group(
    axes: Axes, runs: list[tuple[NDArray[np.float64], NDArray[np.float64]]], index: int, *, aggregate: bool
) -> None:
    """Plot `runs` in the style of method `index` and, if `aggregate`, their interquartile mean where all have data."""
    gid = f"method{index}-"
    lines = [np.column_stack(run) for run in runs]
    axes.add_collection(LineCollection(lines, colors=get_color(index), linewidths=0.45, alpha=0.35, gid=gid))
    if single_points := [points[0] for points in lines if len(points) == 1]:
        axes.plot(*np.transpose(single_points), "o", color=get_color(index), markersize=2.5, gid=gid)
    start, end = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    if aggregate and start < end:
        # The grid is the first run's x values, so that a single run is plotted without interpolation.
        grid = np.unique(runs[0][0].clip(start, end))
        estimate = compute_bootstrap_estimate(
            [np.stack([np.interp(grid, x, y) for x, y in runs], axis=-1)], resample_count=_RESAMPLE_COUNT
        )
        axes.fill_between(grid, estimate.low, estimate.high, color=get_color(index), alpha=0.16, linewidth=0, gid=gid)
        axes.plot(grid, estimate.value, **_get_line_style(index), zorder=3, gid=gid)
    axes.autoscale_view()


def _plot_final_scores(rows: list[ScoreRow], comparison: Comparison, metric: str) -> Figure:
    names = comparison.names
    figure, panels = _create_panels(rows, comparison)
    for task, axes in panels.items():
        task_rows = [row for row in rows if row.task == task]
        for position, row in enumerate(task_rows):
            index, values, (value, low, high) = names.index(row.name), row.by_run[metric], row.scores[metric]
            style: dict[str, Any] = {"color": get_color(index), "gid": f"method{index}-"}
            axes.fill_between([position - 0.33, position + 0.33], low, high, alpha=0.22, linewidth=0, **style)
            axes.plot([position - 0.33, position + 0.33], [value, value], **_get_line_style(index) | style)
            offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
            axes.plot(
                position + offsets, values, "o", markersize=3, markeredgecolor="white", markeredgewidth=0.3, **style
            )
        axes.set(xticks=[], xlim=(-0.7, len(task_rows) - 0.3), xlabel="Each run's scored evaluation")
        _configure_y_axis(axes, metric, comparison.metric_titles[metric])
    return figure


def _create_panels(items: Sequence[RunGroup | ScoreRow], comparison: Comparison) -> tuple[Figure, dict[str, Axes]]:
    """Return a figure with a legend for the methods of `items`, and its axes by task."""
    names = comparison.names
    tasks = list(dict.fromkeys(item.task for item in items))
    column_count = 2 if len(tasks) == 4 else min(len(tasks), max(_PANEL_SIZE_BY_COLUMN_COUNT))
    panel_width, panel_height = _PANEL_SIZE_BY_COLUMN_COUNT[column_count]
    cell_width, cell_height = _LEFT_MARGIN + panel_width + _RIGHT_MARGIN, _TOP_MARGIN + panel_height + _BOTTOM_MARGIN
    width = column_count * cell_width
    method_indices = [index for index, name in enumerate(names) if any(item.name == name for item in items)]
    labels = [
        textwrap.wrap(comparison.labels[names[index]], int((width - 0.7) / _CHARACTER_WIDTH))
        for index in method_indices
    ]
    max_label_width = _CHARACTER_WIDTH * max(len(line) for lines in labels for line in lines) + 0.6
    legend_row_count = math.ceil(len(method_indices) / max(1, int(width / max_label_width)))
    legend_height = 0.08 + _LEGEND_ROW_HEIGHT * (legend_row_count + sum(len(lines) - 1 for lines in labels))
    height = math.ceil(len(tasks) / column_count) * cell_height + legend_height
    figure, panels = Figure(figsize=(width, height)), {}
    for position, task in enumerate(tasks):
        left = position % column_count * cell_width + _LEFT_MARGIN
        bottom = height - (position // column_count + 1) * cell_height + _BOTTOM_MARGIN
        axes = figure.add_axes((left / width, bottom / height, panel_width / width, panel_height / height))
        title = comparison.labels[task]
        axes.set_title(title, y=1, fontsize=min(9, 135 * panel_width / len(title)))
        axes.xaxis.set_label_coords(0.5, -0.24 / panel_height)
        axes.yaxis.set_label_coords(-0.46 / panel_width, 0.5)
        axes.grid(axis="y")
        panels[task] = axes
    handles = [Line2D([], [], **_get_line_style(index)) for index in method_indices]
    legend_column_count = math.ceil(len(method_indices) / legend_row_count)
    texts = ["\n".join(lines) for lines in labels]
    figure.legend(
        handles, texts, loc="lower center", ncols=legend_column_count, handlelength=2.8, columnspacing=1.2, borderpad=0
    )
    return figure, panels


def _get_line_style(index: int) -> dict[str, Any]:
    return {
        "color": get_color(index),
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
        "linewidth": 1.5,
    }


def _select_time_unit(seconds: float) -> tuple[int, str]:
    units = ((3600, "Hours"), (60, "Minutes"))
    unit, name = next(((unit, name) for unit, name in units if seconds >= 3 * unit), (1, "Seconds"))
    return unit, f"{name} of training"


def _configure_y_axis(axes: Axes, metric: str, title: str) -> None:
    axes.set_ylabel(title, fontsize=min(8, 150 * axes.bbox.height / axes.figure.dpi / len(title)))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if metric in (WIN_RATE, "train_win_rate", "first_visit_share"):
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    elif metric == "distinct_formations":
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(_create_compact_formatter())
    else:
        axes.yaxis.set_major_formatter(_format_tick)


def _format_tick(value: float, _position: float) -> str:
    """Format `value` to fit the left margin. matplotlib's common exponent would overlap the panel's title."""
    if abs(value) >= 1e4:
        return format_compact(value, digits=4)
    text = f"{round(value, 15):z.5g}"  # A tick at 0 may have a rounding error.
    if 1e-15 < abs(value) < 1e-2:
        text = np.format_float_scientific(value, precision=3, trim="-", exp_digits=1).replace(".e", "e")
    return text.replace("-", "\N{MINUS SIGN}")


def _create_compact_formatter() -> FuncFormatter:
    return FuncFormatter(lambda value, _: format_compact(value))


def _serialize_figure(figure: Figure, name: str, metric: str, caption: str) -> RenderedFigure:
    # The page's CSS selects a method by id prefix, and ids must be unique across figures.
    for number, artist in enumerate(figure.findobj(lambda artist: artist.get_gid() is not None)):
        artist.set_gid(f"{artist.get_gid()}{name}-{number}")
    svg, pdf = io.StringIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Title": caption})
    markup = svg.getvalue()
    return RenderedFigure(name, metric, caption, markup[markup.index("<svg") :], pdf.getvalue(), figure.get_figwidth())
