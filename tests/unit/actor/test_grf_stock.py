"""The adapter against gfootball's Python wrapper, step for step, on the same engine."""

import os
from collections import Counter
from contextlib import closing
from importlib import import_module
from math import dist

import numpy as np
import pytest

from foxfleet_actor.envs.base import LOST, WON
from foxfleet_actor.envs.conformance import sample_random_actions
from foxfleet_actor.envs.grf.actions import ACTIONS
from foxfleet_actor.envs.grf.engine import get_engine_directory, load_engine
from support.dependencies import skip_or_fail
from support.football import (
    CORNER,
    COUNTERATTACK,
    SINGLE_ENV_MASK,
    THREE_V_ONE,
    make_single_env,
    needs_engine,
    step_until_done,
)

pytestmark = [pytest.mark.slow, needs_engine]
WHOLE_GAMES = bool(os.environ.get("FOXFLEET_TEST_WHOLE_GAMES"))


@pytest.fixture
def start_stock(monkeypatch, tmp_path):
    """Return a function that resets the stock wrapper to the episode that a `FootballEnv` has just started."""
    load_engine()
    monkeypatch.syspath_prepend(get_engine_directory())
    try:
        stock_env = import_module("gfootball.env")
    except ImportError as error:
        skip_or_fail(f"gfootball's wrapper needs gym==0.25.2, six, absl-py and opencv-python-headless ({error})")
    builder = import_module("gfootball.env.scenario_builder").Scenario
    monkeypatch.setattr(
        scenarios := import_module("gfootball.scenarios"), "__path__", [*scenarios.__path__, str(tmp_path)]
    )
    finish_config = builder._BuildScenarioConfig

    def pin_agents(self):
        finish_config(self)
        for player in range(len(self.config().left_team) - self.config().left_agents):
            self.config().left_team[player].controllable = False

    monkeypatch.setattr(builder, "_BuildScenarioConfig", pin_agents)

    def start(scenario, env, rewards="scoring"):
        stock = stock_env.create_environment(
            scenario,
            representation="simple115v2",
            rewards=rewards,
            logdir=str(tmp_path),
            number_of_left_players_agent_controls=env.spec.agents,
            other_config_options={
                "game_engine_random_seed": env.episode_seeds[0],
                "episode_number": env.episode_numbers[0] - 2,  # Its constructor and `reset` each add 1.
            },
        )
        return closing(stock), stock.reset()

    return start


@pytest.mark.parametrize(
    ("scenario", "agents", "policy", "reward", "episodes", "expected_events"),
    [
        (THREE_V_ONE, 3, "random", "scoring", 6, {"turnover"}),
        (THREE_V_ONE, 3, "attack", "checkpoints", 6, {"checkpoint"}),
        (COUNTERATTACK, 4, "attack", "checkpoints", 2, {"checkpoint"}),
        (CORNER, 10, "random", "checkpoints", 2, set()),
        (CORNER, 10, "idle", "scoring", 1, set()),
        ("academy_empty_goal_close", 1, "attack", "scoring", 3, {"goal"}),
        ("academy_empty_goal", 2, "attack", "checkpoints", 3, {"goal", "checkpoint"}),
        ("academy_empty_goal", 1, "top", "scoring", 1, {"out of play"}),
        ("academy_pass_and_shoot_with_keeper", 2, "idle", "scoring", 1, {"full time"}),
    ],
)
def test_adapter_matches_stock_wrapper(start_stock, scenario, agents, policy, reward, episodes, expected_events):
    rng = np.random.default_rng(0)
    event_counts = Counter()
    settings = {"observation": "simple115v2", "reward": reward, "end_in_own_half": False, "episode_limit": 10_000}
    with closing(make_single_env(scenario, agents=agents, **settings)) as env:
        for _ in range(episodes):
            view = env.reset(SINGLE_ENV_MASK)
            stock_context, expected = start_stock(
                scenario, env, "scoring,checkpoints" if reward == "checkpoints" else reward
            )
            with stock_context as stock:
                np.testing.assert_array_equal(view.observations[0], np.atleast_2d(expected))
                for actions, step in step_until_done(env, policy, rng):
                    expected, rewards, done, info = stock.step(actions.tolist())
                    np.testing.assert_array_equal(step.view.observations[0], np.atleast_2d(expected))
                    assert step.reward[0] == pytest.approx(np.mean(rewards), abs=1e-6)
                    assert (step.terminated[0], step.truncated[0]) == (done, False)
                    event_counts["checkpoint"] += info["score_reward"] == 0 and np.sum(rewards) > 0
                    assert done or stock.unwrapped._env._env.waiting_for_game_count == 0, (
                        "the wrapper waits at a set piece"
                    )
                final = stock.unwrapped.observation()[0]
            assert step.outcome[0] == (WON if final["score"][0] > final["score"][1] else LOST)
            event_counts["goal"] += final["score"][0]
            event_counts["turnover"] += final["ball_owned_team"] == 1
            event_counts["out of play"] += final["game_mode"] > 1
            event_counts["full time"] += final["steps_left"] == 0
    assert expected_events <= set(+event_counts)


SMALL_GAME = """
from . import *

def build_scenario(builder):
    builder.config().game_duration = 400
    builder.SetBallPosition(0.7, 0.0)
    builder.SetTeam(Team.e_Left)
    builder.AddPlayer(-1.0, 0.0, e_PlayerRole_GK)
    builder.AddPlayer(0.68, 0.0, e_PlayerRole_CF)
    builder.AddPlayer(0.6, 0.1, e_PlayerRole_RM)
"""


def compare_game(start_stock, env, scenario, policy, observe):
    """Play one episode of `env` beside the stock wrapper, and return the events in it."""
    events, rng = set(), np.random.default_rng(0)
    view = env.reset(SINGLE_ENV_MASK)
    stock_context, expected = start_stock(scenario, env, "scoring,checkpoints")
    with stock_context as stock:
        while True:
            raw = stock.unwrapped.observation()
            observe(view, expected, raw)
            actions = policy(view, raw, rng)
            step, (expected, rewards, done, _) = env.step(actions), stock.step(actions[0].tolist())
            assert step.reward[0] == pytest.approx(np.mean(rewards), abs=1e-6)
            is_at_limit = env.matches[0].step_count == env.spec.episode_limit
            assert done == step.terminated[0] or (is_at_limit and not done)
            view, raw = step.view, stock.unwrapped.observation()[0]
            assert [step.info["goals"][0], step.info["goals_conceded"][0]] == raw["score"]
            waiting_steps = stock.unwrapped._env._env.waiting_for_game_count
            conditions = {
                "forced pass": waiting_steps == 20,
                "forced run": waiting_steps > 30,
                "play after a goal": sum(raw["score"]) and not raw["game_mode"],
                "red card": not raw["left_team_active"].all(),
                "full time": done,
            }
            events |= {event for event, has_happened in conditions.items() if has_happened}
            if step.terminated[0]:
                return events


def assert_simple115_equal(view, expected, raw):
    np.testing.assert_array_equal(view.observations[0], np.atleast_2d(expected))


def select_stalling_actions(view, raw, rng):
    """Idle at set pieces. Otherwise run at the ball and tackle, or run at the goal and shoot."""
    actions = []
    for agent in raw:
        dx, dy = agent["ball"][:2] - agent["left_team"][agent["active"]]
        if agent["game_mode"]:
            name = "idle"
        elif agent["ball_owned_team"] == 0:
            name = "shot" if agent["ball"][0] > 0.75 else "right"
        elif agent["ball_owned_team"] == 1 and np.hypot(dx, dy) < 0.04:
            name = "sliding"
        else:
            name = ACTIONS[1 + round(np.arctan2(-dy, -dx) / (np.pi / 4)) % 8]
        actions.append(ACTIONS.index(name))
    return np.array([actions])


@pytest.mark.parametrize(
    ("scenario", "step_count", "expected_events"),
    [
        ("5_vs_5", 250, {"forced pass"}),
        ("11_vs_11_stochastic", 120, {"forced pass", "play after a goal"}),
        ("small_game.py", 1000, {"play after a goal", "full time"}),
    ],
)
def test_game_matches_stock_wrapper(start_stock, tmp_path, monkeypatch, scenario, step_count, expected_events):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small_game.py").write_text(SMALL_GAME)
    settings = {
        "observation": "simple115v2",
        "reward": "checkpoints",
        "episode_limit": None if WHOLE_GAMES else step_count,
    }
    events, name = set(), scenario.removesuffix(".py")
    with closing(make_single_env(scenario, **settings)) as env:
        for _ in range(1 if scenario != name else 2):  # Each team kicks off once.
            events |= compare_game(start_stock, env, name, select_stalling_actions, assert_simple115_equal)
    assert expected_events <= events


def compute_entity_features(raw, side, number, origin):
    position = raw[f"{side}_team"][number] * (1, 83.6 / 54.4)
    has_ball = (raw["ball_owned_team"], raw["ball_owned_player"]) == (side == "right", number)
    features = [*(position - origin), np.exp(-10 * dist(position, origin))]
    features += [*raw[f"{side}_team_direction"][number] * (54.4, 83.6), dist(position, (1, 0)), has_ball, number == 0]
    return np.array(features) * raw[f"{side}_team_active"][number]


def compute_shared_features(raw, episode_limit):
    ball = [*raw["ball"] * (1, 83.6 / 54.4, 1), *raw["ball_direction"] * (54.4, 83.6, 1)]
    flags = [raw["ball_owned_team"] == team for team in (0, 1)] + [raw["game_mode"] == mode for mode in range(1, 7)]
    return [*ball, *flags, raw["score"][0] - raw["score"][1], raw["step_count"] / episode_limit]


def list_players(raw):
    return [(side, number) for side in ("left", "right") for number in range(len(raw[f"{side}_team"]))]


def compute_entity_observation(raw, episode_limit):
    own = compute_entity_features(raw, "left", raw["active"], (0, 0))
    shared = compute_shared_features(raw, episode_limit)
    to_ball, distance = shared[:2] - own[:2], dist(shared[:2], own[:2])
    own[2] = np.exp(-10 * distance)
    others = [compute_entity_features(raw, *p, own[:2]) for p in list_players(raw) if p != ("left", raw["active"])]
    return np.concatenate([own, to_ball, [distance], to_ball / distance, raw["sticky_actions"], shared, *others])


def list_unavailable_actions(raw):
    x, y = position = raw["left_team"][raw["active"]]
    is_near = np.linalg.norm((raw["ball"][:2] - position) * (54.4, 83.6)) < 8
    has_ball = (raw["ball_owned_team"], raw["ball_owned_player"]) == (0, raw["active"])
    *directions, sprint, dribble = raw["sticky_actions"]
    unavailable = {"sprint" if sprint else "release_sprint", "dribble" if dribble else "release_dribble"}
    if not has_ball:
        unavailable.add("dribble")
    if not has_ball and not (is_near and raw["ball_owned_team"] == -1):
        unavailable |= {"long_pass", "high_pass", "short_pass", "shot"}
    if x <= 0.68 or abs(y) >= 0.27:
        unavailable.add("shot")
    if not (is_near and raw["ball_owned_team"] == 1):
        unavailable.add("sliding")
    if not any(directions):
        unavailable.add("release_direction")
    return unavailable


@pytest.mark.parametrize(
    ("scenario", "step_count"),
    [(THREE_V_ONE, 60), (CORNER, 30), ("5_vs_5", 100), *[("11_vs_11_kaggle", None)] * WHOLE_GAMES],
)
def test_entity_observation_and_masks_follow_their_definition(start_stock, scenario, step_count):
    def observe(view, _, raw_by_agent):
        raw_by_agent = [raw | {"step_count": env.matches[0].step_count} for raw in raw_by_agent]
        for raw, observation, available in zip(raw_by_agent, view.observations[0], view.available[0], strict=True):
            if raw["active"] < 0:
                assert not observation.any() and available.nonzero()[0].tolist() == [0]
                continue
            np.testing.assert_allclose(observation, compute_entity_observation(raw, limit), rtol=1e-3, atol=1e-4)
            assert {ACTIONS[action] for action in np.flatnonzero(~available)} == list_unavailable_actions(raw)
        players = [compute_entity_features(raw, *player, (0, 0))[[0, 1, 3, 4, 6]] for player in list_players(raw)]
        state = [*players, *(raw["sticky_actions"] for raw in raw_by_agent), compute_shared_features(raw, limit)]
        np.testing.assert_allclose(view.state[0], np.concatenate(state), rtol=1e-3, atol=1e-4)

    def select_actions(view, raw, rng):
        return (
            select_stalling_actions(view, raw, rng)
            if raw[0]["game_mode"] or step_count is None
            else sample_random_actions(view.available, rng)
        )

    settings = {"observation": "entities", "action_masks": True, "reward": "checkpoints", "end_in_own_half": False}
    with closing(make_single_env(scenario, episode_limit=step_count, **settings)) as env:
        limit, (teammates, opponents) = env.spec.episode_limit, env.spec.entities
        assert (teammates.start, teammates.columns.stop) == (39, opponents.start)
        assert opponents.columns.stop == env.spec.observation_size
        events = compare_game(start_stock, env, scenario, select_actions, observe)
        if step_count is None:
            assert {"red card", "full time"} <= events
        else:  # The sticky actions of the first episode must not reach the second.
            compare_game(start_stock, env, scenario, select_actions, observe)


def compute_fox_observation(raw, agents, opponents, agent):
    team, directions = raw["left_team"][-agents:], raw["left_team_direction"][-agents:]
    others = [other for other in range(agents) if other != agent]
    own = team[agent]
    return [
        *own,
        *(value for other in others for value in team[other] - own),
        *directions[agent],
        *(value for other in others for value in directions[other]),
        *(value for position in raw["right_team"][:opponents] for value in position - own),
        *raw["right_team_direction"][:opponents].ravel(),
        *(raw["ball"][:2] - own),
        raw["ball"][2],
        *raw["ball_direction"],
    ]


def compute_fox_state(raw, agents, opponents):
    teams = [raw["left_team"][-agents:], raw["left_team_direction"][-agents:]]
    teams += [raw["right_team"][:opponents], raw["right_team_direction"][:opponents]]
    return [*np.concatenate(teams).ravel(), *raw["ball"], *raw["ball_direction"]]


@pytest.mark.parametrize(
    ("scenario", "agents", "opponents", "size"),
    [(THREE_V_ONE, 3, 2, 26), (COUNTERATTACK, 4, 3, 34), (CORNER, 10, 11, 90)],
)
def test_fox_observation_and_state_follow_their_definition(start_stock, scenario, agents, opponents, size):
    with closing(make_single_env(scenario)) as env:
        spec = env.spec
        assert (spec.agents, spec.observation_size, spec.state_size) == (agents, size, size)
        assert (spec.actions, spec.episode_limit) == (19, 150)
        env.reset(SINGLE_ENV_MASK)
        with start_stock(scenario, env)[0] as stock:
            for actions, step in step_until_done(env, "random", np.random.default_rng(0)):
                stock.step(actions.tolist())
                raw = stock.unwrapped.observation()[0]
                expected = [compute_fox_observation(raw, agents, opponents, agent) for agent in range(agents)]
                np.testing.assert_array_equal(step.view.observations[0], np.float32(expected), strict=True)
                np.testing.assert_array_equal(step.view.state[0], np.float32(compute_fox_state(raw, agents, opponents)))
