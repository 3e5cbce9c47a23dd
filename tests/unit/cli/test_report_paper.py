"""`foxfleet report`: requested metrics, names, LaTeX tables, plug-in code and the evaluation at step 0."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet.reports import figures
from foxfleet.reports.comparison import compare_runs
from foxfleet.reports.grouping import group_runs
from foxfleet.reports.latex import format_latex_matrix
from foxfleet.reports.results import RETURN, WIN_RATE, RunResult
from foxfleet.reports.writer import write_report
from foxfleet_core.config.loading import format_config_yaml
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from support.documentation import run_documented_commands
from support.results import write_run, write_sacred_run


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add_initial_evaluation(run):
    path = RunDirectory(run).metrics_path
    record = {"env_steps": 0, "seconds": 0, "eval_win_rate": 0, "eval_return": -1}
    path.write_text(json.dumps(record) + "\n" + path.read_text())


def read_svg_texts(page_path):
    """Return the strings that the page's figures draw. matplotlib writes each as a comment before its glyphs."""
    return set(re.findall(r"<!-- (.*?) -->", page_path.read_text()))


def test_documented_metrics_are_plotted(tmp_path):
    write_run(tmp_path / "runs/0", [0, 1], td_loss=[2, 1], train_dead_enemies=[0, 3], epsilon=[1, 0])
    incomplete_run = write_run(tmp_path / "runs/1", [0, 1], {"seed": 1}, td_loss=[2, 1])
    (output,) = run_documented_commands("reports.md", "Other metrics")
    assert f"These runs have no train_dead_enemies to plot: {incomplete_run.relative_to(tmp_path)}." in output
    stems = {path.name.removesuffix("-by-steps.pdf") for path in tmp_path.glob("report-files/*-by-steps.pdf")}
    assert stems == {"win-rate", "return", "td-loss", "train-dead-enemies"}
    with pytest.raises(FoxfleetError, match="no run has this metric; did you mean 'td_loss'"):
        compare_runs([tmp_path / "runs"], metrics=["loss"])


def test_any_metric_name_gives_distinct_file_and_escaped_text(tmp_path):
    names = ["../a b", "a_b", "<script>$x[0]", "λ"]
    run = write_run(tmp_path / "run", [0, 1], **{name: [1, 2] for name in names})
    write_report(compare_runs([run], metrics=names), tmp_path / "report.html", title="")
    stems = {path.name.removesuffix("-by-steps.pdf") for path in tmp_path.rglob("*-by-steps.pdf")}
    assert stems == {"win-rate", "return", "a-b", "a-b-2", "script-x-0", "metric"}
    assert "<script" not in (tmp_path / "report.html").read_text()


def test_sacred_series_is_plotted_by_its_own_name(tmp_path):
    run = write_sacred_run(tmp_path / "1", [0, 1], info={"loss": [3, 2], "loss_T": [10, 20]})
    curve = compare_runs([run], metrics=["loss"]).groups[0].runs[0].curves["loss"]
    assert (curve.steps.tolist(), curve.values.tolist()) == ([10, 20], [3, 2])


def test_documented_renames_reach_figures_and_tables(tmp_path):
    for env, final_win_rates in (("smax:3m", (0.9, 0.5)), ("smax:8m", (0.25, 0.25))):
        for (mixer, explore), win_rate in zip((("qscan", "fox"), ("qmix", "none")), final_win_rates, strict=True):
            write_run(
                tmp_path / f"runs/{env}-{explore}", [0, win_rate], {"env": env, "mixer": mixer, "explore": explore}
            )
    run_documented_commands("reports.md", "Figures and tables for a paper")
    assert {"QMIX", "FoX-QSCAN", "3 Marines", "Test win rate"} < read_svg_texts(tmp_path / "report.html")
    assert (tmp_path / "report-files/win-rate-table.tex").read_text().splitlines()[1:] == [
        r"\begin{tabular}{lcc}",
        r"\toprule",
        r"Task & QMIX & FoX-QSCAN \\",
        r"\midrule",
        r"3 Marines & $50.0$ & $\mathbf{90.0}$ \\",
        r"smax:8m & $\mathbf{25.0}$ & $\mathbf{25.0}$ \\",
        r"\midrule",
        r"all tasks & $37.5$ & $\mathbf{57.5}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert "3 Marines,QMIX," in (tmp_path / "report-files/table.csv").read_text()


def test_latex_matrix_escapes_names_and_shows_missing_scores(tmp_path):
    write_run(tmp_path / "a", [0.5])
    write_run(tmp_path / "b", [0.7], {"seed": 1})
    write_run(tmp_path / "c", [0.1], {"env": "matrix", "mixer": "vdn"})
    comparison = compare_runs([tmp_path], renames=["qmix=\\input{x}\n\n& 5% λΔ", "switch4=[a_b]"])
    lines = format_latex_matrix(comparison, RETURN).splitlines()
    assert lines[3] == r"Task & vdn & \textbackslash{}input\{x\} \& 5\% $\lambda$$\Delta$ \\"
    assert lines[5:7] == [r"matrix & $2.00$ & -- \\", r"{[}a\_b{]} & -- & $12.00$ {\scriptsize $[10.00, 14.00]$} \\"]


def test_rename_accepts_equals_signs_and_rejects_unknown_or_duplicate_names(tmp_path):
    for gamma in (0.5, 0.9):
        write_run(tmp_path / str(gamma), [1], {"learner.gamma": gamma})
    renames = ["qmix, fox, gamma=0.9 = a.b=0.9", "qmix, fox, learner.gamma=0.5=short"]
    comparison = compare_runs([tmp_path], renames=renames)
    assert [comparison.labels[name] for name in comparison.names] == ["a.b=0.9", "short"]
    for invalid_renames, message in (
        (["swich4=S"], "did you mean 'switch4'"),
        (["switch4"], "takes OLD=NEW"),
        (["switch4= "], "is empty"),
        (["qmix, fox, gamma=0.9=short", renames[1]], "the name 'short on switch4'"),
    ):
        with pytest.raises(FoxfleetError, match=message):
            compare_runs([tmp_path], renames=invalid_renames)


def test_labels_are_short_unless_ambiguous_or_chosen_by_user(tmp_path):
    envs = ["gymnasium:rware:rware-tiny-2ag-v2", "pettingzoo:mpe2.simple_spread_v3", "python:a:make", "python:b:make"]
    for index, (env, mixer) in enumerate(zip(envs, ["python:my_marl.mixer:Sum", "vdn", "vdn", "vdn"], strict=True)):
        write_run(tmp_path / str(index), [1], {"env": env, "mixer": mixer})
    (tmp_path / "3/label.txt").write_text("fox.count_weight=0")
    comparison = compare_runs([tmp_path])
    assert [comparison.labels[task] for task in comparison.tasks] == [
        "rware-tiny-2ag-v2",
        "simple_spread_v3",
        *envs[2:],
    ]
    assert [comparison.labels[name] for name in comparison.names] == ["Sum", "vdn", "fox.count_weight=0"]


def test_first_methods_differ_in_both_color_and_line_style():
    styles = [(style["color"], style["linestyle"]) for style in map(figures._get_line_style, range(70))]
    assert len(set(styles)) == 70 and len({linestyle for _, linestyle in styles[:7]}) == 7


@pytest.mark.parametrize(
    ("learners", "expected"),
    [
        ([("q-learning", "qmix"), ("mappo", "qmix"), ("mappo", "vdn"), ("iql", "qmix")], ["qmix", "mappo", "iql"]),
        ([("ippo", "qmix")], ["ippo, fox"]),
        ([("q-learning", "qmix")], ["qmix, fox"]),
        ([("python:a:B", "qmix"), ("python:a:B", "vdn")], ["python:a:B, qmix", "python:a:B, vdn"]),
    ],
)
def test_method_name_has_mixer_only_if_algorithm_uses_one(learners, expected):
    settings = [{"algorithm": algorithm, "mixer": mixer, "explore": "fox"} for algorithm, mixer in learners]
    groups = group_runs([RunResult(None, "task", seed, entry, {}) for seed, entry in enumerate(settings)], [])
    assert [group.name for group in groups] == expected


def test_baseline_is_named_by_algorithm_alone_unless_it_has_bonus(tmp_path):
    for seed, settings in enumerate([{}, {"algorithm": "mappo"}, {"algorithm": "mappo", "explore": "fox"}]):
        write_run(tmp_path / str(seed), [1], {"seed": seed} | settings)
    assert compare_runs([tmp_path]).names == ["qmix, fox", "mappo", "mappo, fox"]


def test_runs_initialized_from_seeds_of_one_group_are_one_method(tmp_path):
    for seed, source in enumerate(["runs/3m/seed-0", "runs/3m/seed-1", "runs/8m/seed-0", None]):
        write_run(tmp_path / str(seed), [1], {"seed": seed, "init_from": source})
    assert [row.run_count for row in compare_runs([tmp_path]).rows] == [2, 1, 1]


def test_ticks_are_short_and_distinct():
    values = [0, 1e-17, 0.00075, 1e-3, 0.025, -12.5, 2500, 12_500]
    expected = ["0", "0", "7.5e-4", "1e-3", "0.025", "-12.5", "2500", "12.5k"]
    assert [figures._format_tick(value, 0).replace("\N{MINUS SIGN}", "-") for value in values] == expected


def test_runs_with_different_plugin_code_are_pooled_only_on_request(tmp_path):
    for seed, digest in enumerate(["a" * 64, "a" * 64, "1234567890"]):
        directory = RunDirectory(write_run(tmp_path / f"runs/{seed}", [1], {"seed": seed, "mixer": "python:a:B"}))
        versions = {"plugin_digest": digest, "plugin_commit": f"c{seed}"}
        directory.config_path.write_text(format_config_yaml(directory.read_config(), versions))
    write_run(tmp_path / "runs/built-in", [1])
    comparison = compare_runs([tmp_path / "runs"])
    assert {comparison.labels[row.name]: row.run_count for row in comparison.rows} == {
        "B, plugin_digest=aaaaaaaa": 2,
        "B, plugin_digest=12345678": 1,
        "qmix": 1,
    }
    assert sum("their plug-in code differs" in note for note in comparison.notes) == 1
    (output,) = run_documented_commands("reports.md", "Plug-in code")
    assert (
        "pools runs whose plug-in code differs: aaaaaaaa (commit c0) in runs/0, runs/1; 12345678 (commit c2)" in output
    )


def test_evaluation_at_step_zero_is_plotted_but_does_not_make_run_scorable(tmp_path):
    for name, win_rates in (("a", [0.2, 0.6]), ("b", [0.4, 0.8]), ("just-started", [])):
        add_initial_evaluation(write_run(tmp_path / name, win_rates, {"seed": len(name) + ord(name[0])}))
    write_run(tmp_path / "without-step-zero", [0.3, 0.7])
    comparison = compare_runs([tmp_path])
    assert sorted(comparison.rows[0].by_run[WIN_RATE]) == [0.6, 0.7, 0.8]
    assert "just-started is left out: it has no evaluation after step 0" in comparison.notes[0]
    assert {run.evaluation_steps[0] for run in comparison.groups[0].runs} == {0, 1000}
    for exported_run in comparison.marl_eval["switch4"]["switch4"]["qmix; fox"].values():
        assert [entry.get("step_count") for entry in exported_run.values()] == [1000, 2000, None]


@given(st.integers(1, 450))
def test_downsampling_keeps_first_point_and_short_curves(count):
    values = np.arange(count, dtype=float)
    reduced = figures._downsample(values)
    assert reduced[0] == 0 and len(reduced) == min(count, 100) and (np.diff(reduced) > 0).all()
    assert count > 100 or reduced.tolist() == values.tolist()
