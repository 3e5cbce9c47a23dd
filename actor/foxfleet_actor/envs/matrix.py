"""A one-step cooperative matrix game. By default it is the three-agent game of the QSCAN paper's table 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from foxfleet_actor.envs.base import Step, View
from foxfleet_core.config.settings import Settings, validate_settings
from foxfleet_core.spec import EnvSpec


class MatrixSettings(Settings):
    payoff: list[Any] = Field(default=[[[0, 0], [23, 12]], [[17, 20], [0, 17]]])
    """Nested lists, with one level for each agent."""
    noise: float = Field(0.0, ge=0)
    """Standard deviation of Gaussian noise on the reward."""

    @field_validator("payoff")
    @classmethod
    def _validate_payoff(cls, payoff: list[Any]) -> list[Any]:
        try:
            table = np.array(payoff, np.float32)
        except ValueError, TypeError:
            raise ValueError("must be nested lists of numbers, with rows of equal length") from None
        if table.size == 0 or not np.isfinite(table).all():
            raise ValueError("must hold finite numbers")
        return payoff


class MatrixGame:
    """A win is a joint action with the highest payoff."""

    def __init__(self, num_envs: int, seed: int, settings: MatrixSettings) -> None:
        self._payoff, self._noise = np.array(settings.payoff, np.float32), settings.noise
        self._rng = np.random.default_rng(seed)
        agents, actions = self._payoff.ndim, max(self._payoff.shape)
        self.spec = EnvSpec(
            agents=agents, observation_size=1, state_size=1, actions=actions, episode_limit=1, dtype="uint8"
        )
        available = np.arange(actions) < np.array(self._payoff.shape)[:, None]
        self._view = View(
            np.ones((num_envs, agents, 1), np.uint8),
            np.ones((num_envs, 1), np.uint8),
            np.tile(available, (num_envs, 1, 1)),
        )

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        return self._view

    def step(self, actions: NDArray[np.int64]) -> Step:
        payoff = self._payoff[tuple(actions.T)]
        reward = payoff + self._noise * self._rng.standard_normal(len(payoff), np.float32)
        terminated = np.ones(len(payoff), bool)
        return Step(self._view, reward, terminated, ~terminated, (payoff == self._payoff.max()).astype(np.int8))

    def close(self) -> None:
        pass


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> MatrixGame:
    return MatrixGame(num_envs, seed, validate_settings(MatrixSettings, args, prefix="env_args."))
