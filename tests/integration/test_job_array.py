"""`foxfleet sweep --count` and `--index`, and the Slurm script in docs/experiments.md."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from foxfleet.cli.sweep import run_sweep
from foxfleet.sweeps.plan import plan_runs
from foxfleet.sweeps.runner import open_run
from foxfleet_core.config.loading import format_config_yaml
from foxfleet_core.errors import FoxfleetError
from support.paths import REPOSITORY
from support.processes import read_logged_steps, read_summary, wait_until

SWEEP = "env: matrix\nexplore: none\nactors: 1\nseeds: 2\nvariants: {Sum: {mixer: vdn}}\n"
# Runs the array's jobs concurrently, and records each one's process id.
FAKE_SBATCH = """#!/bin/sh
range=${1#--array=}; shift
for index in $(seq "${range%-*}" "${range#*-}"); do
    SLURM_ARRAY_TASK_ID=$index sh "$@" > "job-$index.log" 2>&1 &
    echo $! > "job-$index.pid"
done
wait
"""


@pytest.mark.slow
def test_documented_slurm_array_runs_in_parallel_and_resumes_after_preemption(tmp_path):
    section = (REPOSITORY / "docs/experiments.md").read_text().partition("## Job arrays")[2]
    script, submit_command = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / "sweep.sbatch").write_text(script)
    (tmp_path / "sbatch").write_text(FAKE_SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    (file := tmp_path / "ablation.yaml").write_text(f"{SWEEP}steps: 1e9\n")
    runs = [tmp_path / f"runs/ablation/Sum/seed-{seed}" for seed in range(2)]
    environment = os.environ | {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}

    with subprocess.Popen(submit_command, shell=True, cwd=tmp_path, env=environment):
        try:
            wait_until(lambda: all(map(read_logged_steps, runs)), seconds=240)
        finally:
            subprocess.run("kill $(cat job-*.pid)", shell=True, cwd=tmp_path)
    assert all("Stopped." in (tmp_path / f"job-{index}.log").read_text() for index in range(2))
    first_record, other_metrics = (run.joinpath("metrics.jsonl").read_text() for run in runs)

    steps = read_logged_steps(runs[0]) + 500
    run_sweep(file, out=tmp_path / "runs/ablation", index=0, assignments=[f"steps={steps}"])
    assert read_summary(runs[0])["env_steps"] >= steps
    assert (runs[0] / "metrics.jsonl").read_text().startswith(first_record.splitlines()[0])
    assert (runs[1] / "metrics.jsonl").read_text() == other_metrics


def test_indices_cover_each_run_once(tmp_path, capsys):
    (file := tmp_path / "sweep.yaml").write_text(f"{SWEEP}grid: {{learner.gamma: [0.5, 0.9]}}\n")
    run_sweep(file, count=True)
    assert capsys.readouterr().out == "4\n"
    run_sweep(file, out=tmp_path, dry_run=True)
    expected = capsys.readouterr().out
    for index in range(4):
        run_sweep(file, out=tmp_path, dry_run=True, index=index)
    assert capsys.readouterr().out == expected
    with pytest.raises(FoxfleetError, match="indices are 0 to 3"):
        run_sweep(file, out=tmp_path, index=4)
    with pytest.raises(FoxfleetError, match="cannot be combined"):
        run_sweep(file, out=tmp_path, index=0, count=True)


def test_seeds_of_one_group_open_concurrently_and_each_only_once(tmp_path):
    def open_twice(run):
        with open_run(run, tmp_path), pytest.raises(FoxfleetError, match="another sweep"), open_run(run, tmp_path):
            pass

    runs = plan_runs({"env": "matrix", "seeds": 8, "variants": {"Sum": {}}})
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(open_twice, runs))
    assert len(list(tmp_path.glob("Sum/seed-*/config.yaml"))) == 8
    assert (tmp_path / "Sum/label.txt").read_text() == "Sum\n"


def test_job_killed_before_writing_config_restarts_but_other_files_are_kept(tmp_path):
    killed, occupied = plan_runs({"env": "matrix", "seeds": 2})
    for path in (tmp_path / killed.name / "logs/.lock", tmp_path / occupied.name / "logs/notes.txt"):
        path.parent.mkdir(parents=True)
        path.touch()
    with open_run(killed, tmp_path) as directory:
        assert directory.read_config().seed == 0
    with pytest.raises(FoxfleetError, match="never overwritten"), open_run(occupied, tmp_path):
        pass
    assert (tmp_path / occupied.name / "logs/notes.txt").exists()


@pytest.mark.parametrize(("digests", "expected"), [("aab", ["a for seed 0, 1; b for seed 2"]), ("aaa", [])])
def test_sweep_warns_when_seeds_used_different_plugin_code(tmp_path, caplog, digests, expected):
    (file := tmp_path / "sweep.yaml").write_text("env: python:game:Game\nseeds: 4\n")
    for run, digest in zip(plan_runs({"env": "python:game:Game", "seeds": 3}), digests, strict=True):
        (tmp_path / run.name).mkdir(parents=True)
        (tmp_path / run.name / "config.yaml").write_text(format_config_yaml(run.config, {"plugin_digest": digest}))
    run_sweep(file, out=tmp_path, dry_run=True, index=3)
    assert [message.partition("different plug-in code: ")[2] for message in caplog.messages] == expected
