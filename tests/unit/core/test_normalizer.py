"""RunningNormalizer's statistics, and the invariance of training to input units."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.exploration import build_run_schema
from foxfleet_core.networks.normalizer import CLIP_LIMIT, RunningNormalizer
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.data.batch import Batch
from support.factories import (
    CPU,
    NORMALIZED,
    build_small_config,
    generate_episodes,
    make_spec,
)


@given(seed=st.integers(0, 10**6), samples=st.integers(1, 5))
def test_statistics_cover_all_samples(seed, samples):
    values = np.random.default_rng(seed).normal([0, 500, -1e-4], [1, 10, 1e-5], (samples, 6, 2, 3)).astype("f4")
    normalizer = RunningNormalizer(3)
    for sample in values:
        normalizer.observe(torch.from_numpy(sample))
    rows = values.reshape(-1, 3).astype(float)
    expected = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), np.ptp(rows, axis=0) / 8)
    np.testing.assert_allclose(normalizer(torch.from_numpy(rows).float()), expected, atol=1e-4)


def test_constant_rare_and_out_of_range_values_are_bounded():
    sample = torch.zeros(1000, 3)
    sample[:, 0], sample[0, 1], sample[0, 2] = 7, 1, 1e-44
    normalizer = RunningNormalizer(3)
    normalizer.observe(sample)
    assert normalizer(torch.tensor([9.0, 1, 0])).tolist() == pytest.approx([2, 8 * 0.999, 0], abs=1e-6)
    assert normalizer(torch.tensor([-1e30, 1e38, 1e3])).tolist() == [-CLIP_LIMIT, CLIP_LIMIT, CLIP_LIMIT]


@pytest.mark.parametrize("mixer", ["qmix", "qscan"])
def test_training_is_invariant_to_input_units(mixer):
    spec, config = make_spec(), build_small_config(f"mixer={mixer} explore=none {NORMALIZED}")
    dtype, errors = build_run_schema(spec, config).dtype, []
    for scale, origin in ((1, 0), (1000, 300)):
        algorithm = build_q_learning(spec, config, CPU)
        for seed in range(3):
            episodes = generate_episodes(spec, config, [9, 4, 12], seed)
            for episode in episodes:
                records = np.frombuffer(episode.records, dtype).copy()
                records["observations"] = scale * records["observations"] + origin
                records["state"] = (records["state"] - origin / scale) / scale
                episode.records = records.tobytes()
            errors.append(algorithm.update(Batch.from_episodes(episodes, build_run_schema(spec, config), CPU.device)))
    torch.testing.assert_close(errors[:3], errors[3:], atol=1e-3, rtol=0)
