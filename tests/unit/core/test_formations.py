"""Formations and their keys, against a reference implementation of FoX's equations 2 and 3 and appendix A."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_core.exploration.formations import build_simhash_projection, compute_formations, round_half_up
from support.factories import (
    build_small_config,
    generate_records,
    make_spec,
)


def compute_reference_formation(observations, partner_set, projection):
    """For each agent, [(j, distance, hash)] over its partners."""
    agents, result = len(observations), []
    for i in range(agents):
        others = [j for j in range(agents) if j != i] or [i]
        distance = {j: math.dist(observations[i], observations[j]) for j in others}
        farthest, nearest = max(others, key=distance.get), min(others, key=distance.get)
        partners = {"max": [farthest], "min": [nearest], "maxmin": [farthest, nearest], "all": others}[partner_set]
        entries = []
        for j in partners if agents > 2 else others:
            difference = [float(a) - float(b) for a, b in zip(observations[i], observations[j], strict=True)]
            bits = [sum(d * v for d, v in zip(difference, column, strict=True)) >= 0 for column in projection.T]
            entries.append((j, distance[j], sum(bit << bit_index for bit_index, bit in enumerate(bits))))
        result.append(entries)
    return result


def round_reference(x, decimals):
    scaled = x * 10**decimals
    return math.floor(scaled) + (0 if scaled - math.floor(scaled) < 0.5 else 1)


def encode_records(config, observations):
    spec = make_spec(agents=observations.shape[1], observation_size=observations.shape[2])
    records = np.zeros(len(observations), build_run_schema(spec, config).dtype)
    records["observations"] = observations
    build_feature_writer(spec, config).write_features(records)
    return records


def assert_same_partition(keys, reference_keys):
    pairs = set(zip(keys.tolist(), reference_keys, strict=True))
    assert len(pairs) == len(set(reference_keys)) == len(set(keys.tolist()))
    assert 1 < len(pairs) < len(keys), "the example should hold both repeats and differences"


def generate_example_keys(seed):
    return generate_records(make_spec(), build_small_config(f"seed={seed}"), 30, np.random.default_rng(1))[
        "keys"
    ].tolist()


BASE_FIELDS = {"reserved", "observations", "state", "available", "actions", "reward"}


@given(
    agents=st.integers(1, 6),
    partner_set=st.sampled_from(["max", "min", "maxmin", "all"]),
    on_grid=st.booleans(),
    bits=st.sampled_from([0, 3, 9]),
    seed=st.integers(0, 1000),
)
def test_formations_match_reference(agents, partner_set, on_grid, bits, seed):
    generator = np.random.default_rng(seed)
    # On a small grid, ties and equal observations are common.
    observations = (generator.integers(2, size=(6, agents, 3)) if on_grid else generator.random((6, agents, 3))).astype(
        "f4"
    )
    projection = build_simhash_projection(seed, 3, bits)
    formations = compute_formations(observations, partner_set, projection)
    for row, observation in enumerate(observations):
        expected = np.array(compute_reference_formation(observation, partner_set, projection))
        assert formations.partners[row].tolist() == expected[..., 0].tolist()
        np.testing.assert_allclose(formations.distances[row], expected[..., 1], atol=1e-6)
        assert formations.hashes[row].tolist() == expected[..., 2].tolist()


def test_halves_round_up():
    assert round_half_up(np.array([0.25, 0.75, 1.25, 0.24]), 1).tolist() == [3, 8, 13, 2]


@pytest.mark.parametrize("decimals", [0, 1])
def test_keys_are_equal_exactly_when_rounded_formations_are(decimals):
    config = build_small_config(f"fox.decimals={decimals} fox.hash_bits=2")
    observations = (np.random.default_rng(0).integers(3, size=(400, 3, 2)) * 0.37).astype("f4")
    projection = build_simhash_projection(config.seed, 2, 2)
    reference_keys = [
        tuple(
            (round_reference(d, decimals), code)
            for agent in compute_reference_formation(observation, "maxmin", projection)
            for _, d, code in agent
        )
        for observation in observations
    ]
    assert_same_partition(encode_records(config, observations)["keys"][:, 0], reference_keys)


def test_baselines_key_rounded_observations():
    observations = (np.random.default_rng(0).random((300, 2, 2)) * 0.2).astype("f4")
    cells = [
        [tuple(round_reference(float(x), 1) for x in agent) for agent in observation] for observation in observations
    ]
    joint = encode_records(build_small_config("explore=joint-count"), observations)["keys"][:, -1]
    assert_same_partition(joint, [tuple(observation) for observation in cells])
    values = encode_records(build_small_config("explore=individual-count"), observations)["keys"][:, -2:]
    assert_same_partition(values.ravel(), [entry for observation in cells for entry in enumerate(observation)])


def test_resolutions_are_scale_invariant_with_disjoint_keys():
    observations = np.random.default_rng(0).random((3000, 3, 2)).astype("f4")
    keys, scaled = (encode_records(build_small_config(), observations * scale)["keys"] for scale in (1, 1024))
    distinct = [len(set(column)) for column in keys.T]
    assert distinct == [len(set(column)) for column in scaled.T]
    assert distinct[:7] == sorted(distinct[:7], reverse=True) and distinct[0] > 10 * distinct[6]
    assert len(set(keys.ravel())) == sum(distinct)


def test_keys_are_equal_across_processes_and_depend_on_seed():
    code = f"import sys; sys.path[:0] = {sys.path!r}; from test_formations import *; print(generate_example_keys(5))"
    child_process = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert child_process.stdout.strip() == str(generate_example_keys(5)) != str(generate_example_keys(6))


def test_keys_do_not_depend_on_other_rows():
    observations = np.random.default_rng(0).random((300, 8, 40)).astype("f4")
    together = encode_records(build_small_config(), observations)["keys"]
    alone = [encode_records(build_small_config(), observation[None])["keys"][0] for observation in observations]
    np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize(
    ("explore", "extra_fields"),
    [
        ("none", set()),
        ("python:support.plugins:PerAgentBonus", set()),
        ("joint-count", {"keys"}),
        ("individual-count", {"keys"}),
        ("fox", {"keys", "distances", "hashes", "partners"}),
    ],
)
def test_records_have_only_fields_of_exploration_method(explore, extra_fields):
    spec, config = make_spec(), build_small_config(f"explore={explore}")
    assert set(build_run_schema(spec, config).dtype.names) == BASE_FIELDS | extra_fields
    assert (build_feature_writer(spec, config) is None) == (not extra_fields)
