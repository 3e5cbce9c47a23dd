"""Importing and calling the code that a user names in a config."""

import inspect
import os
import random
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from foxfleet_core.errors import FoxfleetError, format_suggestion

LAUNCHER_PATH = "FOXFLEET_LAUNCHER_PATH"
"""The variable in which a launcher passes its `sys.path` on, so that services find the modules that it can."""


def extend_import_path() -> None:
    """Add the working directory and the launcher's path to `sys.path`."""
    for directory in (str(Path.cwd()), *os.environ.get(LAUNCHER_PATH, "").split(os.pathsep)):
        if directory and directory not in sys.path:
            sys.path.append(directory)  # Last, so that a user's file cannot shadow a library.


def import_user_module(module_name: str, *, key: str = "env") -> ModuleType:
    """Import `module_name`, installed or in the working directory. `key` is its config key."""
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise FoxfleetError(f"{key}: {module_name!r} is not a module's name; write my_pkg.my_env for my_pkg/my_env.py")
    extend_import_path()
    try:
        return import_module(module_name)
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        cause = f"it is neither installed nor in {Path.cwd()}" if missing else error
        raise FoxfleetError(f"{key}: cannot import {module_name}: {cause}") from error


def load_factory(module_name: str, factory_name: str, *, key: str = "env") -> Callable[..., Any]:
    """Import the function or class `factory_name` from `module_name`. `key` is its config key."""
    module = import_user_module(module_name, key=key)
    try:
        factory: Callable[..., Any] = attrgetter(factory_name)(module)
    except AttributeError:
        public_names = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        module_location = getattr(module, "__file__", None) or module_name
        raise FoxfleetError(
            f"{key}: {module_location} has no {factory_name}; {format_suggestion(factory_name, public_names)}"
        ) from None
    if not callable(factory):
        raise FoxfleetError(f"{key}: {module_name}.{factory_name} must be a function or a class")
    return factory


def call_factory(factory: Callable[..., Any], arguments: Mapping[str, Any], *, key: str = "env") -> Any:
    try:
        return factory(**arguments)
    except TypeError as error:
        if "argument" not in str(error):  # A bug in the user's code, which needs its traceback.
            raise
        names = [
            name
            for name, parameter in inspect.signature(factory).parameters.items()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        unknown_names = [name for name in arguments if repr(name) in str(error) and name not in names]
        hint = f"; {format_suggestion(unknown_names[0], names)}" if unknown_names and names else ""
        raise FoxfleetError(f"{key}_args: {error}{hint}") from error


def build_plugin[T](key: str, name: str, base: type[T], *positional: object, arguments: Mapping[str, Any]) -> T:
    """Instantiate `name` (python:MODULE:CLASS), a subclass of `base`, with `positional` and `arguments`."""
    _, module_name, class_name = name.split(":")
    instance = call_factory(partial(load_factory(module_name, class_name, key=key), *positional), arguments, key=key)
    if not isinstance(instance, base):
        raise FoxfleetError(f"{key}: {name} made a {type(instance).__name__}, which is not a {base.__name__}")
    return instance


def validate_output_shape(plugin: object, method: str, output: Any, expected: tuple[int, ...]) -> None:
    """Reject what `plugin`'s `method` returned unless it is a tensor of shape `expected`. Others may broadcast."""
    is_tensor = hasattr(output, "is_cuda")  # Shards import this module, and have no torch.
    if not is_tensor or tuple(output.shape) != expected:
        actual = f"shape {tuple(output.shape)}" if is_tensor else f"a {type(output).__name__}"
        name = f"{type(plugin).__module__}:{type(plugin).__qualname__}"
        raise FoxfleetError(
            f"{name}.{method} returned {actual}; expected a tensor of shape {expected}, a value per row"
        )


def seed_global_generators(seed: int) -> None:
    """Seed the global generators of `random` and numpy with `seed`, because many environments use them."""
    random.seed(seed)
    np.random.seed(seed)
