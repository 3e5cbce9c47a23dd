"""A run that is interrupted, cannot start or cannot train says so, and loses nothing."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from foxfleet import FoxfleetError, evaluate
from foxfleet.launch import run_directories
from foxfleet.launch.processes import MAX_LOG_BYTES, ServiceProcess
from foxfleet.launch.sockets import SocketDirectory
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.spec import MAX_EPISODE_STEPS
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.failures import diagnose_divergence
from foxfleet_learner.kernels import devices
from foxfleet_learner.kernels.optimizer import FlatOptimizer
from foxfleet_learner.limits import validate_memory_budget
from support.factories import CPU, SMALL, build_small_config, generate_batch, make_spec
from support.paths import FIXTURES, SUPPORT
from support.processes import (
    format_set_options,
    is_gone,
    list_services,
    read_latest,
    read_logged_steps,
    read_stored_episodes,
    read_summary,
    run_foxfleet,
    start_foxfleet,
    wait_until,
)


def build_arguments(output_directory, assignments):
    return [
        "train",
        "--env=python:plugins:Echo",
        "--out",
        output_directory,
        *format_set_options(f"{SMALL} explore=none {assignments}"),
    ]


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.parts[-2] not in ("logs", "tensorboard")]
    return {path: path.read_bytes() for path in paths if path.name != "prometheus-targets.json"}


@pytest.fixture(scope="module")
def late_win_run(tmp_path_factory):
    """Its evaluation envs first win in their third episode, and its training envs much later."""
    path = tmp_path_factory.mktemp("runs") / "run"
    assignments = "env_args.first_win=3 actor.games=64 eval.episodes=64 eval.final_episodes=64 eval.every_steps=256"
    run_foxfleet(*build_arguments(path, f"{assignments} steps=1500 replay.lead_steps=64 replay.ratio=2"), cwd=SUPPORT)
    return path


@pytest.mark.slow
def test_evaluations_before_first_win_have_zero_win_rate(late_win_run, monkeypatch):
    records = map(json.loads, (late_win_run / "metrics.jsonl").read_text().splitlines())
    win_rates = [record["eval_win_rate"] for record in records if "eval_return" in record]
    assert win_rates[:3] == [0, 0, 1]
    monkeypatch.syspath_prepend(SUPPORT)
    assert evaluate(late_win_run, episodes=4)["eval_win_rate"] == 0


def test_stored_metrics_gain_win_rates_only_if_task_has_wins(tmp_path):
    directory, early = RunDirectory(tmp_path), '{"eval_episodes": 4}\n'
    directory.metrics_path.write_text(early)
    assert directory.read_metrics() == [{"eval_episodes": 4}]
    directory.metrics_path.write_text(early + '{"eval_episodes": 4, "eval_win_rate": 0.5}\n')
    assert [record["eval_win_rate"] for record in directory.read_metrics()] == [0, 0.5]


@pytest.mark.slow
def test_resume_that_cannot_start_changes_nothing(late_win_run, tmp_path):
    run = shutil.copytree(late_win_run, tmp_path / "run")
    before = read_files(run)
    assert (
        "cannot import plugins" in run_foxfleet("train", "--resume", run, "--steps=3000", status=2, cwd=tmp_path).stderr
    )
    assert read_files(run) == before


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["run-format-1", "run-format-2"])
def test_resume_extends_schedule_and_removes_partial_files(tmp_path, fixture):
    run = shutil.copytree(FIXTURES / fixture, tmp_path / "run")
    for name in ("checkpoints/.000009-step-9.safetensors.partial", "replay/1/.episodes.snapshot.partial"):
        (run / name).touch()
    run_foxfleet("train", "--resume", run, "--steps=800", "--set=learner.decay_steps=5000")
    assert RunDirectory(run).read_config().learner.decay_steps == 5000 and read_summary(run)["env_steps"] >= 800
    assert not list(run.rglob("*.partial"))


@pytest.mark.slow
def test_interrupt_on_slow_env_keeps_every_finished_episode(tmp_path):
    run, episode_log = tmp_path / "run", tmp_path / "episodes"
    assignments = "env_args.delay=0.03 replay.lead_steps=1e5 actors=1 actor.games=4 eval.episodes=4"
    arguments = build_arguments(run, f"{assignments} env_args.episode_log={episode_log}")
    with start_foxfleet(*arguments, cwd=SUPPORT) as launcher:
        wait_until(lambda: episode_log.exists() and len(episode_log.read_text().split()) >= 12)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == 130
    episode_count = len(episode_log.read_text().split()) - 4  # Without the evaluation at step 0.
    assert len(read_stored_episodes(run)[0]) == episode_count
    assert read_latest(run).progress.episodes == episode_count


@pytest.mark.slow
def test_second_interrupt_kills_blocked_plugin(tmp_path):
    run, marker = tmp_path / "run", tmp_path / "marker"
    arguments = build_arguments(run, f"explore=python:plugins:BlockingBonus explore_args.marker={marker}")
    with start_foxfleet(*arguments, cwd=SUPPORT) as launcher:
        wait_until(marker.exists)
        children = list_services(launcher)
        launcher.send_signal(signal.SIGINT)
        wait_until(lambda: "for learner to stop" in launcher.stdout.readline())
        launcher.send_signal(signal.SIGINT)
        output = launcher.stdout.read()
        assert launcher.wait() == 130 and "learner did not stop" in output and "Traceback" not in output
    assert all(map(is_gone, children)) and "plugins.py" in (run / "logs/learner.log").read_text()


@pytest.mark.slow
def test_train_recovers_from_removed_socket_directory(tmp_path):
    with start_foxfleet(*build_arguments(tmp_path, "log_every_steps=200 replay.ratio=1"), cwd=SUPPORT) as launcher:
        wait_until(lambda: read_logged_steps(tmp_path))
        (learner,) = list_services(launcher, "learner")
        shutil.rmtree(next(Path(argument[5:]).parent for argument in learner.cmdline() if argument.startswith("unix:")))
        wait_until(lambda: is_gone(learner))
        step = read_logged_steps(tmp_path)
        wait_until(lambda: read_logged_steps(tmp_path) > step)
        launcher.terminate()
        assert "restarted on new sockets" in launcher.communicate()[0]
    assert len(read_stored_episodes(tmp_path)[0]) == read_latest(tmp_path).progress.episodes


def test_new_socket_directory_removes_only_stale_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("foxfleet.launch.sockets._PARENT", tmp_path)
    live, stale = SocketDirectory(), tmp_path / "foxfleet-sockets-stale"
    stale.mkdir()
    for path in (live.path, stale):
        os.utime(path, (time.time() - 60,) * 2)
    SocketDirectory().close()
    assert list(tmp_path.iterdir()) == [live.path]
    live.close()


@pytest.mark.slow
def test_log_is_trimmed_to_its_end(tmp_path):
    service = ServiceProcess("help", ["--help"], tmp_path)
    service.process.wait()
    service.kill()
    service.log_path.write_bytes(b"x" * 2 * MAX_LOG_BYTES + b"last line")
    service.trim_log()
    assert service.log_path.stat().st_size < MAX_LOG_BYTES and service.log_path.read_bytes().endswith(b"last line")


@pytest.mark.slow
def test_full_disk_gives_message(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        run = shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")
        with pytest.raises(OSError, match="No space"):
            (tmp_path / "filler").write_bytes(bytes(2**18))
        assert "No space left" in run_foxfleet("train", "--resume", run, "--steps=900", status=2).stderr
        assert read_summary(run)["env_steps"] == 400
    finally:
        subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.slow
def test_run_shorter_than_one_batch_still_trains(tmp_path):
    result = run_foxfleet(
        *build_arguments(tmp_path, "env_args.length=100 steps=400 eval.final_episodes=1"), cwd=SUPPORT
    )
    assert read_summary(tmp_path)["episodes"] < 32 and read_summary(tmp_path)["updates"] > 0
    assert f"only {read_summary(tmp_path)['updates']} updates" in result.stdout


def test_gradient_whose_squares_overflow_is_clipped():
    parameter = torch.zeros(4)
    optimizer = FlatOptimizer([parameter], "adam", learning_rate=1, max_norm=10)
    assert optimizer.step(torch.full((4,), 1e25)).item() == pytest.approx(2e25)
    assert optimizer.first_moment.tolist() == pytest.approx([0.5] * 4)


def test_divergence_advice_names_large_quantity():
    config = build_small_config()
    batch = generate_batch(make_spec(), config, [3])
    assert "learning_rate" in diagnose_divergence(config, batch.compute_max_magnitudes())
    batch.field("state")[0, 0], batch.field("reward")[0] = 7e9, 1e6
    advice = diagnose_divergence(config, batch.compute_max_magnitudes())
    assert "reach 7e+09: set learner.standardise=true" in advice and "learner.reward_scale=1e-06" in advice


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("mixer=python:support.plugins:ColumnMixer", r"ColumnMixer.forward returned shape \(8, 1\)"),
        ("mixer=python:support.plugins:ColumnWeightsMixer", r"Mixer.loss_weights returned shape \(8, 1\)"),
        ("explore=python:support.plugins:PerAgentBonus", r"PerAgentBonus.forward returned shape \(8, 3\)"),
    ],
)
def test_plugin_with_wrong_shape_is_named(assignment, message):
    spec, config = make_spec(), build_small_config(assignment)
    with pytest.raises(FoxfleetError, match=message + r"; expected a tensor of shape \(8,\)"):
        build_q_learning(spec, config, CPU).update(generate_batch(spec, config, [3, 3]))


def test_network_for_most_actions_is_linear_in_them():
    spec, config = make_spec(agents=2, actions=65_535), build_small_config()
    agent = build_agent(spec, config)
    assert sum(tensor.nbytes for tensor in (*agent.parameters(), *agent.buffers())) < 2**25
    inputs = agent.encoder.build_inputs(torch.zeros(1, 2, 5), torch.tensor([[65_534, -1]]), None, torch.float32)
    assert np.argwhere(inputs[0].numpy()).tolist() == [[0, 65_539], [0, 65_540], [1, 65_541]]


def test_oversized_network_is_rejected_without_allocation():
    with pytest.raises(FoxfleetError, match=r"agent network \(agent.hidden=8192.*the limit is 128"):
        build_agent(make_spec(observation_size=10**7), build_small_config("agent.hidden=8192"))


def test_unknown_episode_limit_is_not_rejected_for_size():
    config = build_small_config()
    unknown, known = (
        build_run_schema(make_spec(observation_size=500, episode_limit=limit), config)
        for limit in (MAX_EPISODE_STEPS, MAX_EPISODE_STEPS - 1)
    )
    validate_memory_budget(config, unknown, shards_are_local=False)
    with pytest.raises(FoxfleetError, match="longest episode"):
        validate_memory_budget(config, known, shards_are_local=False)


def test_more_envs_than_steps_is_rejected_unless_default(tmp_path):
    with pytest.raises(FoxfleetError, match=r"actor.games \(5,000\) is more than steps \(100\)"):
        run_directories.create_run(tmp_path / "a", {"steps": 100, "actor": {"games": 5000}}).__enter__()
    with run_directories.create_run(tmp_path / "b", {"steps": 10}) as directory:
        assert directory.read_config().actor.games == 10


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA fails")
@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_unusable_gpu_stops_run(monkeypatch, name):
    assert devices.choose_device("auto").type == "cpu"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # As NVML reports under a driver that is too old.
    with pytest.raises(FoxfleetError, match=r"but torch .*(driver|without CUDA).*learner.device=cpu"):
        devices.choose_device(name)
