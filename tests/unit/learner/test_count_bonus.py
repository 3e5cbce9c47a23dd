"""The count table and the count reward."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_learner.exploration.count_table import CountTable
from foxfleet_learner.exploration.counts import WINDOW_STEPS, CountBonus
from support.factories import (
    build_small_config,
    generate_batch,
    make_spec,
)


def generate_keys(distinct_counts, steps, seed=0):
    """Return keys [steps, 8]. The last of `distinct_counts` is repeated for the remaining resolutions."""
    generator, distinct_counts = (
        np.random.default_rng(seed),
        distinct_counts + distinct_counts[-1:] * (8 - len(distinct_counts)),
    )
    return np.stack(
        [generator.integers(n, size=steps) * 8 + level for level, n in enumerate(distinct_counts)], 1
    ).astype("u8")


@given(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 20), max_size=300))
def test_counts_are_exact_below_capacity(keys):
    table, seen, firsts = CountTable(4096), Counter(), []
    for key in keys:
        firsts.append(key not in seen)
        seen[key] += 1
    assert table.add(np.array(keys, np.uint64)).tolist() == firsts
    assert table.get_counts(np.array([*seen, 21], np.uint64)).tolist() == [*seen.values(), seen[21]]


def test_full_table_keeps_size_and_frequent_keys():
    table, frequent = CountTable(256), np.arange(20, dtype=np.uint64)
    table.add(np.tile(frequent, 5))
    table.add(np.random.default_rng(0).integers(100, 2**63, 50_000).astype(np.uint64))
    assert table.get_counts(frequent).tolist() == [5] * 20
    assert len(table.get_extra_state()["keys"]) <= 256


@pytest.mark.parametrize(("explore", "columns"), [("fox", [0]), ("joint-count", [1]), ("individual-count", [1, 2, 3])])
@pytest.mark.parametrize(("normalise", "shift"), [("none", 0), ("nonpositive", 1)])
def test_count_reward_uses_next_observation_count_at_sampling(explore, columns, normalise, shift):
    settings = f"explore={explore} fox.normalise={normalise} fox.decimals=0 fox.hash_bits=0 fox.count_weight=0.5"
    spec, config = make_spec(observation_size=1), build_small_config(settings)
    bonus, batch, seen = CountBonus(config.fox), generate_batch(spec, config, [30, 20]), Counter()
    steps = np.flatnonzero(batch.is_step)
    arrived = batch.host_records["keys"][steps + 1][:, columns]
    for _ in range(2):  # the same episodes are collected again between the two samplings
        bonus.observe_steps({"keys": batch.host_records["keys"][steps + 1]})
        seen.update(arrived.ravel().tolist())
        expected = [0.5 * (np.mean([seen[key] ** -0.5 for key in keys]) - shift) for keys in arrived.tolist()]
        for _ in range(2):  # sampling itself counts nothing
            np.testing.assert_allclose(bonus(batch, None, None)[steps], expected, atol=1e-6)
    assert len(set(expected)) > 1


@pytest.mark.parametrize("pieces", [1, 37])
def test_finest_repeating_resolution_is_selected_and_only_coarsens(pieces):
    bonus = CountBonus(build_small_config("fox.count_slots=1000000").fox)

    def observe_windows(distinct_counts, windows, seed):
        for part in np.array_split(generate_keys(distinct_counts, windows * WINDOW_STEPS, seed), pieces):
            bonus.observe_steps({"keys": part})
        return bonus.take_figures()["formation_resolution"]

    assert observe_windows([10**12, 5000, 100, 3], 3, seed=0) == 1
    assert observe_windows([2, 2, 2, 2], 1, seed=1) == 1
    assert observe_windows([10**12, 10**12, 100, 3], 1, seed=2) == 2
    assert bonus.take_figures()["distinct_formations"] == 100
