"""`foxfleet coverage`."""

from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.options import Assignments, load_user_settings


def measure_coverage(
    out: Annotated[Path, typer.Option(help="The output directory for the runs, the plot and its data.")],
    env: Annotated[str, typer.Option(help="The task.")] = "smax:2s3z",
    steps: Annotated[str, typer.Option(metavar="N", help="Steps in each run.")] = "100000",
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each method.")] = 3,
    assignments: Assignments = None,
) -> None:
    """Run FoX's pure-exploration experiment: count the formations that each method visits without task reward."""
    from foxfleet.coverage import compare_count_methods

    settings = load_user_settings(None, assignments, env=env, steps=steps)
    for method, counts in compare_count_methods(out, settings, seed_count=seeds).items():
        print(f"{method:<24} distinct formations by seed: {', '.join(f'{count:,}' for count in counts)}")
    print(f"The plot is {out / 'coverage.png'}")
