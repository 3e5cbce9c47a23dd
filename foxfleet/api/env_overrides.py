"""The settings that may differ between training and playing a checkpoint."""

from collections.abc import Mapping
from typing import Any

from foxfleet_core.config.loading import expand_dotted_keys, flatten_settings, merge_settings, resolve_config
from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import list_setting_keys, validate_settings
from foxfleet_core.env_families import get_env_family
from foxfleet_core.errors import FoxfleetError

_OVERRIDABLE_KEYS = ("env", "env_args", "actor.games")


def parse_env_overrides(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with dotted keys expanded. Raise FoxfleetError for a setting that the checkpoint fixes."""
    overrides = expand_dotted_keys(settings)
    known_keys = list_setting_keys(Config)
    for key in flatten_settings({key: value for key, value in overrides.items() if key not in _OVERRIDABLE_KEYS}):
        if key not in _OVERRIDABLE_KEYS:
            problem = "training fixed it" if key in known_keys else f"no such setting; did you mean 'env_args.{key}'?"
            raise FoxfleetError(f"{key}: {problem} (a checkpoint takes env, env_args.NAME and actor.games)")
    return overrides


def apply_env_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Return `config` with `overrides`. Its `env_args` are kept for the same code, and otherwise reset to defaults."""
    env = validate_settings(Config, {"env": overrides.get("env", config.env)}).env
    source = config if is_same_code(config.env, env) else resolve_config({"env": env, "preset": config.preset})
    values = config.model_dump(mode="json") | {"env_args": source.env_args}
    return validate_settings(Config, merge_settings(values, overrides))


def is_same_code(env: str, other_env: str) -> bool:
    """Return whether the two envs are of one family and, if that imports the user's code, of one module."""
    part_count = 2 if get_env_family(other_env).imports_user_code else 1
    return env.split(":")[:part_count] == other_env.split(":")[:part_count]
