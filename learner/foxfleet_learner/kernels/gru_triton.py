"""The GRU on a GPU: one kernel launch runs every sequence from start to end.

cuDNN launches kernels for each time step, so its cost and its CUDA graph both depend on the longest episode. These
kernels read the lengths from the device. Import this only for a GPU: Triton comes with torch's CUDA builds alone.

Up to 128 units, a thread block runs one sequence with the weights in its registers. Wider weights do not fit there, so
a block runs 16 sequences together and streams the weights from the L2 cache into tensor cores at each time step.
No kernel is specialized on the number of agents, so the start-up check compiles the same ones that the run uses.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

_MAX_REGISTER_UNITS = 128
_TILE_SEQUENCES = tl.constexpr(16)
_TILE_DEPTH = tl.constexpr(32)


def unroll(gru: nn.GRU, features: Tensor, *, spans: Tensor, agents: int) -> Tensor:
    """As `recurrence.unroll_packed`. `spans` [episodes, 2] holds each episode's first row and number of rows."""
    input_weight, weight, input_bias, bias = gru.parameters()
    projections = nn.functional.linear(features, input_weight, input_bias)
    return _Recurrence.apply(projections, weight, bias, spans, agents)


class _Recurrence(torch.autograd.Function):
    """`projections` and `products` are the input's and the previous state's terms of the three gates."""

    @staticmethod
    def forward(context: Any, projections: Tensor, weight: Tensor, bias: Tensor, spans: Tensor, agents: int) -> Tensor:
        units = weight.shape[1]
        hidden, products = projections.new_zeros(len(projections), units), torch.empty_like(projections)
        previous = torch.zeros_like(hidden)
        transposed = weight.view(3, units, units).mT.reshape(-1, units)
        tensors = bias, projections, products, previous, hidden
        _launch((_forward_in_registers, _forward_in_tiles), spans, agents, transposed, *tensors)
        context.save_for_backward(projections, products, previous, weight, spans)
        context.agents = agents
        return hidden

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, hidden_grad: Tensor) -> tuple[Tensor | None, ...]:
        projections, products, previous, weight, spans = context.saved_tensors
        projection_grad, product_grad = torch.zeros_like(projections), torch.zeros_like(projections)
        tensors = projections, products, previous, hidden_grad.contiguous(), projection_grad, product_grad
        _launch((_backward_in_registers, _backward_in_tiles), spans, context.agents, weight, *tensors)
        return projection_grad, product_grad.T @ previous, product_grad.sum(dim=0), None, None


def _launch(kernels: tuple[Any, Any], spans: Tensor, agents: int, weight: Tensor, *tensors: Tensor) -> None:
    in_registers, in_tiles = kernels
    units = weight.shape[1]
    width = max(16, triton.next_power_of_2(units))
    if units <= _MAX_REGISTER_UNITS:
        # At most 96 weights for each thread, of its 128 registers or more.
        warps = max(1, width**2 // 1024)
        in_registers[len(spans), agents](spans, weight, *tensors, agents, units, width, num_warps=warps)
    else:
        grid = (triton.cdiv(len(spans) * agents, _TILE_SEQUENCES.value),)
        in_tiles[grid](spans, weight, *tensors, len(spans), agents, units, width, num_warps=8, num_stages=3)


@triton.jit
def _load_gates(start, units: tl.constexpr, offsets, mask):  # type: ignore[no-untyped-def]
    """Load the reset, update and candidate thirds of a row."""
    return (
        tl.load(start + offsets, mask, 0.0),
        tl.load(start + units + offsets, mask, 0.0),
        tl.load(start + 2 * units + offsets, mask, 0.0),
    )


@triton.jit
def _store_gates(start, units: tl.constexpr, offsets, mask, reset, update, candidate):  # type: ignore[no-untyped-def]
    tl.store(start + offsets, reset, mask)
    tl.store(start + units + offsets, update, mask)
    tl.store(start + 2 * units + offsets, candidate, mask)


@triton.jit
def _load_transposed(weight, units: tl.constexpr, unit):  # type: ignore[no-untyped-def]
    """Load each gate's matrix. Read across, a row lands in few threads, so they exchange less to sum it."""
    rows, columns = unit[:, None], unit[None, :]
    return _load_gates(weight, units * units, columns * units + rows, (rows < units) & (columns < units))


@triton.jit
def _compute_gates(input_r, input_z, input_n, state_r, state_z, state_n):  # type: ignore[no-untyped-def]
    reset = tl.sigmoid(input_r + state_r)
    return reset, tl.sigmoid(input_z + state_z), 2 * tl.sigmoid(2 * (input_n + reset * state_n)) - 1


@triton.jit
def _step_forward(  # type: ignore[no-untyped-def]
    projections, products, hidden, index, unit, mask, units: tl.constexpr, state, state_r, state_z, state_n
):
    """Return the state after the row `index`, given the previous `state` and its terms of the gates."""
    input_r, input_z, input_n = _load_gates(projections + index * 3 * units, units, unit, mask)
    _, update, candidate = _compute_gates(input_r, input_z, input_n, state_r, state_z, state_n)
    _store_gates(products + index * 3 * units, units, unit, mask, state_r, state_z, state_n)
    state = candidate + update * (state - candidate)
    tl.store(hidden + index * units + unit, state, mask)
    return state


@triton.jit
def _step_backward(  # type: ignore[no-untyped-def]
    projections, products, previous, hidden_grad, projection_grad, product_grad,
    index, unit, mask, units: tl.constexpr, grad,
):  # fmt: skip
    """Return the part of the previous state's gradient that bypasses the weights, and the three products' gradients."""
    input_r, input_z, input_n = _load_gates(projections + index * 3 * units, units, unit, mask)
    state_r, state_z, state_n = _load_gates(products + index * 3 * units, units, unit, mask)
    reset, update, candidate = _compute_gates(input_r, input_z, input_n, state_r, state_z, state_n)
    grad += tl.load(hidden_grad + index * units + unit, mask, 0.0)
    grad_n = grad * (1 - update) * (1 - candidate * candidate)
    grad_z = grad * (tl.load(previous + index * units + unit, mask, 0.0) - candidate) * update * (1 - update)
    grad_r = grad_n * state_n * reset * (1 - reset)
    _store_gates(projection_grad + index * 3 * units, units, unit, mask, grad_r, grad_z, grad_n)
    grad_n *= reset
    _store_gates(product_grad + index * 3 * units, units, unit, mask, grad_r, grad_z, grad_n)
    return grad * update, grad_r, grad_z, grad_n


@triton.jit(do_not_specialize=["agents"])
def _forward_in_registers(  # type: ignore[no-untyped-def]
    spans, weight, bias, projections, products, previous, hidden, agents, units: tl.constexpr, width: tl.constexpr
):
    index = tl.load(spans + 2 * tl.program_id(0)) * agents + tl.program_id(1)
    end = index + tl.load(spans + 2 * tl.program_id(0) + 1) * agents
    unit = tl.arange(0, width)
    mask = unit < units
    weight_r, weight_z, weight_n = _load_transposed(weight, units, unit)
    bias_r, bias_z, bias_n = _load_gates(bias, units, unit, mask)
    state = tl.zeros([width], tl.float32)
    while index < end:
        state_r = tl.sum(weight_r * state[None, :], axis=1) + bias_r
        state_z = tl.sum(weight_z * state[None, :], axis=1) + bias_z
        state_n = tl.sum(weight_n * state[None, :], axis=1) + bias_n
        tl.store(previous + index * units + unit, state, mask)
        state = _step_forward(projections, products, hidden, index, unit, mask, units, state, state_r, state_z, state_n)
        index += agents


@triton.jit(do_not_specialize=["agents"])
def _backward_in_registers(  # type: ignore[no-untyped-def]
    spans, weight, projections, products, previous, hidden_grad, projection_grad, product_grad,
    agents, units: tl.constexpr, width: tl.constexpr,
):  # fmt: skip
    first = tl.load(spans + 2 * tl.program_id(0)) * agents + tl.program_id(1)
    index = first + (tl.load(spans + 2 * tl.program_id(0) + 1) - 1) * agents
    unit = tl.arange(0, width)
    weight_r, weight_z, weight_n = _load_transposed(weight, units, unit)
    grad = tl.zeros([width], tl.float32)
    while index >= first:
        grad, grad_r, grad_z, grad_n = _step_backward(
            projections, products, previous, hidden_grad, projection_grad, product_grad,
            index, unit, unit < units, units, grad,
        )  # fmt: skip
        grad += tl.sum(weight_r * grad_r[None, :] + weight_z * grad_z[None, :] + weight_n * grad_n[None, :], axis=1)
        index -= agents


@triton.jit
def _load_tile_spans(spans, episodes, agents):  # type: ignore[no-untyped-def]
    """Return the first index and the length of each of this block's sequences, as columns. A spare one has length 0."""
    sequence = tl.program_id(0) * _TILE_SEQUENCES + tl.arange(0, _TILE_SEQUENCES)[:, None]
    episode = sequence // agents
    first = tl.load(spans + 2 * episode, episode < episodes, 0) * agents + sequence % agents
    return first, tl.load(spans + 2 * episode + 1, episode < episodes, 0)


@triton.jit
def _multiply_tile(  # type: ignore[no-untyped-def]
    rows, is_active, weight, depth: tl.constexpr, units: tl.constexpr, width: tl.constexpr
):
    """Multiply the vectors [`depth`] at the addresses `rows` by the matrix `weight` [`depth`, `units`]."""
    total = tl.zeros([_TILE_SEQUENCES, width], tl.float32)
    unit = tl.arange(0, width)[None, :]
    for start in range(0, depth, _TILE_DEPTH):
        k = start + tl.arange(0, _TILE_DEPTH)
        left = tl.load(rows + k[None, :], is_active & (k[None, :] < depth), 0.0)
        right = tl.load(weight + k[:, None] * units + unit, (k[:, None] < depth) & (unit < units), 0.0)
        total = tl.dot(left, right, total)  # In TF32, as cuDNN's GRU is.
    return total


@triton.jit(do_not_specialize=["episodes", "agents"])
def _forward_in_tiles(  # type: ignore[no-untyped-def]
    spans, weight, bias, projections, products, previous, hidden,
    episodes, agents, units: tl.constexpr, width: tl.constexpr,
):  # fmt: skip
    first, lengths = _load_tile_spans(spans, episodes, agents)
    unit = tl.arange(0, width)[None, :]
    bias_r, bias_z, bias_n = _load_gates(bias, units, unit, unit < units)
    state = tl.zeros([_TILE_SEQUENCES, width], tl.float32)
    time, max_length = 0, tl.max(lengths)
    while time < max_length:
        index, is_active = first + time * agents, time < lengths
        mask, rows = is_active & (unit < units), previous + index * units
        tl.store(rows + unit, state, mask)
        tl.debug_barrier()  # The products read the state back from memory, a slice at a time.
        state_r = _multiply_tile(rows, is_active, weight, units, units, width) + bias_r
        state_z = _multiply_tile(rows, is_active, weight + units * units, units, units, width) + bias_z
        state_n = _multiply_tile(rows, is_active, weight + 2 * units * units, units, units, width) + bias_n
        state = _step_forward(projections, products, hidden, index, unit, mask, units, state, state_r, state_z, state_n)
        time += 1


@triton.jit(do_not_specialize=["episodes", "agents"])
def _backward_in_tiles(  # type: ignore[no-untyped-def]
    spans, weight, projections, products, previous, hidden_grad, projection_grad, product_grad,
    episodes, agents, units: tl.constexpr, width: tl.constexpr,
):  # fmt: skip
    first, lengths = _load_tile_spans(spans, episodes, agents)
    unit = tl.arange(0, width)[None, :]
    grad = tl.zeros([_TILE_SEQUENCES, width], tl.float32)
    time = tl.max(lengths) - 1
    while time >= 0:
        index, is_active = first + time * agents, time < lengths
        grad, _, _, _ = _step_backward(
            projections, products, previous, hidden_grad, projection_grad, product_grad,
            index, unit, is_active & (unit < units), units, grad,
        )  # fmt: skip
        tl.debug_barrier()
        grad += _multiply_tile(product_grad + index * 3 * units, is_active, weight, 3 * units, units, width)
        time -= 1
