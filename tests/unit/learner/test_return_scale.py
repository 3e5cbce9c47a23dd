"""`learner.normalize_returns` makes updates independent of the reward's units."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.exploration import build_run_schema
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.algorithms.return_scale import RETURN_RANGE, ReturnScale
from foxfleet_learner.data.batch import Batch
from support.factories import CPU, build_small_config, generate_episodes, make_spec

SPEC, CONFIG = make_spec(), build_small_config("learner.normalize_returns=true learner.offset_rate=0.5")
SCHEMA = build_run_schema(SPEC, CONFIG)


def build_batch(lengths, transform_reward, seed=0, terminated=None):
    """Return the batch, and each episode's rewards and whether it terminated."""
    episodes, endings = generate_episodes(SPEC, CONFIG, lengths, seed), []
    for episode in episodes:
        records = np.frombuffer(episode.records, SCHEMA.dtype).copy()
        records["reward"][:-1] = transform_reward(records["reward"][:-1])
        episode.records = records.tobytes()
        episode.terminated = episode.terminated if terminated is None else terminated
        endings.append((records["reward"][:-1].astype(float), episode.terminated))
    return Batch.from_episodes(episodes, SCHEMA, CPU.device), endings


@given(lengths=st.lists(st.integers(1, 30), min_size=1, max_size=6), gamma=st.sampled_from([0.5, 0.99]))
def test_statistics_match_discounted_sums(lengths, gamma):
    batch, endings = build_batch(lengths, lambda reward: reward + 1)
    tail_value = np.concatenate([rewards for rewards, _ in endings]).mean() / (1 - gamma)
    returns = [
        np.polyval(np.append(rewards[step:], 0 if terminated else tail_value)[::-1], gamma)
        for rewards, terminated in endings
        for step in range(len(rewards))
    ]
    assert ReturnScale(gamma).observe(batch) == pytest.approx((min(returns), max(returns), np.mean(returns)))


def test_scale_follows_widest_range_and_ignores_constant_cost():
    scale = ReturnScale(0.9)
    scale.observe(build_batch([5, 9], lambda _: -10, terminated=False)[0])
    assert scale.scale == 1
    minimum, maximum, _ = scale.observe(build_batch([5, 9], lambda reward: 100 * reward)[0])
    scale.observe(build_batch([5, 9], lambda reward: reward)[0])
    assert scale.scale == pytest.approx(RETURN_RANGE / (maximum - minimum))


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_updates_do_not_depend_on_reward_unit(unit):
    errors = []
    for factor in (1, unit):
        algorithm = build_q_learning(SPEC, CONFIG, CPU)
        batches = [build_batch([6, 9], lambda reward, f=factor: f * reward, seed)[0] for seed in range(5)]
        errors.append(torch.cat([algorithm.update(batch) for batch in batches]))
    torch.testing.assert_close(*errors)


def test_restored_algorithm_keeps_scale():
    original, restored = (build_q_learning(SPEC, CONFIG, CPU) for _ in range(2))
    original.update(build_batch([6, 9], lambda reward: 100 * reward)[0])
    restored.import_state(original.export_state())
    batch, _ = build_batch([6, 9], lambda reward: reward, seed=1)
    torch.testing.assert_close(restored.update(batch), original.update(batch), atol=0, rtol=0)
