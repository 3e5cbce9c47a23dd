"""`smac:MAP`: oxwhirl/smac on StarCraft II. Each env is a client subprocess and the game process that it launches."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.envs.smac.installation import check_client, check_game, check_maps
from foxfleet_actor.envs.smac.remote import RemoteSmacEnv
from foxfleet_actor.envs.smac.settings import MAPS, ClientPackage, SmacSettings
from foxfleet_actor.envs.vector_env import VectorEnv, derive_env_seeds
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError, format_suggestion


class SmacVectorEnv(VectorEnv):
    def __init__(self, envs: list[RemoteSmacEnv]) -> None:
        super().__init__(envs)
        self.fetch_replay = envs[0].fetch_replay


def list_tasks() -> list[str]:
    return list(MAPS)


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    # A user may have added a map to SMAC's registry and to the game's directory.
    if task not in MAPS and check_maps([task]):
        hint = f"did you mean {task.upper()!r}?" if task.upper() in MAPS else format_suggestion(task, list_tasks())
        raise FoxfleetError(f"env: SMAC has no map called {task!r}; {hint}")
    settings = validate_settings(SmacSettings, args, prefix="env_args.")
    return start_clients("smac", task, settings, map_file=task, num_envs=num_envs, seed=seed)


def start_clients(
    package: ClientPackage, map_name: str, settings: SmacSettings, *, map_file: str, num_envs: int, seed: int
) -> BatchedEnv:
    """Start `num_envs` clients for `map_name`, which needs `map_file`. Each launches the game at its first reset."""
    if error_message := check_client(package) or check_game(package) or check_maps([map_file], package):
        raise FoxfleetError(f"env: {error_message}")
    with ExitStack() as on_failure:
        remotes = []
        for env_seed in derive_env_seeds(seed, num_envs):
            remotes.append(RemoteSmacEnv(package, map_name, env_seed, settings))
            on_failure.callback(remotes[-1].close)
        for remote in remotes:  # A separate loop, so that the clients load concurrently.
            remote.wait_for_handshake()
        on_failure.pop_all()
    return SmacVectorEnv(remotes)
