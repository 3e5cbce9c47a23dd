"""A batch of SMAX battles, stepped by one compiled call and reset by copying rows."""

from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.base import LOST, WON, Step, View
from foxfleet_actor.envs.smax.battle import Battle, BattleState
from foxfleet_actor.envs.smax.settings import SmaxSettings
from foxfleet_actor.envs.smax.xla import compile_function
from foxfleet_core.spec import EnvSpec


class _CompiledBattle(NamedTuple):
    spec: EnvSpec
    reset: Any
    step: Any


@cache  # An actor's training and evaluation batches differ only in their seeds.
def _compile_battle(map_name: str, num_envs: int, settings: SmaxSettings) -> _CompiledBattle:
    battle = Battle(map_name, settings)
    keys = np.zeros((num_envs, 2), np.uint32)
    worlds = np.zeros((num_envs, battle.world_size), np.float32)
    actions = np.zeros((num_envs, battle.spec.agents), np.int32)
    return _CompiledBattle(
        battle.spec,
        compile_function(jax.vmap(battle.reset), keys),
        compile_function(jax.vmap(battle.step), keys, worlds, actions),
    )


class SmaxBatch:
    """The time limit terminates an episode, as in JaxMARL's own training."""

    def __init__(self, map_name: str, num_envs: int, seed: int, settings: SmaxSettings) -> None:
        self.spec, self._reset_batch, self._step_batch = _compile_battle(map_name, num_envs, settings)
        self._num_envs = num_envs
        self._generator = np.random.default_rng(seed)
        self._next_initial_index = 0
        self._sample_initial_states()
        self._current = BattleState(*(np.zeros_like(array) for array in self._initial_states))

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        rows = np.flatnonzero(env_mask)
        if len(rows):
            if self._next_initial_index + len(rows) > self._num_envs:
                self._sample_initial_states()
            initial_rows = slice(self._next_initial_index, self._next_initial_index + len(rows))
            self._next_initial_index = initial_rows.stop
            self._current = BattleState(*(array.copy() for array in self._current))  # JAX's arrays are read-only.
            for array, initial_array in zip(self._current, self._initial_states, strict=True):
                array[rows] = initial_array[initial_rows]
        return self._build_view()

    def step(self, actions: NDArray[np.int64]) -> Step:
        battle_state, result = self._step_batch(self._generate_keys(), self._current.world, actions.astype(np.int32))
        self._current = BattleState(*map(np.asarray, battle_state))
        reward, terminated, won = np.asarray(result).T
        outcome = np.where(won, WON, LOST).astype(np.int8)
        return Step(self._build_view(), reward.copy(), terminated.astype(bool), np.zeros(self._num_envs, bool), outcome)

    def close(self) -> None:
        """There is nothing to release."""

    def _sample_initial_states(self) -> None:
        """Sample a batch of initial states in advance, since some env resets on most steps. Each is used once."""
        self._initial_states = BattleState(*map(np.asarray, self._reset_batch(self._generate_keys())))
        self._next_initial_index = 0

    def _generate_keys(self) -> NDArray[np.uint32]:
        return self._generator.bit_generator.random_raw(self._num_envs).view(np.uint32).reshape(-1, 2)

    def _build_view(self) -> View:
        return View(self._current.observations, self._current.state, self._current.available)
