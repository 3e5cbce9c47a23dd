"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

ConfigFile = Annotated[Path | None, typer.Argument(metavar="[CONFIG.yaml]", help="Settings; flags override them.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override a setting. May be repeated.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_user_settings(file: Path | None, assignments: list[str] | None, **flags: str | None) -> dict[str, Any]:
    """Return the settings in `file`, overridden by `flags` and then by `assignments`. Flag values are YAML."""
    from foxfleet_core.config.loading import parse_assignments, read_settings
    from foxfleet_core.config.overrides import apply_overrides

    flag_values = {key: value for key, value in flags.items() if value is not None}
    env = {"env": flag_values.pop("env")} if "env" in flag_values else {}
    flag_layer = parse_assignments(f"{key}={value}" for key, value in flag_values.items()) | env
    return apply_overrides(read_settings(file) if file else {}, flag_layer, parse_assignments(assignments or []))
