"""The single-environment interface, and the adapter that combines several such envs into a `BatchedEnv`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.base import LOST, NO_OUTCOME, WON, Step, View
from foxfleet_actor.envs.checker import call_render
from foxfleet_actor.envs.info import extract_numbers, stack_numbers
from foxfleet_core.spec import EnvSpec


class TimeStep(NamedTuple):
    """The result of one env's reset or step. The arrays are those of a `View` without the env axis."""

    observations: NDArray[Any]
    state: NDArray[Any]
    available: NDArray[np.bool_]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    won: bool | None = None
    """None if the env reports no outcome."""
    infos: Collection[Any] = ()
    """The env's `info` dictionaries: one, or one for each agent."""


PendingStep = Callable[[], TimeStep | None]
"""Blocks until a step completes, and returns its result, or None if the env crashed."""


class SingleEnv(Protocol):
    """One env. Each call is split into a request and a wait, so that envs in subprocesses run concurrently."""

    spec: EnvSpec
    agent_names: Sequence[str]

    def begin_reset(self) -> Callable[[], TimeStep]: ...

    def begin_step(self, actions: NDArray[np.int64]) -> PendingStep: ...

    def close(self) -> None: ...


def derive_env_seeds(seed: int, num_envs: int) -> list[int]:
    """Return `num_envs` seeds below 2**31, independent of those derived from adjacent values of `seed`."""
    return [int(word) >> 1 for word in np.random.SeedSequence(seed).generate_state(num_envs)]


class VectorEnv:
    """A `BatchedEnv` over `envs`, which share one spec. An episode that reaches `spec.episode_limit` is truncated."""

    def __init__(self, envs: Sequence[SingleEnv]) -> None:
        self._envs = envs
        self.spec = spec = envs[0].spec
        self.agent_names = envs[0].agent_names
        self._view = View(
            np.zeros((len(envs), spec.agents, spec.observation_size), spec.dtype),
            np.zeros((len(envs), spec.state_size), spec.dtype),
            np.ones((len(envs), spec.agents, spec.actions), bool),
        )
        self._episode_lengths = [0] * len(envs)
        # Many envs report the outcome only on a win. After the first report, a missing outcome is a loss.
        self._default_outcome = NO_OUTCOME

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        pending = [(index, self._envs[index].begin_reset()) for index in np.flatnonzero(env_mask).tolist()]
        for index, wait in pending:
            self._update_view(index, wait())
            self._episode_lengths[index] = 0
        return self._view

    def step(self, actions: NDArray[np.int64]) -> Step:
        pending = [env.begin_step(joint_action) for env, joint_action in zip(self._envs, actions, strict=True)]
        reward, outcome = np.zeros(len(pending), np.float32), np.full(len(pending), NO_OUTCOME, np.int8)
        terminated, truncated, crashed = np.zeros((3, len(pending)), bool)
        numbers_by_env = {}
        for index, wait in enumerate(pending):
            time_step = wait()
            if time_step is None:
                crashed[index] = True
                continue
            self._update_view(index, time_step)
            self._episode_lengths[index] += 1
            reward[index] = time_step.reward
            terminated[index] = time_step.terminated
            at_limit = time_step.truncated or self._episode_lengths[index] >= self.spec.episode_limit
            truncated[index] = at_limit and not time_step.terminated
            if time_step.won is not None:
                self._default_outcome = LOST
            outcome[index] = WON if time_step.won else self._default_outcome
            if time_step.terminated or at_limit:
                numbers_by_env[index] = extract_numbers(time_step.infos)
                # Envs often mask every action at the final step.
                self._view.available[index, ~time_step.available.any(-1), 0] = True
        info = stack_numbers(numbers_by_env, len(pending)) or None
        return Step(self._view, reward, terminated, truncated, outcome, crashed, info)

    def render(self, env_index: int) -> Any:
        return call_render(self._envs[env_index])

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _update_view(self, index: int, time_step: TimeStep) -> None:
        self._view.observations[index] = time_step.observations
        self._view.state[index] = time_step.state
        self._view.available[index] = time_step.available
