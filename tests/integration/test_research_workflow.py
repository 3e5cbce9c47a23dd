"""The commands of docs/metrics.md, transfer.md, baselines.md and python.md, on the example plug-ins."""

import contextlib
import re
import runpy
import shlex
import shutil
import struct
import subprocess
import sys

import optuna
import psutil
import pytest
from typer.testing import CliRunner
from wandb.proto.wandb_internal_pb2 import Record

import foxfleet
from foxfleet.cli import app
from foxfleet_core.config.loading import read_versions
from foxfleet_core.run_directory import RunDirectory
from support.paths import REPOSITORY
from support.processes import COMMAND, format_set_options, read_latest

pytestmark = pytest.mark.slow

QUICK = format_set_options("actors=1 eval.final_episodes=32 log_every_steps=500")


def read_code(page, heading, language="sh"):
    """Return the first code block after `heading` in docs/`page`."""
    section = (REPOSITORY / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def read_commands(page, heading):
    return [shlex.split(line)[1:] for line in read_code(page, heading).splitlines() if line.startswith("foxfleet ")]


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def copy_examples(directory):
    shutil.copytree(REPOSITORY / "examples/my_marl", directory / "my_marl")
    return directory


@pytest.fixture(scope="module")
def levers_directory(tmp_path_factory):
    directory = copy_examples(tmp_path_factory.mktemp("levers"))
    with contextlib.chdir(directory), pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(directory / "wandb-home"))
        (train,) = read_commands("metrics.md", "An env's and a plug-in's metrics")
        tracked_train, resume = read_commands("metrics.md", "Weights & Biases")
        # One training serves both sections. The last --out applies.
        invoke_cli(*tracked_train, *train[1:], *QUICK)
        invoke_cli(*(argument.replace("tracked", "levers") for argument in resume))
    return directory


def test_env_and_mixer_metrics_reach_records_and_tensorboard(levers_directory):
    run = foxfleet.Run(levers_directory / "runs/levers")
    events = b"".join(path.read_bytes() for path in run.path.glob("tensorboard/events.*"))
    for name in ("train_info_correct_levers", "eval_info_correct_levers", "max_agent_weight"):
        assert 0 < run.curve(name).values[-1] <= 2 and name.encode() in events
    for record in run.metrics:
        if "eval_return" in record:  # A win has two correct levers, and a loss at most one.
            assert 2 * record["eval_win_rate"] <= record["eval_info_correct_levers"] <= 1 + record["eval_win_rate"]
    steps = run.curve("eval_return").steps
    assert steps[0] == 0 < steps[1] and len(read_versions(run.path / "config.yaml")["plugin_digest"]) == 16


def read_wandb_records(path):
    """The file has LevelDB's log format: blocks of fragments, each after a checksum, a size and a type."""
    data, offset, message, records = path.read_bytes(), 7, b"", []
    while offset + 7 <= len(data):
        size, fragment_type = struct.unpack_from("<HB", data, offset + 4)
        message, offset = message + data[offset + 7 : offset + 7 + size], offset + 7 + size
        if fragment_type in (1, 4):  # A whole message, or its last fragment.
            records, message = [*records, Record.FromString(message)], b""
        offset += padding if (padding := -offset % 2**15) < 7 else 0
    return records


def test_one_wandb_run_receives_each_record_across_resume(levers_directory):
    run = foxfleet.Run(levers_directory / "runs/levers")
    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in read_wandb_records(path)]
    identities = [(record.run.run_id, record.run.project) for record in records if record.HasField("run")]
    assert len(files) == 2 and set(identities) == {(RunDirectory(run.path).read_run_id(), "levers")}
    expected_steps = [record["env_steps"] for record in run.metrics]
    assert [record.history.step.num for record in records if record.HasField("history")] == expected_steps


def insert_breakpoint(path, marker):
    """Stop once before the line that starts with `marker`."""
    code = "        if not globals().get('STOPPED'):\n            globals()['STOPPED'] = 1\n            breakpoint()\n"
    path.write_text(path.read_text().replace(marker, code + marker, 1))


def run_in_debugger(directory, arguments, debugger_input):
    command = [*COMMAND, *arguments, "--out=run"]
    return subprocess.run(command, cwd=directory, input=debugger_input, capture_output=True, text=True)


def test_init_from_starts_with_trained_weights_with_breakpoint_in_foreground_learner(levers_directory):
    insert_breakpoint(levers_directory / "my_marl/mixer.py", "        self.max_weight = weights")
    insert_breakpoint(levers_directory / "my_marl/env.py", "        self.step_counts += 1")  # Skipped.
    (train,) = read_commands("transfer.md", "Starting from another run's weights")
    arguments = [*train, *read_commands("python.md", "Debugging")[0][-2:], *QUICK, "--steps=300"]
    result = run_in_debugger(levers_directory, arguments, "p weights.shape[1] * 1000\ncontinue\n")
    assert "(Pdb) 2000" in result.stdout and result.returncode == 0, result.stderr
    source, run = (foxfleet.Run(levers_directory / name) for name in ("runs/levers", "run"))
    assert (run.config.mixer, run.config.env_args, run.config.wandb_project) == (
        source.config.mixer,
        {"delay": 3},
        None,
    )
    assert run.metrics[0]["updates"] == 0 and run.metrics[0]["eval_length"] == 4
    assert run.metrics[0]["eval_win_rate"] > 0.5  # A random policy wins 1 in 9.
    assert len({read_versions(stored.path / "config.yaml")["plugin_digest"] for stored in (source, run)}) == 2


def test_weighted_qmix_example_learns_with_breakpoint_in_foreground_actor(tmp_path):
    insert_breakpoint(copy_examples(tmp_path) / "my_marl/env.py", "        self.step_counts += 1")
    (train,), debug = read_commands("baselines.md", "Your own algorithm"), read_commands("python.md", "Debugging")[1]
    result = run_in_debugger(tmp_path, [*train, *debug[1:], *QUICK], "p actions.shape[1] * 1000\ncontinue\n")
    assert "(Pdb) 2000" in result.stdout and result.returncode == 0, result.stderr
    run = foxfleet.Run(tmp_path / "run")
    assert run.summary["eval_win_rate"] > 0.6 and "central_loss" in run.metric_names


def test_callback_stops_mappo_once_it_wins_despite_killed_learner(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_examples(tmp_path))
    records, killed_learners = [], []

    def train(*, callback, **settings):
        def handle_record(record):
            records.append(record)
            if record["updates"] > 3 and not killed_learners:
                killed_learners.extend(
                    child for child in psutil.Process().children() if "learner" in child.cmdline()[:5]
                )
                killed_learners[0].kill()
            return callback(record) and record["updates"] > 20

        quick = {"eval.every_steps": 1000, "ppo.batch_steps": 200, "actor.games": 16}
        return foxfleet.train(quick, callback=handle_record, actors=2, shards=2, out="run", quiet=True, **settings)

    namespace = {"foxfleet": type("Api", (), {"train": train})}
    exec(read_code("python.md", "Callbacks and hyperparameter search", "python"), namespace)
    steps, checkpoint = [record["env_steps"] for record in records], read_latest(tmp_path / "run")
    assert namespace["run"].summary is None and steps == sorted(set(steps)) and steps[0] == 0
    assert records[-1]["eval_win_rate"] >= 0.9 and steps[-1] <= checkpoint.progress.env_steps < 100_000
    assert (tmp_path / "run/logs/learner.log").read_text().count("resuming from step") == 1
    assert 0 < records[-1]["policy_lag"] <= records[-1]["policy_lag_max"] <= 8


def test_optuna_example_prunes_trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["search_with_optuna.py", "1", "100000"])
    example = runpy.run_path(REPOSITORY / "examples/search_with_optuna.py")
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.ThresholdPruner(lower=1e9))
    study.optimize(example["run_trial"], n_trials=1)
    (trial,), run = study.trials, foxfleet.Run("runs/search/trial-0")
    assert trial.state == optuna.trial.TrialState.PRUNED and run.summary is None
    assert trial.intermediate_values == {0: run.metrics[0]["eval_return"]}
    assert run.config.learner.learning_rate == trial.params["learning_rate"]
    assert not [child for child in psutil.Process().children() if "foxfleet" in child.cmdline()]
