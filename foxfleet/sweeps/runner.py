"""Training a sweep's runs on this machine, concurrently."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock
from joblib import cpu_count

from foxfleet.api.runs import LABEL_FILE, Run
from foxfleet.launch import local, run_directories
from foxfleet.launch.display import ProgressDisplay, format_summary, open_progress_display
from foxfleet.launch.interrupts import StopRequest, handle_interrupts
from foxfleet.sweeps.plan import PlannedRun
from foxfleet.sweeps.stored_defaults import write_sweep_keys
from foxfleet_core.config.loading import read_versions
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import LOCK_NAME, lock_directory, write_atomically
from foxfleet_core.run_directory import RunDirectory, validate_resumable_config
from foxfleet_core.trust import list_plugin_calls

State = Literal["new", "started", "finished"]

# One subdirectory for each run. A run's own directory cannot hold the lock, because it is created and removed under it.
_LOCKS_DIRECTORY = ".locks"
# What a process leaves if it is killed before it has written config.yaml.
_STARTUP_FILES = {"logs", f"logs/{LOCK_NAME}", ".config.yaml.partial"}

logger = logging.getLogger(__name__)


def get_run_state(planned: PlannedRun, output_directory: Path) -> State:
    """Return the state of `planned` in `output_directory`. Raise if the stored run's config is incompatible."""
    path = output_directory / planned.name
    if not RunDirectory(path).config_path.exists():
        return "new"
    run = Run(path)
    try:
        validate_resumable_config(run.config, planned.config)
    except FoxfleetError as error:
        raise FoxfleetError(f"{path}: {error}\nUndo the change, or choose another --out") from None
    return "finished" if run.summary and run.summary["env_steps"] >= planned.config.steps else "started"


def compute_default_jobs(runs: Sequence[PlannedRun], cores: int) -> int:
    """Return how many of `runs` fit on `cores`, at one core for the learner and one for each actor."""
    return max(1, cores // (1 + max(run.config.actors or 1 for run in runs)))


def warn_of_plugin_changes(runs: Sequence[PlannedRun], output_directory: Path) -> None:
    """Log a warning for each group of `runs` whose seeds recorded different digests of their plug-ins' source."""
    seeds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        path = RunDirectory(output_directory / run.name).config_path
        if list_plugin_calls(run.config) and path.exists() and (digest := read_versions(path).get("plugin_digest")):
            seeds[run.group][digest].append(str(run.config.seed))
    for group, seeds_by_digest in seeds.items():
        if len(seeds_by_digest) > 1:
            versions = "; ".join(f"{digest} for seed {', '.join(values)}" for digest, values in seeds_by_digest.items())
            logger.warning("%s: the seeds were trained with different plug-in code: %s", group, versions)


def train_runs(runs: Sequence[PlannedRun], output_directory: Path, *, jobs: int | None = None) -> bool:
    """Train the unfinished `runs`, `jobs` at a time. Return False if interrupted. Failures are raised at the end.

    Other processes may train other runs in `output_directory` concurrently.
    """
    pending_runs = [run for run in runs if get_run_state(run, output_directory) != "finished"]
    if not pending_runs:
        return True
    jobs = min(jobs or compute_default_jobs(pending_runs, cpu_count()), len(pending_runs))
    print(f"Training {len(pending_runs)} of {len(runs)} runs in {output_directory}, {jobs} at a time", flush=True)
    with handle_interrupts() as stop, open_progress_display() as display, ThreadPoolExecutor(jobs) as pool:
        cores = max(1, cpu_count() // jobs)
        outcomes = list(pool.map(lambda run: _train_run(run, output_directory, display, stop, cores), pending_runs))
    if failed := [run.name for run, outcome in zip(pending_runs, outcomes, strict=True) if outcome == "failed"]:
        raise FoxfleetError(f"{len(failed)} of {len(runs)} runs failed: {', '.join(failed)}")
    return "stopped" not in outcomes


@contextmanager
def open_run(run: PlannedRun, output_directory: Path) -> Iterator[RunDirectory]:
    """Lock `run` in `output_directory`, create or resume it, and write the files that its group shares."""
    path, settings = output_directory / run.name, run.config.model_dump(mode="json")
    with lock_directory(output_directory / _LOCKS_DIRECTORY / run.name, "sweep"):
        is_started = RunDirectory(path).config_path.exists()
        if not is_started and {file.relative_to(path).as_posix() for file in path.rglob("*")} <= _STARTUP_FILES:
            shutil.rmtree(path, ignore_errors=True)
        with (run_directories.resume_run if is_started else run_directories.create_run)(path, settings) as directory:
            with FileLock(output_directory / _LOCKS_DIRECTORY / run.group / LOCK_NAME):
                write_sweep_keys(run, output_directory)
                if run.variant is not None and not (path.parent / LABEL_FILE).exists():
                    with write_atomically(path.parent / LABEL_FILE) as file:
                        file.write(f"{run.variant}\n".encode())
            yield directory


def _train_run(
    run: PlannedRun, output_directory: Path, display: ProgressDisplay, stop: StopRequest, cores: int
) -> Literal["finished", "stopped", "failed"]:
    if stop.graceful:
        return "stopped"
    try:
        with open_run(run, output_directory) as run_directory, display.open_row(run.name) as on_status:
            if not local.train_locally(run_directory, on_status, stop=stop, cores=cores):
                return "stopped"
    except FoxfleetError as error:
        display.print_line(f"{run.name}  Failed: {error}")
        return "failed"
    display.print_line(f"{run.name}  {format_summary(run_directory)}")
    return "finished"
