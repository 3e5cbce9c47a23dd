"""`EntityEmbedding`'s two reductions for the CPU, without storing the [rows, entities, WIDTH] embeddings.

Each pass computes an embedding again in the L1 cache, from the entity's nonzero features only. Absent entities and zero
gradients are skipped, and the TD loss has a gradient for one action of each row.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foxfleet_core.networks.compiled_math import compile_inline, compile_kernel

Floats = NDArray[np.float32]

WIDTH = 64
"""Units of an entity's embedding. As a constant, it lets the loops unroll."""
_FEATURES_PER_PASS = 4
f32, u64 = np.float32, np.uint64


class _Operands(NamedTuple):
    entities: Floats
    """[rows, entities, features]"""
    parameters: Floats
    """[features + 1, WIDTH]: the weights, then the bias."""


class _Scratch(NamedTuple):
    embedding: Floats
    """[WIDTH]: before the ReLU."""
    values: Floats
    features: NDArray[np.uint64]
    """The indices of the nonzero `values`."""


class SumEmbeddings(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, entities: Tensor, parameters: Tensor) -> Tensor:
        ctx.operands = _to_operands(entities, parameters)
        return torch.from_numpy(_sum_forward(ctx.operands))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(_sum_backward(ctx.operands, _to_array(gradients[0])))


class ScoreEmbeddings(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, entities: Tensor, parameters: Tensor, queries: Tensor) -> Tensor:
        ctx.operands, ctx.queries = _to_operands(entities, parameters), _to_array(queries)
        return torch.from_numpy(_score_forward(ctx.operands, ctx.queries))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(torch.from_numpy, _score_backward(ctx.operands, ctx.queries, _to_array(gradients[0])))


def _to_array(tensor: Tensor) -> Floats:
    return tensor.detach().float().contiguous().numpy()


def _to_operands(entities: Tensor, parameters: Tensor) -> _Operands:
    return _Operands(entities.float().numpy(), _to_array(parameters))


@compile_inline
def _allocate_scratch(operands: _Operands) -> _Scratch:
    capacity = len(operands.parameters) + _FEATURES_PER_PASS
    return _Scratch(np.empty(WIDTH, f32), np.zeros(capacity, f32), np.zeros(capacity, u64))


@compile_inline
def _embed_entity(operands: _Operands, row: int, entity: int, scratch: _Scratch) -> np.int64:
    """Fill `scratch` for one entity, and return its number of nonzero features. With none, it is absent."""
    (entities, parameters), (embedding, values, features), count = operands, scratch, u64(0)
    bias_row = u64(entities.shape[2])
    for feature in range(bias_row):
        value = values[count] = entities[row, entity, feature]
        features[count] = feature
        count += u64(value != 0)
    if count:
        for padding in range(_FEATURES_PER_PASS):
            values[count + u64(padding)] = 0
        for unit in range(WIDTH):
            embedding[unit] = parameters[bias_row, unit]
        for first in range(0, count, _FEATURES_PER_PASS):
            x0, x1, x2, x3 = values[first], values[first + 1], values[first + 2], values[first + 3]
            i0, i1, i2, i3 = features[first], features[first + 1], features[first + 2], features[first + 3]
            for unit in range(WIDTH):
                embedding[unit] += (x0 * parameters[i0, unit] + x1 * parameters[i1, unit]) + (
                    x2 * parameters[i2, unit] + x3 * parameters[i3, unit]
                )
    return np.int64(count)


@compile_inline
def _accumulate_gradient(gradient: Floats, scratch: _Scratch, count: int) -> None:
    """Add one entity's term to the parameters' `gradient`. `scratch.embedding` holds the gradient before the ReLU."""
    unit_gradient, values, features = scratch
    for index in range(count):
        feature, value = features[index], values[index]
        for unit in range(WIDTH):
            gradient[feature, unit] += value * unit_gradient[unit]
    bias_row = u64(len(gradient) - 1)
    for unit in range(WIDTH):
        gradient[bias_row, unit] += unit_gradient[unit]


@compile_inline
def _relu(value: np.float32) -> np.float32:
    return f32(0) if value < 0 else value


@compile_inline
def _relu_backward(gradient: np.float32, value: np.float32) -> np.float32:
    return gradient if value > 0 else f32(0)


@compile_kernel
def _sum_forward(operands: _Operands) -> Floats:
    row_count, entity_count, _ = operands.entities.shape
    sums, scratch = np.zeros((row_count, WIDTH), f32), _allocate_scratch(operands)
    for row in range(row_count):
        for entity in range(entity_count):
            if _embed_entity(operands, row, entity, scratch):
                for unit in range(WIDTH):
                    sums[row, unit] += _relu(scratch.embedding[unit])
    return sums


@compile_kernel
def _sum_backward(operands: _Operands, sum_gradient: Floats) -> Floats:
    row_count, entity_count, _ = operands.entities.shape
    gradient, scratch = np.zeros_like(operands.parameters), _allocate_scratch(operands)
    embedding = scratch.embedding
    for row in range(row_count):
        for entity in range(entity_count):
            count = _embed_entity(operands, row, entity, scratch)
            if count > 0:
                for unit in range(WIDTH):
                    embedding[unit] = _relu_backward(sum_gradient[row, unit], embedding[unit])
                _accumulate_gradient(gradient, scratch, count)
    return gradient


@compile_kernel
def _score_forward(operands: _Operands, queries: Floats) -> Floats:
    row_count, entity_count, _ = operands.entities.shape
    scores, scratch = np.zeros((row_count, entity_count), f32), _allocate_scratch(operands)
    for row in range(row_count):
        for entity in range(entity_count):
            if _embed_entity(operands, row, entity, scratch):
                score = f32(0)
                for unit in range(WIDTH):
                    score += queries[row, unit] * _relu(scratch.embedding[unit])
                scores[row, entity] = score
    return scores


@compile_kernel
def _score_backward(operands: _Operands, queries: Floats, score_gradient: Floats) -> tuple[Floats, Floats]:
    row_count, entity_count, _ = operands.entities.shape
    gradient, query_gradient = np.zeros_like(operands.parameters), np.zeros_like(queries)
    scratch = _allocate_scratch(operands)
    embedding = scratch.embedding
    for row in range(row_count):
        for entity in range(entity_count):
            weight = score_gradient[row, entity]
            count = _embed_entity(operands, row, entity, scratch) if weight != 0 else 0
            if count > 0:
                for unit in range(WIDTH):
                    query_gradient[row, unit] += weight * _relu(embedding[unit])
                for unit in range(WIDTH):
                    embedding[unit] = _relu_backward(weight * queries[row, unit], embedding[unit])
                _accumulate_gradient(gradient, scratch, count)
    return gradient, query_gradient
