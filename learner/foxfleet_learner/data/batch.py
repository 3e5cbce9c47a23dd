"""A batch: concatenated episodes, none of them padded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foxfleet_core.episodes.records import Records, RecordSchema
from foxfleet_learner.kernels.transfers import copy_to_device
from foxfleet_proto.v1.replay_pb2 import Episode


def round_up_to_bucket(size: int, *, per_doubling: int) -> int:
    """Round `size` up to one of `per_doubling` (a power of two) values between one power of two and the next."""
    granularity = max(1, 2 ** (size.bit_length() - 1) // per_doubling)
    return -(-size // granularity) * granularity


def count_batch_rows(used_rows: int, device: torch.device) -> int:
    """oneDNN compiles a matmul, and CUDA captures a graph, once for each shape. So batches come in few sizes."""
    return round_up_to_bucket(used_rows, per_doubling=4 if device.type == "cuda" else 16)


def count_allocated_rows(used_rows: int, device: torch.device) -> int:
    """Microbatches are views, so the memory also holds the last one's padding rows."""
    return max(count_batch_rows(used_rows, device), used_rows + used_rows // 16)


def view_field(raw: Tensor, dtype: np.dtype[np.void], name: str) -> Tensor:
    """Return the field `name` of the records `raw` [rows, record bytes] of `dtype`, as a view."""
    torch_dtype, shape, strides, offset = _get_field_layout(dtype, name)
    values = raw.view(torch_dtype)
    return values.as_strided((len(raw), *shape), strides, values.storage_offset() + offset)


@cache
def _get_field_layout(dtype: np.dtype[np.void], name: str) -> tuple[torch.dtype, tuple[int, ...], tuple[int, ...], int]:
    assert dtype.fields is not None
    field_dtype, offset = dtype.fields[name][:2]
    shape, item_size = field_dtype.shape, field_dtype.base.itemsize
    strides = (dtype.itemsize // item_size, *(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))
    return getattr(torch, field_dtype.base.name), shape, strides, offset // item_size


class EpisodeInfo(NamedTuple):
    """Each is [episodes]."""

    row_counts: NDArray[np.int64]
    terminated: NDArray[np.bool_]
    sequences: NDArray[np.uint64]
    """A number that stays with the episode from batch to batch."""
    importance_weights: NDArray[np.float32]

    def select(self, episodes: slice | list[int]) -> EpisodeInfo:
        return EpisodeInfo._make(values[episodes] for values in self)


@dataclass(frozen=True)
class Batch:
    """An episode has a row for each step and one for its final observation, so row r leads to row r + 1.

    After the last episode, a few padding rows round the batch up to its bucket. They are not steps, and skip the GRU.
    Whatever depends on the episodes' lengths is computed on the host, so an update never waits for the device.
    """

    raw: Tensor
    """[rows, record bytes], on the device."""
    dtype: np.dtype[np.void]
    info: EpisodeInfo
    host_fields: dict[str, NDArray[Any]]
    """The schema's host fields, each [rows, ...]."""
    host_records: Records | None = None
    """All the records, if the batch was built on the host."""

    @classmethod
    def from_padded(
        cls,
        raw: Tensor,
        host_fields: dict[str, NDArray[Any]],
        info: EpisodeInfo,
        schema: RecordSchema,
        host_records: Records | None = None,
    ) -> Batch:
        """`raw` and `host_fields` have `count_allocated_rows` rows."""
        rows = count_batch_rows(int(info.row_counts.sum()), raw.device)
        return cls(
            raw[:rows], schema.dtype, info, {name: values[:rows] for name, values in host_fields.items()}, host_records
        )

    @classmethod
    def from_reader(
        cls, read: Callable[[int, memoryview], None], info: EpisodeInfo, schema: RecordSchema, device: torch.device
    ) -> Batch:
        """`read(index, destination)` copies the records of the episode at `index` into `destination`."""
        used_rows, record_bytes = int(info.row_counts.sum()), schema.dtype.itemsize
        shape = count_allocated_rows(used_rows, device), record_bytes
        memory = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        array, start = memory.numpy(), 0
        buffer = memoryview(array).cast("B")
        for index, row_count in enumerate(info.row_counts.tolist()):
            read(index, buffer[start : (start := start + row_count * record_bytes)])
        array[used_rows:] = array[used_rows - 1]
        records = array.view(schema.dtype)[:, 0]
        host_fields = {name: records[name] for name in schema.host_fields}
        return cls.from_padded(memory.to(device, non_blocking=True), host_fields, info, schema, records)

    @classmethod
    def from_episodes(
        cls,
        episodes: Sequence[Episode],
        schema: RecordSchema,
        device: torch.device,
        importance_weights: Sequence[float] = (),
    ) -> Batch:
        """The `importance_weights` are ones by default, and the sequence numbers count from 1."""
        contents = [episode.records for episode in episodes]
        info = EpisodeInfo(
            row_counts=np.array([len(records) // schema.dtype.itemsize for records in contents]),
            terminated=np.array([episode.terminated for episode in episodes]),
            sequences=np.arange(1, 1 + len(episodes), dtype=np.uint64),
            importance_weights=np.array(importance_weights or np.ones(len(episodes)), np.float32),
        )

        def read(index: int, destination: memoryview) -> None:
            destination[:] = contents[index]

        return cls.from_reader(read, info, schema, device)

    def field(self, name: str) -> Tensor:
        """Return the field `name` of every record, as a view."""
        return view_field(self.raw, self.dtype, name)

    def to_device(self, array: NDArray[np.generic]) -> Tensor:
        return copy_to_device(array, self.raw.device)

    def repeat_per_row(self, per_episode: NDArray[Any]) -> NDArray[Any]:
        """Return each episode's value on each of its rows, and 0 on padding rows."""
        values = np.zeros(self.row_count, per_episode.dtype)
        values[: self.used_rows] = np.repeat(per_episode, self.row_counts)
        return values

    def build_discounts(self, gamma: float, td_lambda: float) -> NDArray[np.float32]:
        """Return [2, rows]: the `discount` and the `trace` of `compute_lambda_returns`."""
        coefficients = np.array([[gamma], [td_lambda]], np.float32) * self.is_step
        coefficients[0, self.final_rows[self.info.terminated] - 1] = 0
        coefficients[1, self.final_rows - 1] = 0
        return coefficients

    def select_episodes(self, episodes: list[int]) -> tuple[Batch, Tensor]:
        """Return a copy of `episodes` without host fields, and the index in this batch of each of its rows."""
        info, device = self.info.select(episodes), self.raw.device
        ends = info.row_counts.cumsum()
        used_rows = int(ends[-1])
        rows = np.arange(used_rows) + np.repeat(self.final_rows[episodes] + 1 - ends, info.row_counts)
        indices = self.to_device(np.pad(rows, (0, count_allocated_rows(used_rows, device) - used_rows), "edge"))
        row_count = count_batch_rows(used_rows, device)
        return Batch(self.raw.index_select(0, indices)[:row_count], self.dtype, info, {}), indices[:row_count]

    def compute_max_magnitudes(self) -> dict[str, float]:
        return {name: float(self.field(name).float().abs().max()) for name in ("observations", "state", "reward")}

    @property
    def row_counts(self) -> NDArray[np.int64]:
        return self.info.row_counts

    @cached_property
    def row_count(self) -> int:
        return len(self.raw)

    @cached_property
    def used_rows(self) -> int:
        """The rows before the padding."""
        return int(self.final_rows[-1]) + 1

    @property
    def step_count(self) -> int:
        return self.used_rows - len(self.row_counts)

    @cached_property
    def first_rows(self) -> NDArray[np.int64]:
        return self.final_rows + 1 - self.row_counts

    @cached_property
    def final_rows(self) -> NDArray[np.int64]:
        return self.row_counts.cumsum() - 1

    @cached_property
    def is_step(self) -> NDArray[np.bool_]:
        """[rows]: false for final observations and padding rows."""
        is_step = np.arange(self.row_count) < self.used_rows
        is_step[self.final_rows] = False
        return is_step

    @cached_property
    def step_share(self) -> Tensor:
        """[rows]: a dot product with this is a mean over steps."""
        return self.to_device(self.is_step / np.float32(self.step_count))

    @cached_property
    def spans(self) -> Tensor:
        """[episodes, 2]: each one's first row and number of rows."""
        return self.to_device(np.stack([self.first_rows, self.row_counts], axis=1))
