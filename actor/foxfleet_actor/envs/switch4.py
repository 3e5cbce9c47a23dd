"""Switch4: four agents cross to the opposite corners through a corridor one cell wide.

. 0 # # # 1 .
. . . . . . .
. 2 # # # 3 .
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from foxfleet_actor.envs.base import Step, View
from foxfleet_core.config.settings import Settings, validate_settings
from foxfleet_core.spec import EnvSpec

ROWS, COLUMNS = 3, 7
STARTS = np.ravel_multi_index(([0, 0, 2, 2], [1, 5, 1, 5]), (ROWS, COLUMNS))
GOALS = np.ravel_multi_index(([0, 0, 2, 2], [6, 0, 6, 0]), (ROWS, COLUMNS))
MOVES = ((1, 0), (0, -1), (-1, 0), (0, 1), (0, 0))  # down, left, up, right, stay
STEP_REWARD, ARRIVAL_REWARD = -0.1, 5.0


def is_open(row: int, column: int) -> bool:
    return 0 <= row < ROWS and 0 <= column < COLUMNS and (row == 1 or column in (0, 1, 5, 6))


def _compute_destination(cell: int, move: tuple[int, int]) -> int:
    row, column = cell // COLUMNS + move[0], cell % COLUMNS + move[1]
    return row * COLUMNS + column if is_open(row, column) else cell


_CELLS = range(ROWS * COLUMNS)
_DESTINATIONS = np.array([[_compute_destination(cell, move) for move in MOVES] for cell in _CELLS])
_OBSERVATIONS = np.array([(cell // COLUMNS / 2, round(cell % COLUMNS / 6, 2)) for cell in _CELLS], np.float32)


class Switch4Settings(Settings):
    episode_limit: int = Field(50, ge=1, le=100_000)
    """Steps after which the episode ends. This is a termination, so the state includes the step count."""


class Switch4:
    """Each agent observes only its position. Rewards are summed over agents. A win is all four at their goals."""

    def __init__(self, num_envs: int, settings: Switch4Settings) -> None:
        self.spec = EnvSpec(
            agents=4, observation_size=2, state_size=9, actions=len(MOVES), episode_limit=settings.episode_limit
        )
        self.cells = np.tile(STARTS, (num_envs, 1))
        self._step_count = np.zeros(num_envs, int)

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        self.cells[env_mask], self._step_count[env_mask] = STARTS, 0
        return self._build_view()

    def step(self, actions: NDArray[np.int64]) -> Step:
        cells, active = self.cells, self.cells != GOALS
        destinations = _DESTINATIONS[cells, actions]
        for agent in range(4):
            can_move = active[:, agent] & (cells != destinations[:, agent, None]).all(axis=1)
            cells[can_move, agent] = destinations[can_move, agent]
        self._step_count += 1
        at_goal = cells == GOALS
        reward = (active * np.where(at_goal, ARRIVAL_REWARD, STEP_REWARD)).sum(axis=1, dtype=np.float32)
        won = at_goal.all(axis=1)
        terminated = won | (self._step_count >= self.spec.episode_limit)
        return Step(self._build_view(), reward, terminated, np.zeros_like(won), won.astype(np.int8))

    def close(self) -> None:
        pass

    def _build_view(self) -> View:
        observations = _OBSERVATIONS[self.cells]
        state = np.c_[observations.reshape(len(observations), -1), self._step_count / self.spec.episode_limit].astype(
            np.float32
        )
        return View(observations, state, np.ones((len(observations), 4, len(MOVES)), bool))


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> Switch4:
    return Switch4(num_envs, validate_settings(Switch4Settings, args, prefix="env_args."))
