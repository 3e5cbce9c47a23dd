"""Preparing and locking the directory of a new or resumed run."""

import itertools
import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from foxfleet.launch.transfer import inherit_settings
from foxfleet_actor.envs import get_module_name
from foxfleet_core.config.algorithms import PPO_ALGORITHMS, UNUSED_SETTINGS
from foxfleet_core.config.loading import merge_settings, resolve_config
from foxfleet_core.config.overrides import flatten_config
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import LOCK_NAME, lock_directory, write_atomically
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.trust import record_trust
from foxfleet_learner.failures import translate_write_errors
from foxfleet_learner.limits import validate_step_budget

log = logging.getLogger(__name__)


@contextmanager
def create_run(out: Path | None, settings: Mapping[str, Any], *, trust_code: bool = False) -> Iterator[RunDirectory]:
    """Create a run in `out`. If an error precedes its first checkpoint, remove it, so the command can be rerun."""
    if settings.get("init_from"):
        settings = inherit_settings(settings, trust_code=trust_code)
    config = resolve_config(settings)
    if config.actor.games > config.steps:  # A default gives way to a tiny budget; the user's own value does not.
        config = resolve_config(merge_settings({"actor": {"games": config.steps}}, settings))
    validate_step_budget(config)
    get_module_name(config.env)
    _warn_of_unused_settings(config)
    directory = RunDirectory(out or _create_unique_directory(config))
    if directory.path.exists() and not (directory.path.is_dir() and not any(directory.path.iterdir())):
        hint = f"resume it with --resume {directory.path}, or " if directory.config_path.exists() else ""
        raise FoxfleetError(f"{directory.path} already exists and is never overwritten; {hint}choose another --out")
    existed = out is not None and directory.path.exists()
    with _lock_for_launcher(directory):
        try:
            with translate_write_errors(directory.path):
                directory.write_config(config)
            record_trust(directory.read_run_id(), config)
            yield directory
        except FoxfleetError:
            if not directory.list_checkpoints():
                _remove_run_files(directory)
                if not existed and not any(directory.path.iterdir()):
                    directory.path.rmdir()
            raise


@contextmanager
def resume_run(path: Path, settings: Mapping[str, Any], *, trust_code: bool = False) -> Iterator[RunDirectory]:
    """Open the run at `path` under `settings`. If an error stops it before it advances, restore its config.yaml."""
    directory = RunDirectory(path)
    directory.read_config()
    config = directory.resolve_config(settings, trust_code=trust_code)
    with _lock_for_launcher(directory):
        previous_config, previous_checkpoints = directory.config_path.read_bytes(), directory.list_checkpoints()
        with translate_write_errors(directory.path):
            directory.write_config(config)
        try:
            yield directory
        except FoxfleetError:
            if directory.list_checkpoints() == previous_checkpoints:
                with suppress(OSError), write_atomically(directory.config_path) as file:
                    file.write(previous_config)
            raise


def _warn_of_unused_settings(config: Config) -> None:
    selection = config.model_dump(include={"env", "preset", "algorithm", "steps"})
    defaults, unused_prefixes = flatten_config(resolve_config(selection)), UNUSED_SETTINGS.get(config.algorithm, ())
    changed_keys = [key for key, value in flatten_config(config).items() if value not in (defaults[key], None)]
    if unused_keys := [key for key in changed_keys if key.startswith(unused_prefixes)]:
        hint = "; its own settings are under ppo" if config.algorithm in PPO_ALGORITHMS else ""
        log.warning("algorithm %s does not use %s%s", config.algorithm, ", ".join(unused_keys), hint)


def _remove_run_files(directory: RunDirectory) -> None:
    """Remove what foxfleet wrote before the first checkpoint, and leave whatever a user's environment wrote."""
    for path in (
        directory.config_path,
        directory.metrics_path,
        directory.scrape_targets_path,
        directory.path / LOCK_NAME,
    ):
        path.unlink(missing_ok=True)
    for name in ("logs", "replay", "tensorboard", "wandb", "checkpoints"):
        shutil.rmtree(directory.path / name, ignore_errors=True)


def _lock_for_launcher(directory: RunDirectory) -> AbstractContextManager[None]:
    """The learner locks the run directory itself. The launcher locks the logs, which are its own."""
    return lock_directory(directory.path / "logs", "`foxfleet train`")


def _create_unique_directory(config: Config) -> Path:
    """Create a directory under runs/. Runs that start in the same second get different ones."""
    method = config.mixer if config.algorithm == "q-learning" else config.algorithm
    name = re.sub(r"[^\w.]+", "-", f"{config.env[:80]}-{method}-{config.explore}-{datetime.now():%Y%m%d-%H%M%S}")
    for attempt in itertools.count(1):
        path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise FoxfleetError(f"cannot make {path}: {error.strerror}; choose a directory with --out") from None
        break
    return path
