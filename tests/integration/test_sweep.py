"""`foxfleet sweep`: planning runs from a file, and training them locally."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet.reports.comparison import compare_runs
from foxfleet.sweeps.manifests import build_run_id
from foxfleet.sweeps.plan import plan_runs
from foxfleet.sweeps.runner import compute_default_jobs, get_run_state
from foxfleet.sweeps.stored_defaults import apply_stored_defaults
from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from support.paths import REPOSITORY
from support.processes import read_summary, run_foxfleet


def test_plan_applies_task_defaults_to_each_combination():
    grid = {"env": ["matrix", "smax:3m"], "learner": {"gamma": [0.9, 0.5]}}
    runs = plan_runs({"seeds": [7, 8], "fox.latent": 3, "grid": grid, "variants": {"a b": None, "c": {"mixer": "vdn"}}})
    assert [run.config.seed for run in runs] == [7] * 8 + [8] * 8
    assert runs[0].name == "a-b_matrix_learner.gamma=0.9/seed-7"
    settings = {"env": "smax:3m", "mixer": "vdn", "seed": 8, "fox": {"latent": 3}, "learner": {"gamma": 0.5}}
    assert runs[-1].config == resolve_config(settings)
    assert len(plan_runs(read_settings(REPOSITORY / "examples/sweep.yaml"), {"seeds": 2})) == 6


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"grid": {"mixer": ["qmix", "qscam"]}}, "qscam: mixer: .* did you mean 'qscan'"),
        ({"grid": {"mixer": "qmix, vdn"}}, "grid.mixer: give a list"),
        ({"grid": {"env": ["swich4"]}}, "did you mean 'switch4'"),
        ({"mixer": ["qmix", "vdn"]}, "goes under `grid`"),
        ({"grids": {"mixer": ["vdn"]}}, "did you mean 'grid'"),
        ({"seeds": 0}, "seeds: give a count"),
        ({"seeds": [1, 1]}, "share the directory"),
        ({"seeds": 2, "seed": 5}, "both set"),
        ({"grid": {"seed": [1, 2]}}, "seeds go at the top"),
        ({"grid": {"mixer": ["vdn"]}, "variants": {"a": {"mixer": "qmix"}}}, "both by the grid and by a variant"),
        ({"seeds": 9000, "grid": {"mixer": ["vdn", "qmix"]}}, "18,000 runs"),
    ],
)
def test_plan_rejects_invalid_sweep(sweep, message):
    with pytest.raises(FoxfleetError, match=message):
        plan_runs(sweep)


@given(st.text(max_size=200) | st.sampled_from(["..", "../up", "/root", "é" * 200]), st.integers(0, 2**63 - 1))
def test_any_variant_name_gives_valid_directory_and_namespace(name, seed):
    (run,) = plan_runs({"seeds": [seed], "variants": {name: {}}})
    assert len(Path(run.name).parts) == 2 and run.group[0] not in "./" and len(run.group.encode()) < 255
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", build_run_id(name, run))


def test_default_job_count_follows_cpu_count():
    assert [compute_default_jobs(plan_runs({}), cores) for cores in (1, 2, 16)] == [1, 1, 8]
    assert compute_default_jobs(plan_runs({"grid": {"actors": [1, 3]}}), 16) == 4


@pytest.mark.slow
def test_sweep_continues_after_failed_run_and_skips_finished_run(tmp_path):
    file, output_directory = tmp_path / "tiny.yaml", tmp_path / "runs/tiny"
    valid_sweep = "env: matrix\nexplore: none\nsteps: 1e9\nvariants:\n  Plain sum: {mixer: vdn}\n"
    run, steps = output_directory / "Plain-sum/seed-0", "--set=steps=1000"
    file.write_text(valid_sweep + "  broken: {env_args.colour: red}\n")
    result = run_foxfleet("sweep", file, steps, "--jobs=2", cwd=tmp_path, status=2)
    assert "broken/seed-0  Failed: env_args.colour: no such setting" in result.stdout
    assert "1 of 2 runs failed: broken/seed-0" in result.stderr
    (row,) = compare_runs([output_directory]).rows
    assert (row.name, row.by_run["eval_return"]) == ("Plain sum", [read_summary(run)["eval_return"]])

    file.write_text(valid_sweep)
    assert run_foxfleet("sweep", file, "--dry-run", cwd=tmp_path).stdout == "started   Plain-sum/seed-0\n"
    assert run_foxfleet("sweep", file, steps, cwd=tmp_path).stdout.startswith("All 1 runs have finished")
    file.write_text(valid_sweep.replace("explore: none\n", ""))
    assert "explore was 'none' and is now 'fox'" in run_foxfleet("sweep", file, cwd=tmp_path, status=2).stderr


def test_started_group_keeps_defaults_that_have_since_changed(tmp_path):
    sweep = {"env": "python:a:b", "seeds": 2, "learner.gamma": 0.9, "grid": {"mixer": ["vdn", "qmix"]}}
    started = plan_runs(sweep)[0]
    old_defaults = {"learner": {"batch_episodes": 32, "standardise": False}}
    (tmp_path / started.name).mkdir(parents=True)
    RunDirectory(tmp_path / started.name).write_config(resolve_config(old_defaults, started.settings))

    runs = apply_stored_defaults(plan_runs(sweep), tmp_path)
    assert [run.config.seed for run in runs] == [0, 0, 1, 1]
    learners = [run.config.learner for run in runs]
    assert [(learner.batch_episodes, learner.standardise) for learner in learners] == [(32, False), (None, True)] * 2
    assert get_run_state(runs[0], tmp_path) == "started"
    for key, value in {"learner.gamma": 0.5, "learner.batch_steps": 70}.items():
        with pytest.raises(FoxfleetError, match=f"{key} was"):
            get_run_state(apply_stored_defaults(plan_runs(sweep | {key: value}), tmp_path)[0], tmp_path)


def test_plan_warns_of_variants_with_equal_settings(caplog):
    variants = {"default": {}, "ablated": {"fox.awareness_weight": 0}, "added": {"fox.awareness_weight": 0.01}}
    assert len(plan_runs({"env": "pass", "seeds": 2, "variants": variants})) == 6
    assert caplog.messages == ["default and ablated have equal settings, including their defaults"]
