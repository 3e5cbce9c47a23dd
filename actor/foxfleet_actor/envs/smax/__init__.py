"""`smax:MAP`: JaxMARL's SMAX against its scripted enemy. JAX is imported only when an env is created."""

from collections.abc import Mapping
from typing import Any

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.envs.extras import require_extra
from foxfleet_actor.envs.smax.settings import MAPS, SmaxSettings
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError, format_suggestion


def list_tasks() -> list[str]:
    return list(MAPS)


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    if task not in MAPS:
        raise FoxfleetError(f"env: SMAX has no map called {task!r}; {format_suggestion(task, list_tasks())}")
    settings = validate_settings(SmaxSettings, args, prefix="env_args.")
    require_extra("smax", module="jaxmarl")

    from foxfleet_actor.envs.smax.xla import configure_jax

    configure_jax()  # Importing JaxMARL creates arrays, after which JAX's platform and threads are fixed.
    from foxfleet_actor.envs.smax.batch import SmaxBatch

    return SmaxBatch(task, num_envs, seed, settings)
