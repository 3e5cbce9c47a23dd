"""`foxfleet train`, as real processes talking real gRPC."""

import json
import os
import signal
import stat
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest

from foxfleet_actor.envs.grf import engine
from foxfleet_core.run_directory import RunDirectory
from support.processes import (
    BATCH,
    GAMES,
    LEAD,
    LIMIT,
    QUICK,
    RATIO,
    format_set_options,
    is_gone,
    list_services,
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


def assert_counted_once(path):
    """Each collected step is stored once and counted once, and nothing else is: no evaluation episode, no sample."""
    episodes, records = read_stored_episodes(path)
    checkpoint = read_latest(path)
    assert (
        len({(episode.actor, episode.number) for episode in episodes}) == len(episodes) == checkpoint.progress.episodes
    )
    assert sum(len(rows) - 1 for rows in records) == checkpoint.progress.env_steps
    table = checkpoint.algorithm_state["bonuses.count.table._extra_state"]
    visits = Counter(np.concatenate([rows["keys"][1:, 0] for rows in records]).tolist())
    assert dict(zip(table["keys"].tolist(), table["counts"].tolist(), strict=True)) == visits
    assert_steps_rise(path)


def assert_steps_rise(path):
    assert all(a["env_steps"] < b["env_steps"] for a, b in pairwise(RunDirectory(path).read_metrics()))


@pytest.fixture(scope="module", params=[(1, 1), (3, 2)], ids=str)
def finished_run(request, tmp_path_factory):
    path, (actors, shards) = tmp_path_factory.mktemp("runs") / "première [run] 1", request.param
    result = run_foxfleet("train", *QUICK, "--steps=1e4", f"--actors={actors}", f"--shards={shards}", "--out", path)
    assert "Finished" in result.stdout and "\x1b" not in result.stdout
    return path, actors


def test_run_directory_is_complete(finished_run):
    path, _ = finished_run
    totals, last = read_summary(path), RunDirectory(path).read_metrics()[-1]
    assert totals["eval_episodes"] == 9 and totals["seconds"] > 0 and 0 <= totals["eval_win_rate"] <= 1
    assert all(totals[key] == last[key] for key in ("env_steps", "episodes", "updates", "eval_return", "eval_win_rate"))
    assert "versions:" in (path / "config.yaml").read_text()
    assert next(path.glob("tensorboard/events.*")).stat().st_size > 1000
    assert_counted_once(path)


def test_ratio_and_epsilon_follow_global_steps_for_any_fleet_size(finished_run):
    path, actors = finished_run
    records = RunDirectory(path).read_metrics()
    overshoot = 2 * actors * GAMES * LIMIT
    for record in records:
        assert (
            -BATCH * LIMIT <= record["env_steps"] - record["sampled_steps"] / RATIO <= LEAD + BATCH * LIMIT + overshoot
        )
        assert record["epsilon"] == pytest.approx(max(0.05, 1 - 0.95 * record["env_steps"] / 5000))
    assert 0 <= records[-1]["sampled_steps"] - RATIO * records[-1]["env_steps"] < BATCH * LIMIT
    assert 10_000 <= records[-1]["env_steps"] <= 10_000 + overshoot


def test_existing_run_is_never_overwritten(finished_run):
    path, _ = finished_run
    before = read_summary(path)
    assert "never overwritten" in run_foxfleet("train", "--out", path, status=2).stderr
    assert "seed was 0 and is now 1" in run_foxfleet("train", "--resume", path, "--seed=1", status=2).stderr
    assert read_summary(path) == before


@pytest.mark.parametrize("finished_run", [(3, 2)], indirect=True, ids=str)
def test_eval_and_resume_of_finished_run(finished_run):
    path, _ = finished_run
    before = read_summary(path)
    evaluation = json.loads(run_foxfleet("eval", path, "--episodes=7", "--json").stdout)
    assert evaluation["eval_episodes"] == 7
    assert set(evaluation) >= {key for key in before if key.startswith("eval_")}
    run_foxfleet("train", "--resume", path)
    assert read_summary(path) == before, "a finished run stays finished"
    run_foxfleet("train", "--resume", path, "--steps=13000", "--actors=1", "--shards=1")
    assert read_summary(path)["env_steps"] >= 13_000 and read_summary(path)["updates"] > before["updates"]
    assert RunDirectory(path).read_metrics()[-1]["replay_episodes"] == read_summary(path)["episodes"], (
        "no shard was left out"
    )
    assert_counted_once(path)


def test_interrupt_and_killed_launcher_lose_no_episode_and_leave_no_process(tmp_path):
    path = tmp_path / "run"
    with start_foxfleet("train", *QUICK, "--shards=2", "--out", path) as launcher:
        wait_until(lambda: read_logged_steps(path) > 2000)
        children = list_services(launcher)
        groups = json.loads((path / "prometheus-targets.json").read_text())
        scraped = {group["labels"]["service"]: scrape_metrics(group["targets"][0]) for group in groups}
        assert scraped["learner"]["foxfleet_learner_updates_total"] > 0
        assert (
            scraped["actor"]["foxfleet_actor_steps_total"] > 0
            and scraped["actor"]["foxfleet_actor_weights_version"] > 0
        )
        assert scraped["replay"]["foxfleet_replay_episodes"] > 0
        listening = [
            connection
            for child in children
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"] * 4, "only /metrics is on TCP"
        sockets = next(Path(argument[5:]).parent for argument in children[0].cmdline() if argument.startswith("unix:"))
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
        assert "is using" in run_foxfleet("train", "--resume", path, status=2).stderr

        launcher.send_signal(signal.SIGINT)
        assert "--resume" in launcher.communicate()[0] and launcher.returncode == 130
    assert all(map(is_gone, children)) and not sockets.exists()
    assert_counted_once(path)

    stopped_at = read_logged_steps(path)
    with start_foxfleet("train", "--resume", path) as launcher:
        wait_until(lambda: read_logged_steps(path) > stopped_at + 2000)
        children, reached = list_services(launcher), read_logged_steps(path)
        launcher.kill()
        wait_until(lambda: all(map(is_gone, children)))
    assert read_latest(path).progress.env_steps >= reached
    run_foxfleet("train", "--resume", path, "--steps", reached + 3000)
    assert_counted_once(path)


def test_train_recovers_from_service_crash_and_corrupt_checkpoint(tmp_path):
    path = tmp_path / "run"
    options = ["--actors=1", "--shards=2", "--out", path, "--set=checkpoint.every_steps=1500"]
    with start_foxfleet("train", *QUICK, *options) as launcher:
        for role in ("actor", "replay", "learner"):
            target_step = read_logged_steps(path) + 3000
            wait_until(lambda target_step=target_step: read_logged_steps(path) > target_step)
            target = list_services(launcher, role)[0]
            if role == "learner":
                target.suspend()
                newest = RunDirectory(path).list_checkpoints()[-1]
                newest.write_bytes(newest.read_bytes()[:-10] + b"0123456789")
            target.kill()
        target_step = read_logged_steps(path) + 3000
        wait_until(lambda: read_logged_steps(path) > target_step)
        launcher.terminate()
        launcher.communicate()
    episodes, _ = read_stored_episodes(path)
    assert len({(episode.actor, episode.number) for episode in episodes}) == len(episodes)
    assert len({episode.actor for episode in episodes}) == 2, "the second actor kept working for the new learner"
    assert "fails its checksum" in (path / "logs/learner.log").read_text()
    assert_steps_rise(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env=swich4"], "did you mean 'switch4'?"),
        (["--steps=many"], "steps: input should be a valid integer"),
        (["--set=env_args.episode_limt=5"], "env_args.episode_limt: no such setting; did you mean 'episode_limit'?"),
        (["--set=replay.memory=1KB"], "one batch may take"),
        (format_set_options("replay.memory=100TB replay.episodes=1e11 steps=1e13"), "100,000,000,000 episodes x"),
    ],
)
def test_invalid_arguments_give_message_and_create_no_directory(tmp_path, arguments, message):
    assert message in run_foxfleet("train", *arguments, "--out", tmp_path / "run", status=2).stderr
    assert not (tmp_path / "run").exists()


def test_diverging_run_stops_with_valid_checkpoint(tmp_path):
    options = format_set_options("learner.reward_scale=1e38")
    result = run_foxfleet("train", *QUICK, *options, "--out", tmp_path, status=2)
    assert "NaN or infinite" in result.stderr
    checkpoint = read_latest(tmp_path).algorithm_state
    assert all(value.isfinite().all() for name, value in checkpoint.items() if name.startswith("agent."))


def test_default_task_is_learnt(tmp_path):
    run_foxfleet("train", "--deterministic", "--steps=120000", "--out", tmp_path)
    assert RunDirectory(tmp_path).read_config().env == "switch4"
    assert read_summary(tmp_path)["eval_win_rate"] == 1


def test_qscan_solves_the_matrix_game(tmp_path):
    run_foxfleet("train", "--env=matrix", "--mixer=qscan", "--out", tmp_path)
    assert (read_summary(tmp_path)["eval_return"], read_summary(tmp_path)["eval_win_rate"]) == (23, 1)


@pytest.mark.skipif(not (engine.is_installed() or os.environ.get("CI")), reason="run `foxfleet install grf`")
def test_fox_trains_on_football(tmp_path):
    short = format_set_options(
        "actor.games=2 learner.batch_episodes=4 log_every_steps=1000 eval.episodes=2 eval.final_episodes=4 "
        "fox.awareness_weight=0.01"
    )
    run_foxfleet(
        "train",
        "--env=grf:academy_3_vs_1_with_keeper",
        "--actors=2",
        "--shards=2",
        "--steps=3000",
        *short,
        "--out",
        tmp_path,
    )
    last = RunDirectory(tmp_path).read_metrics()[-1]
    assert last["updates"] > 20 and last["eval_episodes"] == 4 and 0 <= last["eval_win_rate"] <= 1
    assert last["count_reward_std"] > 0 and last["awareness_reward_std"] > 0
    assert "gfootball" in (tmp_path / "config.yaml").read_text()
