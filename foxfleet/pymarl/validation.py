"""Checks that an imported config can train."""

from contextlib import closing
from typing import Any

from foxfleet_actor.envs import import_family, make_env
from foxfleet_actor.envs.grf.engine import is_installed as is_football_installed
from foxfleet_actor.envs.grf.task import FootballSettings
from foxfleet_actor.envs.smac.installation import check_maps
from foxfleet_actor.envs.smac.settings import SmacSettings
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError, format_suggestion


def validate_imported_settings(settings: dict[str, Any]) -> None:
    """Raise FoxfleetError if `settings` violate the config schema or their env cannot be constructed."""
    try:
        _validate_env(resolve_config(settings))
    except FoxfleetError as error:
        raise FoxfleetError(f"the imported config cannot train:\n{error}") from None


def _validate_env(config: Config) -> None:
    """Envs that are slow to start or need a separate installation are checked by task name and `env_args` only."""
    family, _, task = config.env.partition(":")
    if family in ("smac", "smax", "grf"):
        known_tasks = import_family(config.env).list_tasks()
        is_custom_map = family == "smac" and not check_maps([task])
        if task not in known_tasks and not is_custom_map:
            raise FoxfleetError(f"env: {family} has no task {task!r}; {format_suggestion(task, known_tasks)}")
    if family == "smac":
        validate_settings(SmacSettings, config.env_args, prefix="env_args.")
    elif family == "grf" and not is_football_installed():
        validate_settings(FootballSettings, config.env_args, prefix="env_args.")
    elif family != "smax":
        _construct_env(config)


def _construct_env(config: Config) -> None:
    try:
        with closing(make_env(config.env, num_envs=1, seed=0, args=config.env_args)):
            return
    except FoxfleetError:
        raise
    except Exception as error:  # A third-party constructor may raise any type for arguments that it rejects.
        raise FoxfleetError(f"env: constructing {config.env} with {config.env_args} raised {error!r}") from error
