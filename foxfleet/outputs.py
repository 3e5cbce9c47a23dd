"""Writing output files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import write_atomically


def validate_output_path(path: Path, *, overwrite: bool, suffix: str | None = None) -> None:
    """Raise if `path` lacks `suffix`, or exists and `overwrite` is false. Call it before a long computation."""
    if suffix and path.suffix.lower() != suffix:
        raise FoxfleetError(f"--out must end in {suffix}, not {path}")
    if path.exists() and not overwrite:
        raise FoxfleetError(f"{path} already exists; choose another --out, or replace it with --force")


@contextmanager
def open_output(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a file that atomically becomes `path`. An existing file is replaced only if `overwrite` is set."""
    validate_output_path(path, overwrite=overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            yield file
    except OSError as error:
        raise FoxfleetError(f"cannot write {path}: {error.strerror}") from None


def write_output(path: Path, content: bytes, *, overwrite: bool) -> None:
    with open_output(path, overwrite=overwrite) as file:
        file.write(content)
