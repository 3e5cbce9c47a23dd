"""For compiled loops: arrays that hold either float32, or bfloat16 as its 16 bits, and their matrix product.

A recurrence needs one small matmul per time step. oneDNN's call overhead exceeds that matmul's cost, and BLAS, which
compiled code can call, has no bfloat16. So the bfloat16 matmul is emitted here with AVX-512's VDPBF16PS instruction.
"""

from itertools import product
from typing import Any

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (numba's BLAS, which must be loaded before `limit_to_one_thread`)
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import NDArray
from torch import Tensor

MatmulArray = NDArray[Any]

# A tile's sums fill 16 of the 32 vector registers.
TILE_ROWS, _VECTORS, _LANES = 4, 4, 16
_TILE_COLUMNS = _VECTORS * _LANES

f32, u32 = np.float32, np.uint32


def to_matmul_array(tensor: Tensor) -> MatmulArray:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def to_right_factor(matrix: Tensor) -> MatmulArray:
    """Return `matrix` in the layout of `multiply`. In bfloat16, a 32-bit entry packs two consecutive rows."""
    if matrix.dtype == torch.float32:
        return to_matmul_array(matrix.contiguous())
    depth, columns = matrix.shape
    padded = torch.nn.functional.pad(matrix, (0, -columns % _TILE_COLUMNS, 0, depth % 2))
    return padded.unflatten(0, (-1, 2)).mT.contiguous().view(torch.uint32)[..., 0].numpy()


def widen(value: Any) -> Any:
    """Convert `value`, a `MatmulArray` entry, to float32. Like `narrow` and `multiply`, it is numba-only."""


def narrow(value: Any, like: MatmulArray) -> Any:
    """Convert the float32 `value` to the element type of `like`."""


def multiply(left: MatmulArray, start: int, size: int, right: MatmulArray, out: NDArray[np.float32]) -> None:
    """out[:size] = left[start : start + size] @ right. `left` and `out` need TILE_ROWS finite padding rows."""


@overload(widen, strict=False)
def _widen(value: Any) -> Any:
    if value == numba.float32:
        return lambda value: value
    return lambda value: u32(u32(value) << u32(16)).view(f32)


@overload(narrow, strict=False)
def _narrow(value: Any, like: Any) -> Any:
    if like.dtype == numba.float32:
        return lambda value, like: value
    return lambda value, like: np.uint16(u32(f32(value).view(u32) + u32(0x8000)) >> u32(16))


@overload(multiply, strict=False)
def _multiply(left: Any, start: Any, size: Any, right: Any, out: Any) -> Any:
    def multiply_with_blas(left: Any, start: Any, size: Any, right: Any, out: Any) -> None:
        np.dot(left[start : start + size], right, out[:size])

    def multiply_in_tiles(left: Any, start: Any, size: Any, right: Any, out: Any) -> None:
        for row in range(0, size, TILE_ROWS):
            for column in range(0, right.shape[1], _TILE_COLUMNS):
                _multiply_tile(left, start + row, right, column, out, row)

    return multiply_with_blas if left.dtype == numba.float32 else multiply_in_tiles


@intrinsic
def _multiply_tile(typing: Any, left: Any, left_row: Any, right: Any, column: Any, out: Any, out_row: Any) -> Any:
    pair = ir.IntType(32)
    pairs, floats = ir.VectorType(pair, _LANES), ir.VectorType(ir.FloatType(), _LANES)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, left_row, _, column, _, out_row = arguments
        left, right, out = (
            context.make_array(signature.args[index])(context, builder, arguments[index]) for index in (0, 2, 4)
        )
        dot_type = ir.FunctionType(floats, [floats, pairs, pairs])
        dot = cgutils.get_or_insert_function(builder.module, dot_type, "llvm.x86.avx512bf16.dpbf16ps.512")

        def add_offset(index: Any, offset: int) -> Any:
            return builder.add(index, index.type(offset))

        def get_pointer(array: Any, row: Any, column: Any, element_type: Any) -> Any:
            index = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
            return builder.bitcast(builder.gep(array.data, [index]), element_type.as_pointer())

        cells = list(product(range(TILE_ROWS), range(_VECTORS)))
        sums = {cell: cgutils.alloca_once_value(builder, floats(None)) for cell in cells}
        columns = [add_offset(column, vector * _LANES) for vector in range(_VECTORS)]
        with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as loop:
            rights = [
                builder.load(get_pointer(right, loop.index, column_index, pairs), align=4) for column_index in columns
            ]
            for row, vector in cells:
                left_pair = builder.load(
                    get_pointer(left, add_offset(left_row, row), builder.add(loop.index, loop.index), pair), align=2
                )
                broadcast = builder.shuffle_vector(
                    builder.insert_element(pairs(None), left_pair, pair(0)), pairs(None), pairs(None)
                )
                total = sums[row, vector]
                builder.store(builder.call(dot, [builder.load(total), broadcast, rights[vector]]), total)
        for row, vector in cells:
            target = get_pointer(out, add_offset(out_row, row), columns[vector], floats)
            builder.store(builder.load(sums[row, vector]), target, align=4)

    return numba.void(left, numba.intp, right, numba.intp, out, numba.intp), generate_code
