"""Each fault ends in recovery, or in a clear error with a valid checkpoint."""

import json
import re
import resource
import shutil
import signal
import socket
import threading
from contextlib import suppress

import psutil
import pytest
import torch

from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner.storage.checkpoint_file import read_checkpoint
from support.paths import FIXTURES, SUPPORT
from support.processes import (
    BATCH,
    QUICK,
    format_set_options,
    read_latest,
    read_logged_steps,
    read_stored_episodes,
    read_summary,
    run_foxfleet,
    scrape_metrics,
    start_foxfleet,
    wait_until,
)

pytestmark = pytest.mark.slow


def test_chaos_campaign_loses_and_duplicates_nothing(tmp_path):
    result = run_foxfleet(
        "chaos", *QUICK[1:], *format_set_options("env=predator-prey steps=32000"), "--faults=8", "--out", tmp_path
    )
    audit = json.loads(result.stdout)
    assert audit["faults"] == 8 and len(audit["kinds"]) >= 7
    assert audit["env_steps"] >= 32_000 and audit["episodes_stored"] > 1000
    assert audit["stored_twice"] == audit["lost_on_graceful_stops"] == audit["doubled_metrics_lines"] == 0


def read_weights(path):
    state = read_latest(path).algorithm_state
    return {name: value for name, value in state.items() if torch.is_tensor(value)}


# The schedule is fixed, since by default it follows the `steps` of a run's first part.
DETERMINISTIC = [
    *format_set_options("env=predator-prey replay.episodes=100 deterministic=true learner.decay_steps=6000"),
    *QUICK[1:],
]


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    """A local run, so its learner reads the shard's shared memory."""
    path = tmp_path_factory.mktemp("runs") / "run"
    run_foxfleet("train", *DETERMINISTIC, "--steps=6000", "--out", path)
    return path


def assert_runs_equal(actual_path, expected_path):
    torch.testing.assert_close(read_weights(actual_path), read_weights(expected_path), atol=0, rtol=0)
    actual, expected = (read_summary(path) | {"seconds": 0} for path in (actual_path, expected_path))
    assert actual == expected and expected["updates"] > 50


def test_resumed_tcp_run_with_small_cache_equals_shared_memory_run(uninterrupted_run, tmp_path):
    options = [*DETERMINISTIC, *format_set_options("steps=6000 learner.cache_memory=300KB"), "--out", tmp_path]
    for is_interrupted in (True, False):
        with start_foxfleet("learner", *options, "--listen=127.0.0.1:0") as learner:
            address = wait_until(lambda: learner.stdout.readline().partition("listening on ")[2].strip())
            with (
                start_foxfleet("replay", "--learner", address, "--folder", tmp_path / "replay/0") as shard,
                start_foxfleet("actor", "--learner", address) as actor,
            ):
                if is_interrupted:
                    wait_until(lambda: read_logged_steps(tmp_path) > 2000)
                    targets = json.loads((tmp_path / "prometheus-targets.json").read_text())
                    samples = scrape_metrics(targets[0]["targets"][0])
                    assert 0 < samples["foxfleet_learner_cache_bytes"] <= 300_000
                    miss_count = samples["foxfleet_learner_cache_misses_total"]
                    assert 0 < miss_count < BATCH * samples["foxfleet_learner_updates_total"]
                    for service in (actor, learner, shard):
                        service.terminate()
                        service.wait()
                    assert not (tmp_path / "summary.json").exists()
                else:
                    assert [service.wait() for service in (learner, shard, actor)] == [0, 0, 0]
    assert_runs_equal(tmp_path, uninterrupted_run)


def test_resumed_deterministic_run_equals_uninterrupted_run(uninterrupted_run, tmp_path):
    run_foxfleet("train", *DETERMINISTIC, "--steps=1000", "--actors=2", "--out", tmp_path / "run")
    with start_foxfleet("train", "--resume", tmp_path / "run", "--steps=6000", "--actors=1") as launcher:
        wait_until(lambda: read_logged_steps(tmp_path / "run") > 2000)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == 130
    run_foxfleet("train", "--resume", tmp_path / "run")
    assert_runs_equal(tmp_path / "run", uninterrupted_run)


def build_faulty_arguments(fault, after, *options):
    assignments = f"env_args.fault={fault} env_args.after={after} actor.stall_seconds=8 steps=3000"
    return ["train", *QUICK, "--env=python:faulty_envs:make", *format_set_options(assignments), *options]


@pytest.mark.parametrize("fault", ["raise", "hold-the-gil"])
def test_env_that_fails_once_restarts_only_its_actor(tmp_path, fault):
    marker = f"--set=env_args.marker={tmp_path / 'marker'}"
    result = run_foxfleet(*build_faulty_arguments(fault, 300, marker, "--out", tmp_path / "run"), cwd=SUPPORT)
    assert re.search(r"actor-0 \w+ with status 1 and is being", result.stderr)
    assert "faulty_step" in (tmp_path / "run/logs/actor-0.log").read_text()
    assert read_summary(tmp_path / "run")["env_steps"] >= 3000


def test_env_that_always_raises_stops_run_with_traceback(tmp_path):
    with start_foxfleet(*build_faulty_arguments("raise", 0, "--out", tmp_path), cwd=SUPPORT) as launcher:
        assert "RuntimeError: the simulator" in launcher.communicate()[0] and launcher.returncode == 2


def test_second_learner_is_rejected_and_write_failure_stops_run(tmp_path):
    with start_foxfleet("train", *QUICK, "--set=checkpoint.every_steps=1000", "--out", tmp_path) as launcher:
        wait_until(lambda: read_logged_steps(tmp_path) > 2000)
        assert "another learner is using" in run_foxfleet("learner", "--out", tmp_path, status=2).stderr
        learner = next(child for child in psutil.Process(launcher.pid).children() if "learner" in child.cmdline())
        # From now on it cannot write a file as large as a checkpoint.
        learner.rlimit(resource.RLIMIT_FSIZE, (RunDirectory(tmp_path).list_checkpoints()[-1].stat().st_size - 1,) * 2)
        assert "The checkpoints so far are intact" in launcher.communicate()[0] and launcher.returncode == 2
    reached = [read_checkpoint(path).progress.env_steps for path in RunDirectory(tmp_path).list_checkpoints()]
    assert reached[-1] >= 1000 and not list(tmp_path.rglob("*.partial"))


class SocketProxy:
    """Forwards connections from `listen_path` to `target_path`, except while `is_partitioned`."""

    def __init__(self, listen_path, target_path):
        self.sockets, self.is_partitioned = [], False
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(listen_path))
        self.listener.listen()
        threading.Thread(target=self._accept_connections, args=(str(target_path),), daemon=True).start()

    def _accept_connections(self, target_path):
        while True:
            client, upstream = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
            if self.is_partitioned or upstream.connect_ex(target_path):
                client.close()
                continue
            self.sockets += [client, upstream]
            for pair in ((client, upstream), (upstream, client)):
                threading.Thread(target=self._copy_stream, args=pair, daemon=True).start()

    def _copy_stream(self, source, target):
        with suppress(OSError):
            while (data := source.recv(2**16)) and not self.is_partitioned:
                target.sendall(data)
        for connection in (source, target):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def test_services_start_in_any_order_and_recover_from_partitions(tmp_path, tmp_path_factory):
    sockets, run = tmp_path_factory.mktemp("s"), tmp_path / "run"
    to_learner, to_shard = (SocketProxy(sockets / f"to-{name}", sockets / name) for name in ("learner", "shard"))
    learner, common = f"unix:{sockets}/learner", ["--learner", f"unix:{sockets}/to-learner"]
    addresses = ["--listen", f"unix:{sockets}/shard", "--advertise", f"unix:{sockets}/to-shard"]
    with (
        start_foxfleet("actor", *common) as actor,
        start_foxfleet("replay", *common, *addresses, "--folder", run / "replay/0") as shard,
    ):
        assert "waiting for the learner" in shard.stdout.readline()
        config = [*QUICK[1:], *format_set_options("env=predator-prey steps=20000")]
        with start_foxfleet("learner", "--out", run, "--listen", learner, *config) as learner_process:
            for proxy, message in ((to_shard, "cannot insert"), (to_learner, "waiting for the learner")):
                target_step = read_logged_steps(run) + 2000
                wait_until(lambda target_step=target_step: read_logged_steps(run) > target_step)
                proxy.is_partitioned = True
                wait_until(lambda message=message: message in actor.stdout.readline())
                proxy.is_partitioned = False
            assert [service.wait() for service in (learner_process, shard, actor)] == [0, 0, 0]
    episodes, _ = read_stored_episodes(run)
    assert sorted(episode.number for episode in episodes) == list(range(1, read_summary(run)["episodes"] + 1))


def test_format_1_run_directory_evaluates_and_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")
    before, records = read_summary(run), RunDirectory(run).read_metrics()
    for checkpoint in ("latest", "best"):
        assert (
            json.loads(run_foxfleet("eval", run, "--checkpoint", checkpoint, "--json").stdout)["eval_episodes"] == 100
        )
    run_foxfleet("train", "--resume", run, "--steps", before["env_steps"] + 300)
    after = RunDirectory(run).read_metrics()
    assert after[: len(records)] == records and after[-1]["updates"] > before["updates"]
    assert after[-1]["replay_episodes"] == after[-1]["episodes"] > before["episodes"], "the old episodes are all there"
    assert after[-1]["distinct_formations"] >= records[-1]["distinct_formations"] > 0
