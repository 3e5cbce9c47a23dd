"""Sampling in proportion to priority, in time logarithmic in the buffer's size."""

import numpy as np
from numpy.typing import NDArray

# A wide tree has few levels, and each level costs a few numpy calls whatever the number of samples.
_FANOUT = 32


class SumTree:
    """Non-negative weights at positions 0 to `capacity`, all 0 at first. Each node is the sum of its children."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[NDArray[np.float64]] = []
        """From the leaves up, each as [nodes of the level above, _FANOUT]."""
        while not self._levels or capacity > 1:
            capacity = -(-capacity // _FANOUT)
            self._levels.append(np.zeros((capacity, _FANOUT)))
        self.total = 0.0

    def set_weights(self, positions: NDArray[np.intp], weights: NDArray[np.float64] | float) -> None:
        """Set the weights at `positions`. Sums are recomputed, not adjusted, so rounding errors do not accumulate."""
        for level in self._levels:
            level.ravel()[positions] = weights
            positions = positions // _FANOUT
            if len(positions) > len(level):
                positions = np.unique(positions)
            weights = level[positions].sum(axis=1)
        self.total = float(self._levels[-1].sum())

    def find_positions(self, fractions: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the first position at which the cumulative weight exceeds each of `fractions` of the total.

        Rounding can move a result past the last nonzero weight, so the caller clips it.
        """
        rows = np.arange(len(fractions))
        positions, remainders = np.zeros(len(fractions), np.intp), fractions * self.total
        sums = np.zeros((len(fractions), _FANOUT))
        for level in reversed(self._levels):
            np.cumsum(level.take(positions, axis=0, mode="clip")[:, :-1], axis=1, out=sums[:, 1:])
            children = (sums[:, 1:] <= remainders[:, None]).sum(axis=1)
            remainders = remainders - sums[rows, children]
            positions = positions * _FANOUT + children
        return positions
