"""The settings that a new run takes from the run that `init_from` names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foxfleet.api.env_overrides import is_same_code
from foxfleet_core.config.loading import merge_settings, resolve_config
from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.config.spelling import PLUGIN_KEYS
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.trust import list_plugin_calls, require_trust

_INHERITED_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("env", "algorithm", "mixer", "explore", "preset", "agent", "mixing", "fox"), True),
    **dict.fromkeys(PLUGIN_KEYS.values(), True),
    "learner": {"standardise", "skip_absent_agents"},
    "ppo": {"critic_hidden"},
}


def inherit_settings(settings: Mapping[str, Any], *, trust_code: bool) -> dict[str, Any]:
    """Return `settings` over the task, the method and the networks' sizes of the run `settings["init_from"]`."""
    stored, run_id = _read_source(Path(str(settings["init_from"])).expanduser())
    inherited = stored.model_dump(mode="json", include=_INHERITED_SETTINGS)
    named = {key: name for key in PLUGIN_KEYS if (name := _get_setting(settings, key)) is not None}
    selected = validate_settings(Config, {key: name for key, name in named.items() if "." not in key})
    for key in named:  # Arguments are kept only for the code that they were written for.
        is_same = is_same_code(stored.env, selected.env) if key == "env" else named[key] == _get_setting(inherited, key)
        if not is_same:
            inherited[PLUGIN_KEYS[key]] = {}
    if "mixer" in named and selected.mixer != stored.mixer:
        del inherited["mixing"]
    if "algorithm" in named and selected.algorithm != stored.algorithm:
        del inherited["learner"]["skip_absent_agents"]
    merged = merge_settings(inherited, settings)
    if not trust_code:
        calls = list_plugin_calls(resolve_config(merged))
        require_trust(run_id, stored, keys=[key for key in calls if key not in named or inherited[PLUGIN_KEYS[key]]])
    return merged


def _get_setting(settings: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        settings = settings.get(name) if isinstance(settings, Mapping) else None
    return settings


def _read_source(path: Path) -> tuple[Config, str]:
    """Return the config and the run id of the run directory or checkpoint `path`."""
    if path.is_file():
        from foxfleet_learner.storage.checkpoint_file import read_checkpoint  # It imports torch, which is slow.

        checkpoint = read_checkpoint(path)
        return checkpoint.config, checkpoint.run_id
    directory = RunDirectory(path)
    if not directory.list_checkpoints():
        raise FoxfleetError(f"init_from: {path} is neither a checkpoint nor a run directory that has one")
    return directory.read_config(), directory.read_run_id()
