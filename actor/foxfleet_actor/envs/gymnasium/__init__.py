"""`gymnasium:MODULE:ID`: a Gymnasium environment with a tuple of agents. Importing MODULE registers ID."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.envs.extras import require_extra
from foxfleet_actor.envs.pettingzoo import make_vectorized_env
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.plugins import import_user_module


def list_tasks() -> list[str]:
    return ["MODULE:ID"]


def accepts_render_mode(task: str) -> bool:
    return True


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    require_extra("gymnasium", module="gymnasium")
    from foxfleet_actor.envs.gymnasium.parallel_view import make_parallel_view

    module_name, _, env_id = task.partition(":")
    if not env_id or ":" in env_id:  # Gymnasium would import the part before another colon.
        raise FoxfleetError(
            f"env: gymnasium:{task} must be gymnasium:MODULE:ID, such as gymnasium:rware:rware-tiny-2ag-v2"
        )
    import_user_module(module_name)
    return make_vectorized_env(f"gymnasium:{task}", partial(make_parallel_view, env_id), num_envs, seed, args)
