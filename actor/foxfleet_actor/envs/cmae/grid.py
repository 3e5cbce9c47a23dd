"""What the three tasks share: two agents on a square grid, stepped by table lookups.

A cell is `y * size + x`, with y pointing down. A layout is the index of one arrangement of the movable obstacles: which
doors are open, or where the box is.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from foxfleet_actor.envs.base import Step, View
from foxfleet_core.config.settings import Settings
from foxfleet_core.spec import MAX_EPISODE_STEPS, EnvSpec

Point = tuple[int, int]
"""(x, y)."""
Indices = NDArray[np.intp]

MOVES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])  # up, down, left, right


class GridSettings(Settings):
    episode_limit: int = Field(300, ge=1, le=MAX_EPISODE_STEPS)
    """Steps after which the episode is truncated."""


def list_points(size: int) -> Indices:
    """Return the (x, y) of each cell of a grid of `size` by `size`, shape [cells, 2]."""
    return np.column_stack(np.divmod(np.arange(size * size), size)[::-1])


def compute_destinations(size: int) -> Indices:
    """Return the cell that each move leads to on an empty grid, shape [cells, moves]."""
    destinations: Indices = (list_points(size)[:, None] + MOVES).clip(0, size - 1) @ (1, size)
    return destinations


class TwoAgentGrid:
    """An agent observes its own position, then the other agent's, then the layout's features. Success pays 1."""

    def __init__(
        self,
        num_envs: int,
        settings: GridSettings,
        *,
        size: int,
        starts: Sequence[Point],
        initial_layout: int,
        blocked: NDArray[np.bool_],
        layout_features: NDArray[np.floating],
    ) -> None:
        """`blocked` has shape [layouts, cells], and `layout_features` has shape [layouts, features]."""
        self.size, self.points = size, list_points(size)
        feature_count = 4 + layout_features.shape[1]
        self.spec = EnvSpec(
            agents=2,
            observation_size=feature_count,
            state_size=feature_count,
            actions=len(MOVES),
            episode_limit=settings.episode_limit,
        )
        destinations = compute_destinations(size)
        self._destinations = np.where(blocked[:, destinations], np.arange(size * size)[:, None], destinations)
        self._cell_features = (self.points / (size - 1)).astype(np.float32)
        self._layout_features = layout_features.astype(np.float32)
        self._initial_cells, self._initial_layout = np.array(starts) @ (1, size), initial_layout
        self.cells = np.tile(self._initial_cells, (num_envs, 1))
        self.layouts = np.full(num_envs, initial_layout)
        self._step_counts = np.zeros(num_envs, np.intp)
        self._available = np.ones((num_envs, 2, len(MOVES)), bool)

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        self.cells[env_mask], self.layouts[env_mask] = self._initial_cells, self._initial_layout
        self._step_counts[env_mask] = 0
        return self._build_view()

    def step(self, actions: NDArray[np.int64]) -> Step:
        won = self._apply_actions(actions)
        self._step_counts += 1
        truncated = (self._step_counts >= self.spec.episode_limit) & ~won
        return Step(self._build_view(), won.astype(np.float32), won, truncated, won.astype(np.int8))

    def close(self) -> None:
        pass

    def _apply_actions(self, actions: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Update `cells` and `layouts` with `actions` [num_envs, 2], and return which envs have succeeded."""
        raise NotImplementedError

    def _move_agents(self, actions: NDArray[np.int64]) -> None:
        self.cells = self._destinations[self.layouts[:, None], self.cells, actions]

    def _build_view(self) -> View:
        observations = np.empty((len(self.cells), 2, self.spec.observation_size), np.float32)
        positions = self._cell_features.take(self.cells, axis=0)
        observations[..., :2], observations[..., 2:4] = positions, positions[:, ::-1]
        observations[..., 4:] = self._layout_features.take(self.layouts, axis=0)[:, None]
        return View(observations, observations[:, 0].copy(), self._available)
