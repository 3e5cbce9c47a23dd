"""A shard's snapshot file: a line of JSON, a line with its checksum, then each episode's records, oldest first."""

import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import write_atomically

FORMAT = 1
SNAPSHOT_NAME = "episodes.snapshot"


class CorruptSnapshotError(Exception):
    pass


class StoredEpisode(NamedTuple):
    """The fields of the protocol's Episode. Keeping the message itself would keep its whole request in memory."""

    actor: int
    number: int
    terminated: bool
    outcome: int
    records: bytes


class SnapshotHeader(BaseModel):
    """The file's first line. Aliases are the stored names."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: Annotated[int, Field(alias="format")] = FORMAT
    run_id: str
    shard_id: str
    last_numbers: list[tuple[int, int]]
    """Each actor's id, and the highest episode number stored from it."""
    sequences: list[int]
    priorities: list[float]
    max_priority: Annotated[float, Field(alias="fresh_priority")]
    episodes: list[tuple[int, int, bool, int, int, int]] = Field(default_factory=list)
    """The first four fields of each StoredEpisode, then the size and the CRC-32 of its records."""


def write_snapshot(path: Path, header: SnapshotHeader, iterate_episodes: Callable[[], Iterator[StoredEpisode]]) -> None:
    """Write `header` and the episodes, which are read twice so that they need not all be copied into memory."""
    entries = [(*episode[:-1], len(episode.records), zlib.crc32(episode.records)) for episode in iterate_episodes()]
    line = header.model_copy(update={"episodes": entries}).model_dump_json().encode() + b"\n"
    with write_atomically(path) as file:
        file.write(line + b"%d\n" % zlib.crc32(line))
        file.writelines(episode.records for episode in iterate_episodes())


def read_snapshot(path: Path) -> tuple[SnapshotHeader, Iterator[StoredEpisode]]:
    """Return the header and the episodes, which are read lazily. Either step may raise CorruptSnapshotError."""
    with path.open("rb") as file:
        line = file.readline()
        if file.readline(16) != b"%d\n" % zlib.crc32(line):
            raise CorruptSnapshotError(f"{path} is corrupt: its header fails its checksum")
        records_offset = file.tell()
    try:
        values = json.loads(line)
        if values["format"] > FORMAT:
            raise FoxfleetError(f"{path} is in format {values['format']}, from a newer foxfleet; upgrade")
        header = SnapshotHeader.model_validate(values)
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptSnapshotError(f"{path} is corrupt: {error}") from None
    return header, _read_episodes(path, header, records_offset)


def _read_episodes(path: Path, header: SnapshotHeader, offset: int) -> Iterator[StoredEpisode]:
    with path.open("rb") as file:
        file.seek(offset)
        for position, (actor, number, terminated, outcome, size, checksum) in enumerate(header.episodes, start=1):
            records = file.read(size)
            if zlib.crc32(records) != checksum:
                raise CorruptSnapshotError(f"{path} is corrupt: episode {position} fails its checksum")
            yield StoredEpisode(actor, number, terminated, outcome, records)
