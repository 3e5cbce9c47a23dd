"""The vectorized tasks against scalar reference implementations of their rules."""

import numpy as np
import pytest

from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.predator_prey import CATCH, EMPTY, PREY, REMOVED, STAY
from foxfleet_core.errors import FoxfleetError

MOVES = [(1, 0), (0, -1), (-1, 0), (0, 1), (0, 0)]


def create_and_reset(name, num_envs=1, **args):
    env = make_env(name, num_envs=num_envs, seed=0, args=args)
    return env, env.reset(np.ones(num_envs, bool))


def test_matrix_payoffs():
    env, _ = create_and_reset("matrix", 8)
    step = env.step(np.array([[a >> 2, a >> 1 & 1, a & 1] for a in range(8)]))
    assert step.reward.tolist() == [0, 0, 23, 12, 17, 20, 0, 17]
    assert step.outcome.tolist() == [0, 0, 1, 0, 0, 0, 0, 0] and step.terminated.all()


def test_matrix_with_unequal_action_counts():
    _, view = create_and_reset("matrix", payoff=[[1, 2, 3], [4, 5, 6]])
    assert view.available[0].tolist() == [[True, True, False], [True, True, True]]
    with pytest.raises(FoxfleetError, match=r"env_args\.payoff: .* equal length"):
        create_and_reset("matrix", payoff=[[1, 2], [3]])


def test_switch4_follows_its_rules():
    goals, rng = [(0, 6), (0, 0), (2, 6), (2, 0)], np.random.default_rng(0)
    env, _ = create_and_reset("switch4", 16, episode_limit=300)
    cells, arrivals = [[(0, 1), (0, 5), (2, 1), (2, 5)] for _ in range(16)], 0
    for time in range(1, 301):
        actions = rng.integers(5, size=(16, 4))
        step = env.step(actions)
        for env_index, team in enumerate(cells):
            reward = 0
            for agent, (row, column) in enumerate(team):
                if (row, column) != goals[agent]:
                    row, column = (
                        row + MOVES[actions[env_index, agent]][0],
                        column + MOVES[actions[env_index, agent]][1],
                    )
                    is_open = row in range(3) and column in range(7) and (row == 1 or column in (0, 1, 5, 6))
                    if is_open and (row, column) not in team:
                        team[agent] = row, column
                    reward += 5 if team[agent] == goals[agent] else -0.1
                    arrivals += team[agent] == goals[agent]
            assert step.reward[env_index] == pytest.approx(reward, abs=1e-5)
            assert step.terminated[env_index] == (team == goals or time == 300) and step.outcome[env_index] == (
                team == goals
            )
            np.testing.assert_allclose(step.view.observations[env_index], [(r / 2, round(c / 6, 2)) for r, c in team])
    assert arrivals > 3


def create_with_positions(predators, prey, **args):
    """Create one env on a 5x5 grid, with `predators` and `prey` at the given (row, column) positions."""
    env, _ = create_and_reset("predator-prey", predators=len(predators), prey=len(prey), size=5, sight=1, **args)
    env.predators[0], env.prey[0] = ([7 * (row + 1) + column + 1 for row, column in team] for team in (predators, prey))
    env.grids[0, env._interior_cells] = EMPTY
    env.grids[0, env.predators[0]], env.grids[0, env.prey[0]] = range(len(predators)), PREY
    return env, env.reset(np.zeros(1, bool))


def test_predator_observations_and_action_masks():
    _, view = create_with_positions([(0, 0), (1, 1), (4, 4)], [(0, 1)])
    assert view.observations[0, 0].reshape(2, 3, 3).tolist() == [
        [[0, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
    ]
    assert view.available[0].astype(int).tolist() == [[1, 0, 0, 1, 1, 1], [1, 1, 1, 1, 1, 1], [0, 1, 1, 0, 1, 0]]
    assert np.flatnonzero(view.state[0]).tolist() == [0, 6, 24, 25 + 1]


def test_joint_catch_rewards_ten_and_removes_catchers():
    env, _ = create_with_positions([(0, 0), (1, 1), (4, 4)], [(0, 1), (3, 0)])
    step = env.step(np.array([[CATCH, CATCH, STAY]]))
    assert step.reward[0] == 10 and not step.terminated[0]
    assert not step.view.observations[0, :2].any() and step.view.state[0].sum() == 2
    assert step.view.available[0, :2].astype(int).tolist() == [[0, 0, 0, 0, 1, 0]] * 2


def test_solo_catch_is_penalized_and_limit_truncates():
    env, _ = create_with_positions([(0, 0), (1, 1)], [(0, 1)], punishment=1.5, episode_limit=1)
    step = env.step(np.array([[CATCH, STAY]]))
    assert (step.reward[0], step.terminated[0], step.truncated[0], step.outcome[0]) == (-1.5, False, True, 0)
    assert step.view.state[0, 25 + 2] == 1, "the prey takes its only free neighbour"


def test_last_catch_terminates_with_win():
    env, _ = create_with_positions([(0, 0), (1, 1)], [(0, 1), (4, 4)])
    step = env.step(np.array([[CATCH, CATCH]]))
    assert (step.terminated[0], step.truncated[0], step.outcome[0]) == (True, False, 1)


def test_random_rollout_never_overlaps_entities():
    env, view = create_and_reset("predator-prey", 32, size=5, punishment=0)
    rng, returns = np.random.default_rng(0), np.zeros(32)
    for _ in range(40):
        before = np.hstack([env.predators, env.prey])
        step = env.step((rng.random(view.available.shape) * view.available).argmax(axis=-1))
        view, after = step.view, np.hstack([env.predators, env.prey])
        returns += step.reward
        assert np.isin((after - before)[after != REMOVED], [0, 1, -1, 9, -9]).all()
        assert view.state.sum(axis=1).tolist() == (after != REMOVED).sum(axis=1).tolist()
    assert returns.tolist() == (10 * (env.prey == REMOVED).sum(axis=1)).tolist() and returns.any()


def test_unknown_football_scenario_error_names_scenario_files():
    with pytest.raises(FoxfleetError, match=r"'my_drill' .your own scenario file is grf:PATH.py"):
        make_env("grf:my_drill", num_envs=1, seed=0, args={})
