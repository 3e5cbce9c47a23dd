"""The benchmark commands do the work that they report. No test asserts a time."""

import csv
import json

import pytest

from support.factories import SMALL
from support.processes import QUICK, format_set_options, run_foxfleet

pytestmark = pytest.mark.slow


def run_bench(*arguments):
    return [json.loads(line) for line in run_foxfleet("bench", *arguments, "--json").stdout.splitlines()]


def test_update_accepts_custom_shape_and_rejects_unknown_name():
    (result,) = run_bench("update", "--shape=2,5,7,3,4,2,8", "--mixer=qpair", "--seconds=0")
    assert (result["steps"], result["mixer"], result["draws"]) == (2 + 4 + 6 + 8, "qpair", 1) and "wall_ms" in result
    assert "2s3z" in run_foxfleet("bench", "update", "--shape=2s3x", status=2).stderr


def test_replay_fills_shard_and_counts_shared_memory():
    (result,) = run_bench("replay", "--episodes=500", "--writers=3", "--seconds=0")
    assert result["stored_mb"] == round(500 * result["episode_bytes"] / 1e6)
    assert result["memory_per_stored_byte"] >= 1


@pytest.mark.parametrize(("transport", "wire_bytes"), [("local", 0), ("tcp", 1)])
def test_feed_transfers_each_episode_at_most_once(transport, wire_bytes):
    options = format_set_options("replay.episodes=200 replay.lead_steps=40 shards=2")
    (result,) = run_bench("feed", "--shape=2,5,7,3,16,2,17", f"--transport={transport}", "--seconds=1", *options)
    assert result["wire_bytes_per_collected_byte"] == pytest.approx(wire_bytes, abs=0.1)
    assert result["replay_ratio"] == pytest.approx(8, rel=0.25)
    assert result["steps_per_learner_cpu_second"] > 0


def test_actor_reports_fraction_of_bare_env_speed():
    (result,) = run_bench("actor", "--env=switch4", "--seconds=0")
    assert result["share"] == pytest.approx(
        result["actor_steps_per_second"] / result["bare_steps_per_second"], abs=2e-3
    )


def test_scale_holds_replay_ratio_as_actors_double():
    small = format_set_options(f"{SMALL} replay.ratio=2 replay.lead_steps=40")
    sizes = run_bench("scale", "--shape=2,5,7,3,4,2,8", "--actors=2", "--step-seconds=0.002", "--seconds=2", *small)
    assert [size["actors"] for size in sizes] == [1, 2]
    assert sizes[-1]["replay_ratio"] == pytest.approx(2, rel=0.25)


def test_coverage_compares_all_methods_at_one_resolution(tmp_path):
    run_foxfleet("coverage", *QUICK, "--steps=1000", "--seeds=1", "--out", tmp_path)
    rows = list(csv.DictReader((tmp_path / "coverage.csv").open()))
    last = {row["method"]: row for row in rows}
    assert set(last) == {"formations", "joint observations", "individual observations", "random actions"}
    assert all(0 < int(row["distinct_formations"]) < int(row["env_steps"]) for row in last.values())
    assert (tmp_path / "coverage.png").read_bytes().startswith(b"\x89PNG")
