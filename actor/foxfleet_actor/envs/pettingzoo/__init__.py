"""`pettingzoo:MODULE[:CLASS]`: a PettingZoo environment with discrete actions. CLASS defaults to `parallel_env`."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, cast

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.envs.checker import EnvChecker, label_errors
from foxfleet_actor.envs.extras import require_extra
from foxfleet_actor.envs.vector_env import VectorEnv, derive_env_seeds
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.plugins import call_factory, load_factory, seed_global_generators


def list_tasks() -> list[str]:
    return ["MODULE", "MODULE:CLASS"]


def accepts_render_mode(task: str) -> bool:
    require_extra("pettingzoo", module="pettingzoo")
    parameters = inspect.signature(_load_env_factory(task)).parameters
    return "render_mode" in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    require_extra("pettingzoo", module="pettingzoo")
    return make_vectorized_env(f"pettingzoo:{task}", _load_env_factory(task), num_envs, seed, args)


def make_vectorized_env(
    name: str, factory: Callable[..., Any], num_envs: int, seed: int, args: Mapping[str, Any]
) -> BatchedEnv:
    """Return `num_envs` of the parallel environments that `factory` makes. `name` labels their errors."""
    from foxfleet_actor.envs.pettingzoo.adapter import PettingZooAdapter, PettingZooSettings

    settings = validate_settings(PettingZooSettings, args, prefix="env_args.")
    seed_global_generators(seed)
    envs = [call_factory(factory, settings.model_extra or {}) for _ in range(num_envs)]
    seeded_envs = zip(envs, derive_env_seeds(seed, num_envs), strict=True)
    with label_errors(name):
        return EnvChecker(
            VectorEnv([PettingZooAdapter(env, env_seed, settings) for env, env_seed in seeded_envs]), num_envs, name
        )


def _load_env_factory(task: str) -> Callable[..., Any]:
    """Import the class or function that `task`, MODULE or MODULE:CLASS, names."""
    module_name, _, factory_name = task.partition(":")
    if factory_name:
        return load_factory(module_name, factory_name)
    try:
        return load_factory(module_name, "parallel_env")
    except FoxfleetError:
        module = sys.modules.get(module_name)
        if module is None or hasattr(module, "parallel_env"):
            raise
    if callable(aec_factory := getattr(module, "env", None)):  # PettingZoo's conventional name for the AEC form.
        return cast("Callable[..., Any]", aec_factory)
    raise FoxfleetError(
        f"env: {module_name} has no parallel_env; name the environment's class, as in pettingzoo:{module_name}:CLASS"
    )
