"""The adapter from a PyMARL-style `MultiAgentEnv` to `SingleEnv`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from foxfleet_actor.envs.checker import EnvContractError, call_render, to_flat_array
from foxfleet_actor.envs.vector_env import PendingStep, TimeStep
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.spec import EnvSpec

REQUIRED_METHODS = ("reset", "step", "get_obs", "get_state", "get_avail_actions", "get_env_info")
SPEC_KEYS = {
    "agents": "n_agents",
    "observation_size": "obs_shape",
    "state_size": "state_shape",
    "actions": "n_actions",
    "episode_limit": "episode_limit",
}


class PymarlAdapter:
    def __init__(self, env: Any) -> None:
        if missing := [method for method in REQUIRED_METHODS if not hasattr(env, method)]:
            raise EnvContractError(
                type(env).__name__,
                f"is not a MultiAgentEnv: it lacks {', '.join(missing)}. The factory of a batched environment "
                "takes `games`, and a PettingZoo environment is named pettingzoo:MODULE",
            )
        self.env = env
        info = env.get_env_info()
        self.spec = _build_spec(info)
        self._observation_shape = tuple(np.ravel(info["obs_shape"]).astype(int).tolist())
        self._state_shape = tuple(np.ravel(info["state_shape"]).astype(int).tolist())
        self._mask_shape = (self.spec.actions,)
        self.agent_names: Sequence[str] = [str(agent) for agent in range(self.spec.agents)]

    def begin_reset(self) -> Callable[[], TimeStep]:
        return self.reset

    def begin_step(self, actions: NDArray[np.int64]) -> PendingStep:
        return partial(self.step, actions)

    def reset(self) -> TimeStep:
        self.env.reset()
        return self._observe()

    def step(self, actions: NDArray[np.int64]) -> TimeStep | None:
        restart_count = getattr(self.env, "force_restarts", 0)
        result = self.env.step(actions.copy())
        if getattr(self.env, "force_restarts", 0) != restart_count:
            return None  # SMAC and SMACv2 report a crash as a normal termination, but increment this counter.
        match result:
            case (reward, done, Mapping() as info):
                truncated = bool(done and info.get("episode_limit"))
                terminated = done and not truncated
            case (_, reward, terminated, truncated, Mapping() as info):  # EPyMARL follows Gymnasium.
                pass
            case _:
                raise EnvContractError("step()", f"must return (reward, terminated, info), not {result!r:.80}")
        won = info.get("battle_won")
        return self._observe()._replace(
            reward=self.compute_team_reward(float(to_flat_array(reward, "team reward", shape=())[0]), info),
            terminated=bool(terminated),
            truncated=bool(truncated),
            won=None if won is None else bool(won),
            infos=(info,),
        )

    def compute_team_reward(self, reward: float, info: Mapping[str, Any]) -> float:
        return reward

    def render(self) -> Any:
        return call_render(self.env)

    def close(self) -> None:
        try:
            getattr(self.env, "close", lambda: None)()
        except NotImplementedError:  # PyMARL's base class raises this.
            return

    def _observe(self) -> TimeStep:
        return TimeStep(
            self._stack_agents(self.env.get_obs(), "observation", self._observation_shape),
            to_flat_array(self.env.get_state(), "state", shape=self._state_shape),
            self._stack_agents(self.env.get_avail_actions(), "action mask", self._mask_shape) > 0,
        )

    def _stack_agents(self, values: Any, field: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if not hasattr(values, "__len__") or len(values) != self.spec.agents:
            actual = _infer_shape(values)
            raise EnvContractError(
                f"{field}s", f"have shape {actual}, expected {(self.spec.agents, *shape)}, a row per agent"
            )
        named_values = zip(self.agent_names, values, strict=True)
        return np.array([to_flat_array(value, field, agent, shape=shape) for agent, value in named_values])


def _infer_shape(values: Any) -> tuple[int, ...]:
    """Return the shape of `values`, following the first element of nested lists, which may be ragged."""
    if isinstance(values, list | tuple) and values:
        return (len(values), *_infer_shape(values[0]))
    return np.shape(values)


def _build_spec(info: Mapping[str, Any]) -> EnvSpec:
    if missing := [key for key in SPEC_KEYS.values() if info.get(key) is None]:
        raise EnvContractError("get_env_info()", f"lacks {', '.join(missing)}")
    if np.issubdtype(info.get("actions_dtype", int), np.floating):  # The convention of PyMARL's continuous forks.
        raise EnvContractError(
            "action space", "is continuous (actions_dtype is a float); foxfleet requires discrete actions", "0"
        )
    try:
        sizes = EnvSpec.model_validate({field: np.prod(info[key]).item() for field, key in SPEC_KEYS.items()})
    except ValidationError as error:
        detail = error.errors()[0]
        key = SPEC_KEYS[str(detail["loc"][0])]
        raise EnvContractError("get_env_info()", f"returns {key} = {info[key]!r}: {detail['msg'].lower()}") from None
    layout = {"entities": info.get("entity_groups") or (), "image_shape": info.get("image_shape")}
    return validate_settings(EnvSpec, sizes.model_dump() | layout, prefix="env: get_env_info(): ")
