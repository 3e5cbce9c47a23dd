"""A Gymnasium environment with a tuple of agents, as a PettingZoo parallel environment."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from foxfleet_actor.envs.checker import EnvContractError, call_render
from foxfleet_core.errors import FoxfleetError

ByAgent = dict[Any, Any]


class ParallelView:
    """Agents are named by their index. All of them act until the episode ends, as in EPyMARL."""

    def __init__(self, env: Any) -> None:
        self._env, self.unwrapped = env, env.unwrapped
        for field, space in (("action space", env.action_space), ("observation space", env.observation_space)):
            if not isinstance(space, gymnasium.spaces.Tuple | list | tuple):
                raise EnvContractError(field, f"is {space!r:.80}; expected a Tuple with one space for each agent")
        agent_count = len(env.action_space)
        if (space_count := len(env.observation_space)) != agent_count:
            raise EnvContractError("observation space", f"has {space_count} agents; the action space has {agent_count}")
        self.agents = self.possible_agents = list(range(agent_count))

    def observation_space(self, agent: int) -> Any:
        return self._env.observation_space[agent]

    def action_space(self, agent: int) -> Any:
        return self._env.action_space[agent]

    def reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        match self._env.reset(seed=seed):
            case (observations, Mapping() as info):
                return self._key_by_agent(observations, "observations"), self._split_info(info)
            case other:
                raise EnvContractError("reset()", f"must return (observations, info), not {other!r:.80}")

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        match self._env.step(list(actions.values())):
            case (observations, reward, terminated, truncated, Mapping() as info):
                return (
                    self._key_by_agent(observations, "observations"),
                    # A scalar is the team's reward, so it counts once.
                    self._key_by_agent(reward, "rewards") if np.ndim(reward) else {"team": reward},
                    dict.fromkeys(self.agents, bool(np.all(terminated))),
                    dict.fromkeys(self.agents, bool(np.any(truncated) and np.logical_or(terminated, truncated).all())),
                    self._split_info(info),
                )
            case other:
                expected = "(observations, rewards, terminated, truncated, info)"
                raise EnvContractError("step()", f"must return {expected}, not {other!r:.80}")

    def render(self) -> Any:
        # Gymnasium's wrappers do not pass on `mode`, which lbforaging and rware need to return an image.
        takes_mode = "mode" in inspect.signature(self.unwrapped.render).parameters
        return call_render(self.unwrapped if takes_mode else self._env)

    def close(self) -> None:
        self._env.close()

    def _key_by_agent(self, values: Any, field: str) -> ByAgent:
        if not isinstance(values, tuple | list | np.ndarray) or len(values) != len(self.agents):
            raise EnvContractError(field, f"are {values!r:.80}; expected one for each of {len(self.agents)} agents")
        return dict(enumerate(values))

    def _split_info(self, info: Mapping[str, Any]) -> ByAgent:
        if (masks := info.get("action_mask")) is None:
            return dict.fromkeys(self.agents, info)
        masks_by_agent = self._key_by_agent(masks, "action masks")
        return {agent: {**info, "action_mask": mask} for agent, mask in masks_by_agent.items()}


def make_parallel_view(env_id: str, /, **arguments: Any) -> ParallelView:
    try:
        # Gymnasium's checker expects one agent's reward, and the adapter checks every step anyway.
        return ParallelView(gymnasium.make(env_id, **{"disable_env_checker": True} | arguments))
    except gymnasium.error.Error as error:
        raise FoxfleetError(f"env: {error}") from error
