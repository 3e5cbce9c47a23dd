"""Training from Python. It starts the same services as `foxfleet train`."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np

from foxfleet.api.runs import Run
from foxfleet.launch import local, run_directories
from foxfleet.launch.display import display_run_progress, print_summary
from foxfleet.launch.interrupts import handle_interrupts
from foxfleet.launch.metrics_follower import MetricsFollower
from foxfleet_core.config.loading import expand_dotted_keys, read_settings
from foxfleet_core.config.overrides import apply_overrides
from foxfleet_core.config.schema import PLUGIN_PREFIX
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory, require_trusted_config_file
from foxfleet_proto.v1.learner_pb2 import Status

Component = str | Callable[..., object]
"""A name such as `qmix`, or a plug-in class."""
RecordCallback = Callable[[dict[str, float]], object]
"""Receives each new record of metrics.jsonl. Returning True or raising stops the run, after a checkpoint."""


def train(
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    env: Component | None = None,
    algorithm: Component | None = None,
    mixer: Component | None = None,
    explore: Component | None = None,
    out: str | os.PathLike[str] | None = None,
    init_from: Run | str | os.PathLike[str] | None = None,
    callback: RecordCallback | None = None,
    foreground: Literal["learner", "actor"] | None = None,
    quiet: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Train a new run to completion. `config` is a YAML file or a dictionary, whose keys may be dotted.

    Other keywords are settings, such as `steps=1e6` or `fox={"count_weight": 0.1}`, and override it. An interruption
    saves a checkpoint and then raises KeyboardInterrupt. `trust_code` is needed if `config` is the config.yaml of
    an untrusted run and names code, and likewise for `init_from`, the run or checkpoint whose weights it starts from.
    `foreground` gives that service this process's standard streams.
    """
    base_settings = (
        expand_dotted_keys(config or {}) if isinstance(config, Mapping | None) else read_settings(Path(config))
    )
    components = {"env": env, "algorithm": algorithm, "mixer": mixer, "explore": explore}
    overrides = apply_overrides(
        base_settings,
        {key: value for key, value in components.items() if value is not None},
        expand_dotted_keys(settings),
    )
    overrides |= {key: _get_plugin_name(key, overrides[key]) for key in components if callable(overrides.get(key))}
    if init_from is not None:
        overrides["init_from"] = os.fspath(init_from.path if isinstance(init_from, Run) else init_from)
    if not (isinstance(config, Mapping | None) or trust_code):
        require_trusted_config_file(Path(config), overrides)
    locked_directory = run_directories.create_run(None if out is None else Path(out), overrides, trust_code=trust_code)
    return _run_training(locked_directory, callback=callback, foreground=foreground, quiet=quiet)


def resume(
    run: Run | str | os.PathLike[str],
    *,
    callback: RecordCallback | None = None,
    foreground: Literal["learner", "actor"] | None = None,
    quiet: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Resume `run`, with `settings` such as `steps=` as overrides. The other parameters are as in `train`."""
    path = run.path if isinstance(run, Run) else Path(run)
    locked_directory = run_directories.resume_run(path, expand_dotted_keys(settings), trust_code=trust_code)
    return _run_training(locked_directory, callback=callback, foreground=foreground, quiet=quiet)


def _run_training(
    locked_directory: AbstractContextManager[RunDirectory],
    *,
    callback: RecordCallback | None,
    foreground: str | None,
    quiet: bool,
) -> Run:
    local.validate_foreground(foreground)
    if not (callback is None or callable(callback)):
        raise FoxfleetError(f"callback must be a function of one metrics record, not {callback!r}")
    with (
        locked_directory as directory,
        nullcontext(lambda _: None)
        if quiet
        else display_run_progress(directory, shows_status=not foreground) as display,
        handle_interrupts() as stop,
    ):
        follower = MetricsFollower(directory)

        def deliver_records() -> None:
            for record in follower.read_new_records() if callback and not stop.graceful else ():
                # Not any true value: a callback such as `lambda record: file.write(...)` returns one by accident.
                if callback and isinstance(result := callback(record), bool | np.bool_) and result:
                    stop.graceful = stop.by_callback = True
                    return

        def handle_status(status: Status) -> None:
            display(status)
            deliver_records()

        finished = local.train_locally(directory, handle_status, stop=stop, foreground=foreground)
        deliver_records()
    if not quiet:
        print_summary(directory, finished=finished)
    if not (finished or stop.by_callback):
        raise KeyboardInterrupt
    return Run(directory.path)


def _get_plugin_name(key: str, component: Callable[..., object]) -> str:
    """Return `python:MODULE:NAME` for the setting `key`. The services import `component`, since nothing is pickled."""
    name = getattr(component, "__qualname__", "<unnamed>")
    if "<" in name or component.__module__ == "__main__":
        raise FoxfleetError(
            f"{key}: the services cannot import {name}. Define it at the top level of a module, and import it from "
            f"there (in a notebook, a cell that starts with `%%writefile my_{key}.py` creates a module). "
            f"Its arguments go in {key}_args"
        )
    return f"{PLUGIN_PREFIX}{component.__module__}:{name}"
