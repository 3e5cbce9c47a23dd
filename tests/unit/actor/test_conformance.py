"""The conformance suite on every family, each with a reward rule, and on injected faults."""

import numpy as np
import pytest

from foxfleet_actor.envs.base import WON
from foxfleet_actor.envs.conformance import check_conformance
from foxfleet_core.env_families import ENV_FAMILIES
from foxfleet_core.errors import FoxfleetError
from support.football import needs_engine
from support.starcraft import FAKE_KINDS, get_smac_3m_health, get_smax_3m_health, install_fake, make_3m_reward_rule

BATCHED_ENV = "python:support.user_envs:BatchedCounterEnv"
PAYOFF = [[1, -2, 3], [4, 5, -6]]


def check_matrix_reward(previous_view, actions, step):
    return step.reward == np.array(PAYOFF)[actions[:, 0], actions[:, 1]]


def check_switch4_reward(previous_view, actions, step):
    def count_active_agents(view):
        return (view.observations != [[0, 1], [0, 0], [1, 1], [1, 0]]).any(-1).sum(-1)

    active_count = count_active_agents(step.view)
    return np.isclose(step.reward, 5 * (count_active_agents(previous_view) - active_count) - 0.1 * active_count)


def check_predator_prey_reward(previous_view, actions, step):
    def count_prey(view):
        return view.state.reshape(len(actions), 2, -1)[:, 1].sum(-1, dtype=int)

    return step.reward == 10 * (count_prey(previous_view) - count_prey(step.view))


def check_success_reward(previous_view, actions, step):
    return step.reward == (step.outcome == WON)


def check_football_reward(previous_view, actions, step):
    return step.reward == np.where(step.terminated, np.where(step.outcome == WON, 100, -1), 0)


def check_spread_reward(previous_view, actions, step):
    """Each of the three agents is penalized by the distance from every landmark to its nearest agent."""
    to_landmarks = step.view.observations[..., 4:10].reshape(-1, 3, 3, 2)
    return np.isclose(step.reward, -3 * np.linalg.norm(to_landmarks, axis=-1).min(1).sum(-1), atol=1e-4)


def check_foraging_reward(previous_view, actions, step):
    """The team gets 1 when the only food, whose level is an observation's third value, is collected."""
    return np.isclose(step.reward, step.view.observations[:, 0, 2] == 0)


def check_counter_reward(previous_view, actions, step):
    return step.reward == actions.sum(-1)


TASKS = [
    pytest.param("matrix", {"payoff": PAYOFF}, check_matrix_reward, "terminated"),
    pytest.param("switch4", {}, check_switch4_reward, "terminated"),
    pytest.param("predator-prey", {"punishment": 0, "episode_limit": 60}, check_predator_prey_reward, "truncated"),
    *(
        pytest.param(name, {"episode_limit": 60}, check_success_reward, "truncated")
        for name in ("pass", "secret-room", "push-box")
    ),
    pytest.param(
        "grf:academy_3_vs_1_with_keeper",
        {},
        check_football_reward,
        "terminated",
        marks=[pytest.mark.slow, needs_engine],
    ),
    pytest.param(
        "smax:3m", {}, make_3m_reward_rule("sparse", get_smax_3m_health), "terminated", marks=pytest.mark.slow
    ),
    pytest.param("pettingzoo:mpe2.simple_spread_v4", {"local_ratio": 0}, check_spread_reward, "truncated"),
    pytest.param("gymnasium:lbforaging:Foraging-5x5-2p-1f-v3", {}, check_foraging_reward, "terminated"),
    pytest.param("python:support.user_envs:PymarlCounterEnv", {}, check_counter_reward, "terminated"),
    pytest.param(BATCHED_ENV, {}, None, "truncated"),
]


@pytest.mark.parametrize(("name", "args", "rule", "ending"), TASKS, ids=[task.values[0] for task in TASKS])
def test_env_conforms(name, args, rule, ending):
    report = check_conformance(name, args, episodes=8, reward_rule=rule)
    assert getattr(report, ending) == report.terminated + report.truncated >= 8
    assert report.crashed == 0
    assert (report.win_rate is None) == (rule in (check_spread_reward, check_foraging_reward, check_counter_reward))


@pytest.mark.slow
@pytest.mark.parametrize("fake_kind", FAKE_KINDS)
def test_smac_conforms(fake_kind, tmp_path, monkeypatch):
    install_fake(fake_kind, tmp_path, monkeypatch)
    report = check_conformance(
        "smac:3m", {}, games=2, episodes=30, reward_rule=make_3m_reward_rule("sparse", get_smac_3m_health)
    )
    assert (report.truncated, report.crashed) == (0, 0)
    assert 0 < report.win_rate < 1


def test_every_family_has_a_conformance_test():
    """SMACv2's is in test_smacv2.py."""
    assert {task.values[0].partition(":")[0] for task in TASKS} | {"smac", "smacv2"} == set(ENV_FAMILIES)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"BatchedCounterEnv: observations .*has shape \(4, 2, 2\), expected \(4, 2, 1\)"),
        ("dtype", "state must have dtype float32, not float64"),
        ("nan", r"observation of agent minute has a NaN.*step 3"),
        ("reward", "reward is NaN"),
        ("final mask", "action mask of agent hour allows no action"),
        ("both ends", "truncated is set together with terminated"),
        ("endless", "episode_limit is reached"),
        ("outcome", "outcome is none of"),
        ("some outcomes", "outcome is reported for some episodes only"),
        ("resets itself", "final observation is always an initial observation"),
        ("stale", "final observation always repeats"),
        ("blank", "final observation is always zeros"),
        ("resets all", r"reset\(\) changed env 1"),
        ("unseeded", "seeding fails"),
        ("crashes", "crashed 12 times"),
    ],
)
def test_injected_fault_is_detected(fault, message):
    with pytest.raises(FoxfleetError, match=message):
        check_conformance(BATCHED_ENV, {"fault": fault})


def test_wrong_reward_is_detected():
    with pytest.raises(FoxfleetError, match="which reward_rule rejects"):
        check_conformance("matrix", {"payoff": [[1, -2, 3], [4, 5, 6]]}, episodes=100, reward_rule=check_matrix_reward)
