"""The checks that a shard applies to received episodes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foxfleet_core.episodes.validation import InvalidEpisodeError, validate_episodes
from foxfleet_core.exploration import build_run_schema
from support.factories import build_small_config, generate_records, make_spec

SPEC, CONFIG = make_spec(), build_small_config()
DTYPE = build_run_schema(SPEC, CONFIG).dtype


def parse_episode(data, spec):
    schema = build_run_schema(spec, CONFIG)
    validate_episodes(data, [len(data)], schema)
    return np.frombuffer(data, schema.dtype)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("observations", np.nan, "observations holds NaN"),
        ("state", np.inf, "state holds NaN"),
        ("reward", np.nan, "reward holds NaN"),
        ("actions", 4, "outside 0 to 3"),
        ("available", False, "unavailable action"),
        ("available", [True, False, False, False], "unavailable action"),
        ("partners", 3, "partners holds a number outside 0 to 2"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_error_names_invalid_field(field, value, message, dtype):
    spec = make_spec(dtype=dtype)
    records = generate_records(spec, CONFIG, 20, np.random.default_rng(0))
    parse_episode(records.tobytes(), spec)
    records[field][5:15] = value
    with pytest.raises(InvalidEpisodeError, match=message):
        parse_episode(records.tobytes(), spec)


def test_final_observation_needs_available_action():
    records = generate_records(SPEC, CONFIG, 3, np.random.default_rng(0))
    records["available"][-1, 0] = False
    with pytest.raises(InvalidEpisodeError, match="an action for every agent"):
        parse_episode(records.tobytes(), SPEC)


@pytest.mark.parametrize("size", [0, 1, DTYPE.itemsize, 2 * DTYPE.itemsize + 1, 42 * DTYPE.itemsize])
def test_invalid_size_is_rejected(size):
    with pytest.raises(InvalidEpisodeError, match="records of"):
        parse_episode(bytes(size), SPEC)


@settings(max_examples=300)
@given(
    edits=st.lists(st.tuples(st.integers(0, 10**6), st.binary(min_size=1, max_size=8)), max_size=6),
    length=st.integers(0, 7 * DTYPE.itemsize) | st.just(6 * DTYPE.itemsize),
)
def test_accepted_bytes_are_safe_to_train_on(edits, length):
    data = bytearray(generate_records(SPEC, CONFIG, 6, np.random.default_rng(1)).tobytes())
    for offset, noise in edits:
        data[offset % len(data) : offset % len(data) + len(noise)] = noise
    try:
        records = parse_episode(bytes(data[:length]), SPEC)
    except InvalidEpisodeError:
        return
    assert 2 <= len(records) <= SPEC.episode_limit + 1
    assert all(np.isfinite(records[name]).all() for name in ("observations", "state", "reward", "distances"))
    for record in records[:-1]:
        assert all(record["available"][agent, action] for agent, action in enumerate(record["actions"]))
    assert records["available"].any(axis=-1).all() and records["partners"].max() < SPEC.agents
