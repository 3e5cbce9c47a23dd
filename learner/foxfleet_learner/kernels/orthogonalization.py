"""Muon's Newton-Schulz iteration, which moves a matrix's singular values towards 1."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

# torch.optim.Muon's. Each iteration maps a singular value s to a s + b s^3 + c s^5.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_MIN_NORM = 1e-12


def orthogonalize_matrices(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return each of `matrices` with its singular values near 1, except those below about 0.2% of its norm.

    The iteration runs on the Gram matrix of the shorter side. So the longer side is in only two products, and all
    matrices with the same shorter side are one batch.
    """
    wide_matrices = [matrix if _is_wide(matrix) else matrix.T for matrix in matrices]
    results = [matrix / torch.linalg.vector_norm(matrix).clamp_(min=_MIN_NORM) for matrix in wide_matrices]
    indices_by_size = defaultdict[int, list[int]](list)
    for index, matrix in enumerate(results):
        indices_by_size[len(matrix)].append(index)
    for indices in indices_by_size.values():
        factors = _compute_left_factors(torch.stack([results[index] @ results[index].T for index in indices]))
        for index, factor in zip(indices, factors, strict=True):
            results[index] = factor @ results[index]
    return [result if _is_wide(matrix) else result.T for matrix, result in zip(matrices, results, strict=True)]


def _is_wide(matrix: Tensor) -> bool:
    return matrix.shape[0] <= matrix.shape[1]


def _compute_left_factors(grams: Tensor) -> Tensor:
    """Return the products [matrices, size, size] of the iterations' polynomials in `grams`, which are X X^T."""
    factors = polynomial = _evaluate_polynomial(grams)
    for _ in range(_ITERATIONS - 1):
        grams = polynomial @ grams @ polynomial.mT
        polynomial = _evaluate_polynomial(grams)
        factors = polynomial @ factors
    return factors


def _evaluate_polynomial(grams: Tensor) -> Tensor:
    constant, linear, quadratic = _COEFFICIENTS
    polynomial = torch.baddbmm(grams, grams, grams, beta=linear, alpha=quadratic)
    polynomial.diagonal(dim1=1, dim2=2).add_(constant)
    return polynomial
