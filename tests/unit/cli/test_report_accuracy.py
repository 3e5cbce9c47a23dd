"""Each reported number belongs to its step and task, and every run that is left out or limits a comparison is named."""

import csv
import json
import math
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foxfleet.reports import figures, tables
from foxfleet.reports.comparison import ALL_TASKS, compare_runs
from foxfleet.reports.results import RETURN, WIN_RATE
from foxfleet.reports.writer import write_report
from support.results import write_run, write_sacred_run


def get_notes(comparison, path):
    return " ".join(note for note in comparison.notes if str(path) in note)


def get_run_counts(comparison):
    return {(row.task, row.name): row.run_count for row in comparison.rows}


def get_exported_steps(exported_run):
    return [entry["step_count"] for key, entry in exported_run.items() if key != "absolute_metrics"]


def write_win_series(path, win_rates_by_step, evaluation_count=4, extra_info=None, **kwargs):
    info = {"test_battle_won_mean": [*win_rates_by_step.values()], "test_battle_won_mean_T": [*win_rates_by_step]}
    return write_sacred_run(path, [0.5] * evaluation_count, info=info | (extra_info or {}), **kwargs)


@pytest.mark.parametrize("status", ["COMPLETED", "RUNNING"])
@pytest.mark.parametrize(("step", "expected"), [(1000, 0), (2000, 0), (3000, 1), (None, 0)])
def test_sacred_evaluation_without_wins_has_zero_win_rate(tmp_path, status, step, expected):
    write_win_series(tmp_path / "1", {3000: 1.0}, status=status)
    (row,) = compare_runs([tmp_path], steps=step).rows
    assert (row.steps, row.by_run[WIN_RATE]) == (step or 4000, [expected])


def test_sacred_run_with_only_training_wins_has_zero_win_rate(tmp_path):
    write_win_series(tmp_path / "1", {}, extra_info={"battle_won_mean": [0.1], "battle_won_mean_T": [1500]})
    assert compare_runs([tmp_path]).rows[0].by_run[WIN_RATE] == [0]


@pytest.mark.parametrize(
    ("win_rates", "extra_info"), [({1000: 0, 2000: 0.6}, {}), ({2000: 0.6}, {"test_ep_length_mean_T": [1000, 2000]})]
)
def test_partly_logged_last_evaluation_is_skipped(tmp_path, win_rates, extra_info):
    run = write_win_series(tmp_path / "1", win_rates, 3, extra_info, status="INTERRUPTED")
    comparison = compare_runs([tmp_path])
    assert (comparison.rows[0].steps, comparison.rows[0].by_run[WIN_RATE]) == (2000, [0.6])
    assert "step 3,000 is only partly logged" in get_notes(comparison, run)


@pytest.mark.parametrize("win_rates", [{1000: 0, 3000: 1}, {3000: 1, 4000: math.nan}, {3500: 1}])
def test_missing_win_rate_is_missing_in_every_output(tmp_path, win_rates):
    run = write_win_series(tmp_path / "1", win_rates)
    write_sacred_run(tmp_path / "2", [1, 1, 1, 1], seed=2)
    for seed in (1, 2):
        write_sacred_run(tmp_path / f"8m-{seed}", [1, 1, 1, 1], seed=seed, env_args={"map_name": "8m"})
    comparison = compare_runs([tmp_path])
    assert [(row.task, set(row.scores)) for row in comparison.rows] == [
        ("smac:3m", {RETURN}),
        ("smac:8m", {RETURN, WIN_RATE}),
    ]
    assert "has no win rate" in get_notes(comparison, run)
    assert next(csv.DictReader(tables.format_csv_table(comparison.rows).splitlines()))["win_rate_iqm"] == ""
    assert list(csv.DictReader(tables.format_evaluations_csv(comparison.groups).splitlines()))[3]["win_rate"] == ""
    assert comparison.marl_eval["smac"]["3m"]["PyMARL qmix"]["run_1"]["absolute_metrics"] == {"return": [10]}


def test_curve_has_no_aggregate_line_when_a_run_lacks_the_metric(tmp_path):
    write_sacred_run(tmp_path / "1", [1, 1])
    run = write_sacred_run(tmp_path / "2", [0, 0], seed=2)
    (run / "info.json").write_text(json.dumps({"test_return_mean": [0, 0], "test_return_mean_T": [1000, 2000]}))
    comparison = compare_runs([tmp_path])
    win_axes, return_axes = (
        figures._plot_curves(comparison.groups, comparison, metric, "steps").axes[0] for metric in (WIN_RATE, RETURN)
    )
    assert not win_axes.lines
    assert return_axes.lines[0].get_ydata().tolist() == [10, 10]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(["3m", "8m"]), st.sampled_from("ab"), st.sets(st.integers(0, 40)).filter(any)),
        min_size=1,
        max_size=6,
    ),
    st.none() | st.integers(1, 40),
)
def test_reported_values_match_their_steps_and_every_run_is_accounted_for(specs, requested_step):
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for seed, (map_name, name, step_set) in enumerate(specs):
            steps = sorted(step_set)
            info = {"test_return_mean_T": steps, "test_battle_won_mean_T": steps, "test_return_mean": steps}
            config = {"name": name, "seed": seed, "env_args": {"map_name": map_name}}
            status = "FAILED" if seed % 2 else "COMPLETED"
            win_rates = [step / 64 for step in steps]
            paths.append(write_sacred_run(Path(directory, f"run{seed}"), win_rates, info=info, status=status, **config))
        comparison = compare_runs([Path(directory)], steps=requested_step)
    included_paths = {run.path for group in comparison.groups for run in group.runs}
    for path in paths:
        assert (path in included_paths) != (f"{path} is left out" in get_notes(comparison, path))
    for group, row in zip(comparison.groups, comparison.rows, strict=False):
        assert row.by_run[RETURN] == [run.scored_step for run in group.runs] == [64 * x for x in row.by_run[WIN_RATE]]
    exported_runs = [run for task in comparison.marl_eval["smac"].values() for m in task.values() for run in m.values()]
    assert len({len(run) for run in exported_runs}) == 1
    for run in exported_runs:
        for number, step in enumerate(get_exported_steps(run), 1):
            assert run[f"step_{number}"] == {"step_count": step, "return": [step], "win_rate": [step / 64]}


@pytest.mark.parametrize("requested_step", [None, 10_000])
@pytest.mark.parametrize(
    ("status", "evaluation_count"), [("FAILED", 1), ("FAILED", 8), ("INTERRUPTED", 7), ("RUNNING", 5), ("COMPLETED", 1)]
)
def test_short_sacred_run_is_left_out_and_named(tmp_path, status, evaluation_count, requested_step):
    # PyMARL leaves finished runs as RUNNING.
    for seed, win_rate in enumerate([0.8, 0.9]):
        write_sacred_run(tmp_path / f"run{seed}", [0] * 9 + [win_rate], seed=seed, status="RUNNING", t_max=10_050)
    short_run = write_sacred_run(tmp_path / "short", [0] * evaluation_count, seed=5, status=status, t_max=10_050)
    comparison = compare_runs([tmp_path], steps=requested_step)
    (row,) = comparison.rows
    assert (row.run_count, row.steps, row.scores[WIN_RATE].value) == (2, 10_000, pytest.approx(0.85))
    assert f"{short_run} is left out" in get_notes(comparison, short_run)
    exported_run = comparison.marl_eval["smac"]["3m"]["PyMARL qmix"]["run_1"]
    assert get_exported_steps(exported_run) == list(range(1000, 10_001, 1000))


@pytest.mark.parametrize(("step_budget", "evaluation_count"), [(10_000, 8), (50_000, 1)])
def test_unfinished_foxfleet_run_is_left_out_and_named(tmp_path, step_budget, evaluation_count):
    write_run(tmp_path / "long", [0] * 9 + [1], {"steps": step_budget})
    short_run = write_run(tmp_path / "short", [0] * evaluation_count, {"steps": step_budget, "seed": 1})
    comparison = compare_runs([tmp_path])
    assert comparison.rows[0].by_run[WIN_RATE] == [1]
    assert "is unfinished" in get_notes(comparison, short_run)


def test_extended_run_does_not_displace_finished_runs(tmp_path):
    runs = [write_run(tmp_path / f"run{seed}", [0, 0.5], {"steps": 2000, "seed": seed}) for seed in range(3)]
    write_run(tmp_path / "extended", [0, 0.25, 1, 1, 1, 1], {"steps": 6000, "seed": 3})
    comparison = compare_runs([tmp_path])
    assert comparison.rows[0].by_run[WIN_RATE] == [0.5, 0.5, 0.5, 0.25]
    assert all("is scored at step 2,000" in get_notes(comparison, run) for run in runs)


def test_run_without_an_evaluation_near_the_requested_step_is_left_out(tmp_path):
    write_run(tmp_path / "dense", [0.1] * 10)
    sparse_run = write_run(tmp_path / "sparse", [1], {"seed": 1}, interval=10_000)
    comparison = compare_runs([tmp_path], steps=3000)
    assert (comparison.rows[0].steps, comparison.rows[0].by_run[WIN_RATE]) == (3000, [0.1])
    assert "its nearest evaluation is at step 10,000" in get_notes(comparison, sparse_run)


@pytest.mark.parametrize("config", [{"name": "vdn"}, {"env_args": {"map_name": "8m"}}])
@pytest.mark.parametrize(("status", "expected_count", "text"), [("FAILED", 4, "omits"), ("COMPLETED", 2, "limits")])
def test_marl_eval_is_shortened_only_by_finished_methods(tmp_path, config, status, expected_count, text):
    write_sacred_run(tmp_path / "long", [0, 0, 1, 1])
    short_run = write_sacred_run(tmp_path / "short", [0, 0], status=status, **config)
    comparison = compare_runs([tmp_path])
    assert len(get_exported_steps(comparison.marl_eval["smac"]["3m"]["PyMARL qmix"]["run_1"])) == expected_count
    assert f"marl-eval.json {text}" in get_notes(comparison, short_run)


@pytest.mark.parametrize("content", [b"", b'{"test_return_mean": [0.', b"\0\xff\xfe", b"[1]\n"])
@pytest.mark.parametrize("name", ["run.json", "info.json", "metrics.json"])
def test_sacred_run_with_one_corrupt_log_is_used(tmp_path, name, content):
    run = write_sacred_run(tmp_path / "1", [0, 0.8], with_timestamps=True)
    (run / name).write_bytes(content)
    comparison = compare_runs([tmp_path])
    assert comparison.rows[0].by_run == {WIN_RATE: [0.8], RETURN: [16]}
    assert name in get_notes(comparison, run)


@pytest.mark.parametrize("content", [None, b"", b"\0\xff\n", b"5\n", b"{}\n", b'{"eval_return": 1}\n'])
@pytest.mark.parametrize("name", ["config.json", "info.json", "config.yaml", "metrics.jsonl"])
def test_unusable_run_is_left_out_and_named(tmp_path, name, content):
    write = write_sacred_run if name.endswith(".json") else write_run
    write(tmp_path / "valid", [0, 0.8])
    run = write(tmp_path / "corrupt", [0, 0], **({} if write is write_sacred_run else {"settings": {"seed": 1}}))
    if name == "config.yaml" and content == b"{}\n":
        content = b"mixer: 5\n"  # An empty mapping is a valid config.
    if content is None:
        (run / name).unlink()
    else:
        (run / name).write_bytes(content)
    comparison = compare_runs([tmp_path])
    assert [row.by_run[WIN_RATE] for row in comparison.rows] == [[0.8]]
    assert f"{run} is left out" in get_notes(comparison, run)


@pytest.mark.parametrize("value", [math.nan, math.inf, None, "NaN", {"py/object": "numpy.float64", "value": math.nan}])
def test_non_finite_sacred_return_is_skipped_and_named(tmp_path, value):
    returns = [{"py/object": "numpy.ndarray", "values": [3.0]}, value]
    run = write_sacred_run(tmp_path / "1", [0.25, 1], info={"test_return_mean": returns})
    comparison = compare_runs([tmp_path])
    assert (comparison.rows[0].steps, comparison.rows[0].by_run) == (1000, {WIN_RATE: [0.25], RETURN: [3]})
    assert "1 of 2 eval_return values are not finite" in get_notes(comparison, run)


def test_non_finite_foxfleet_return_is_skipped_and_named(tmp_path):
    run = write_run(tmp_path / "run", [0.25, 1], eval_return=[3, math.nan])
    comparison = compare_runs([tmp_path])
    assert (comparison.rows[0].steps, comparison.rows[0].by_run) == (1000, {WIN_RATE: [0.25], RETURN: [3]})
    assert "not finite" in get_notes(comparison, run)


def test_different_env_args_are_different_tasks(tmp_path):
    for key in ("lbf:8x8", "rware:tiny"):
        for mixer in ("qmix", "vdn"):
            config = {"env": "python:tasks:make", "env_args": {"key": key, "time_limit": 50}, "mixer": mixer}
            write_run(tmp_path / f"{key[:3]}-{mixer}", [1], config)
    comparison = compare_runs([tmp_path])
    tasks = ["python:tasks:make (key=lbf:8x8)", "python:tasks:make (key=rware:tiny)"]
    assert list(get_run_counts(comparison)) == [
        (task, name) for task in (*tasks, ALL_TASKS) for name in ("qmix", "vdn")
    ]
    assert list(comparison.marl_eval["python"]) == [task.removeprefix("python:") for task in tasks]
    assert compare_runs([tmp_path], ignore=["env_args.key"]).tasks == ["python:tasks:make"]


@pytest.mark.parametrize(
    ("foxfleet_arguments", "sacred_arguments", "expected_tasks"),
    [
        ([{}], {"difficulty": "7", "step_mul": 8, "state_last_action": False, "replay_dir": "x"}, ["", ""]),
        ([{"reward": "dense", "options": {"difficulty": 3}, "step_timeout": 5}], {"difficulty": "3"}, ["", ""]),
        ([{}, {"reward": "dense"}], {}, ["", " (reward=dense)", " (reward=dense)"]),
        ([{}], {"difficulty": "3"}, ["", " (difficulty=3)"]),
    ],
)
def test_sacred_smac_run_joins_the_matching_task(tmp_path, foxfleet_arguments, sacred_arguments, expected_tasks):
    paths = [
        write_run(tmp_path / str(index), [1], {"env": "smac:3m", "env_args": arguments})
        for index, arguments in enumerate(foxfleet_arguments)
    ]
    paths.append(write_sacred_run(tmp_path / "sacred", [1], env_args={"map_name": "3m"} | sacred_arguments))
    tasks = {run.path: group.task for group in compare_runs([tmp_path]).groups for run in group.runs}
    assert [tasks[path].removeprefix("smac:3m") for path in paths] == expected_tasks


def test_sacred_football_run_joins_despite_different_argument_names(tmp_path):
    write_run(tmp_path / "foxfleet", [1], {"env": "grf:academy_corner", "env_args.agents": 3})
    write_sacred_run(tmp_path / "sacred", [1], env="gfootball", env_args={"map_name": "academy_corner", "n_agents": 3})
    assert compare_runs([tmp_path]).tasks == ["grf:academy_corner"]


def test_sacred_runs_with_different_env_args_are_different_tasks(tmp_path):
    for time_limit in (25, 50):
        write_sacred_run(tmp_path / str(time_limit), [1], env="gymma", env_args={"key": "a", "time_limit": time_limit})
    assert compare_runs([tmp_path]).tasks == ["gymma:a (time_limit=25)", "gymma:a (time_limit=50)"]


def test_report_keeps_small_values_and_imports_no_stored_code(tmp_path, monkeypatch):
    (tmp_path / "stored_plugin.py").write_text("class Plugin: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins = dict.fromkeys(("env", "mixer", "explore"), "python:stored_plugin:Plugin")
    write_run(tmp_path / "runs/foxfleet", [0.0002], plugins, eval_return=[-3e-7])
    returns = [{"py/object": "stored_plugin.Plugin", "value": 0.00125}]
    write_sacred_run(tmp_path / "runs/sacred", [1], info={"test_return_mean": returns})
    comparison = compare_runs([tmp_path / "runs"])
    output_directory = write_report(comparison, tmp_path / "report.html", title="")
    assert "stored_plugin" not in sys.modules
    page, text_table = (tmp_path / "report.html").read_text(), tables.format_text_table(comparison.rows)
    for text in ("0.0200", "-3.00e-07", "0.00125"):
        assert text in text_table and page.count(f">{text}</td>") == 2
    assert r"$-3.00\times10^{-7}$" in (output_directory / "table.tex").read_text()
