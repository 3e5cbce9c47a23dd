"""The env adapters, imported lazily. `foxfleet_core.env_families` declares each family and its adapter module."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_core.env_families import get_env_family


def get_module_name(name: str) -> str:
    """Return the name of the adapter module for the env `name`. Raise FoxfleetError if it has none."""
    return get_env_family(name).adapter_module


def import_family(name: str) -> ModuleType:
    return import_module(get_module_name(name))


def make_env(name: str, *, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    """Create a batch of `num_envs` envs of the task `name`. Equal `seed` (< 2**31) and actions reproduce episodes."""
    env: BatchedEnv = import_family(name).make_env(name.partition(":")[2], num_envs, seed, args)
    return env


def add_render_args(name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """Return `args` with `render_mode` set to `rgb_array` if the task `name` takes that argument.

    This imports the module that `name` names, as `make_env` does.
    """
    accepts_render_mode = getattr(import_family(name), "accepts_render_mode", None)
    if accepts_render_mode and accepts_render_mode(name.partition(":")[2]):
        return {**args, "render_mode": "rgb_array"}
    return dict(args)
