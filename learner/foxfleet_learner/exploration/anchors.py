"""Adding the agents' positions to the count keys. Actors cannot, because they do not know the features' ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from foxfleet_core.exploration.formations import Resolution, hash_cells
from foxfleet_learner.exploration.count_table import Keys

_MIN_RANGE = 1e-30


class AnchorGrid(nn.Module):
    """Divides each coordinate's range into cells, from the first position seen, so that cells are independent of units.

    A range is rounded up to a power of two. When that changes, every key changes, and the counts start again.
    """

    def __init__(self, resolutions: Sequence[Resolution], baseline_bins: list[int], *, is_joint: bool) -> None:
        """Each of `baseline_bins` is a baseline key's number of cells for each coordinate."""
        super().__init__()
        self._resolutions, self._baseline_bins, self._is_joint = resolutions, baseline_bins, is_joint
        self._origin_and_bounds = np.zeros((3, 0))

    def observe(self, positions: NDArray[np.float32]) -> None:
        """Widen the ranges to cover `positions` [rows, agents, coordinates]."""
        if not self._origin_and_bounds.size:
            self._origin_and_bounds = np.tile(positions[0, 0].astype(np.float64), (3, 1))
        _, minimum, maximum = self._origin_and_bounds
        np.minimum(minimum, positions.min(axis=(0, 1)), out=minimum)
        np.maximum(maximum, positions.max(axis=(0, 1)), out=maximum)

    def anchor_keys(self, keys: Keys, positions: NDArray[np.float32]) -> Keys:
        """Return the formations' `keys` [rows, levels] with their anchors, then the baseline's keys."""
        if not self._origin_and_bounds.size:
            self.observe(positions)
        origin, minimum, maximum = self._origin_and_bounds
        # The tolerance keeps a range of exactly a power of two from depending on rounding error.
        exponents = np.ceil(np.log2(np.maximum(maximum - minimum, _MIN_RANGE)) - 1e-3)
        scaled, grid_key = (positions - origin) * 2**-exponents, hash_cells(exponents.astype(np.int64)[None], 0)

        def hash_grid(values: NDArray[np.float64], bins: int, tags: int | NDArray[np.int64]) -> Keys:
            return _mix_bits(hash_cells(np.floor(values * bins + 0.5).astype(np.int64), tags) + grid_key)

        team_mean = scaled.mean(axis=1, keepdims=True)
        # The sum makes a key independent of which agent is in which cell.
        columns: list[NDArray[Any]] = [
            keys[:, level, None]
            + hash_grid(team_mean if resolution.whole_team else scaled, resolution.anchor_bins, 0).sum(1, keepdims=True)
            for level, resolution in enumerate(self._resolutions)
        ]
        groups = scaled.reshape(len(scaled), 1, -1) if self._is_joint else scaled
        columns += [hash_grid(groups, bins, bins + 256 * np.arange(groups.shape[1])) for bins in self._baseline_bins]
        return np.hstack(columns)

    def get_extra_state(self) -> list[list[float]]:
        return self._origin_and_bounds.tolist()

    def set_extra_state(self, state: Any) -> None:
        self._origin_and_bounds = np.array(state, np.float64)


def _mix_bits(keys: Keys) -> Keys:
    """`hash_cells` is linear, so without this a step in one key's cells could cancel a step in another's."""
    return (keys ^ (keys >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
