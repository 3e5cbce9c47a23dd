"""Continuing a sweep with the defaults that its runs started with, after a release has changed them."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foxfleet.sweeps.plan import PlannedRun
from foxfleet_core.config.loading import expand_dotted_keys, flatten_settings, merge_settings, resolve_config
from foxfleet_core.config.overrides import flatten_config
from foxfleet_core.run_directory import RESUMABLE, RunDirectory, write_json

_KEYS_FILE = "sweep-keys.json"
_BATCH_KEYS = {"learner.batch_episodes", "learner.batch_steps"}
"""Setting either one determines the other."""

logger = logging.getLogger(__name__)


def write_sweep_keys(run: PlannedRun, output_directory: Path) -> None:
    """Record which keys the sweep sets for the group of `run`, so that removing one is detected as a change."""
    write_json(output_directory / run.group / _KEYS_FILE, sorted(flatten_settings(run.settings)))


def apply_stored_defaults(runs: Sequence[PlannedRun], output_directory: Path) -> list[PlannedRun]:
    """Return `runs`, where each group that has started keeps its stored value of every key that the sweep never set."""
    defaults_by_group: dict[str, dict[str, Any]] = {}
    for run in runs:
        directory = RunDirectory(output_directory / run.name)
        if run.group not in defaults_by_group and directory.config_path.exists():
            defaults_by_group[run.group] = _find_changed_defaults(run, directory)
    for group, defaults in defaults_by_group.items():
        if defaults:
            values = ", ".join(f"{key}={value}" for key, value in defaults.items())
            logger.warning("%s keeps the values that it started with: %s", group, values)
    return [
        _apply_defaults(run, defaults_by_group[run.group]) if defaults_by_group.get(run.group) else run for run in runs
    ]


def _apply_defaults(run: PlannedRun, defaults: dict[str, Any]) -> PlannedRun:
    config = resolve_config(expand_dotted_keys(defaults), run.settings)
    if "env_args" in defaults:  # They replace the family's, which merging would only add to.
        env_args = merge_settings(defaults["env_args"], run.settings.get("env_args", {}))
        config = config.model_copy(update={"env_args": env_args})
    return replace(run, config=config)


def _find_changed_defaults(run: PlannedRun, directory: RunDirectory) -> dict[str, Any]:
    stored, keys_path = directory.read_config(), directory.path.parent / _KEYS_FILE
    if (stored.env, stored.preset) != (run.config.env, run.config.preset):
        return {}
    set_keys = {*flatten_settings(run.settings), *(json.loads(keys_path.read_bytes()) if keys_path.exists() else ())}
    if set_keys & _BATCH_KEYS:
        set_keys |= _BATCH_KEYS
    planned = flatten_config(run.config)
    changed = {
        key: value
        for key, value in flatten_config(stored).items()
        if value != planned[key] and key not in set_keys and not key.startswith(RESUMABLE)
    }
    default_names = resolve_config({"env": stored.env, "preset": stored.preset}).env_args.keys()
    stored_args, planned_args = (
        {name: value for name, value in args.items() if name in default_names and f"env_args.{name}" not in set_keys}
        for args in (stored.env_args, run.config.env_args)
    )
    return changed if stored_args == planned_args else changed | {"env_args": stored_args}
