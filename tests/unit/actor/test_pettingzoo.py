import numpy as np
import pytest
from mpe2 import simple_speaker_listener_v4

from foxfleet_actor.envs import extras, make_env
from foxfleet_actor.envs.base import LOST, NO_OUTCOME, WON
from foxfleet_actor.envs.conformance import check_conformance
from foxfleet_core.errors import FoxfleetError

HETEROGENEOUS_ENV = "pettingzoo:support.user_envs"
FIXED_LENGTH_ENV = "pettingzoo:support.user_envs:FixedLengthEnv"
ALL_ENVS = np.ones(1, bool)


def run_steps(steps=4, **args):
    """The leader and the scout take action 2 and the late_joiner its first, 5; each reward equals the action."""
    env = make_env(HETEROGENEOUS_ENV, num_envs=1, seed=0, args=args)
    env.reset(ALL_ENVS)
    for _ in range(steps):
        step = env.step(np.array([[2, 2, 0]]))
    return step


def test_heterogeneous_agents_are_padded_and_masked():
    env = make_env(HETEROGENEOUS_ENV, num_envs=1, seed=0, args={})
    view = env.reset(ALL_ENVS)
    assert view.available[0].tolist() == [[1, 0, 1, 1], [0, 1, 1, 0], [1, 0, 0, 0]]
    assert view.observations[0, 0, 2:].tolist() == [0, 0]
    assert view.observations[0, 1:].tolist() == [[7, 7, 7, 7], [0, 0, 0, 0]]
    np.testing.assert_array_equal(view.state[0], view.observations[0].ravel())


def test_agents_leave_and_join_without_ending_the_episode():
    step = run_steps(steps=2)
    assert not step.terminated[0] and not step.truncated[0]
    assert step.view.observations[0, 1:].tolist() == [[0, 0, 0, 0], [0, 1, 2, 0]]
    assert step.view.available[0, 1:].tolist() == [[1, 0, 0, 0], [1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("args", "truncated"),
    [
        ({"ending": "truncated"}, True),
        ({"ending": "terminated"}, False),
        ({"ending": "both"}, False),
        ({"ending": "never", "truncate_at": 4}, True),
        ({"ending": "terminated", "truncate_at": 4}, False),
    ],
)
def test_episode_end_sets_flags_and_final_observation(args, truncated):
    step = run_steps(**args)
    assert (step.terminated[0], step.truncated[0]) == (not truncated, truncated)
    assert step.view.observations[0, 0, 0] == 4
    assert step.view.available[0, 0].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(("args", "reward"), [({}, 7), ({"team_reward": "mean"}, 3.5)])
def test_team_reward_reduction(args, reward):
    assert run_steps(**args).reward[0] == reward


@pytest.mark.parametrize(
    ("args", "outcome"),
    [
        ({}, NO_OUTCOME),
        ({"win_info": {"won": True}}, WON),
        ({"win_info": {"is_success": False}}, LOST),
        ({"win_info": {"home": True}}, NO_OUTCOME),
        ({"win_info": {"home": True}, "win_key": "home"}, WON),
        ({"win_key": "home"}, LOST),
    ],
)
def test_outcome_follows_win_key(args, outcome):
    assert run_steps(**args).outcome[0] == outcome


def test_mpe_values_match_the_wrapped_env(monkeypatch):
    created_envs = []
    original = simple_speaker_listener_v4.parallel_env
    monkeypatch.setattr(
        simple_speaker_listener_v4, "parallel_env", lambda **a: created_envs.append(original(**a)) or created_envs[0]
    )
    env = make_env("pettingzoo:mpe2.simple_speaker_listener_v4", num_envs=1, seed=0, args={"max_cycles": 3})
    assert (env.spec.observation_size, env.spec.actions, env.spec.episode_limit) == (11, 5, 3)
    env.reset(ALL_ENVS)
    step = env.step(np.array([[2, 4]]))
    inner = created_envs[0].unwrapped
    np.testing.assert_array_equal(step.view.state[0], inner.state())
    np.testing.assert_array_equal(step.view.observations[0, 1], inner.observe("listener_0"))
    assert step.reward[0] == pytest.approx(sum(inner.rewards.values()))
    assert step.view.available[0].sum(-1).tolist() == [3, 5]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("continuous", "action space of agent scout is continuous"),
        ("shape", r"observation of agent scout has shape \(5,\), expected \(2, 2\)"),
        ("transposed", r"observation of agent scout has shape \(4, 1\)"),
        ("nan", "observation of agent scout has a NaN"),
        ("missing", "observation of agent scout is missing"),
        ("category", r"observation\[0\] of agent late_joiner is 3"),
        ("short mask", "action_mask of agent leader has shape"),
        ("empty mask", "action mask of agent leader allows no action"),
        ("reward", "reward of agent leader is nan"),
    ],
)
def test_contract_error_names_env_agent_and_field(fault, message):
    with pytest.raises(FoxfleetError, match=f"{HETEROGENEOUS_ENV}: {message}"):
        run_steps(fault=fault)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("pettingzoo:mpe2.simple_spread_v4", {"continuous_actions": True}, "action space of agent agent_0"),
        ("pettingzoo:mpe2.simple_spread_v4", {"n": 2}, "env_args: .*'n'"),
        ("pettingzoo:json", {}, "has no parallel_env.*pettingzoo:json:CLASS"),
        ("pettingzoo:json:JSONDecoder", {}, "must return a ParallelEnv"),
        ("pettingzoo:support.user_envs:FixedLength", {}, "did you mean 'FixedLengthEnv'"),
        ("pettingzoo:pettingzoo.classic.tictactoe_v3", {}, "tictactoe_v3: the environment is turn-based"),
        (HETEROGENEOUS_ENV, {"team_reward": "max"}, "env_args.team_reward"),
    ],
)
def test_invalid_env_or_args_are_rejected(name, args, message):
    with pytest.raises(FoxfleetError, match=message):
        check_conformance(name, args)


@pytest.mark.parametrize(
    ("args", "limit"),
    [
        ({}, 100_000),
        ({"max_cycles": 1200}, 1200),
        ({"attributes": {"max_steps": 1200}}, 1200),
        ({"attributes": {"max_steps": 10}, "max_cycles": 1200}, 1200),
        ({"attributes": {"max_cycles": 10**6}}, 100_000),
        ({"attributes": {"max_cycles": 10}, "truncate_at": 2000}, 2000),
    ],
)
def test_long_episode_runs_to_its_natural_end(args, limit):
    report = check_conformance(FIXED_LENGTH_ENV, {"length": 1200, **args}, games=1, episodes=1)
    assert (report.spec.episode_limit, report.terminated, report.truncated) == (limit, 1, 0)
    assert (report.mean_return, report.win_rate) == (100, 1)


@pytest.mark.parametrize(
    ("args", "limit"), [({"max_cycles": 5}, 5), ({"attributes": {"max_steps": 7}}, 7), ({}, 20)], ids=str
)
def test_episode_past_inferred_limit_raises_instead_of_truncating(monkeypatch, args, limit):
    monkeypatch.setattr("foxfleet_actor.envs.pettingzoo.adapter.MAX_EPISODE_STEPS", 20)
    with pytest.raises(FoxfleetError, match=rf"FixedLengthEnv: .*not ended after {limit} steps.*env_args\.truncate_at"):
        check_conformance(FIXED_LENGTH_ENV, {"length": 21, **args})


@pytest.mark.parametrize("factory", ["parallel_env", "env", "raw_env"])
def test_named_factory_matches_default_factory(factory):
    expected = check_conformance("pettingzoo:mpe2.simple_v3", {}, games=1, episodes=1)
    report = check_conformance(f"pettingzoo:mpe2.simple_v3:{factory}", {}, games=1, episodes=1)
    assert (report.spec, report.mean_return) == (expected.spec, expected.mean_return)


@pytest.mark.parametrize(
    ("name", "args", "state_size"),
    [
        ("pettingzoo:pettingzoo.classic.rps_v2", {}, 8),
        (FIXED_LENGTH_ENV, {"length": 3, "attributes": {"state": [0, 0]}}, 1),
    ],
)
def test_state_attribute_that_is_not_a_method_is_ignored(name, args, state_size):
    assert check_conformance(name, args).spec.state_size == state_size


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(FoxfleetError, match=r'pip install "\.\[pettingzoo\]"'):
        run_steps()
