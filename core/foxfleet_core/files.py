"""Atomic file writes and directory locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from foxfleet_core.errors import FoxfleetError

LOCK_NAME = ".lock"


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` if the block raises no exception. Only one process may write `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(directory: Path) -> None:
    """Remove what killed writers left in `directory`. The caller holds the lock that its writers take."""
    for path in directory.glob(".*.partial"):
        path.unlink(missing_ok=True)


@contextmanager
def lock_directory(directory: Path | None, owner: str) -> Iterator[None]:
    """Create and lock `directory`, unless it is None. The lock is released when the process exits."""
    if directory is None:
        yield
        return
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / LOCK_NAME).acquire(timeout=0)
    except Timeout:
        raise FoxfleetError(f"another {owner} is using {directory}") from None
    except OSError as error:
        raise FoxfleetError(f"cannot write to {directory}: {error.strerror}") from None
    with lock:
        yield
