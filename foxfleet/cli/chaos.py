"""`foxfleet chaos`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.options import Assignments, ConfigFile, load_user_settings


def run_chaos_campaign(
    out: Annotated[Path, typer.Option(help="A new run directory.")],
    config: ConfigFile = None,
    faults: Annotated[int, typer.Option(min=1, max=100_000, help="The number of faults to inject.")] = 100,
    assignments: Assignments = None,
) -> None:
    """Kill, stop and freeze a run's processes at random until it finishes, then audit its episodes."""
    from foxfleet.chaos.campaign import run_campaign

    result = run_campaign(
        out, load_user_settings(config, assignments), fault_count=faults, log_fault=partial(typer.echo, err=True)
    )
    print(json.dumps(result, indent=2))
    if result["stored_twice"] or result["lost_on_graceful_stops"] or result["doubled_metrics_lines"]:
        raise typer.Exit(1)
