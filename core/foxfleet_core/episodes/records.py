"""An episode's stored form, which is the same in the actor, on the wire, in a shard and in a batch.

An episode of T steps is T + 1 fixed-size records: one for each step, and one for the final observation, whose action
and reward are 0. Nothing is padded, so concatenated episodes are one array of records.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from foxfleet_core.spec import EnvSpec

Records = NDArray[np.void]

# gRPC's cost per byte levels off at about this message size.
MESSAGE_BYTES = 2**20


class RecordField(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    bound: int | None = None
    """For an integer field: its values are from 0 up to, but not including, this."""
    on_host: bool = False
    """The learner reads this field on the CPU, even if it trains on a GPU."""


class RecordSchema(BaseModel):
    """All that a shard needs to know about a run's episodes."""

    model_config = ConfigDict(frozen=True)

    fields: tuple[RecordField, ...]
    episode_limit: int

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        """Fields are aligned, so that the learner can view each as a tensor without copying it."""
        return np.dtype([field[:3] for field in self.fields], align=True)

    @cached_property
    def host_fields(self) -> list[str]:
        return [field.name for field in self.fields if field.on_host]


def build_record_schema(
    spec: EnvSpec, extra_fields: Sequence[RecordField] = (), *, reserved_words: int = 0, is_state_on_host: bool = False
) -> RecordSchema:
    """Return the schema for `spec`, after `reserved_words` unused 8-byte words and a method's `extra_fields`."""
    value_dtype = np.dtype(spec.dtype).newbyteorder("<").str
    fields = (
        RecordField("reserved", "<u8", (reserved_words,)),  # Even when empty, it aligns records to 8 bytes.
        *extra_fields,
        RecordField("reward", "<f4", (), on_host=True),
        RecordField("observations", value_dtype, (spec.agents, spec.observation_size)),
        RecordField("state", value_dtype, (spec.state_size,), on_host=is_state_on_host),
        RecordField("actions", "u1" if spec.actions <= 256 else "<i4", (spec.agents,), bound=spec.actions),
        RecordField("available", "?", (spec.agents, spec.actions)),
    )
    return RecordSchema(fields=fields, episode_limit=spec.episode_limit)


def chunk_episodes(sizes: Sequence[int]) -> Iterator[slice]:
    """Split episodes of `sizes` bytes into consecutive slices of about MESSAGE_BYTES each."""
    start = total = 0
    for end, size in enumerate(sizes, start=1):
        total += size
        if total >= MESSAGE_BYTES or end == len(sizes):
            yield slice(start, end)
            start, total = end, 0
