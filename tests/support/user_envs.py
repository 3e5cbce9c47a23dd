"""Minimal environments of each supported interface. The `fault` argument injects one contract violation."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from foxfleet_actor.envs.base import LOST, NO_OUTCOME, Step, View
from foxfleet_core.spec import EnvSpec


class HeterogeneousEnv(ParallelEnv):
    """Four steps of three agents with different spaces. After step 2, scout leaves and late_joiner enters."""

    possible_agents = ("leader", "scout", "late_joiner")

    def __init__(self, ending="truncated", fault=None, win_info=None):
        self.ending, self.fault, self.win_info = ending, fault, win_info or {}

    def observation_space(self, agent):
        return {
            "leader": spaces.Dict(observation=spaces.Box(0, 9, (2,)), action_mask=spaces.MultiBinary(4)),
            "scout": spaces.Box(0, 9, (2, 2)),
            "late_joiner": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))]),
        }[agent]

    def action_space(self, agent):
        if agent == "scout" and self.fault == "continuous":
            return spaces.Box(-1, 1, (2,))
        return {"leader": spaces.Discrete(4), "scout": spaces.Discrete(3), "late_joiner": spaces.Discrete(2, start=5)}[
            agent
        ]

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.noise = ["leader", "scout"], 0, np.random.default_rng(seed).random()
        return self._observe(self.agents), {"leader": {}, "scout": {"action_mask": [0, 1, 1]}}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        reported_agents = self.agents + ["late_joiner"] * (self.time == 2)
        done = self.time == 4 and self.ending != "never"
        terminated = {
            a: (done and self.ending != "truncated") or (a, self.time) == ("scout", 2) for a in reported_agents
        }
        truncated = dict.fromkeys(reported_agents, done and self.ending in ("truncated", "both"))
        self.agents = [agent for agent in reported_agents if not terminated[agent] and not truncated[agent]]
        rewards = {agent: np.nan if self.fault == "reward" else actions[agent] for agent in actions}
        infos = {agent: self.win_info if done and agent == "leader" else {} for agent in reported_agents}
        return self._observe(reported_agents), rewards, terminated, truncated, infos

    def _observe(self, agents):
        fault = self.fault if self.time else None
        mask = {"short mask": [1, 1], "empty mask": [0, 0, 0, 0]}.get(fault, [1, 0, 1, 1])
        observations = {
            "leader": {"observation": [self.time, self.noise], "action_mask": mask},
            "scout": {"shape": np.ones(5), "transposed": np.ones((4, 1)), "nan": np.full((2, 2), np.nan)}.get(
                fault, np.full((2, 2), 7)
            ),
            "late_joiner": (3 if fault == "category" else 1, [self.time]),
        }
        return {agent: observations[agent] for agent in agents if (agent, fault) != ("scout", "missing")}


parallel_env = HeterogeneousEnv


class FixedLengthEnv(ParallelEnv):
    """One agent, which wins 100 at step `length`. `attributes` are set on the environment; `max_cycles` is not."""

    possible_agents = ("solo",)

    def __init__(self, length, attributes=None, max_cycles=None):
        self.length = length
        vars(self).update(attributes or {})

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["solo"], 0
        return {"solo": [0]}, {}

    def step(self, actions):
        self.time += 1
        done = self.time == self.length
        self.agents = [] if done else self.agents
        return {"solo": [self.time]}, {"solo": 100 * done}, {"solo": done}, {"solo": False}, {"solo": {"won": done}}


class PymarlCounterEnv:
    """A PyMARL-style env of three steps, with observations from numpy's global generator."""

    def __init__(self, fault=None, last_info=None, ends=True, five_values=False):
        self.fault, self.last_info, self.ends, self.five_values = fault, last_info or {}, ends, five_values
        self.force_restarts = 0

    def get_env_info(self):
        info = {"n_agents": 2, "obs_shape": (2,), "state_shape": 1, "n_actions": 3, "episode_limit": 3}
        changes = {"continuous": {"actions_dtype": np.float32}, "no limit": {"episode_limit": None}}
        return info | changes.get(self.fault, {})

    def reset(self):
        self.time = 0

    def step(self, actions):
        self.time += 1
        if self.fault == "crash" and actions[0] == 1:
            self.force_restarts += 1
            return 0, True, {}
        done = self.ends and self.time == 3
        reward = [1, 2] if self.fault == "rewards" else actions.sum()
        if self.five_values:
            return None, reward, False, done, {}
        return reward, done, self.last_info if done else {}

    def get_obs(self):
        second = {"shape": [1, 2, 3], "nan": [0, np.nan], "text": "north"}.get(self.fault, [1, 2])
        return [np.random.random(2), second][: 1 if self.fault == "one agent" else 2]

    def get_state(self):
        return [np.inf if self.fault == "state" else self.time]

    def get_avail_actions(self):
        return np.full((2, 3), self.time < 3)

    def close(self):
        raise NotImplementedError


class BatchedCounterEnv:
    """A batch of envs that are truncated after five steps."""

    spec = EnvSpec(agents=2, observation_size=1, state_size=1, actions=2, episode_limit=5)
    agent_names = ("hour", "minute")

    def __init__(self, games, seed, fault=None):
        self.fault, self.time = fault, np.zeros(games, np.float32)
        self.rng = np.random.default_rng(None if fault == "unseeded" else seed)

    def reset(self, env_mask):
        if self.fault == "resets all" and env_mask.any():
            env_mask = ...
        self.time[env_mask] = 0
        return self._build_view(self.time)

    def step(self, actions):
        self.time += 1
        done = (self.time == 5) & (self.fault != "endless")
        reported_time = np.where(done, {"resets itself": 0, "stale": 4, "blank": -1}.get(self.fault, 5), self.time)
        reward = self.rng.random(len(done), np.float32) + (np.nan if self.fault == "reward" else 0)
        outcome = np.full(len(done), 7 if self.fault == "outcome" else LOST, np.int8)
        if self.fault == "some outcomes":
            outcome[0] = NO_OUTCOME
        crashed = np.full(len(done), self.fault == "crashes")
        return Step(self._build_view(reported_time), reward, done & (self.fault == "both ends"), done, outcome, crashed)

    def close(self):
        pass

    def _build_view(self, time):
        observations = np.tile(time[:, None, None] + 1, (1, 2, 2 if self.fault == "shape" else 1))
        available = np.ones((len(time), 2, 2), bool)
        if self.fault == "nan":
            observations[time == 3, 1] = np.nan
        if self.fault == "final mask":
            available[time == 5, 0] = False
        return View(observations, time[:, None].astype(float if self.fault == "dtype" else np.float32), available)
