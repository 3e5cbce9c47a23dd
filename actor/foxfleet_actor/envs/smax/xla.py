"""JAX's configuration in an actor: one CPU thread, and a persistent compilation cache."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock
from platformdirs import user_cache_path

# XLA delegates small sums to a library whose overhead, at these sizes, is most of the cost of a step.
SMALL_ARRAY_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def _get_cache_directory() -> Path:
    return Path(os.environ.get("FOXFLEET_CACHE") or user_cache_path("foxfleet")).expanduser().absolute() / "smax"


@cache
def configure_jax() -> None:
    """Call before JAX creates its first array."""
    os.environ.setdefault("PJRT_NPROC", "1")
    jax.config.update("jax_platforms", "cpu")  # On a GPU, JAX would take most of the learner's memory.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        _get_cache_directory().mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # Without a writable cache, each start recompiles.
    if os.access(_get_cache_directory(), os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(_get_cache_directory()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.5)


def compile_function(function: Callable[..., Any], *examples: Any) -> Any:
    """Compile `function` for arguments shaped like `examples`. A lock lets concurrent actors share the result."""
    lowered = jax.jit(function).lower(*examples)
    cache_directory = jax.config.jax_compilation_cache_dir
    if cache_directory is None:
        return _compile_lowered(lowered)
    with FileLock(Path(cache_directory) / "compile.lock"):
        return _compile_lowered(lowered)


def _compile_lowered(lowered: Any) -> Any:
    try:
        return lowered.compile(SMALL_ARRAY_OPTIONS)
    except jax.errors.JaxRuntimeError:  # Not every version of XLA has the option.
        return lowered.compile()
