"""`foxfleet eval` on other tasks, its per-episode results, and `foxfleet dataset`."""

import csv
import json
import os
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from typer.testing import CliRunner

import foxfleet
from foxfleet import EnvSpec, FoxfleetError, Step, View
from foxfleet.api.trained_model import load_trained_model
from foxfleet.cli import app
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.trust import UntrustedCodeError
from support.checkpoints import write_random_checkpoint
from support.documentation import read_code_blocks, run_documented_commands
from support.paths import FIXTURES

RUN = FIXTURES / "run-format-2"
COUNTER = f"python:{__name__}:Counter"


class Counter:
    """Observes the step count, and rewards the sum of the actions. Env 0 wins at step 1 and others are truncated."""

    def __init__(self, games, limit=9, crashes=False):
        self.spec = EnvSpec(agents=2, observation_size=1, state_size=1, actions=3, episode_limit=limit)
        self.counts, self.crashes = np.zeros(games, np.float32), crashes

    def reset(self, env_mask):
        self.counts[env_mask] = 0
        return self.build_view()

    def step(self, actions):
        self.counts += 1
        is_first = np.arange(len(self.counts)) == 0
        truncated = (self.counts == self.spec.episode_limit) & ~is_first
        crashed, self.crashes = np.full(len(actions), self.crashes), False
        outcome = np.where(is_first, 1, -1).astype(np.int8)
        reward, info = actions.sum(axis=1).astype(np.float32), {"count": np.where(is_first, np.nan, self.counts)}
        return Step(self.build_view(), reward, is_first, truncated, outcome, crashed, info)

    def build_view(self):
        available = np.tile([False, True, True], (len(self.counts), 2, 1))
        return View(np.repeat(self.counts[:, None, None], 2, axis=1), self.counts[:, None].copy(), available)

    def close(self):
        pass


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def counter_run(tmp_path):
    settings = {"env": COUNTER, "env_args": {"limit": 5}, "actor": {"games": 2}, "epsilon": {"hold": 50}}
    return write_random_checkpoint(tmp_path / "counter.safetensors", settings)


def test_documented_evaluation_writes_each_episode(tmp_path):
    summary, _ = run_documented_commands("trained-runs.md", "Evaluating", RUN=RUN)
    assert "episodes" not in json.loads(summary)
    rows = list(csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines()))
    result = foxfleet.evaluate(RUN, episodes=20, per_episode=True)
    assert [{key: float(value) for key, value in row.items()} for row in rows] == result["episodes"]
    assert len(rows) == 20 and np.mean([float(row["return"]) for row in rows]) == pytest.approx(result["eval_return"])
    with pytest.raises(FoxfleetError, match="already exists"):
        foxfleet.evaluate(RUN, out="episodes.csv")


def test_episode_rows_include_env_metrics(counter_run, tmp_path):
    result = foxfleet.evaluate(counter_run, episodes=2, out="episodes.csv")
    rows = csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines())
    assert [(row["length"], row["won"], row["info_count"]) for row in rows] == [("1", "1", ""), ("5", "0", "5.0")]
    assert result["eval_info"] == {"count": 5}


def test_documented_override_changes_episode_limit():
    (output,) = run_documented_commands("trained-runs.md", "Playing another task", RUN=RUN)
    result = foxfleet.evaluate(RUN, env_args={"episode_limit": 20})
    assert result["eval_length"] == 20 and f"mean return of {result['eval_return']:.2f}" in output
    assert foxfleet.evaluate(RUN, env="Switch4", episodes=3) == foxfleet.evaluate(RUN, episodes=3)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("jaxmarl") and not os.environ.get("CI"), reason="needs the smax extra")
def test_documented_entity_run_plays_another_map(tmp_path):
    from foxfleet_actor.envs.smax.xla import configure_jax

    configure_jax()
    from foxfleet_actor.envs.smax.battle import Battle
    from foxfleet_actor.envs.smax.settings import SmaxSettings

    settings = {"env": "smax:3m", "agent": {"encoder": "entity"}, "actor": {"games": 1}}
    run = write_random_checkpoint(tmp_path / "entity.safetensors", settings, Battle("3m", SmaxSettings()).spec)
    (output,) = run_documented_commands("trained-runs.md", "Playing another task", ENTITY_RUN=run)
    assert "over 8 greedy episodes" in output
    with load_trained_model(run).override_env({"env": "smax:5m_vs_6m"}).open_env_runner(1, 0) as runner:
        assert runner.step(epsilon=0).actions.shape == (1, 5)


def test_stored_env_args_are_kept_only_for_same_code(counter_run):
    model = load_trained_model(counter_run)
    assert model.override_env({"env_args.crashes": True}).config.env_args == {"limit": 5, "crashes": True}
    assert model.override_env({"env": f"python:{__name__}:Other"}).config.env_args == {"limit": 5}
    for env in ("python:other:Counter", "switch4", "grf:academy_corner"):
        other = replace(model, has_outcomes=True).override_env({"env": env})
        assert (other.config.env_args, other.has_outcomes) == (resolve_config({"env": env}).env_args, False)


def test_override_is_consent_only_if_it_names_env_and_all_arguments(tmp_path):
    run = write_random_checkpoint(
        tmp_path / "run.safetensors", {"env": COUNTER, "env_args": {"limit": 5}}, run_id="other"
    )
    for settings in ({"env": COUNTER}, {"env_args": {"limit": 3}}, {"actor": {"games": 1}}):
        with pytest.raises(UntrustedCodeError):
            foxfleet.evaluate(run, **settings)
    assert foxfleet.evaluate(run, episodes=2, env=COUNTER, env_args={"limit": 3})["eval_length"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval --set agent.hidden=8", "agent.hidden: training fixed it"),
        ("eval --set seed=3", "seed: training fixed it"),
        ("eval --set episode_limit=8", "did you mean 'env_args.episode_limit'"),
        ("eval --env predator-prey", "does not fit the trained network: observation_size is 50, not 2"),
        ("eval --out results.json", "must end in .csv"),
        ("dataset --out episodes.h5", "must end in .npz"),
        ("dataset --env matrix", "does not fit the trained network"),
    ],
)
def test_invalid_option_is_rejected_and_writes_nothing(arguments, message, tmp_path):
    error = CliRunner().invoke(app, [*arguments.split(), str(RUN)]).exception
    assert isinstance(error, FoxfleetError) and message in str(error) and not list(tmp_path.iterdir())


def test_documented_dataset_holds_transitions_of_env(tmp_path):
    (output,) = run_documented_commands("trained-runs.md", "Datasets", RUN=RUN)
    variables = {}
    exec(read_code_blocks("trained-runs.md", "Datasets", "python")[0], variables)
    data, metadata = variables["data"], variables["metadata"]
    assert f"50 episodes, {len(variables['rewards']):,} steps" in output and metadata["epsilon"] == 0.1
    assert variables["terminals"].sum() == data["terminated"].sum()
    env = foxfleet.load_policy(RUN).make_env()  # Switch4 is deterministic, so the actions reproduce an episode.
    for start, length in zip(data["start"][:3], data["length"], strict=False):
        view = env.reset(np.ones(1, bool))
        for row in range(start, start + length + 1):
            for name in ("observations", "state", "available"):
                np.testing.assert_array_equal(data[name][row], getattr(view, name)[0])
            if row < start + length:
                view, reward, *_ = env.step(data["actions"][row, None].astype(np.int64))
                assert data["reward"][row] == reward[0]
    shutil.move("episodes.npz", "first.npz")
    assert foxfleet.export_dataset(RUN, "episodes.npz", checkpoint="best", episodes=50, epsilon=0.1) == metadata
    np.testing.assert_array_equal(np.load("episodes.npz")["actions"], data["actions"])


def test_dataset_does_not_favor_short_episodes_and_skips_crashed_ones(counter_run, monkeypatch):
    monkeypatch.setattr("foxfleet.api.dataset._CHUNK_BYTES", 100)
    metadata = foxfleet.export_dataset(counter_run, "data.npz", episodes=4, env_args={"crashes": True})
    data = np.load("data.npz")
    assert {name: data[name].tolist() for name in ("start", "length", "terminated", "outcome")} == {
        "start": [0, 2, 4, 10],
        "length": [1, 1, 5, 5],
        "terminated": [True, True, False, False],
        "outcome": [1, 1, 0, 0],
    }
    assert data["state"].ravel().tolist() == [0, 1, 0, 1, *range(6), *range(6)]
    np.testing.assert_array_equal(data["reward"], data["actions"].sum(axis=1))
    assert not data["actions"][[1, 3, 9, 15]].any() and metadata["win_rate"] == 0.5
    assert metadata["mean_return"] == pytest.approx(foxfleet.evaluate(counter_run, episodes=2)["eval_return"])


def test_dataset_rejects_epsilon_that_is_not_a_probability():
    with pytest.raises(FoxfleetError, match="epsilon must be from 0 to 1, not nan"):
        foxfleet.export_dataset(RUN, "data.npz", epsilon=float("nan"))


def test_random_actions_are_available_and_independent_between_steps(counter_run):
    foxfleet.export_dataset(counter_run, "data.npz", episodes=2, epsilon=1, env_args={"limit": 400})
    actions = np.load("data.npz")["actions"][2:-1]
    assert set(actions.ravel()) == {1, 2} and 0.4 < (actions[1:] != actions[:-1]).mean() < 0.6
