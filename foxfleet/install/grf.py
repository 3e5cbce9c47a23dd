"""`foxfleet install grf`: build Google Research Football's engine once, into the user's cache."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from rich.console import Console

from foxfleet.install import Finding
from foxfleet.install.grf_build import Build
from foxfleet.install.grf_system import check_build_requirements
from foxfleet_actor.envs.grf import recipe
from foxfleet_actor.envs.grf.engine import get_engine_directory, is_installed, load_engine
from foxfleet_core.errors import FoxfleetError

SUBJECT = "Google Research Football"


def install(force: bool = False) -> None:
    """Build the engine if it is not cached or `force` is set. A cached one stays usable until the build completes."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    directory = get_engine_directory()
    if force or not is_installed():
        if error_message := check_build_requirements():
            raise FoxfleetError(error_message)
        try:
            with _lock_build(directory, console):
                if force or not is_installed():  # Another process may have built it while this one waited.
                    _build_engine(directory, console)
        except OSError as error:
            raise FoxfleetError(
                f"cannot build in {directory.parent} ({error}); FOXFLEET_CACHE moves the cache"
            ) from None
    console.print(f"{SUBJECT} {recipe.VERSION} is installed in {directory}")


def diagnose() -> list[Finding]:
    if not is_installed():
        findings = [Finding(SUBJECT, False, "not installed; run `foxfleet install grf`")]
        if error_message := check_build_requirements():
            findings.append(Finding(f"{SUBJECT}: build tools", False, error_message))
        return findings
    try:
        load_engine()
    except FoxfleetError as error:
        return [Finding(SUBJECT, False, str(error))]
    return [Finding(SUBJECT, True, f"{recipe.VERSION} in {get_engine_directory()}")]


@contextmanager
def _lock_build(directory: Path, console: Console) -> Iterator[None]:
    directory.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{directory}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        console.print("Waiting for another process that is building the engine")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build_engine(directory: Path, console: Console) -> None:
    workspace, log_path = Path(f"{directory}.building"), Path(f"{directory}.log")
    shutil.rmtree(workspace, ignore_errors=True)  # Left by a build that was killed.
    workspace.mkdir()
    log_path.write_text("")
    console.print(f"Building {SUBJECT} {recipe.VERSION}, which takes a few minutes. Log: {log_path}")
    try:
        build = Build(workspace, log_path)
        stages = build.list_stages()
        for number, (title, run_stage) in enumerate(stages, start=1):
            with _show_progress(console, f"[{number}/{len(stages)}] {title}"):
                run_stage()
        if directory.exists():
            directory.rename(workspace / "replaced")
        build.output_directory.rename(directory)
    finally:
        shutil.rmtree(workspace, ignore_errors=True)


@contextmanager
def _show_progress(console: Console, title: str) -> Iterator[None]:
    if not console.is_terminal:
        console.print(title)
        yield
        return
    start_time = time.monotonic()
    with console.status(title.replace("[", r"\[")):
        yield
    console.print(f"{title} ({time.monotonic() - start_time:.0f} s)")
