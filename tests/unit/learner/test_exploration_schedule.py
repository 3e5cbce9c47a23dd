"""Anchored counts, the count reward's scale, and the bonuses' decay."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.algorithms.return_scale import measure_returns
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.exploration.counts import CountBonus
from foxfleet_learner.exploration.schedule import BonusDecay, ReturnRangeNormalizer
from support.factories import CPU, build_small_config, generate_batch, generate_episodes, make_spec

TUNED = "fox.anchor=true fox.normalise=return-range fox.half_life=4 fox.count_weight=5 learner.normalize_returns=true"
SPEC = make_spec(agents=2, observation_size=2)


def build_host_fields(config, observations):
    records = np.zeros(len(observations), (schema := build_run_schema(SPEC, config)).dtype)
    records["observations"] = observations
    build_feature_writer(SPEC, config).write_features(records)
    return {name: records[name] for name in schema.host_fields}


def count_first_visits(assignments, observations):
    config = build_small_config(assignments)
    bonus = CountBonus(config.fox, method=config.explore)
    bonus.observe_steps(build_host_fields(config, observations))
    return bonus.take_figures()["first_visit_share"] * len(observations)


def build_batch(config, final_rewards, cost=0.1):
    """Episodes of 5 steps that have a `cost` each, with one of `final_rewards` added to the last."""
    schema, episodes = build_run_schema(SPEC, config), generate_episodes(SPEC, config, [5] * len(final_rewards))
    for episode, final_reward in zip(episodes, final_rewards, strict=True):
        records = np.frombuffer(episode.records, schema.dtype).copy()
        records["reward"] = [-cost] * 4 + [final_reward - cost, 0]
        episode.records = records.tobytes()
    return Batch.from_episodes(episodes, schema, CPU.device)


def test_anchor_separates_one_formation_at_different_positions():
    translated = np.array([[0, 0], [1, 0]]) + np.array([0, 40, 80, 120])[:, None, None]
    assert count_first_visits("fox.anchor=false", translated) == pytest.approx(1)
    assert count_first_visits("fox.anchor=true", translated) == pytest.approx(4)


@given(
    seed=st.integers(0, 1000),
    method=st.sampled_from(["fox", "joint-count", "individual-count"]),
    scale=st.sampled_from([2.0**-12, 2.0**9]),
    shift=st.sampled_from([0, -3000]),
)
def test_anchored_counts_do_not_depend_on_units(seed, method, scale, shift):
    observations = np.random.default_rng(seed).integers(12, size=(300, 2, 2))
    original, converted = (
        count_first_visits(f"fox.anchor=true explore={method}", values)
        for values in (observations, scale * (observations + shift))
    )
    assert 10 < original == converted < 300


def test_decay_counts_only_episodes_above_the_lowest_return():
    config, decay = build_small_config(), BonusDecay(4, decay_steps=None, replay_ratio=2)
    assert decay.observe(build_batch(config, [-1] * 6)) == 1
    assert decay.observe(build_batch(config, [-1, *[100] * 8])) == pytest.approx(0.5)
    assert decay.observe(build_batch(config, [100] * 48)) == 0


@pytest.mark.parametrize(("cost", "final_reward", "episode_count"), [(0, 1, 20), (0, 0, 1), (0, -0.5, 1), (0.1, 0, 20)])
def test_decay_is_slow_while_episodes_only_avoid_sparse_penalties(cost, final_reward, episode_count):
    batch = build_batch(build_small_config(), [-1, *[final_reward] * 20], cost)
    assert BonusDecay(4, decay_steps=None, replay_ratio=1).observe(batch) == pytest.approx(0.5 ** (episode_count / 4))


@pytest.mark.parametrize(("cost", "cancelled_fraction"), [(0, 0.5), (0.1, 0)])
def test_sparse_penalties_phase_in_as_the_bonus_decays(cost, cancelled_fraction):
    errors = []
    for half_life in (1, "null"):
        settings = "explore=joint-count fox.count_weight=0 replay.ratio=1 learner.gamma=0 learner.reward_scale=3"
        config = build_small_config(f"{settings} fox.half_life={half_life}")
        batch = build_batch(config, [-2, 1], cost)
        errors.append(build_q_learning(SPEC, config, CPU).update(batch))
    expected = torch.zeros(batch.row_count)
    expected[4] = 3 * 2 * cancelled_fraction
    torch.testing.assert_close(errors[1] - errors[0], expected)


@pytest.mark.parametrize(("half_life", "cost", "gamma"), [(4, 0, 0.72), (4, 0.1, 0.9), ("null", 0, 0.9)])
def test_gamma_is_lower_while_the_bonus_lasts_and_rewards_are_sparse(half_life, cost, gamma):
    settings = "explore=joint-count fox.count_weight=0 learner.td_lambda=1"
    config = build_small_config(f"{settings} learner.gamma=0.9 learner.bonus_discount=0.2 fox.half_life={half_life}")
    batch = build_batch(config, [1, 1], cost)
    actual, expected = (
        build_q_learning(SPEC, run_config, CPU).update(batch)
        for run_config in (config, build_small_config(f"{settings} learner.gamma={gamma}"))
    )
    torch.testing.assert_close(actual, expected)


def test_decay_reaches_zero_within_budget_if_returns_never_differ():
    batch, decay = build_batch(build_small_config(), [0] * 4), BonusDecay(4, decay_steps=100, replay_ratio=1)
    assert [decay.observe(batch) for _ in range(5)] == pytest.approx([0.75, 0.5, 0.25, 0, 0])


@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
def test_normalized_reward_is_centered_and_its_returns_span_one(scale):
    batch = generate_batch(SPEC, build_small_config(), [30, 20, 25])
    reward = scale * np.random.default_rng(0).random(batch.row_count, np.float32)
    normalized = ReturnRangeNormalizer(0.9)(reward, batch)
    returns = measure_returns(normalized, batch, 0.9)
    assert (normalized.sum(), returns.maximum - returns.minimum) == pytest.approx((0, 1), abs=1e-4)
    assert abs(ReturnRangeNormalizer(0.9)(np.full_like(reward, 0.3 * scale), batch)).max() < 1e-3


def test_decayed_bonuses_are_zero_and_resume_exactly():
    config = build_small_config(f"{TUNED} replay.ratio=1")
    algorithm, resumed = build_q_learning(SPEC, config, CPU), build_q_learning(SPEC, config, CPU)
    batch = build_batch(config, [0, 1, 1, 1, 1])
    algorithm.observe_steps({name: values[:9] for name, values in batch.host_fields.items()})
    algorithm.update(batch)
    resumed.import_state(algorithm.export_state())
    assert torch.equal(algorithm.update(batch), resumed.update(batch))
    assert algorithm.take_metrics()["bonus_factor"] == 0.25
    for _ in range(5):
        algorithm.update(batch)
    algorithm.take_metrics()
    algorithm.update(batch)
    metrics = algorithm.take_metrics()
    assert metrics["bonus_factor"] == 0 and not {"count_reward_mean", "formation_loss"} & set(metrics)


def test_epsilon_has_a_minimum_that_falls_with_the_bonus():
    config = build_small_config(f"{TUNED} replay.ratio=1 epsilon.steps=10 epsilon.end=0.01 epsilon.with_bonus=0.2")
    algorithm, batch, epsilons = build_q_learning(SPEC, config, CPU), build_batch(config, [0, 1, 1, 1, 1]), []
    assert config.epsilon.compute_epsilon(0, algorithm.bonus_factor) == 1
    for _ in range(7):
        epsilons.append(config.epsilon.compute_epsilon(10, algorithm.bonus_factor))
        algorithm.update(batch)
    assert epsilons == pytest.approx([0.2, 0.1, 0.05, 0.025, 0.0125, 0.01, 0.01])


@pytest.mark.parametrize("settings", ["explore=none", "fox.half_life=null"])
def test_bonus_factor_is_zero_without_a_decaying_bonus(settings):
    assert build_q_learning(SPEC, build_small_config(f"{TUNED} {settings}"), CPU).bonus_factor == 0


@pytest.mark.parametrize("part", ["", "awareness_weight=0.1", "formation_q=true", "local_q=true", "diagnostics=true"])
def test_fnet_exists_only_if_a_setting_uses_it(part):
    disabled = "fox.awareness_weight=0 fox.formation_q=false fox.local_q=false fox.diagnostics=false"
    config = build_small_config(f"{TUNED} {disabled} {part and f'fox.{part}'}")
    algorithm = build_q_learning(SPEC, config, CPU)
    algorithm.update(build_batch(config, [0, 1]))
    metrics = algorithm.take_metrics()
    assert "count_reward_mean" in metrics and ("formation_loss" in metrics) == bool(part)


def test_targets_are_limited_by_observed_returns():
    config = build_small_config("explore=none learner.normalize_returns=true learner.td_lambda=0")
    algorithm, batch = build_q_learning(SPEC, config, CPU), build_batch(config, [0, 1])
    algorithm.update(batch)
    errors = []
    for overestimate in (1e3, 1e6):
        inflated = build_q_learning(SPEC, config, CPU)
        inflated.import_state(algorithm.export_state())
        inflated.networks.target_offset += overestimate
        errors.append(inflated.update(batch))
    assert torch.equal(*errors) and errors[0].abs().max() < 30
