"""A family's default `env_args` apply to new runs, and never change a stored run's task."""

from foxfleet.sweeps.plan import PlannedRun
from foxfleet.sweeps.stored_defaults import apply_stored_defaults
from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.config.overrides import apply_overrides
from foxfleet_core.run_directory import RunDirectory
from support.paths import REPOSITORY

SETTINGS = {"env": "grf:academy_corner", "env_args": {"agents": 4}}
NEW_ARGS = {"observation": "entities", "action_masks": True, "agents": 4}


def write_old_run(path):
    path.mkdir(parents=True)
    directory = RunDirectory(path)
    directory.write_config(resolve_config(SETTINGS).model_copy(update={"env_args": {"agents": 4}}))
    return directory


def test_only_the_tuned_preset_has_the_defaults():
    config = resolve_config(SETTINGS)
    assert config.env_args == NEW_ARGS
    paper_config = resolve_config(apply_overrides(config.model_dump(mode="json"), {"preset": "paper"}))
    assert paper_config.env_args == resolve_config(SETTINGS, {"preset": "paper"}).env_args == {"agents": 4}
    assert resolve_config(apply_overrides(paper_config.model_dump(mode="json"), {"preset": "tuned"})) == config


def test_resumed_or_repeated_run_keeps_its_env_args(tmp_path):
    directory = write_old_run(tmp_path / "run")
    assert directory.resolve_config({"steps": 10**8}).env_args == {"agents": 4}
    assert resolve_config(read_settings(directory.config_path)).env_args == {"agents": 4}


def test_first_format_config_keeps_its_env_args():
    settings = read_settings(REPOSITORY / "tests/fixtures/run-format-1/config.yaml")
    assert resolve_config(settings | SETTINGS).env_args == {"agents": 4}


def test_started_sweep_keeps_its_env_args(tmp_path):
    run = PlannedRun("group", resolve_config(SETTINGS), SETTINGS)
    assert apply_stored_defaults([run], tmp_path) == [run]
    write_old_run(tmp_path / run.name)
    assert apply_stored_defaults([run], tmp_path)[0].config.env_args == {"agents": 4}
