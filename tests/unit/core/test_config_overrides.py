"""Selecting a preset over the resolved config.yaml of a run."""

import pytest

from foxfleet.cli.options import load_user_settings
from foxfleet.sweeps.plan import plan_runs
from foxfleet_core.config.loading import format_config_yaml, read_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory

EXPLICIT = {"seed": 5, "steps": 777, "learner": {"gamma": 0.5}, "env_args": {"table": {0: 1}, "a.b": {}}}


def write_config(directory, config):
    path = directory / "config.yaml"
    path.write_text(format_config_yaml(config, {"foxfleet": "1"}))
    return path


@pytest.mark.parametrize("env", ["matrix", "predator-prey", "smax:3m", "grf:academy_corner", "python:a:b"])
@pytest.mark.parametrize(("old", "new"), [("tuned", "paper"), ("paper", "tuned"), ("paper", "paper")])
def test_selected_preset_applies_and_explicit_values_remain(tmp_path, env, old, new):
    path = write_config(tmp_path, resolve_config(EXPLICIT, {"env": env, "preset": old}))
    expected = resolve_config(EXPLICIT, {"env": env, "preset": new})
    assert resolve_config(load_user_settings(path, None, preset=new)) == expected
    assert resolve_config(load_user_settings(path, [f"preset={new.upper()}"])) == expected
    assert plan_runs(read_settings(path) | {"grid": {"preset": [old, new][old == new :]}})[-1].config == expected


def test_replaced_and_retained_values_are_logged(tmp_path, caplog):
    load_user_settings(write_config(tmp_path, resolve_config(EXPLICIT)), ["agent.hidden=7"], preset="paper")
    replaced, retained = caplog.messages
    assert "learner.optimiser adam -> rmsprop" in replaced and "agent.hidden" not in replaced
    assert retained.endswith("steps=777, seed=5, learner.gamma=0.5")


def test_selected_preset_applies_to_overriding_env(tmp_path):
    path = write_config(tmp_path, resolve_config({"env": "smax:3m", "preset": "paper"}))
    expected = resolve_config({"env": "smax:2s3z", "preset": "paper"})
    assert resolve_config(load_user_settings(path, None, env="smax:2s3z", preset="paper")) == expected


def test_hand_written_values_override_selected_preset(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("preset: tuned\nlearner.optimiser: adam\n")
    assert resolve_config(load_user_settings(path, None, preset="paper")).learner.optimiser == "adam"


def test_mislabelled_config_requires_explicit_preset(tmp_path):
    path = write_config(tmp_path, resolve_config(EXPLICIT).model_copy(update={"preset": "paper"}))
    with pytest.raises(FoxfleetError, match="holds the values of the preset tuned"):
        load_user_settings(path, None)
    for preset in ("paper", "tuned"):
        assert resolve_config(load_user_settings(path, None, preset=preset)) == resolve_config(
            EXPLICIT, {"preset": preset}
        )
    assert RunDirectory(tmp_path).resolve_config({}).learner.optimiser == "adam"


def test_resume_rejects_changed_preset(tmp_path):
    path = write_config(tmp_path, resolve_config(EXPLICIT))
    assert RunDirectory(tmp_path).resolve_config(load_user_settings(path, None, preset="tuned")) == resolve_config(
        EXPLICIT
    )
    for file in (None, path):
        with pytest.raises(FoxfleetError, match="preset was 'tuned' and is now 'paper'"):
            RunDirectory(tmp_path).resolve_config(load_user_settings(file, None, preset="paper"))
