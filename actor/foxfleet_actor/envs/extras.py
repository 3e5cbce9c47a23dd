"""The error for a family whose optional dependency is not installed."""

from importlib.util import find_spec

from foxfleet_core.errors import FoxfleetError


def require_extra(extra: str, *, module: str) -> None:
    """Raise an error that says how to install `extra` if `module` is not importable."""
    if find_spec(module) is None:
        raise FoxfleetError(f'env: {extra} needs {module}; in your clone of foxfleet, run: pip install ".[{extra}]"')
