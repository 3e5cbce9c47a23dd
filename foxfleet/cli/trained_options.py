"""Options of the commands that read a checkpoint or write one file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from foxfleet.cli.options import load_user_settings

TrainedRun = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory or a checkpoint file.")]
Checkpoint = Annotated[str, typer.Option(metavar="CHECKPOINT", help="latest, best, or a checkpoint's step.")]
EpisodeSeed = Annotated[int, typer.Option(min=0, help="The random seed of the episodes.")]
Force = Annotated[bool, typer.Option("--force", help="Replace --out if it exists.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import and call the code that a stored run names, whoever trained it.")
]
EnvOverride = Annotated[str | None, typer.Option("--env", metavar="ENV", help="Play this task, not the run's own.")]
EnvAssignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override env_args.NAME or actor.games. May be repeated."),
]


def parse_env_settings(env: str | None, assignments: list[str] | None) -> dict[str, Any]:
    """Return the settings of `--env` and `--set`, validated so that none can collide with a function's parameter."""
    from foxfleet.api.env_overrides import parse_env_overrides

    return parse_env_overrides(load_user_settings(None, assignments, env=env))
