"""A GRU's recurrence and its backward pass for the CPU, each one compiled loop over all time steps.

Rows are packed by time, longest sequences first, so those still running are a prefix of `state`. `indices` gives each
packed row's index in the batch. Gates are in torch's order: reset, update, candidate. Offsets are unsigned, which
avoids numba's check for negative indices and lets the loops vectorize.

Only matmul operands and saved activations are `MatmulArray`. The gates' arithmetic and the state itself are float32.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.networks.compiled_math import compile_inline, compile_kernel, tanh
from foxfleet_learner.kernels.bfloat16 import TILE_ROWS, MatmulArray, multiply, narrow, widen

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

f32, u64 = np.float32, np.uint64
_HALF, _ONE = f32(0.5), f32(1)


class Forward(NamedTuple):
    indices: Indices
    projections: MatmulArray
    """[batch rows, 3 x units]: the inputs' part of each gate."""
    input_bias: Floats
    bias: Floats
    state: Floats
    previous: MatmulArray
    """[packed rows, units]: each row's old state, which the step before it writes."""
    memory: MatmulArray
    """[packed rows, 4 x units]: the gates, then the old state's part of the candidate. Empty without gradients."""
    hidden: Floats
    """[batch rows, units]: the result."""


class Backward(NamedTuple):
    indices: Indices
    previous: MatmulArray
    memory: MatmulArray
    hidden_grad: Floats
    state_grad: Floats
    projection_grad: MatmulArray
    product_grad: MatmulArray
    bias_grad: Floats
    """[4 x units]: of the inputs' three biases, then of the state's candidate bias. Its other two equal the inputs'."""


@compile_kernel
def forward(work: Forward, sizes: Indices, weight_t: MatmulArray) -> None:
    """`sizes` is each time step's number of sequences."""
    products, start = np.empty((sizes[0] + TILE_ROWS, weight_t.shape[1]), f32), 0
    for step, size in enumerate(sizes):
        multiply(work.previous, start, size, weight_t, products)
        _forward_step(work, start, size, sizes[step + 1] if step + 1 < len(sizes) else 0, products)
        start += size


@compile_kernel
def backward(work: Backward, sizes: Indices, weight: MatmulArray) -> None:
    recurrent_grad, start, next_size = np.empty((sizes[0] + TILE_ROWS, weight.shape[1]), f32), len(work.indices), 0
    for size in sizes[::-1]:
        start -= size
        _backward_step(work, start, size, next_size, recurrent_grad)
        multiply(work.product_grad, start, size, weight, recurrent_grad)
        next_size = size


@compile_inline
def _forward_step(work: Forward, start: int, size: int, next_size: int, products: Floats) -> None:
    """Advance packed rows `start` to `start + size`, of which `next_size` continue. `products` is state @ weight."""
    indices, projections, input_bias, bias, state, previous, memory, hidden = work
    units = state.shape[1]
    gates = np.empty(4 * units, f32)
    for sequence in range(size):
        row, index = u64(start + sequence), u64(indices[start + sequence])
        for unit in range(2 * units):
            total = widen(projections[index, unit]) + input_bias[unit] + products[sequence, unit] + bias[unit]
            gates[unit] = _HALF + _HALF * tanh(_HALF * total)
        for unit in range(units):
            candidate_index = u64(2 * units + unit)
            state_term = products[sequence, candidate_index] + bias[candidate_index]
            gates[u64(3 * units + unit)] = state_term
            gates[candidate_index] = tanh(
                widen(projections[index, candidate_index]) + input_bias[candidate_index] + gates[unit] * state_term
            )
        for unit in range(units):
            candidate = gates[u64(2 * units + unit)]
            new_state = candidate + gates[u64(units + unit)] * (state[sequence, unit] - candidate)
            state[sequence, unit], hidden[index, unit] = new_state, new_state
        if sequence < next_size:
            for unit in range(units):
                previous[row + u64(size), unit] = narrow(state[sequence, unit], previous)
        if len(memory):
            for unit in range(4 * units):
                memory[row, unit] = narrow(gates[unit], memory)


@compile_inline
def _backward_step(work: Backward, start: int, size: int, next_size: int, recurrent_grad: Floats) -> None:
    """Propagate `state_grad` back one step. `recurrent_grad` is the next step's gradient through its matmul."""
    indices, previous, memory, hidden_grad, state_grad, projection_grad, product_grad, bias_grad = work
    units = state_grad.shape[1]
    grads = np.empty(4 * units, f32)
    update_grad, candidate_grad, state_term_grad = grads[units:], grads[2 * units :], grads[3 * units :]
    for sequence in range(size):
        row, index = u64(start + sequence), u64(indices[start + sequence])
        if sequence < next_size:
            for unit in range(units):
                state_grad[sequence, unit] += recurrent_grad[sequence, unit]
        # Each loop writes one contiguous range; otherwise LLVM cannot rule out aliasing and does not vectorize it.
        for unit in range(units):
            grads[unit] = state_grad[sequence, unit] + hidden_grad[index, unit]
        for unit in range(units):
            state_grad[sequence, unit] = grads[unit] * widen(memory[row, u64(units + unit)])
        for unit in range(units):
            update, candidate = widen(memory[row, u64(units + unit)]), widen(memory[row, u64(2 * units + unit)])
            candidate_grad[unit] = grads[unit] * (_ONE - update) * (_ONE - candidate * candidate)
        for unit in range(units):
            update, candidate = widen(memory[row, u64(units + unit)]), widen(memory[row, u64(2 * units + unit)])
            update_grad[unit] = grads[unit] * (widen(previous[row, unit]) - candidate) * update * (_ONE - update)
        for unit in range(units):
            state_term_grad[unit] = candidate_grad[unit] * widen(memory[row, unit])
        for unit in range(units):
            reset, state_term = widen(memory[row, unit]), widen(memory[row, u64(3 * units + unit)])
            grads[unit] = state_term_grad[unit] * state_term * (_ONE - reset)
        for unit in range(units):
            product_grad[row, u64(2 * units + unit)] = narrow(state_term_grad[unit], product_grad)
        for unit in range(3 * units):
            projection_grad[index, unit] = narrow(grads[unit], projection_grad)
        for unit in range(2 * units):
            product_grad[row, unit] = narrow(grads[unit], product_grad)
        for unit in range(4 * units):
            bias_grad[unit] += grads[unit]
