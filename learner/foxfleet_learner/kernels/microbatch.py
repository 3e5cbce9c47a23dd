"""Working through a large batch on the CPU in parts, on several threads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foxfleet_learner.data.batch import Batch, count_batch_rows
from foxfleet_learner.kernels.compute_context import ComputeContext

# In activations (rows x agents x units). A smaller microbatch spends too much of its time in Python, which holds the
# GIL; a larger one's activations no longer fit the CPU's cache.
_MIN_VALUES, _MAX_VALUES = 2**18, 2**20


class Microbatches:
    """`batch` as consecutive groups of whole episodes with about equal rows. On a GPU there is one, `batch` itself."""

    def __init__(self, batch: Batch, context: ComputeContext, *, values_per_row: int) -> None:
        self._batch, self._pool = batch, context.worker_pool
        self._parts = _split_batch(batch, _choose_count(batch.step_count * values_per_row, context))

    def __len__(self) -> int:
        return len(self._parts)

    def map[T](self, function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        """Call `function` with each microbatch and its entry of each of `arguments`."""
        return self._pool.map(function, self._parts, *arguments)

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        """Return one value for each row of the batch, from `tensors`, which have one for each row of a microbatch."""
        if self._parts[0] is self._batch:
            return tensors[0]
        padding = tensors[0].new_zeros(self._batch.row_count - self._batch.used_rows, *tensors[0].shape[1:])
        return torch.cat(
            [*(tensor[: part.used_rows] for part, tensor in zip(self._parts, tensors, strict=True)), padding]
        )

    def split(self, values: Tensor) -> list[Tensor]:
        """The inverse of `concatenate`, for `values` [rows]. Padding rows get 0."""
        if self._parts[0] is self._batch:
            return [values]
        pieces = values[: self._batch.used_rows].split([part.used_rows for part in self._parts])
        return [
            torch.nn.functional.pad(piece, (0, part.row_count - len(piece)))
            for part, piece in zip(self._parts, pieces, strict=True)
        ]


def _choose_count(value_count: int, context: ComputeContext) -> int:
    if context.device.type != "cpu":
        return 1
    # In float32 a value takes about twice as long as in bfloat16.
    threads = max(1, min(context.worker_pool.count, value_count * context.precision.itemsize // 2 // _MIN_VALUES))
    return threads * -(-value_count // (threads * _MAX_VALUES))


def _split_batch(batch: Batch, count: int) -> list[Batch]:
    if count == 1:
        return [batch]
    middle_rows = batch.first_rows + batch.row_counts // 2
    starts = np.unique(middle_rows * count // batch.used_rows, return_index=True)[1].tolist()
    return [_view_episodes(batch, slice(start, end)) for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _view_episodes(batch: Batch, episodes: slice) -> Batch:
    """The view's padding rows are whatever records follow it in memory."""
    info, raw = batch.info.select(episodes), batch.raw
    shape = count_batch_rows(int(info.row_counts.sum()), raw.device), raw.shape[1]
    view = raw.as_strided(shape, raw.stride(), int(batch.first_rows[episodes.start]) * shape[1])
    return Batch(view, batch.dtype, info, host_fields={})
