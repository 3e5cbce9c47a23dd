"""`foxfleet report`: statistics, grouping and output files."""

import base64
import csv
import json
import re

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from foxfleet.reports.comparison import ALL_TASKS, compare_runs
from foxfleet.reports.grouping import group_runs
from foxfleet.reports.results import RETURN, WIN_RATE, RunResult
from foxfleet.reports.writer import write_report
from foxfleet.statistics import compute_bootstrap_estimate, compute_interquartile_mean, compute_wilson_interval
from foxfleet_core.errors import FoxfleetError
from support.processes import run_foxfleet
from support.results import write_run, write_sacred_run

samples = st.lists(st.integers(-9999, 9999).map(lambda n: n / 10), min_size=2, max_size=12).map(np.array)


@given(samples)
def test_interquartile_mean_matches_scipy_and_interval_is_order_independent(values):
    assert compute_interquartile_mean(values) == pytest.approx(scipy.stats.trim_mean(values, 0.25), abs=1e-9)
    estimate = compute_bootstrap_estimate([values], resample_count=200)
    assert values.min() - 1e-9 <= estimate.low <= estimate.high <= values.max() + 1e-9
    assert estimate == compute_bootstrap_estimate([values[::-1]], resample_count=200)


def test_bootstrap_interval_matches_scipy_at_each_point():
    curves = np.random.default_rng(1).normal(size=(3, 12)) + np.arange(3)[:, None]
    actual = compute_bootstrap_estimate([curves], resample_count=20_000)
    expected = scipy.stats.bootstrap(
        (curves,),
        lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis=axis),
        axis=-1,
        method="percentile",
        random_state=2,
    ).confidence_interval
    np.testing.assert_allclose([actual.low, actual.high], expected, atol=0.04)


def test_bootstrap_is_stratified_by_task():
    assert compute_bootstrap_estimate([np.zeros(4), np.ones(4)], resample_count=500) == (0.5, 0.5, 0.5)


@given(st.integers(1, 500), st.integers(0, 100))
def test_wilson_interval_matches_scipy(episodes, percent):
    win_count = percent * episodes // 100
    expected = scipy.stats.binomtest(win_count, episodes).proportion_ci(method="wilson")
    assert compute_wilson_interval(win_count, episodes) == pytest.approx(tuple(expected))


setting_values = st.sampled_from([None, 0, 1, "1", "none", 0.5])


@given(
    st.lists(
        st.fixed_dictionaries({"mixer": st.sampled_from("ab")}, optional={"x": setting_values, "y": setting_values}),
        min_size=1,
    )
)
def test_group_names_are_equal_only_for_equal_settings(settings):
    groups = group_runs([RunResult(None, "task", seed, entry, {}) for seed, entry in enumerate(settings)], [])
    assert len({group.name for group in groups}) == len(groups) == len({frozenset(entry.items()) for entry in settings})
    assert all(run.settings == group.settings for group in groups for run in group.runs)
    assert sum(len(group.runs) for group in groups) == len(settings)


def test_group_names_include_only_differing_settings(tmp_path):
    variants = [
        {},
        {"seed": 1, "log_every_steps": 5, "wandb_project": "a"},
        {"preset": "paper"},
        {"actors": 4},
        {"mixer": "vdn"},
    ]
    for index, settings in enumerate(variants):
        write_run(tmp_path / str(index), [0.5], settings)
    runs = {row.name: row.run_count for row in compare_runs([tmp_path, tmp_path / "0"]).rows}
    assert runs == {"qmix, paper": 1, "qmix, tuned, actors=unset": 2, "qmix, tuned, actors=4": 1, "vdn": 1}
    assert {row.name: row.run_count for row in compare_runs([tmp_path], ignore=["actors"]).rows}["qmix, tuned"] == 3
    with pytest.raises(FoxfleetError, match="did you mean 'actors'"):
        compare_runs([tmp_path], ignore=["acters"])


def test_runs_of_unequal_length_are_scored_at_the_same_step(tmp_path):
    write_run(tmp_path / "long", [0.1, 0.2, 0.9, 1.0])
    short_run = write_run(tmp_path / "short", [0.3, 0.4], {"seed": 1})
    with (short_run / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 30')
    write_run(tmp_path / "just-started", [], {"seed": 2})
    comparison = compare_runs([tmp_path])
    (row,) = comparison.rows
    assert (row.steps, row.seconds, row.by_run[WIN_RATE]) == (2000, 20, [0.2, 0.4])
    assert "just-started is left out: it has no evaluation" in comparison.notes[0]
    assert f"scored at step 2,000, where its shortest runs end: {short_run}." in comparison.notes[1]
    assert compare_runs([tmp_path], steps=1000).rows[0].by_run[RETURN] == [2, 6]


def test_sacred_runs_join_the_foxfleet_task(tmp_path):
    write_run(tmp_path / "ours", [0.5, 1], {"env": "smac:3m"})
    write_sacred_run(tmp_path / "sacred/3m/qmix/1", [0.0, 0.5], seed=11, t_max=5)
    write_sacred_run(tmp_path / "sacred/3m/qmix/2", [0.0, 0.7], seed=12, t_max=6)
    write_sacred_run(tmp_path / "sacred/3m/vdn/1", [0.0, 0.25], with_timestamps=True, name="vdn", mixer="vdn")
    rows = {row.name: (row.task, row.by_run[RETURN], row.seconds) for row in compare_runs([tmp_path]).rows}
    assert rows == {
        "qmix, fox": ("smac:3m", [20], 20),
        "PyMARL qmix": ("smac:3m", [10, 14], None),
        "PyMARL vdn": ("smac:3m", [5], 120),
    }


def test_two_tasks_are_aggregated_and_exported_to_marl_eval(tmp_path):
    for env, win_rates in (("smax:3m", [0.2, 0.4, 0.6, 1.0]), ("smax:8m", [0.0, 0.5])):
        for seed in range(2):
            write_run(tmp_path / f"{env[5:]}-{seed}", win_rates, {"env": env, "seed": seed})
    comparison = compare_runs([tmp_path])
    assert (comparison.rows[-1].task, comparison.rows[-1].scores[WIN_RATE].value) == (ALL_TASKS, 0.75)
    data = comparison.marl_eval["smax"]
    assert data["3m"]["qmix; fox"]["run_2"] == {
        "step_1": {"step_count": 2000, "return": [8], "win_rate": [0.4]},
        "step_2": {"step_count": 4000, "return": [20], "win_rate": [1]},
        "absolute_metrics": {"return": [20], "win_rate": [1]},
    }
    assert data["8m"]["qmix; fox"]["run_1"].keys() == data["3m"]["qmix; fox"]["run_2"].keys()


def test_page_embeds_all_files_and_escapes_labels(tmp_path):
    name = r"=<script>$\oops_1$ & 100%"
    for seed, final_win_rate in enumerate([0.0, 0.5, 0.7, 1.0]):
        write_run(tmp_path / f"runs/{seed}", [0.1, final_win_rate], {"seed": seed}, count_reward_mean=[0.9, 0.3])
    (tmp_path / "runs/label.txt").write_text(name)
    assert "60.0 [" in run_foxfleet("report", "runs", "--title=<b>", cwd=tmp_path).stdout
    page, files = (tmp_path / "report.html").read_text(), tmp_path / "report-files"
    assert "<script" not in page and "<b>" not in page and "=&lt;script&gt;$" in page
    assert not re.findall(r'(?:href|src)="(?!#|data:)', page)
    embedded = dict(re.findall(r'download="([^"]+)" href="[^,]+,([^"]+)"', page))
    assert {key: base64.b64decode(text) for key, text in embedded.items()} == {
        path.name: path.read_bytes() for path in files.glob("[!.]*")
    }
    assert {"win-rate-by-time.pdf", "return-final.pdf", "count-reward-by-steps.pdf"} < set(embedded)
    assert b"/Type3" not in (files / "win-rate-by-steps.pdf").read_bytes()
    seed_lines = re.search(r'<g id="method0-win-rate-by-steps-\d+">((?:\s*<path [^>]*opacity: 0.35[^>]*>)+)', page)
    assert seed_lines[1].count("<path") == 4
    (row,) = csv.DictReader((files / "table.csv").read_text().splitlines())
    assert (row["method"], row["win_rate_iqm"], row["return_iqm"]) == (f"'{name}", "0.6", "12")
    evaluations = list(csv.DictReader((files / "evaluations.csv").read_text().splitlines()))
    assert [(entry["method"], entry["seed"], entry["win_rate"], entry["return"]) for entry in evaluations[4:]] == [
        (f"'{name}", *cells) for cells in [("2", "0.1", "2"), ("2", "0.7", "14"), ("3", "0.1", "2"), ("3", "1", "20")]
    ]
    assert r"\$\textbackslash{}oops\_1\$ \& 100\%" in (files / "table.tex").read_text()
    assert len(json.loads((files / "marl-eval.json").read_text())["switch4"]["switch4"][name]) == 4

    (files / "notes.txt").write_text("user content")
    write_report(compare_runs([write_run(tmp_path / "other", [1])]), tmp_path / "report.html", title="")
    assert (files / "notes.txt").exists() and not (files / "count-reward-by-steps.pdf").exists()


def test_invalid_input_is_rejected_and_unrelated_files_are_preserved(tmp_path):
    with pytest.raises(FoxfleetError, match="contains no run"):
        compare_runs([tmp_path])
    run = write_run(tmp_path / "run", [1])
    (tmp_path / "index.html").write_text("user content")
    with pytest.raises(FoxfleetError, match="is not a report"):
        write_report(compare_runs([run]), tmp_path / "index.html", title="")
    assert (tmp_path / "index.html").read_text() == "user content"
    (run / "metrics.jsonl").write_text("invalid\n")
    with pytest.raises(FoxfleetError, match=r"cannot read .*metrics\.jsonl"):
        compare_runs([run])
