"""Helpers for the tests that run the football engine."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

from foxfleet_actor.envs import grf
from foxfleet_actor.envs.base import Step
from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.engine import is_installed
from foxfleet_actor.envs.grf.football import FootballEnv
from foxfleet_actor.envs.grf.match import ACTIONS

THREE_V_ONE, COUNTERATTACK, CORNER = "academy_3_vs_1_with_keeper", "academy_counterattack_hard", "academy_corner"
SINGLE_ENV_MASK = np.ones(1, np.bool_)


needs_engine = pytest.mark.skipif(not is_installed() and not os.environ.get("CI"), reason="run `foxfleet install grf`")


def make_single_env(scenario: str, seed: int = 0, **args: Any) -> FootballEnv:
    return grf.make_env(scenario, 1, seed, args)


def select_actions(policy: str, env: FootballEnv, rng: np.random.Generator) -> np.ndarray:
    """Return a joint action [1, agents]. `policy` is `random`, `attack` (scores occasionally) or an action's name."""
    if policy == "attack":
        near_goal = env.matches[0].snapshot[snapshot.BALL_POSITION] > 0.72
        policy = "random" if rng.random() < 0.15 else "shot" if near_goal else "right"
    if policy == "random":
        return rng.integers(len(ACTIONS), size=(1, env.spec.agents))
    return np.full((1, env.spec.agents), ACTIONS.index(policy))


def step_until_done(env: FootballEnv, policy: str, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Step]]:
    """Step env 0 to the end of its episode, yielding each joint action and its `Step`."""
    while True:
        actions = select_actions(policy, env, rng)
        step = env.step(actions)
        yield actions[0], step
        if step.terminated[0]:
            return
