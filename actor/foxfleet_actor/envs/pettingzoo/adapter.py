"""The adapter from a PettingZoo parallel environment to `SingleEnv`, with `possible_agents` as the team."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from math import isfinite
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from foxfleet_actor.envs.checker import EnvContractError, call_render, to_flat_array, to_uint8_array
from foxfleet_actor.envs.pettingzoo.agent_spaces import AgentSpaces
from foxfleet_actor.envs.vector_env import PendingStep, TimeStep
from foxfleet_core.config.settings import Settings, validate_settings
from foxfleet_core.spec import MAX_EPISODE_STEPS, EntityGroup, EnvSpec

DEFAULT_WIN_KEYS = ("won", "battle_won", "is_success")
LIMIT_NAMES = ("max_cycles", "max_steps")


class PettingZooSettings(Settings):
    """Any other key is an argument of `parallel_env`."""

    model_config = ConfigDict(extra="allow")

    team_reward: Literal["sum", "mean"] = "sum"
    """How the agents' rewards are reduced to the team reward."""
    win_key: str | None = None
    """The entry of an agent's info that is true after a victory. By default `won`, `battle_won` or `is_success`."""
    truncate_at: int | None = Field(default=None, ge=1, le=MAX_EPISODE_STEPS)
    """Truncate episodes after this many steps. By default only the environment ends an episode."""
    entity_groups: tuple[EntityGroup, ...] | None = None
    """The layout of the flat observation. By default the unwrapped environment's attribute of this name, if any."""
    detect_images: bool = False
    """Put an observation's image first, with channels last, declare its shape, and store it as uint8 if it is."""


class PettingZooAdapter:
    """An agent that is not in `env.agents` observes zeros and has only action 0, which is not passed to `env`."""

    def __init__(self, env: Any, seed: int, settings: PettingZooSettings) -> None:
        self._env = env = _to_parallel_env(env)
        self._step_count = 0
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._agents = [AgentSpaces(env, key, detect_images=settings.detect_images) for key in env.possible_agents]
        self.agent_names: Sequence[str] = [agent.name for agent in self._agents]
        self._active_agents: set[Any] = set()
        self._won: bool | None = None

        env.reset(seed=seed)  # Only state() gives the state's size reliably, and it requires a reset.
        state = _probe_state(env)
        self._state_shape = None if state is None else np.shape(state)
        observation_size = max((agent.observation_size for agent in self._agents), default=0)
        image_shapes = {agent.image and agent.image.shape for agent in self._agents}
        is_uint8 = all(agent.is_uint8_image for agent in self._agents) and (
            state is None or np.asarray(state).dtype == np.uint8
        )
        declared_groups = getattr(getattr(env, "unwrapped", env), "entity_groups", ())
        fields = {
            "agents": len(self._agents),
            "observation_size": observation_size,
            "state_size": len(self._agents) * observation_size if state is None else np.size(state),
            "actions": max((agent.action_count for agent in self._agents), default=0),
            "episode_limit": settings.truncate_at or _infer_episode_limit(env, settings.model_extra or {}),
            "dtype": "uint8" if is_uint8 else "float32",
            "entities": declared_groups if settings.entity_groups is None else settings.entity_groups,
            "image_shape": image_shapes.pop() if len(image_shapes) == 1 else None,
        }
        self.spec = validate_settings(EnvSpec, fields, prefix="env: ")

    def begin_reset(self) -> Callable[[], TimeStep]:
        return self._reset

    def begin_step(self, actions: NDArray[np.int64]) -> PendingStep:
        return partial(self._step, actions)

    def render(self) -> Any:
        return call_render(self._env)

    def close(self) -> None:
        self._env.close()

    def _reset(self) -> TimeStep:
        match self._env.reset(seed=int(self._rng.integers(2**31))):
            case (Mapping() as observations, Mapping() as infos):
                self._active_agents = set(self._env.agents)
                self._step_count = 0
                self._won = None if self._settings.win_key is None else False
                return self._build_time_step(observations, infos, self._active_agents)
            case other:
                raise EnvContractError("reset()", f"must return (observations, infos), not {other!r:.80}")

    def _step(self, actions: NDArray[np.int64]) -> TimeStep:
        agent_actions = zip(self._agents, actions.tolist(), strict=True)
        joint_action = {
            agent.key: agent.action_offset + action
            for agent, action in agent_actions
            if agent.key in self._active_agents
        }
        match self._env.step(joint_action):
            case (
                Mapping() as agent_observations,
                Mapping() as rewards,
                Mapping() as terminations,
                Mapping() as truncations,
                Mapping() as infos,
            ):
                pass
            case other:
                raise EnvContractError("step()", f"must return five dictionaries, not {other!r:.80}")
        previous_agents = self._active_agents
        self._active_agents = {
            key for key in self._env.agents if not terminations.get(key) and not truncations.get(key)
        }
        self._step_count += 1
        if self._active_agents and self._step_count >= self.spec.episode_limit and self._settings.truncate_at is None:
            raise _build_limit_error(self.spec.episode_limit)
        # The last agents to be truncated keep their observations, because the value is bootstrapped from them.
        observed_agents = self._active_agents or {
            key for key in previous_agents if truncations.get(key) and not terminations.get(key)
        }
        self._update_outcome(infos)
        return self._build_time_step(
            agent_observations, infos, observed_agents or (previous_agents & agent_observations.keys())
        )._replace(
            reward=self._compute_team_reward(rewards),
            terminated=not observed_agents,
            truncated=bool(observed_agents) and not self._active_agents,
            won=self._won,
            infos=infos.values(),
        )

    def _build_time_step(
        self, agent_observations: Mapping[Any, Any], infos: Mapping[Any, Any], observed_agents: Collection[Any]
    ) -> TimeStep:
        spec = self.spec
        observations = np.zeros((spec.agents, spec.observation_size), spec.dtype)
        available = np.zeros((spec.agents, spec.actions), bool)
        for row, agent in enumerate(self._agents):
            if agent.key in observed_agents:
                observation = agent_observations.get(agent.key)
                observations[row, : agent.observation_size] = agent.flatten_observation(observation)
                available[row, : agent.action_count] = agent.get_action_mask(observation, infos.get(agent.key) or {})
            else:
                available[row, 0] = True
        if self._state_shape is None:
            return TimeStep(observations, observations.ravel(), available)
        convert = to_uint8_array if spec.dtype == "uint8" else to_flat_array
        return TimeStep(observations, convert(self._env.state(), "state", shape=self._state_shape), available)

    def _compute_team_reward(self, rewards: Mapping[Any, Any]) -> float:
        total = 0.0
        for key, value in rewards.items():
            reward = float(
                value if isinstance(value, float | int) else to_flat_array(value, "reward", str(key), shape=())[0]
            )
            if not isfinite(reward):
                raise EnvContractError("reward", f"is {reward}", str(key))
            total += reward
        return total / len(rewards) if rewards and self._settings.team_reward == "mean" else total

    def _update_outcome(self, infos: Mapping[Any, Any]) -> None:
        keys = DEFAULT_WIN_KEYS if self._settings.win_key is None else (self._settings.win_key,)
        win_flags = [info[key] for info in infos.values() if isinstance(info, Mapping) for key in keys if key in info]
        if win_flags:
            self._won = any(win_flags)


def _to_parallel_env(env: Any) -> Any:
    """Return `env`, converted to the Parallel API if it is an AEC environment whose agents act simultaneously."""
    if hasattr(env, "agent_iter"):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise EnvContractError(
                "the environment", "is turn-based (AEC); foxfleet requires agents that act simultaneously"
            )
        from pettingzoo.utils.conversions import aec_to_parallel  # `gymnasium:` runs without PettingZoo.

        env = aec_to_parallel(env)
    if not hasattr(env, "possible_agents"):
        raise EnvContractError("the factory", f"must return a ParallelEnv with possible_agents, not {env!r:.80}")
    return env


def _probe_state(env: Any) -> Any:
    """Return `env.state()`, or None if `env` does not implement it."""
    try:
        return env.state()
    except NotImplementedError, AttributeError:
        return None
    except TypeError:
        if all(callable(getattr(layer, "state", None)) for layer in (env, getattr(env, "unwrapped", env))):
            raise
        return None  # A data attribute called `state` shadows the method, as in PettingZoo's rps.


def _infer_episode_limit(env: Any, factory_args: Mapping[str, Any]) -> int:
    """Return the limit that an attribute of `env` or `factory_args` suggests, or MAX_EPISODE_STEPS if neither does.

    PettingZoo has no API for the limit, so the result is only an upper bound to check, never a reason to truncate.
    """
    unwrapped = getattr(env, "unwrapped", env)
    limits = []
    for values in ([getattr(unwrapped, name, None) for name in LIMIT_NAMES], map(factory_args.get, LIMIT_NAMES)):
        limits += [int(value) for value in values if isinstance(value, int | np.integer) and value > 0][:1]
    return min(max(limits, default=MAX_EPISODE_STEPS), MAX_EPISODE_STEPS)


def _build_limit_error(limit: int) -> EnvContractError:
    if limit == MAX_EPISODE_STEPS:
        cause = "the most that foxfleet supports; set env_args.truncate_at to the step at which to truncate episodes"
    else:
        cause = (
            f"the value of its max_cycles or max_steps; set env_args.truncate_at={limit} to truncate episodes there, "
            f"or a larger value (up to {MAX_EPISODE_STEPS}) to let them continue"
        )
    return EnvContractError("an episode", f"has not ended after {limit} steps, {cause}")
