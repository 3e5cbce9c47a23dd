"""The parts of the Python API that start no services."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import foxfleet
from foxfleet import FoxfleetError
from foxfleet.statistics import compute_mean_interval
from support.factories import build_small_config, make_spec
from support.trained_models import build_random_model


def test_package_imports_lazily_and_exports_every_typed_name():
    code = "import sys, foxfleet.cli; assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    typed_names = [line.split()[-1] for line in Path(foxfleet.__file__).read_text().splitlines() if " as " in line]
    assert sorted(typed_names) == [getattr(foxfleet, name).__name__ for name in foxfleet.__all__]


def test_train_rejects_local_class_and_unknown_setting(tmp_path):
    class LocalMixer(foxfleet.Mixer):
        pass

    with pytest.raises(FoxfleetError, match="top level of a module"):
        foxfleet.train(mixer=LocalMixer, out=tmp_path / "run")
    with pytest.raises(FoxfleetError, match="did you mean 'steps'"):
        foxfleet.train(step=5, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_return_interval_matches_scipy():
    expected = scipy.stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert compute_mean_interval([1, 2, 6]) == pytest.approx(tuple(expected))


def test_policy_selects_same_actions_batched_and_unbatched():
    trained = build_random_model(build_small_config(), make_spec())
    unbatched, batched = foxfleet.Policy(trained), foxfleet.Policy(trained)
    generator = np.random.default_rng(0)
    for step in range(30):
        if step % 10 == 0:
            unbatched.reset()
            batched.reset([False, True])
        observations, available = generator.normal(size=(2, 3, 5)), generator.random((2, 3, 4)).argsort() > 0
        actions = batched.act(observations, available)
        assert unbatched.act(observations[1], available[1]).tolist() == actions[1].tolist()
        assert np.take_along_axis(available, actions[..., None], axis=-1).all()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("act", [np.zeros(5)], r"shape \(3, 5\)"),
        ("act", [np.zeros((2, 3, 5))], "from 1 to 2; call reset"),
        ("act", [np.full((3, 5), np.nan)], "NaN"),
        ("act", [np.zeros((3, 5)), np.ones((3, 3))], r"shape \(3, 4\), not \(3, 3\)"),
        ("act", [np.zeros((3, 5)), np.zeros((3, 4))], "at least one action for every agent"),
        ("reset", [[0]], "boolean mask"),
    ],
)
def test_policy_rejects_invalid_input(method, arguments, message):
    policy = foxfleet.Policy(build_random_model(build_small_config(), make_spec()))
    policy.act(np.zeros((3, 5)))
    with pytest.raises(FoxfleetError, match=message):
        getattr(policy, method)(*arguments)
