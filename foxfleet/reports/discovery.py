"""Finding and loading the runs under the directories that a user names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from foxfleet.api.runs import LABEL_FILE, Run
from foxfleet.reports.results import (
    METRIC_TITLES,
    MIN_STEP_RATIO,
    PLUGIN_DIGEST,
    RETURN,
    RunResult,
    clean_curves,
    match_metrics,
)
from foxfleet.reports.sacred import is_sacred_run, read_sacred_run
from foxfleet_core.config.loading import flatten_settings, read_versions
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.trust import list_plugin_calls

# These change neither what a run learns nor how fast.
_EXCLUDED_SETTINGS = ("env", "seed", "steps", "log_every_steps", "eval", "checkpoint", "wandb_project")
_FOXFLEET_FILES = ("config.yaml", "metrics.jsonl")
_DIGEST_LENGTH = 8


def load_runs(paths: Sequence[Path], metric_patterns: Sequence[str] = ()) -> tuple[list[RunResult], list[str]]:
    """Return the evaluated runs under `paths`, and notes that name every other run and every skipped file.

    Each run has the curves of METRIC_TITLES, and of the metrics that match `metric_patterns`.
    """
    directories_by_target: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise FoxfleetError(f"{path} is not a directory")
        directories = list(_find_run_directories(path, set()))
        if not directories:
            raise FoxfleetError(f"{path} contains no run: no metrics.jsonl from foxfleet and no run.json from sacred")
        for directory in directories:
            directories_by_target.setdefault(directory.resolve(), directory)
    runs, notes = [], []
    for directory in directories_by_target.values():
        try:
            read_run = read_sacred_run if is_sacred_run(directory) else _read_foxfleet_run
            run, warnings = read_run(directory, metric_patterns)
            run = _apply_label(run)
        except (FoxfleetError, OSError) as error:
            notes.append(f"{directory} is left out: {error}")
            continue
        # Valid JSON with the wrong structure.
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            notes.append(f"{directory} is left out: its files have an unexpected structure ({error!r})")
            continue
        if RETURN in run.curves and run.last_step > 0:
            runs.append(run)
            notes += [f"{directory}: {warning}." for warning in warnings]
        else:
            reason = "it has no evaluation" + (" after step 0" if RETURN in run.curves else "")
            notes.append(f"{directory} is left out: {'; '.join([reason, *warnings])}.")
    return runs, notes


def _find_run_directories(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the run directories under `path`, including incomplete and unreadable ones so that they are reported."""
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    try:
        children = sorted(path.iterdir())
    except OSError:
        yield path
        return
    names = {child.name for child in children}
    if names.issuperset(_FOXFLEET_FILES) or names.issuperset(("config.json", "run.json")):
        yield path
        return
    subdirectories = [child for child in children if child.is_dir() and not child.name.startswith(".")]
    nested_runs = [directory for child in subdirectories for directory in _find_run_directories(child, visited)]
    yield from nested_runs
    if not nested_runs and (names.intersection(_FOXFLEET_FILES) or is_sacred_run(path)):
        yield path


def _read_foxfleet_run(path: Path, metric_patterns: Sequence[str]) -> tuple[RunResult, list[str]]:
    """Return the run in `path`, and warnings about skipped values."""
    next(path.iterdir(), None)  # Raises the real cause if the directory is unreadable.
    run = Run(path)
    config = run.config
    settings = flatten_settings(config.model_dump(mode="json", exclude=set(_EXCLUDED_SETTINGS)))
    if config.init_from:  # Runs that start from the seeds of one sweep group are seeds of one method.
        settings["init_from"] = re.sub(r"\bseed-\d+", "seed-*", config.init_from)
    # Parsing config.yaml again is slow, and only a run with plug-ins has a digest.
    versions = read_versions(RunDirectory(path).config_path) if list_plugin_calls(config) else {}
    digest = str(versions.get(PLUGIN_DIGEST) or "")[:_DIGEST_LENGTH] or None
    metrics = match_metrics(run.metric_names, [*METRIC_TITLES, *metric_patterns])
    curves, warnings = clean_curves({name: run.curve(name) for name in metrics})
    finished = RETURN in curves and bool(curves[RETURN].steps[-1] >= MIN_STEP_RATIO * config.steps)
    result = RunResult(
        path,
        config.env,
        config.seed,
        settings | ({PLUGIN_DIGEST: digest} if digest else {}),
        curves,
        finished=finished,
        metric_names=run.metric_names,
        plugin_digest=digest,
        plugin_commit=versions.get("plugin_commit"),
    )
    return result, warnings


def _apply_label(run: RunResult) -> RunResult:
    for file in (run.path / LABEL_FILE, run.path.absolute().parent / LABEL_FILE):
        if file.is_file() and (words := file.read_text(encoding="utf-8-sig", errors="replace").split()):
            return replace(run, label=" ".join(words))
    return run
