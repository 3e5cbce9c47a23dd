"""One SMAX battle as two pure functions, `reset` and `step`, for `jax.vmap`."""

import contextlib
import io
import sys
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from foxfleet_actor.envs.smax.observations import compute_observations
from foxfleet_actor.envs.smax.settings import SmaxSettings
from foxfleet_core.spec import EntityGroup, EnvSpec

# On import, JaxMARL resets stdout and stderr to the interpreter's original streams, and prints.
with (
    patch.multiple(sys, stderr=sys.stderr, __stdout__=io.StringIO()),
    contextlib.redirect_stdout(sys.__stdout__),
):
    from jaxmarl.environments import smax

MARINE, ZEALOT = 0, 3


class BattleState(NamedTuple):
    """The simulator's state at one step, with the observations, global state and action masks derived from it."""

    world: Any
    """JaxMARL's state as one float32 vector: one transfer a step, and a reset is the copy of a row."""
    observations: Any
    state: Any
    available: Any


def make_jaxmarl_env(map_name: str, settings: SmaxSettings) -> Any:
    if map_name == "2m_vs_1z":
        scenario = smax.Scenario(jnp.array([MARINE, MARINE, ZEALOT], jnp.uint8), 2, 1, False, False)
    else:
        scenario = smax.map_name_to_scenario(map_name)
    return smax.HeuristicEnemySMAX(
        scenario=scenario,
        see_enemy_actions=settings.see_enemy_actions,
        walls_cause_death=settings.walls_cause_death,
        attack_mode=settings.attack_mode,
    )


def _list_entity_groups(env: Any) -> tuple[EntityGroup, ...]:
    """An observation lists the other allies, then the enemies in the order of the attack actions, then the agent."""
    size, ally_count = len(env.unit_features), env.num_allies - 1
    allies = EntityGroup(start=0, count=ally_count, size=size)
    enemies = EntityGroup(
        start=ally_count * size, count=env.num_enemies, size=size, first_action=env.num_movement_actions
    )
    return allies, enemies


class Battle:
    def __init__(self, map_name: str, settings: SmaxSettings) -> None:
        self._env = env = make_jaxmarl_env(map_name, settings)
        env._env.get_obs_unit_list = partial(compute_observations, env._env)
        self._settings = settings
        _, example = jax.eval_shape(env.reset, jax.ShapeDtypeStruct((2,), np.uint32))
        self._leaves, self._structure = jax.tree.flatten(example)
        self.world_size = sum(leaf.size for leaf in self._leaves)
        self.spec = EnvSpec(
            agents=env.num_allies,
            observation_size=env.obs_size,
            state_size=env.state_size,
            actions=env.num_ally_actions,
            episode_limit=env.max_steps + 1,  # JaxMARL tests its limit before it counts the step.
            dtype="float16",
            version=f"jaxmarl {version('jaxmarl')}",
            entities=_list_entity_groups(env),
        )

    def reset(self, key: Any) -> BattleState:
        return self._pack_state(*self._env.reset(key))

    def step(self, key: Any, world: Any, actions: Any) -> tuple[BattleState, Any]:
        """Apply `actions` to the packed state `world`. Return the next state and [reward, terminated, won]."""
        env, allies = self._env, self.spec.agents
        previous_state = self.unpack_state(world)
        # JaxMARL's `step` would reset automatically and discard the final observation.
        observations, next_state, rewards, dones, _ = env.step_env(
            key, previous_state, dict(zip(env.agents, actions, strict=True))
        )
        alive = next_state.state.unit_alive
        died = previous_state.state.unit_alive & ~alive
        won = alive[:allies].any() & ~alive[allies:].any()  # A draw, with both teams dead, is not a win.
        reward = self._settings.compute_team_reward(
            dense=rewards[env.agents[0]],
            enemies_killed=died[allies:].sum(),
            allies_lost=died[:allies].sum(),
            won=won,
            enemies=env.num_enemies,
            enemy_hit_points=env.unit_type_health[next_state.state.unit_types[allies:]].sum(),
        )
        return self._pack_state(observations, next_state), jnp.array([reward, dones["__all__"], won], jnp.float32)

    def unpack_state(self, world: Any) -> Any:
        """Return JaxMARL's state from the vector `world`. Its integers are small, so they are exact in float32."""
        parts = jnp.split(world, np.cumsum([leaf.size for leaf in self._leaves[:-1]]))
        return self._structure.unflatten(
            part.reshape(leaf.shape).astype(leaf.dtype) for part, leaf in zip(parts, self._leaves, strict=True)
        )

    def _pack_state(self, observations: Any, battle: Any) -> BattleState:
        env = self._env
        available = env.get_avail_actions(battle)
        state = (
            env.get_world_state(self._scale_state(battle))
            if self._settings.scale_state
            else observations["world_state"]
        )
        return BattleState(
            world=jnp.concatenate([leaf.ravel().astype(jnp.float32) for leaf in jax.tree.leaves(battle)]),
            observations=jnp.stack([observations[agent] for agent in env.agents]).astype(jnp.float16),
            state=state.astype(jnp.float16),
            available=jnp.stack([available[agent] for agent in env.agents]).astype(bool),
        )

    def _scale_state(self, battle: Any) -> Any:
        env, units = self._env, battle.state
        cooldowns = units.unit_weapon_cooldowns / env.unit_type_weapon_cooldowns[units.unit_types]
        positions = units.unit_positions / np.array([env.map_width, env.map_height], np.float32)
        return battle.replace(state=units.replace(unit_positions=positions, unit_weapon_cooldowns=cooldowns.clip(0, 1)))
