"""The football environment, on the real engine."""

import re
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import LOST, WON
from foxfleet_actor.envs.conformance import check_conformance
from foxfleet_actor.envs.grf import list_tasks, snapshot
from foxfleet_actor.envs.grf.actions import ACTIONS
from foxfleet_actor.envs.grf.engine import get_engine_directory
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.trust import list_plugin_calls
from support.football import (
    CORNER,
    COUNTERATTACK,
    SINGLE_ENV_MASK,
    THREE_V_ONE,
    make_single_env,
    needs_engine,
    step_until_done,
)
from support.paths import REPOSITORY

ENTITY_ARGS = {"observation": "entities", "action_masks": True, "mirror": True}
DOC_TEXT = (REPOSITORY / "docs/football.md").read_text()
SCENARIO_SOURCE = re.search(r"```python\n(.*?)```", DOC_TEXT, re.DOTALL)[1]


def play_episode(env, policy, seed=0):
    env.reset(SINGLE_ENV_MASK)
    return [step for _, step in step_until_done(env, policy, np.random.default_rng(seed))]


def list_states(steps):
    return [step.view.state.tolist() for step in steps]


@pytest.mark.slow
@needs_engine
@pytest.mark.parametrize(
    ("scenario", "agents", "players"),
    [(THREE_V_ONE, None, [1, 2, 3]), (THREE_V_ONE, 4, [0, 1, 2, 3]), (THREE_V_ONE, 1, [3]),
     (COUNTERATTACK, None, [7, 8, 9, 10]), (CORNER, None, list(range(1, 11)))],
)  # fmt: skip
def test_agent_controls_a_fixed_player(scenario, agents, players):
    rng = np.random.default_rng(0)
    with closing(make_single_env(scenario, agents=agents)) as env:
        for _ in range(4):
            env.reset(SINGLE_ENV_MASK)
            for _ in step_until_done(env, "random", rng):
                assert list(env.matches[0].snapshot[snapshot.CONTROLLED_PLAYERS :][: len(players)]) == players


@pytest.mark.slow
@needs_engine
def test_fox_reward_is_100_for_goal_and_minus_1_for_other_termination():
    with closing(make_single_env("academy_empty_goal_close")) as env:
        episodes = [play_episode(env, policy, seed) for seed, policy in enumerate(["attack"] * 4 + ["top"])]
    assert {(steps[-1].reward[0], steps[-1].outcome[0]) for steps in episodes} == {(100, WON), (-1, LOST)}
    assert not any(step.reward[0] for steps in episodes for step in steps[:-1])


@pytest.mark.slow
@needs_engine
def test_time_limit_terminates_episode():
    with closing(make_single_env(THREE_V_ONE, episode_limit=5)) as env:
        steps = play_episode(env, "idle")
    assert (len(steps), steps[-1].reward[0], steps[-1].truncated[0]) == (5, -1, False)


@pytest.mark.slow
@needs_engine
def test_end_in_own_half_terminates_when_ball_crosses_halfway_line():
    def record_ball_x(rule):
        with closing(make_single_env("academy_empty_goal_close", end_in_own_half=rule)) as env:
            return np.array([step.view.state[0, -6] for step in play_episode(env, "left")])

    with_rule, without_rule = record_ball_x(True), record_ball_x(False)
    assert np.flatnonzero(with_rule < 0).tolist() == [len(with_rule) - 1]
    assert len(without_rule) > len(with_rule)


@pytest.mark.slow
@needs_engine
def test_seed_determines_episodes_on_reused_simulator():
    def play_two_episodes(seed):
        with closing(make_single_env(THREE_V_ONE, seed)) as env:
            return env.matches[0]._simulator, [list_states(play_episode(env, "random")) for _ in range(2)]

    simulator, first = play_two_episodes(1)
    with closing(make_single_env(CORNER)) as other:
        play_episode(other, "random")
    reused, again = play_two_episodes(1)
    assert reused is simulator
    assert again == first
    assert first[0] != first[1]
    assert play_two_episodes(2)[1][0] != first[0]


@pytest.mark.slow
@needs_engine
def test_env_is_independent_of_other_envs_in_batch():
    actions = np.random.default_rng(0).integers(19, size=(15, 3, 3))
    with closing(make_single_env(THREE_V_ONE)) as env:
        env.reset(SINGLE_ENV_MASK)
        single_env_observations = [env.step(joint[:1]).view.observations[0] for joint in actions]
    with closing(make_env(f"grf:{THREE_V_ONE}", num_envs=3, seed=0, args={})) as env:
        env.reset(np.ones(3, np.bool_))
        assert len(set(env.episode_seeds)) == 3
        for joint, expected in zip(actions, single_env_observations, strict=True):
            env.step(joint)
            np.testing.assert_array_equal(env.reset(np.array([False, True, False])).observations[0], expected)


@pytest.mark.slow
@needs_engine
def test_mirrored_episode_is_the_same_match_with_y_negated():
    top, bottom = (
        [ACTIONS.index(f"{side}{suffix}") for suffix in ("", "_left", "_right")] for side in ("top", "bottom")
    )
    counterparts = np.arange(len(ACTIONS))
    counterparts[top + bottom] = bottom + top
    signs = np.ones(39 + 5 * 8)
    signs[[1, 4, 9, 12, 24, 27]] = signs[40::8] = signs[43::8] = -1
    order = np.r_[:13, 12 + counterparts[1:9], 21 : len(signs)]
    plain_env, mirroring_env = (make_single_env(THREE_V_ONE, **ENTITY_ARGS | {"mirror": m}) for m in (False, True))
    rng, mirrored_flags = np.random.default_rng(0), []
    with closing(plain_env), closing(mirroring_env):
        for _ in range(6):
            plain_env.reset(SINGLE_ENV_MASK)
            mirroring_env.reset(SINGLE_ENV_MASK)
            mirrored_flags.append(is_mirrored := mirroring_env.is_mirrored[0])
            for actions, step in step_until_done(plain_env, "random", rng):
                view = mirroring_env.step((counterparts[actions] if is_mirrored else actions)[None]).view
                expected = step.view.observations[..., order] * signs if is_mirrored else step.view.observations
                np.testing.assert_array_equal(view.observations, expected)
                np.testing.assert_array_equal(view.available, step.view.available)
                assert view.state[0, 6] == view.observations[0, 0, 1]
    assert set(mirrored_flags) == {False, True}


@pytest.mark.slow
@needs_engine
def test_sent_off_player_is_absent_and_idle():
    with closing(make_single_env(THREE_V_ONE, **ENTITY_ARGS)) as env:
        env.reset(SINGLE_ENV_MASK)
        env.matches[0].on_pitch[1] = env.matches[0].on_pitch[5] = False  # A real red card takes a whole game.
        observations, _, available = env.step(np.zeros((1, 3), np.int64)).view
    assert not observations[0, 0].any() and np.flatnonzero(available[0, 0]).tolist() == [0]
    assert observations[0, 1, 39:].reshape(5, 8).any(axis=1).tolist() == [True, False, True, True, False]


@pytest.mark.slow
@needs_engine
@pytest.mark.parametrize(("opponents_seen", "expected"), [(None, [10, 11]), (3, [10, 3]), (0, [10])])
def test_entity_observation_has_every_player_by_default(opponents_seen, expected):
    with closing(make_single_env(COUNTERATTACK, opponents_seen=opponents_seen, **ENTITY_ARGS)) as env:
        assert [group.count for group in env.spec.entities] == expected
        assert env.reset(SINGLE_ENV_MASK).observations.shape == (1, 4, 39 + 8 * sum(expected))


@pytest.mark.slow
@needs_engine
def test_documented_scenario_file_conforms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = re.search(r"^foxfleet check-env (\S+)", DOC_TEXT, re.MULTILINE)[1]
    (tmp_path / name.removeprefix("grf:")).write_text(SCENARIO_SOURCE)
    report = check_conformance(name, ENTITY_ARGS, games=1, episodes=3)
    assert (report.spec.agents, [group.count for group in report.spec.entities]) == (2, [2, 2])


def test_only_a_scenario_file_needs_trust():
    assert list(list_plugin_calls(resolve_config({"env": "grf:scenarios/mine.py"}))) == ["env"]
    assert not list_plugin_calls(resolve_config({"env": f"grf:{CORNER}"}))


@pytest.mark.slow
@needs_engine
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("pass\ndel build_scenario", "defines no function build_scenario"),
        ("builder.SetBallPosition(52, 0)", r"SetBallPosition\(52, 0\) is off the pitch"),
        ("builder.AddPlayer(0, float('nan'), e_PlayerRole_CF)", "is off the pitch"),
        ("for _ in range(10): builder.AddPlayer(0, 0, e_PlayerRole_CF)", "more than 11 players"),
        ("builder.config().right_team.clear(); builder.AddPlayer(0, 0, e_PlayerRole_CF)", "role e_PlayerRole_GK"),
        ("builder.config().left_team.clear()", "has no players"),
        ("builder.config().game_duration = 0", "game_duration must be at least 1"),
        ("builder.config().game_duration = builder.EpisodeNumber()", "game_duration must be the same .* from 1 to 2"),
    ],
)
def test_invalid_scenario_file_is_rejected(tmp_path, statement, message):
    (path := tmp_path / "invalid.py").write_text(f"{SCENARIO_SOURCE}    {statement}\n")
    with pytest.raises(FoxfleetError, match=f"invalid.py.*{message}"), closing(make_single_env(str(path))) as env:
        env.reset(SINGLE_ENV_MASK)
        env.reset(SINGLE_ENV_MASK)


@pytest.mark.slow
@needs_engine
def test_every_stock_scenario_is_listed_and_runs():
    assert set(list_tasks()) == {
        file.stem for file in (get_engine_directory() / "gfootball/scenarios").glob("[a15]*.py")
    }
    for scenario in list_tasks():
        with closing(make_single_env(scenario, **ENTITY_ARGS)) as env:
            assert np.isfinite(env.reset(SINGLE_ENV_MASK).observations).all()
        with closing(make_single_env(scenario, observation="simple115v2", episode_limit=3)) as env:
            view = play_episode(env, "random")[-1].view
            assert view.observations.shape == (1, env.spec.agents, 115)
            assert (view.state.shape, view.state.dtype) == ((1, 104), np.float32)


@pytest.mark.slow
@needs_engine
@pytest.mark.parametrize(
    ("scenario", "args", "message"),
    [
        (THREE_V_ONE, {"agents": 5}, "env_args.agents: .* has 4 left players"),
        (THREE_V_ONE, {"opponents_seen": 3}, "env_args.opponents_seen: .* has 2 opponents"),
        ("academy_single_goal_versus_lazy", {"end_in_own_half": True}, "every episode would end at its first step"),
        ("5_vs_5", {"agents": 5}, "only the last 4 are controllable"),
    ],
)
def test_settings_incompatible_with_scenario_are_rejected(scenario, args, message):
    with pytest.raises(FoxfleetError, match=message):
        make_single_env(scenario, **args)


@pytest.mark.parametrize(
    ("scenario", "args", "message"),
    [
        ("academy_cornr", {}, "did you mean 'academy_corner'"),
        ("3_vs_1", {}, f"did you mean '{THREE_V_ONE}'"),
        ("11_vs_11", {}, "did you mean '11_vs_11_stochastic'"),
        ("two_on_keeper", {}, "your own scenario file is grf:PATH.py"),
        ("absent.py", {}, "the scenario file /.*/absent.py does not exist"),
        (CORNER, {"rewards": "fox"}, "env_args.rewards: no such setting; did you mean 'reward'"),
        (CORNER, {}, "run `foxfleet install grf`"),
    ],
)
def test_invalid_config_is_reported_without_engine(monkeypatch, tmp_path, scenario, args, message):
    monkeypatch.setenv("FOXFLEET_CACHE", str(tmp_path))
    with pytest.raises(FoxfleetError, match=message):
        make_single_env(scenario, **args)


@pytest.mark.slow
@needs_engine
def test_engine_prints_nothing_installs_no_signal_handler_and_imports_no_gym():
    script = f"""
import re, sys
from foxfleet_actor.envs.grf.random_play import measure_random_play
read_signal_masks = lambda: re.findall("Sig(?:Cgt|Ign).*", open("/proc/self/status").read())
before = read_signal_masks()
measure_random_play("{THREE_V_ONE}", 2)
assert read_signal_masks() == before
assert not {{"gym", "absl", "cv2", "gfootball"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
