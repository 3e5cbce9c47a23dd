import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_learner.data.batch_size import MIN_EPISODES, BatchSize
from support.paths import FIXTURES


@given(steps=st.integers(1, 10_000), mean_length=st.floats(1, 2000))
def test_batch_grows_to_about_batch_steps(steps, mean_length):
    first, middle, last = (
        BatchSize(steps=steps).count_episodes(mean_length=mean_length, batch_index=index) for index in (0, 500, 10**6)
    )
    assert MIN_EPISODES <= first <= middle <= last
    assert first <= max(MIN_EPISODES, 128 / mean_length + 0.5)
    assert 0.8 * (steps / mean_length - 0.5) <= last <= max(MIN_EPISODES, steps / mean_length + 0.5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env": "python:a:b"}, (None, 800)),
        ({"env": "python:a:b", "learner": {"batch_episodes": 5}}, (5, None)),
        ({"env": "python:a:b", "preset": "paper"}, (32, None)),
        ({"env": "matrix", "learner": {"batch_steps": 70}}, (None, 70)),
    ],
)
def test_setting_one_batch_size_unsets_the_other(settings, expected):
    learner = resolve_config(settings).learner
    assert (learner.batch_episodes, learner.batch_steps) == expected


def test_setting_both_batch_sizes_is_rejected():
    with pytest.raises(FoxfleetError, match="exactly one"):
        resolve_config({"learner": {"batch_episodes": 5, "batch_steps": 70}})


def test_first_format_config_gains_no_family_defaults():
    learner = resolve_config(read_settings(FIXTURES / "run-format-1/config.yaml"), {"env": "python:a:b"}).learner
    assert (learner.batch_steps, learner.normalize_returns) == (None, False)
