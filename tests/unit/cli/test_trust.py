"""A stored run is data: the code that it names runs only with its user's consent."""

import shutil

import pytest
from typer.testing import CliRunner

import foxfleet
from foxfleet.api.trained_model import load_trained_model
from foxfleet.cli import app
from foxfleet_core.config.schema import Config
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.trust import UntrustedCodeError, record_trust, require_trust
from foxfleet_learner.storage.checkpoint_file import read_checkpoint, serialize_checkpoint
from support.paths import FIXTURES

FIXTURE = FIXTURES / "run-format-1"


def copy_fixture_run(directory, settings):
    """Return a copy of the fixture whose config.yaml and checkpoints hold `settings`."""
    run_directory = RunDirectory(shutil.copytree(FIXTURE, directory))
    for path in (*run_directory.list_checkpoints(), run_directory.best_checkpoint_path):
        checkpoint = read_checkpoint(path)
        checkpoint.config = Config.model_validate(checkpoint.config.model_dump(mode="json") | settings)
        serialize_checkpoint(checkpoint).write(path)
    run_directory.write_config(checkpoint.config)
    return run_directory.path


@pytest.fixture
def untrusted_run(tmp_path):
    marker = tmp_path / "marker"
    return copy_fixture_run(
        tmp_path / "run", {"env": "python:os:system", "env_args": {"command": f"touch {marker}"}}
    ), marker


@pytest.mark.parametrize(
    "command",
    [
        "eval RUN",
        "eval RUN/checkpoints/best.safetensors",
        "train --resume RUN --steps 900",
        "train --resume RUN --env python:os:system",
        "train RUN/config.yaml --out RUN-copy",
    ],
)
def test_commands_reject_code_of_untrusted_run(untrusted_run, command):
    run, marker = untrusted_run
    result = CliRunner().invoke(app, command.replace("RUN", str(run)).split())
    assert isinstance(result.exception, UntrustedCodeError)
    assert f'env: "python:os:system" with {{"command": "touch {marker}"}}' in str(result.exception)
    assert not marker.exists()


def test_api_rejects_code_of_untrusted_run_but_reads_its_data(untrusted_run):
    run, marker = untrusted_run
    policy = foxfleet.load_policy(run)
    for call in (
        policy.make_env,
        lambda: foxfleet.evaluate(run),
        lambda: foxfleet.resume(run),
        lambda: foxfleet.train(run / "config.yaml", out=run.parent / "copy"),
        lambda: RunDirectory(run).resolve_config({}),
    ):
        with pytest.raises(UntrustedCodeError, match="--trust-code"):
            call()
    assert foxfleet.Run(run).summary["env_steps"] == policy.env_steps and not marker.exists()


def test_trust_code_allows_call(untrusted_run):
    run, marker = untrusted_run
    with pytest.raises(foxfleet.FoxfleetError, match="MultiAgentEnv"):
        foxfleet.evaluate(run, trust_code=True)
    assert marker.exists()


def test_settings_that_name_same_code_are_consent(untrusted_run):
    run, marker = untrusted_run
    settings = {"env": "python:os:system", "env_args": {"command": f"touch {marker}"}}
    assert RunDirectory(run).resolve_config(settings).env == "python:os:system"


@pytest.mark.parametrize("settings", [{"mixer": "python:a:B"}, {"explore": "python:a:B"}, {"env": "pettingzoo:a"}])
def test_every_kind_of_plugin_needs_trust(tmp_path, settings):
    run = copy_fixture_run(tmp_path / "run", settings)
    with pytest.raises(UntrustedCodeError, match=next(iter(settings.values()))):
        foxfleet.resume(run)
    if "mixer" in settings:
        with pytest.raises(UntrustedCodeError):
            load_trained_model(run).build_mixer()


def test_trust_covers_one_run_with_its_arguments():
    config = Config(env="python:a:b", env_args={"size": 1})
    record_trust("own", config)
    require_trust("own", config)
    for run_id, other in (("other", config), ("own", Config(env="python:a:b", env_args={"size": 2}))):
        with pytest.raises(UntrustedCodeError):
            require_trust(run_id, other)
