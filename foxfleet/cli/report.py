"""`foxfleet report`."""

from pathlib import Path
from typing import Annotated

import typer


def report_runs(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Directories to search for runs.")],
    out: Annotated[Path, typer.Option(help="The HTML file. Figures and tables go in NAME-files/.")] = Path(
        "report.html"
    ),
    title: Annotated[str, typer.Option(help="The page's heading.")] = "Results",
    steps: Annotated[float | None, typer.Option(min=1, metavar="N", help="Compare at this step, such as 2e6.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Pool runs that differ in this setting. May be repeated.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="NAME", help="Also plot this metric; * is a wildcard. May be repeated."),
    ] = None,
    renames: Annotated[
        list[str] | None,
        typer.Option("--rename", metavar="OLD=NEW", help="Rename a task, a method or a metric. May be repeated."),
    ] = None,
) -> None:
    """Compare runs on one page, with its figures as PDF, its table as CSV and LaTeX, and marl-eval's JSON."""
    from foxfleet.reports.comparison import compare_runs
    from foxfleet.reports.tables import format_text_table
    from foxfleet.reports.writer import write_report

    comparison = compare_runs(runs, steps=steps, ignore=ignore or [], metrics=metrics or [], renames=renames or [])
    output_directory = write_report(comparison, out, title=title)
    print(format_text_table(comparison.rows), *(f"Note: {note}" for note in comparison.notes), sep="\n")
    print(f"The report is {out}. Its figures, tables and data are also in {output_directory}")
