"""Predator-prey from Deep Coordination Graphs: a catch takes two predators, and a solo attempt is penalized."""

from collections.abc import Mapping
from typing import Any, Self

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from foxfleet_actor.envs.base import Step, View
from foxfleet_core.config.settings import Settings, validate_settings
from foxfleet_core.spec import EnvSpec

STAY, CATCH = 4, 5  # after the four moves: down, left, up, right
CATCH_REWARD = 10.0
# A cell holds a predator's index, or one of these.
EMPTY, PREY, WALL = -1, -2, -3
REMOVED = -1


class PredatorPreySettings(Settings):
    predators: int = Field(6, ge=2, le=255)
    prey: int = Field(6, ge=1)
    size: int = Field(10, ge=2, le=100)
    """The side of the grid."""
    sight: int = Field(2, ge=1, le=20)
    """A predator observes this many cells in each direction."""
    punishment: float = Field(2.0, ge=0)
    """The penalty for a solo catch attempt."""
    episode_limit: int = Field(200, ge=1, le=100_000)
    """Steps after which the episode is truncated."""

    @model_validator(mode="after")
    def _validate_capacity(self) -> Self:
        if self.predators + self.prey > self.size**2:
            raise ValueError(f"{self.predators} predators and {self.prey} prey do not fit a grid of side {self.size}")
        return self


class PredatorPrey:
    """Observations are a predator plane, then a prey plane. A win is every possible pair having caught a prey."""

    def __init__(self, num_envs: int, seed: int, settings: PredatorPreySettings) -> None:
        self._settings, self._rng = settings, np.random.default_rng(seed)
        size, sight = settings.size, settings.sight
        self.size = size
        self.spec = EnvSpec(
            agents=settings.predators,
            observation_size=2 * (2 * sight + 1) ** 2,
            state_size=2 * size**2,
            actions=CATCH + 1,
            episode_limit=settings.episode_limit,
            dtype="uint8",
        )
        # Grids are flattened and padded with `sight` wall cells, so a move or a window is a set of offsets.
        side, span = size + 2 * sight, np.arange(-sight, sight + 1)
        self._moves = np.array([side, -1, -side, 1])
        self._window = (side * span[:, None] + span).ravel()
        self._interior_cells = (side * np.arange(sight, sight + size)[:, None] + np.arange(sight, sight + size)).ravel()
        self.grids = np.full((num_envs, side**2), WALL, np.int16)
        self.predators = np.full((num_envs, settings.predators), REMOVED)
        self.prey = np.full((num_envs, settings.prey), REMOVED)
        self._step_count = np.zeros(num_envs, int)

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        predators = self._settings.predators
        for env_index in np.flatnonzero(env_mask):
            cells = self._rng.choice(self._interior_cells, predators + self._settings.prey, replace=False)
            self.predators[env_index], self.prey[env_index] = cells[:predators], cells[predators:]
            self.grids[env_index, self._interior_cells] = EMPTY
            self.grids[env_index, self.predators[env_index]] = np.arange(predators)
            self.grids[env_index, self.prey[env_index]] = PREY
        self._step_count[env_mask] = 0
        return self._build_view()

    def step(self, actions: NDArray[np.int64]) -> Step:
        rng, settings = self._rng, self._settings
        orders = (rng.random(team.shape).argsort(axis=1) for team in (self.predators, self.prey))
        move_samples = rng.random(self.prey.shape)
        reward = np.zeros(len(actions), np.float32)
        _step_grids(
            self.grids,
            self.predators,
            self.prey,
            actions,
            *orders,
            move_samples,
            self._moves,
            settings.punishment,
            reward,
        )
        self._step_count += 1
        terminated = (self.predators == REMOVED).all(axis=1) | (self.prey == REMOVED).all(axis=1)
        won = (self.prey == REMOVED).sum(axis=1) == min(settings.predators // 2, settings.prey)
        truncated = ~terminated & (self._step_count >= settings.episode_limit)
        return Step(self._build_view(), reward, terminated, truncated, won.astype(np.int8))

    def close(self) -> None:
        pass

    def locate(self, cells: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the column and row [count, 2] of `cells`, taken from `predators` or `prey`; NaN where REMOVED."""
        sight = self._settings.sight
        rows, columns = np.divmod(cells, self.size + 2 * sight)
        return np.where(cells[:, None] == REMOVED, np.nan, np.column_stack([columns, rows]) - sight)

    def _build_view(self) -> View:
        present = (self.predators != REMOVED)[..., None]
        env_indices = np.arange(len(self.grids))[:, None, None]
        cells = np.where(present, self.predators[..., None], self._interior_cells[0])
        neighbors = self.grids[env_indices, cells + self._moves]
        available = np.ones((*self.predators.shape, CATCH + 1), bool)
        available[..., :STAY] = present & (neighbors != WALL)
        available[..., CATCH] = (present & (neighbors == PREY)).any(axis=-1)
        return View(
            _encode_planes(self.grids[env_indices, cells + self._window]) * present,
            _encode_planes(self.grids[:, self._interior_cells]),
            available,
        )


def _encode_planes(cells: NDArray[np.int16]) -> NDArray[np.uint8]:
    return np.concatenate([cells >= 0, cells == PREY], axis=-1).astype(np.uint8)


@numba.njit(cache=True)
def _step_grids(
    grids: NDArray[np.int16],
    predators: NDArray[np.int64],
    prey: NDArray[np.int64],
    actions: NDArray[np.int64],
    predator_order: NDArray[np.intp],
    prey_order: NDArray[np.intp],
    move_samples: NDArray[np.float64],
    moves: NDArray[np.int64],
    punishment: float,
    reward: NDArray[np.float32],
) -> None:
    """Update `grids`, `predators`, `prey` and `reward` in place. Moves are sequential, so this is not vectorized."""
    for env_index in range(len(grids)):
        grid = grids[env_index]
        for agent in predator_order[env_index]:
            cell, action = predators[env_index, agent], actions[env_index, agent]
            if cell != REMOVED and action < STAY and grid[cell + moves[action]] == EMPTY:
                grid[cell], grid[cell + moves[action]] = EMPTY, agent
                predators[env_index, agent] = cell + moves[action]
        for prey_index in prey_order[env_index]:
            cell = prey[env_index, prey_index]
            if cell == REMOVED:
                continue
            catcher_count = free_count = 0
            for move in moves:
                catcher_count += grid[cell + move] >= 0 and actions[env_index, grid[cell + move]] == CATCH
                free_count += grid[cell + move] == EMPTY
            if catcher_count >= 2:
                reward[env_index] += CATCH_REWARD
                grid[cell], prey[env_index, prey_index] = EMPTY, REMOVED
                for move in moves:
                    agent = grid[cell + move]
                    if agent >= 0 and actions[env_index, agent] == CATCH:
                        grid[cell + move], predators[env_index, agent] = EMPTY, REMOVED
                continue
            reward[env_index] -= punishment * catcher_count
            skip = int(move_samples[env_index, prey_index] * free_count)
            for move in moves:
                if grid[cell + move] == EMPTY:
                    if skip == 0:
                        grid[cell], grid[cell + move], prey[env_index, prey_index] = EMPTY, PREY, cell + move
                        break
                    skip -= 1


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> PredatorPrey:
    return PredatorPrey(num_envs, seed, validate_settings(PredatorPreySettings, args, prefix="env_args."))
