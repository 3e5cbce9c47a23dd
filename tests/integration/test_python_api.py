"""The Python API and its examples, and `eval` and `export` on the runs that they train."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

import foxfleet
from foxfleet import FoxfleetError
from foxfleet.api.trained_model import load_trained_model
from foxfleet.cli import app
from support.trained_models import EXAMPLES, assert_onnx_actions_match

pytestmark = pytest.mark.slow


def run_example(name, working_directory, *arguments):
    """Run a script outside its directory, so the services find its modules only through its `sys.path`."""
    command = [sys.executable, EXAMPLES / name, *arguments]
    result = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return foxfleet.Run(next((working_directory / "runs").iterdir())), result.stdout


def invoke_cli(*arguments):
    """Run a command in this process, which has already imported torch, and return its stdout."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def switch4_example(tmp_path_factory):
    return run_example("train_and_play.py", tmp_path_factory.mktemp("switch4"), "3000")


def test_example_trains_reads_metrics_and_rolls_out_policy(switch4_example):
    run, output = switch4_example
    assert f"One more episode returned {run.summary['eval_return']:.1f}" in output  # Switch4 is deterministic.
    assert run.curve("eval_return").steps[-1] == run.summary["env_steps"] >= 3000
    with pytest.raises(FoxfleetError, match="did you mean 'eval_return'"):
        run.curve("eval_retrun")


def test_custom_mixer_bonus_and_env_learn_and_resume(tmp_path, monkeypatch):
    run, _ = run_example("train_your_own.py", tmp_path)
    assert run.config.mixer == "python:my_marl.mixer:WeightedSum"
    assert run.summary["eval_win_rate"] > 0.6  # A random policy wins 1 in 9.
    errors = run.curve("distillation_error").values
    monkeypatch.syspath_prepend(EXAMPLES)
    assert load_trained_model(run).build_mixer().temperature == 2
    with ThreadPoolExecutor() as pool:  # Off the main thread, where no signal handler can be set.
        resumed = pool.submit(foxfleet.resume, run, steps=11_500, quiet=True).result()
    assert resumed.summary["env_steps"] >= 11_500
    assert 0 < resumed.curve("distillation_error").values[len(errors)] < errors[0] / 2


def test_eval_loads_selected_checkpoint_and_reports_intervals(switch4_example):
    run, _ = switch4_example
    best = max(
        (record for record in run.metrics if "eval_return" in record),
        key=lambda record: (record["eval_win_rate"], record["eval_return"], record["env_steps"]),
    )
    metrics = json.loads(invoke_cli("eval", run.path, "--checkpoint=best", "--episodes=10", "--json"))
    assert (metrics["env_steps"], metrics["eval_return"]) == (best["env_steps"], pytest.approx(best["eval_return"]))
    assert np.ptp(metrics["eval_win_rate_interval"]) == pytest.approx(0.2775, abs=1e-4)
    steps = run.summary["env_steps"]
    assert f"At step {steps:,}: " in invoke_cli("eval", run.path, f"--checkpoint={steps}", "--episodes=1")
    assert load_trained_model(run.path / "checkpoints/best.safetensors").env_steps == best["env_steps"]
    with pytest.raises(FoxfleetError, match=f"no checkpoint '7'; it has .*{steps}, best and latest"):
        foxfleet.evaluate(run, checkpoint=7)


def test_export_matches_checkpoint_and_does_not_overwrite(switch4_example, tmp_path):
    run, output_path = switch4_example[0], tmp_path / "policy.onnx"
    invoke_cli("export", run.path, "--out", output_path)
    assert_onnx_actions_match(load_trained_model(run), output_path, episode_count=2)
    with pytest.raises(FoxfleetError, match="already exists"):
        invoke_cli("export", run.path, "--out", output_path)
