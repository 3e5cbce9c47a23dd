"""Applying flags and keywords to a config file, which may be the resolved config.yaml of a run."""

import logging
from collections.abc import Mapping
from typing import Any, get_args

from foxfleet_core.config.loading import (
    expand_dotted_keys,
    flatten_settings,
    is_resolved,
    merge_settings,
    resolve_config,
)
from foxfleet_core.config.schema import Config, Preset
from foxfleet_core.config.spelling import ARGUMENT_KEYS
from foxfleet_core.errors import FoxfleetError

_UNAFFECTED_KEYS = {"env", "preset", *ARGUMENT_KEYS}

logger = logging.getLogger(__name__)


def apply_overrides(base: Mapping[str, Any], *overrides: Mapping[str, Any], quiet: bool = False) -> dict[str, Any]:
    """Merge `overrides` over the settings `base`.

    If `base` is a resolved config and `overrides` select a preset, the values that came from the previous preset are
    removed, so that the selected one applies. The replaced and the retained values are logged unless `quiet` is set.
    """
    changes = merge_settings(*overrides)
    listed = flatten_settings({key: value for key, value in base.items() if key not in _UNAFFECTED_KEYS})
    if not is_resolved(base):
        return merge_settings(base, changes)
    selection = {key: base[key] for key in ("env", "preset") if key in base}
    stored = resolve_config(selection)
    origin = _find_origin_preset(stored, listed)
    if "preset" not in changes:
        if origin != stored.preset:
            raise FoxfleetError(
                f"preset is {stored.preset}, but the config holds the values of the preset {origin}; "
                f"pass --preset {stored.preset} to replace them, or --preset {origin} to keep them"
            )
        return merge_settings(base, changes)
    env = changes["env"] if isinstance(changes.get("env"), str) else stored.env
    selected = resolve_config({"env": env, "preset": changes["preset"]})
    if (selected.env, selected.preset) == (stored.env, origin):
        return merge_settings(base, changes)
    old_defaults = _resolve_defaults(stored.env, origin, listed)
    retained = {key: value for key, value in listed.items() if key not in old_defaults or value != old_defaults[key]}
    if not quiet:
        overridden = flatten_settings({key: value for key, value in changes.items() if key not in _UNAFFECTED_KEYS})
        _log_changes(selected, {key: value for key, value in listed.items() if key not in overridden}, retained)
    unaffected = {key: value for key, value in base.items() if key in _UNAFFECTED_KEYS}
    if isinstance(env_args := base.get("env_args"), dict):
        old_args = resolve_config({"env": stored.env, "preset": origin}).env_args.items()
        unaffected["env_args"] = {key: value for key, value in env_args.items() if (key, value) not in old_args}
    return merge_settings(expand_dotted_keys(retained), unaffected, changes)


def flatten_config(config: Config) -> dict[str, Any]:
    """Return the settings that have defaults by family and preset, keyed by dotted paths."""
    return flatten_settings(config.model_dump(mode="json", exclude=_UNAFFECTED_KEYS))


def _resolve_defaults(env: str, preset: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flattened defaults of `env` and `preset`, with the schedules that follow from `values["steps"]`."""
    selection, budget = {"env": env, "preset": preset}, {key: values[key] for key in values.keys() & {"steps"}}
    return flatten_config(resolve_config(selection, budget)) | {"steps": resolve_config(selection).steps}


def _find_origin_preset(stored: Config, values: Mapping[str, Any]) -> str:
    """Return the preset that `values` came from: `stored.preset`, unless only that label was changed afterwards."""
    labelled = _resolve_defaults(stored.env, stored.preset, values)
    for preset in get_args(Preset):
        defaults = _resolve_defaults(stored.env, preset, values)
        keys = [key for key, default in defaults.items() if key in values and default != labelled[key]]
        match_count = sum(values[key] == defaults[key] for key in keys)
        if 2 * match_count > len(keys) and all(values[key] != labelled[key] for key in keys):
            return str(preset)
    return stored.preset


def _log_changes(selected: Config, values: Mapping[str, Any], retained: Mapping[str, Any]) -> None:
    """Log each of `values` that differs from the defaults in `selected`, as replaced or as `retained`."""
    defaults = flatten_config(selected)
    keys = [key for key, value in values.items() if key in defaults and value != defaults[key]]
    if replaced_items := [f"{key} {values[key]} -> {defaults[key]}" for key in keys if key not in retained]:
        logger.warning("Preset %s replaces: %s", selected.preset, ", ".join(replaced_items))
    if retained_items := [f"{key}={values[key]}" for key in keys if key in retained]:
        logger.warning("Kept from the config, over preset %s: %s", selected.preset, ", ".join(retained_items))
