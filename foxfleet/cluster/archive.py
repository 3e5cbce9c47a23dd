"""A run directory as a tar stream."""

import io
import tarfile
from collections.abc import Buffer, Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from foxfleet_core.errors import FoxfleetError

type ProgressCallback = Callable[[int, int | None], None]
"""Receives the bytes extracted so far and the expected total, which is None if the archive does not state it."""

_TOTAL_BYTES_HEADER = "FOXFLEET.total_bytes"
_CHUNK_BYTES = 2**16


class ChunkReader(io.RawIOBase):
    """A readable file over an iterator of `chunks`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not (byte_count := self._current.readinto(buffer)):
            if (chunk := next(self._chunks, None)) is None:
                break
            self._current = io.BytesIO(chunk)
        return byte_count


def write_archive(run_directory: Path, stream: IO[bytes]) -> None:
    """Write the regular, non-hidden files of `run_directory` to `stream`.

    The learner may be running: it only appends to a file, replaces it atomically or deletes it.
    """
    if not (run_directory / "config.yaml").is_file():
        raise FoxfleetError(f"the run has not started: {run_directory} has no config.yaml")
    file_sizes = {}
    # Checkpoints first: each records the length of metrics.jsonl, and the copy must be at least that long.
    for path in sorted(run_directory.rglob("[!.]*"), key=lambda path: (path.parent.name != "checkpoints", path)):
        if path.is_file() and not path.is_symlink():
            with suppress(FileNotFoundError):
                file_sizes[path] = path.stat().st_size
    headers = {_TOTAL_BYTES_HEADER: str(sum(file_sizes.values()))}
    with tarfile.open(fileobj=stream, mode="w|", bufsize=_CHUNK_BYTES, pax_headers=headers) as archive:
        for path in file_sizes:
            with suppress(FileNotFoundError), path.open("rb") as file:
                archive.addfile(archive.gettarinfo(arcname=str(path.relative_to(run_directory)), fileobj=file), file)


def extract_archive(stream: IO[bytes], output_directory: Path, on_progress: ProgressCallback = lambda *_: None) -> None:
    """Extract `stream`. Members other than new regular files inside `output_directory` are rejected."""
    extracted_bytes = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK_BYTES) as archive:
            header = archive.pax_headers.get(_TOTAL_BYTES_HEADER, "")
            total_bytes = int(header) if header.isdecimal() else None
            for member in archive:
                name = PurePosixPath(member.name)
                if not member.isreg() or name.is_absolute() or ".." in name.parts or "\\" in member.name:
                    raise FoxfleetError(f"archive member {member.name!r} is not a regular file in the run directory")
                (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
                content = archive.extractfile(member)
                assert content is not None
                with (output_directory / name).open("xb") as file:
                    while chunk := content.read(_CHUNK_BYTES):
                        extracted_bytes += file.write(chunk)
                        on_progress(extracted_bytes, total_bytes)
    except tarfile.TarError as error:
        raise FoxfleetError(f"the run's archive is corrupt: {error}") from None
