"""Acting, recording and evaluating."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_actor.action_selection import EpsilonGreedySelector
from foxfleet_actor.env_runner import EnvRunner
from foxfleet_actor.envs.base import Step, View
from foxfleet_actor.evaluation import run_greedy_episodes
from foxfleet_actor.recurrent_policy import RecurrentPolicy
from foxfleet_actor.rollout_collector import RolloutCollector
from foxfleet_core.episodes.validation import validate_episodes
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.storage.metrics_writer import summarize_episodes
from foxfleet_proto.v1.learner_pb2 import EpisodeResult
from support.factories import build_small_config, make_spec, randomize_weights

SPEC, CONFIG = make_spec(agents=2, observation_size=2, state_size=1, episode_limit=30), build_small_config()
SCHEMA = build_run_schema(SPEC, CONFIG)


class ScriptedEnv:
    """Episode k of env i lasts `get_length(i, k)` steps, or crashes at that step if it is negative.

    The agents see (time, length). Episodes of even length are truncated; those of 10 steps or more are won.
    """

    spec = SPEC

    def __init__(self, num_envs, get_length):
        self.get_length = get_length
        self.time, self.length, self.started = np.zeros((3, num_envs), int)

    def get_view(self):
        observation = np.stack([self.time, self.length], axis=-1).astype("f4")
        available = np.tile((np.arange(4) != self.time[:, None] % 4)[:, None], (1, 2, 1))
        return View(np.stack([observation, observation], axis=1), observation[:, :1], available)

    def reset(self, env_mask):
        for env_index in np.flatnonzero(env_mask):
            self.time[env_index], self.length[env_index] = 0, self.get_length(env_index, self.started[env_index])
            self.started[env_index] += 1
        return self.get_view()

    def step(self, actions):
        assert np.take_along_axis(self.get_view().available, actions[..., None], -1).all()
        self.time += 1
        done, even = self.time == self.length, self.length % 2 == 0
        reward = (100 * self.time + actions[:, 0]).astype("f4")
        return Step(
            self.get_view(),
            reward,
            done & ~even,
            done & even,
            (self.length >= 10).astype("i1"),
            self.time == -self.length,
        )


def build_policy(spec=SPEC, *, num_envs, seed=0, scale=0.3, max_hold=1):
    sizes = {"num_envs": num_envs, "agent_count": spec.agents}
    network = randomize_weights(build_agent(spec, CONFIG), seed, scale=scale)
    return RecurrentPolicy(network, EpsilonGreedySelector(**sizes, seed=seed, max_hold=max_hold), **sizes)


def build_runner(num_envs, get_length):
    return EnvRunner(ScriptedEnv(num_envs, get_length), build_policy(num_envs=num_envs), num_envs)


def build_collector(runner):
    return RolloutCollector(runner, SCHEMA, build_feature_writer(SPEC, CONFIG))


@given(
    epsilon=st.sampled_from([0, 0.3, 1]),
    seed=st.integers(0, 1000),
    has_nan_weights=st.booleans(),
    hold=st.integers(1, 4),
)
def test_unavailable_action_is_never_chosen(epsilon, seed, has_nan_weights, hold):
    generator = np.random.default_rng(seed)
    policy = build_policy(num_envs=50, seed=seed, scale=np.nan if has_nan_weights else 3, max_hold=hold)
    for scores in generator.random((3, 50, 2, 4)):
        available = (scores > 0.7) | (scores == scores.max(axis=-1, keepdims=True))
        actions = policy.select_actions(View(generator.random((50, 2, 2), "f4"), None, available), epsilon)
        assert np.take_along_axis(available, actions[..., None], -1).all()


def test_held_actions_take_epsilon_fraction_of_steps_and_end_with_episode():
    spec = make_spec(agents=2, actions=200, observation_size=2)
    policy = build_policy(spec, num_envs=300, scale=0, max_hold=6)
    view = View(np.zeros((300, 2, 2), "f4"), None, np.ones((300, 2, 200), bool))
    actions = np.stack([policy.select_actions(view, epsilon=0.3) for _ in range(120)], axis=-1).reshape(600, -1)
    assert (actions != 0).mean() == pytest.approx(0.3, abs=0.015), "the greedy action is 0"
    runs = [len(list(run)) for agent in actions for action, run in itertools.groupby(agent) if action]
    assert np.bincount(runs)[1:7] / len(runs) == pytest.approx([1 / 6] * 6, abs=0.025)
    policy.reset(np.ones(300, bool))
    assert not policy.select_actions(view, epsilon=1e-9).any()


@pytest.mark.parametrize(("epsilon", "mean_hold"), [(0.2, 1), (0.3, 3.5)])
def test_actions_are_held_only_from_the_threshold(epsilon, mean_hold):
    selector = EpsilonGreedySelector(num_envs=300, agent_count=1, seed=0, max_hold=6, hold_threshold=0.25)
    actions = [np.zeros((300, 1), np.int64)]
    for _ in range(120):
        scores = np.zeros((300, 1, 200), "f4")
        actions.append(selector.select_actions(scores, np.ones(scores.shape, bool), actions[-1], epsilon))
    actions = np.hstack(actions[1:])
    runs = [len(list(run)) for agent in actions for action, run in itertools.groupby(agent) if action]
    assert ((actions != 0).mean(), np.mean(runs)) == pytest.approx((epsilon, mean_hold), rel=0.06)


def test_exploration_is_uniform_over_the_available_actions():
    policy = build_policy(num_envs=6000)
    view = View(np.zeros((6000, 2, 2), "f4"), None, np.tile([True, False, True, True], (6000, 2, 1)))
    fractions = np.bincount(policy.select_actions(view, epsilon=0.3)[:, 0], minlength=4) / 6000
    assert sorted(fractions) == pytest.approx([0, 0.1, 0.1, 0.8], abs=0.02)


def test_episodes_are_recorded_whole_and_crash_discards_only_its_episode():
    runner = build_runner(3, lambda env_index, k: -4 if (env_index, k) == (1, 1) else 1 + (7 * env_index + 3 * k) % 11)
    collector, lengths = build_collector(runner), []
    for episode in [*collector.collect(40, 0.5), *collector.collect(40, 0.5)]:
        validate_episodes(episode.records, [len(episode.records)], SCHEMA)
        records = np.frombuffer(episode.records, SCHEMA.dtype)
        steps = len(records) - 1
        assert records["observations"][:, 0].tolist() == [[time, steps] for time in range(steps + 1)]
        assert records["reward"].tolist() == [*(100 * np.arange(1, steps + 1) + records["actions"][:-1, 0]), 0]
        assert (episode.terminated, episode.outcome) == (steps % 2 == 1, steps >= 10)
        assert records["keys"].any()
        lengths.append(steps)
    assert sum(lengths) >= 80 and runner.crash_count == 1
    assert len(lengths) == runner.env.started.sum() - 3 - 1, "all but those in progress and the one that crashed"


def test_evaluation_does_not_favour_short_episodes():
    """Half of all episodes are long wins. The first 16 to finish would all be short losses."""
    runner = build_runner(16, lambda env_index, k: 20 if env_index % 2 else 1)
    for _ in range(2):
        summary = summarize_episodes(run_greedy_episodes(runner, 16), "eval")
        assert (summary["eval_episodes"], summary["eval_win_rate"], summary["eval_length"]) == (16, 0.5, 10.5)


@pytest.mark.parametrize("episodes", [1, 3, 4, 11])
def test_evaluation_runs_whole_greedy_episodes_and_replaces_crashed_ones(episodes):
    runner = build_runner(4, lambda env_index, k: -2 if (env_index, k) == (0, 0) else 12)
    results = [*run_greedy_episodes(runner, episodes), *run_greedy_episodes(runner, episodes)]
    assert [(result.steps, result.outcome) for result in results] == [(12, 1)] * 2 * episodes
    assert len({result.total_reward for result in results}) == 1


def test_task_without_wins_has_no_win_rate():
    assert "eval_win_rate" not in summarize_episodes([EpisodeResult(steps=3, total_reward=500, outcome=-1)], "eval")


@pytest.mark.parametrize(("length", "message"), [(31, "did not end an episode"), (-1, "crashed 20 times")])
def test_env_that_never_completes_episode_raises(length, message):
    with pytest.raises(FoxfleetError, match=message):
        build_collector(build_runner(2, lambda env_index, k: length)).collect(10, 0)
