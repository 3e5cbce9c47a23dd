"""Running the agent network's GRU over a batch's episodes, without computing a padded step."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from foxfleet_core.networks.agent import Unroll
from foxfleet_learner.data.batch import Batch, view_field
from foxfleet_learner.kernels import gru_cpu
from foxfleet_learner.kernels.absent_agents import PackedPresenceMask, PresenceMask, find_present_agents
from foxfleet_learner.kernels.bfloat16 import TILE_ROWS, to_matmul_array, to_right_factor
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.transfers import copy_to_device


class RecurrentPass[T]:
    """Calls `function(fields, is_step, unroll)` on a batch, with the fastest GRU that `context` has.

    `fields_type` is a NamedTuple of the record fields that `function` reads. With `masks_absent_agents`, `unroll` is
    a `MaskedUnroll`.
    """

    def __init__(
        self,
        function: Callable[[Any, Tensor, Unroll], T],
        fields_type: Any,
        context: ComputeContext,
        *,
        is_capturable: bool,
        masks_absent_agents: bool = False,
    ) -> None:
        self._masks_absent_agents = masks_absent_agents
        self._function, self._fields_type, self._uses_triton = function, fields_type, context.uses_triton
        self.is_graphed = context.uses_triton and context.capturer is not None and is_capturable
        self._run_with_triton = context.wrap_in_graph(self._call_with_triton, enabled=self.is_graphed)
        self._dtype: np.dtype[np.void]

    def __call__(self, batch: Batch) -> T:
        self._dtype = batch.dtype
        if self._uses_triton:
            return self._run_with_triton(batch.raw, batch.step_share, batch.spans)
        get_packing = cache(partial(build_packing, batch))
        unroll_batch = unroll_fused if batch.raw.device.type == "cpu" else unroll_packed

        def unroll(gru: nn.GRU, features: Tensor) -> Tensor:
            return unroll_batch(gru, features, get_packing(len(features) // batch.row_count))

        masked_unroll = self._mask_unroll(unroll, batch.raw, batch if batch.raw.is_cpu else None)
        return self._function(self._view_fields(batch.raw), batch.to_device(batch.is_step), masked_unroll)

    def _call_with_triton(self, raw: Tensor, step_weights: Tensor, spans: Tensor) -> T:
        from foxfleet_learner.kernels import gru_triton  # Triton comes only with torch's CUDA builds.

        def unroll(gru: nn.GRU, features: Tensor) -> Tensor:
            return gru_triton.unroll(gru, features, spans=spans, agents=len(features) // len(raw))

        return self._function(self._view_fields(raw), step_weights > 0, self._mask_unroll(unroll, raw, None))

    def _mask_unroll(self, unroll: Unroll, raw: Tensor, host_batch: Batch | None) -> Unroll:
        if not self._masks_absent_agents:
            return unroll
        observations, available = (view_field(raw, self._dtype, name) for name in ("observations", "available"))
        if host_batch is None:
            return PresenceMask(unroll, (available.sum(dim=-1) > 1) | (observations != 0).any(dim=-1))
        is_present = find_present_agents(observations, available)
        if is_present.all():
            return unroll
        packing = build_packing(host_batch, is_needed=is_present)
        packed_unroll = partial(unroll_fused, packing=packing._replace(indices=np.arange(len(packing.indices))))
        return PackedPresenceMask(unroll, torch.from_numpy(is_present), packed_unroll, packing.indices)

    def _view_fields(self, raw: Tensor) -> Any:
        return self._fields_type(*(view_field(raw, self._dtype, name) for name in self._fields_type._fields))


class Packing(NamedTuple):
    """One sequence for each agent in each episode, in the order of torch's packed sequences: by time, longest first."""

    sizes: NDArray[np.intp]
    """The number of sequences at each time step."""
    indices: NDArray[np.intp]
    """The index of each packed row among the batch's [rows x agents]."""


def build_packing(batch: Batch, agent_count: int | None = None, is_needed: NDArray[np.bool_] | None = None) -> Packing:
    """`agent_count` is the number of agents that share the GRU, by default the whole team.

    With `is_needed` [rows, agents], each sequence ends at its last needed row, and has at least one.
    """
    agents, first_rows = agent_count or batch.dtype["actions"].shape[0], batch.first_rows
    if is_needed is None:
        lengths = np.repeat(batch.row_counts, agents)
    else:
        needed_rows = is_needed[: batch.used_rows] * np.arange(batch.used_rows)[:, None]
        lengths = (np.maximum.reduceat(needed_rows, first_rows) - first_rows[:, None]).clip(min=0).ravel() + 1
    longest_first = np.argsort(-lengths, kind="stable")
    times, sequences = np.nonzero(np.arange(lengths.max())[:, None] < lengths[longest_first])
    first_indices = (first_rows[:, None] * agents + np.arange(agents)).ravel()[longest_first]
    return Packing(np.bincount(times), first_indices[sequences] + times * agents)


def unroll_packed(gru: nn.GRU, features: Tensor, packing: Packing) -> Tensor:
    """Return the GRU's states from `features`, both [rows x agents, units], through torch, which is cuDNN on a GPU."""
    indices = copy_to_device(packing.indices, features.device)
    hidden = gru(PackedSequence(features.index_select(0, indices), torch.from_numpy(packing.sizes)))[0].data
    return hidden.new_zeros(features.shape).index_copy(0, indices, hidden)


def unroll_fused(gru: nn.GRU, features: Tensor, packing: Packing) -> Tensor:
    """As `unroll_packed`, on the CPU. Matmuls are in the dtype of `features`, and the states are float32."""
    return _FusedGru.apply(packing, torch.is_grad_enabled(), features, *gru.parameters())


class _FusedGru(torch.autograd.Function):
    """Only the recurrence is inside the loop over time. The other products are taken once, for the whole batch."""

    @staticmethod
    def forward(context: Any, packing: Packing, for_backward: bool, features: Tensor, *parameters: Tensor) -> Tensor:
        (sizes, indices), (rows, units) = packing, features.shape
        input_weight, weight = (parameter.to(features.dtype) for parameter in parameters[:2])
        previous, hidden = features.new_zeros(rows + TILE_ROWS, units), torch.empty(rows, units)
        hidden[len(indices) :] = 0
        work = gru_cpu.Forward(
            indices=indices,
            projections=to_matmul_array(features @ input_weight.T),
            input_bias=to_matmul_array(parameters[2]),
            bias=to_matmul_array(parameters[3]),
            state=np.zeros((sizes[0], units), np.float32),
            previous=to_matmul_array(previous),
            memory=to_matmul_array(features.new_empty(len(indices) * for_backward, 4 * units)),
            hidden=hidden.numpy(),
        )
        gru_cpu.forward(work, sizes, to_right_factor(weight.T))
        context.packing, context.memory = packing, work.memory
        context.save_for_backward(features, previous, input_weight, weight)
        return hidden

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, hidden_grad: Tensor) -> tuple[Tensor | None, ...]:
        features, previous, input_weight, weight = context.saved_tensors
        (sizes, indices), (rows, units) = context.packing, features.shape
        projection_grad, product_grad = features.new_empty(2, rows + TILE_ROWS, 3 * units)
        projection_grad[len(indices) :] = product_grad[len(indices) :] = 0
        bias_grad = torch.zeros(4, units)
        work = gru_cpu.Backward(
            indices=indices,
            previous=to_matmul_array(previous),
            memory=context.memory,
            hidden_grad=to_matmul_array(hidden_grad.contiguous()),
            state_grad=np.zeros((sizes[0], units), np.float32),
            projection_grad=to_matmul_array(projection_grad),
            product_grad=to_matmul_array(product_grad),
            bias_grad=bias_grad.view(-1).numpy(),
        )
        gru_cpu.backward(work, sizes, to_right_factor(weight))
        return (
            None,
            None,
            projection_grad[:rows] @ input_weight,
            (features.T @ projection_grad[:rows]).T.float(),
            (previous.T @ product_grad).T.float(),
            bias_grad[:3].flatten(),
            bias_grad[[0, 1, 3]].flatten(),
        )
