"""The Gymnasium adapter, against Level-Based Foraging, RWARE and a scripted env."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import WON
from foxfleet_actor.envs.conformance import check_conformance
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.trust import list_plugin_calls

FORAGING, WAREHOUSE = "lbforaging:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"
SCRIPTED = f"gymnasium:{__name__}:Scripted-v0"
ALL_ENVS = np.ones(1, bool)


class ScriptedEnv(gymnasium.Env):
    """Every step returns the constructor's arguments."""

    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
    observation_space = spaces.Tuple([spaces.Box(0, 9, (1,)), spaces.Discrete(2)])

    def __init__(self, reward=(1, 3), terminated=False, truncated=False, info=None, observations=([7], 1)):
        self.result = observations, reward, terminated, truncated, info or {}

    def reset(self, seed=None, options=None):
        return ([0], 0), {}

    def step(self, actions):
        return self.result


gymnasium.register("Scripted-v0", ScriptedEnv)


def run_step(**args):
    env = make_env(SCRIPTED, num_envs=1, seed=0, args=args)
    env.reset(ALL_ENVS)
    return env.step(np.zeros((1, 2), np.int64))


@pytest.mark.parametrize("task", [FORAGING, WAREHOUSE])
def test_public_env_conforms(task):
    assert check_conformance(f"gymnasium:{task}", {"truncate_at": 30}, games=2, episodes=4).spec.agents == 2


def test_steps_match_unwrapped_foraging(monkeypatch):
    env, reference = make_env(f"gymnasium:{FORAGING}", num_envs=1, seed=0, args={}), gymnasium.make(FORAGING)
    reset, generator, total_reward = type(reference.unwrapped).reset, np.random.default_rng(0), 0
    for seed in range(10):
        monkeypatch.setattr(type(reference.unwrapped), "reset", lambda self, fixed=seed, **_: reset(self, seed=fixed))
        np.testing.assert_array_equal(env.reset(ALL_ENVS).observations[0], reference.unwrapped.reset()[0])
        terminated = False
        while not terminated:
            actions = generator.integers(6, size=2)
            observations, rewards, terminated, *_ = reference.unwrapped.step(actions.tolist())
            step = env.step(actions[None])
            np.testing.assert_array_equal(step.view.state[0], np.concatenate(observations))
            assert (step.reward[0], step.terminated[0]) == (pytest.approx(sum(rewards)), terminated)
            total_reward += step.reward[0]
    assert total_reward > 0


def test_spaces_are_padded_and_info_gives_masks_and_outcome():
    step = run_step(info={"action_mask": [[0, 1], [1, 0, 1]], "battle_won": True})
    assert step.view.observations[0].tolist() == [[7, 0], [0, 1]]
    assert step.view.available[0].tolist() == [[0, 1, 0], [1, 0, 1]]
    assert step.outcome[0] == WON


@pytest.mark.parametrize(
    ("reward", "team_reward", "expected"), [([1, 3], "sum", 4), ([1, 3], "mean", 2), (5, "sum", 5), (5, "mean", 5)]
)
def test_scalar_reward_counts_once(reward, team_reward, expected):
    assert run_step(reward=reward, team_reward=team_reward).reward[0] == expected


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (True, False, (True, False)),
        (True, True, (True, False)),
        (False, True, (False, True)),
        ([True, False], False, (False, False)),
        ([True, True], False, (True, False)),
        ([True, False], [False, True], (False, True)),
        ([False, False], [False, True], (False, False)),
    ],
)
def test_episode_ends_when_every_agent_is_done(terminated, truncated, expected):
    step = run_step(terminated=terminated, truncated=truncated)
    assert (step.terminated[0], step.truncated[0]) == expected


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"reward": [1]}, r"rewards are \[1\]; expected one for each of 2 agents"),
        ({"observations": [[7]]}, "observations are"),
        ({"observations": [[7, 7], 1]}, "observation of agent 0"),
        ({"colour": 1}, "unexpected keyword argument 'colour'"),
    ],
)
def test_invalid_step_is_rejected(args, message):
    with pytest.raises(FoxfleetError, match=message):
        run_step(**args)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("rware-tiny-2ag-v2", "must be gymnasium:MODULE:ID"),
        ("rware:os:a-v0", "must be gymnasium:MODULE:ID"),
        ("absent_module:a-v0", "cannot import absent_module"),
        ("rware:rware-tiny-2ag-v7", "v2"),
        ("gymnasium:CartPole-v1", "expected a Tuple with one space for each agent"),
    ],
)
def test_invalid_task_is_rejected(task, message):
    with pytest.raises(FoxfleetError, match=message):
        make_env(f"gymnasium:{task}", num_envs=1, seed=0, args={})


def test_stored_run_needs_trust():
    assert list(list_plugin_calls(resolve_config({"env": SCRIPTED}))) == ["env"]
