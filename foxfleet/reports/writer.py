"""Writing a report: the self-contained page, and a directory with the files that it embeds."""

import base64
import json
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from foxfleet.outputs import write_output
from foxfleet.reports import figures, latex, tables
from foxfleet.reports.comparison import Comparison
from foxfleet.reports.grouping import find_differing_keys
from foxfleet.reports.results import METRIC_TITLES, RETURN, WIN_RATE, RunGroup
from foxfleet.reports.tasks import format_setting
from foxfleet.style import get_color
from foxfleet_core.errors import FoxfleetError

_GENERATOR_TAG = b'<meta name="generator" content="foxfleet'
_MANIFEST_FILE = ".contents"


def write_report(comparison: Comparison, output_path: Path, *, title: str) -> Path:
    """Write the page to `output_path` and return the directory of files. Only a previous report is overwritten."""
    directory = output_path.with_name(f"{output_path.stem}-files") if output_path.suffix in (".html", ".htm") else None
    if directory is None or output_path.is_dir():
        raise FoxfleetError(f"--out must be an HTML file, such as report.html, not {output_path}")
    if output_path.exists() and _GENERATOR_TAG not in output_path.read_bytes()[:1000]:
        raise FoxfleetError(f"{output_path} exists and is not a report, so it is not overwritten; choose another --out")
    rendered_figures = figures.render_figures(comparison)
    files = {f"{figure.name}.pdf": figure.pdf for figure in rendered_figures} | {
        "table.csv": tables.format_csv_table(comparison.rows).encode(),
        "evaluations.csv": tables.format_evaluations_csv(comparison.groups).encode(),
        "table.tex": latex.format_latex_table(comparison.rows).encode(),
        "marl-eval.json": json.dumps(comparison.marl_eval).encode(),
    }
    for metric, name in ((WIN_RATE, "win-rate-table.tex"), (RETURN, "return-table.tex")):
        if any(metric in row.scores for row in comparison.rows):
            files[name] = latex.format_latex_matrix(comparison, metric).encode()
    _replace_files(directory, files)
    templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("template.html").render(
        title=title,
        version=version("foxfleet"),
        comparison=comparison,
        rendered_figures=rendered_figures,
        downloads={name: base64.b64encode(content).decode() for name, content in files.items()},
        differences=_list_setting_differences(comparison),
        scored_metrics=(WIN_RATE, RETURN),
        default_metrics=METRIC_TITLES,
        tables=tables,
        get_color=get_color,
        format_setting=format_setting,
        max_point_count=figures.MAX_POINT_COUNT,
    )
    write_output(output_path, page.encode(errors="replace"), overwrite=True)
    return directory


def _replace_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files` to `directory`, and delete the previous report's other files, which would be stale."""
    manifest_path = directory / _MANIFEST_FILE
    previous_files = set(manifest_path.read_text().split()) if manifest_path.is_file() else set()
    if unowned_files := [name for name in files if name not in previous_files and (directory / name).exists()]:
        raise FoxfleetError(
            f"{directory / unowned_files[0]} is not from a report, so it is not overwritten; choose another --out"
        )
    for path in directory.glob("*"):
        if path.name in previous_files - set(files):
            path.unlink()
    for name, content in {_MANIFEST_FILE: "\n".join(files).encode(), **files}.items():
        write_output(directory / name, content, overwrite=True)


def _list_setting_differences(comparison: Comparison) -> list[tuple[str, list[RunGroup], list[str]]]:
    """Return (task, groups, differing keys) for `comparison`, separately for sacred runs, whose keys differ."""
    partitions: dict[tuple[str, bool], list[RunGroup]] = {}
    for group in comparison.groups:
        partitions.setdefault((group.task, group.runs[0].from_sacred), []).append(group)
    return [(task, groups, keys) for (task, _), groups in partitions.items() if (keys := find_differing_keys(groups))]
