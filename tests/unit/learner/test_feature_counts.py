"""The count of each state feature on its own."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.exploration import build_run_schema
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.data.episode_cache import choose_cache_bytes
from foxfleet_learner.exploration.feature_counts import BIN_COUNT, MIN_FREQUENCY, FeatureCountBonus, FeatureCounts
from support.factories import CPU, build_small_config, generate_batch, generate_episodes, make_spec

SPEC = make_spec(agents=2, observation_size=2)


def count_in_chunks(states, chunk_count):
    counts = FeatureCounts(states.shape[1])
    for chunk in np.array_split(states, chunk_count):
        counts.add(chunk)
    return counts


@given(seed=st.integers(0, 1000))
def test_novelty_matches_numpy_histograms(seed):
    states = np.random.default_rng(seed).binomial(16, [0.1, 0.5, 0.8], (200, 3)).astype(np.float16)
    states[0], states[1] = 0, 16
    expected = np.zeros(len(states))
    for values in states.T.astype(float):
        histogram, edges = np.histogram(values, BIN_COUNT)
        expected += (histogram[np.digitize(values, edges[1:-1])] / len(states) + MIN_FREQUENCY) ** -0.5 / 3
    assert count_in_chunks(states, 4).compute_novelty(states) == pytest.approx(expected, rel=1e-5)


@given(seed=st.integers(0, 1000), scale=st.sampled_from([2.0**-12, 2.0**9]), shift=st.sampled_from([0, -3000]))
def test_novelty_does_not_depend_on_units(seed, scale, shift):
    states = np.random.default_rng(seed).integers(-3, 4, (100, 4)).cumsum(axis=0)
    original, converted = (
        count_in_chunks(values, 5).compute_novelty(values) for values in (states, scale * (states + shift))
    )
    assert original.std() > 0 and np.array_equal(original, converted)


def test_value_beyond_the_previous_range_is_novel():
    counts = count_in_chunks(np.linspace(0, 1, 999)[:, None], 1)
    counts.add(np.array([[10.0]]))
    expected = [(frequency + MIN_FREQUENCY) ** -0.5 for frequency in (0.999, 0.999, 0.001)]
    assert counts.compute_novelty(np.array([[0.0], [1], [10]])) == pytest.approx(expected)


@pytest.mark.parametrize("step_count", [0, 5])
def test_constant_features_have_equal_finite_novelty(step_count):
    novelty = count_in_chunks(np.full((step_count, 2), 3000.0), 2).compute_novelty(np.array([[3000.0, 3000], [0, 6e4]]))
    assert np.isfinite(novelty).all() and novelty[0] == pytest.approx((bool(step_count) + MIN_FREQUENCY) ** -0.5)


def test_reward_goes_to_the_step_that_leads_to_a_rare_value():
    config = build_small_config("fox.feature_fraction=0.5")
    schema, (episode,) = build_run_schema(SPEC, config), generate_episodes(SPEC, config, [9])
    records = np.frombuffer(episode.records, schema.dtype).copy()
    records["state"] = 0
    records["state"][4, 0] = 1
    episode.records = records.tobytes()
    batch, bonus = (
        Batch.from_episodes([episode], schema, CPU.device),
        FeatureCountBonus(SPEC.state_size, weight=1, gamma=0),
    )
    bonus.observe_steps({"state": records["state"][1:]})
    assert bonus(batch, None, None)[:9].tolist() == pytest.approx([-1 / 9] * 3 + [8 / 9] + [-1 / 9] * 5, abs=1e-5)


@pytest.mark.parametrize(("state_size", "feature_count"), [(1024, 1024), (1025, 513), (21_168, 1008)])
def test_large_state_is_subsampled(state_size, feature_count):
    batch = generate_batch(make_spec(state_size=state_size), build_small_config("fox.feature_fraction=0.5"), [6])
    bonus = FeatureCountBonus(state_size, weight=1, gamma=0.9)
    bonus.observe_steps(batch.host_fields)
    assert len(bonus.counts.get_extra_state()["counts"]) == feature_count and bonus(batch, None, None).std() > 0


def compute_errors(assignments):
    config = build_small_config(f"fox.awareness_weight=0 fox.normalise=return-range learner.gamma=0 {assignments}")
    algorithm, batch = build_q_learning(SPEC, config, CPU), generate_batch(SPEC, config, [20, 30])
    algorithm.observe_steps({name: values[:30] for name, values in batch.host_fields.items()})
    return algorithm.update(batch)


def test_fraction_divides_count_weight_between_the_two_counts():
    formation, mixed, feature = (
        compute_errors(f"fox.count_weight=4 fox.feature_fraction={fraction}") for fraction in (0, 0.25, 1)
    )
    assert not torch.allclose(formation, feature)
    torch.testing.assert_close(mixed, 0.75 * formation + 0.25 * feature)
    assert torch.equal(*(compute_errors(f"fox.count_weight=0 fox.feature_fraction={fraction}") for fraction in (0, 1)))


def test_feature_counts_resume_exactly():
    config = build_small_config("fox.feature_fraction=0.5 fox.count_weight=5")
    algorithm, resumed = build_q_learning(SPEC, config, CPU), build_q_learning(SPEC, config, CPU)
    batch = generate_batch(SPEC, config, [20, 30])
    algorithm.observe_steps({name: values[:30] for name, values in batch.host_fields.items()})
    algorithm.update(batch)
    resumed.import_state(algorithm.export_state())
    assert torch.equal(algorithm.update(batch), resumed.update(batch))
    assert resumed.take_metrics()["feature_reward_std"] > 0


def test_cache_budget_covers_the_mirrored_state_on_a_cpu():
    config = build_small_config("fox.feature_fraction=0.5 learner.cache_memory=1MiB")
    schema = build_run_schema(make_spec(state_size=500), config)
    row_count = choose_cache_bytes(config.learner, schema, CPU.device) // schema.dtype.itemsize
    mirrored_bytes = sum(schema.dtype[name].itemsize for name in ("keys", "reward", "state"))
    assert 0.99 * 2**20 < row_count * (schema.dtype.itemsize + mirrored_bytes) <= 2**20
