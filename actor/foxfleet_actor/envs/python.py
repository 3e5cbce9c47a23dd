"""`python:MODULE:FACTORY`: a PyMARL-style `MultiAgentEnv`, or a `BatchedEnv` if the factory takes `games`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.envs.checker import EnvChecker, label_errors
from foxfleet_actor.envs.pymarl import PymarlAdapter
from foxfleet_actor.envs.vector_env import VectorEnv, derive_env_seeds
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.plugins import call_factory, load_factory, seed_global_generators


def list_tasks() -> list[str]:
    return ["MODULE:FACTORY"]


def accepts_render_mode(task: str) -> bool:
    return "render_mode" in inspect.signature(_load_env_factory(task)).parameters


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    for reserved in ("games", "seed"):
        if reserved in args:
            raise FoxfleetError(f"env_args.{reserved}: foxfleet sets this for each actor; remove it")
    factory = _load_env_factory(task)
    parameters = inspect.signature(factory).parameters
    accepts_seed = "seed" in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())

    def create_env(env_seed: int, **extra_args: int) -> Any:
        return call_factory(factory, {**args, **extra_args, **({"seed": env_seed} if accepts_seed else {})})

    seed_global_generators(seed)
    name = f"python:{task}"
    with label_errors(name):
        if "games" in parameters:
            return EnvChecker(create_env(seed, games=num_envs), num_envs, name)
        return EnvChecker(
            VectorEnv([PymarlAdapter(create_env(env_seed)) for env_seed in derive_env_seeds(seed, num_envs)]),
            num_envs,
            name,
        )


def _load_env_factory(task: str) -> Callable[..., Any]:
    module_name, _, factory_name = task.partition(":")
    if not factory_name:
        raise FoxfleetError(f"env: python:{task} names no factory; write python:{module_name}:FACTORY")
    return load_factory(module_name, factory_name)
