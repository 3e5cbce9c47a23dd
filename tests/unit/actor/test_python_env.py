import re
import shlex
import sys
from contextlib import closing

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from foxfleet.cli.check_env import check_env
from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import LOST, NO_OUTCOME, WON
from foxfleet_core.errors import FoxfleetError
from support.paths import REPOSITORY

PYMARL_ENV = "python:support.user_envs:PymarlCounterEnv"
DOC_TEXT = (REPOSITORY / "docs/own-environment.md").read_text()


def run_to_final_step(**args):
    with closing(make_env(PYMARL_ENV, num_envs=1, seed=0, args=args)) as env:
        env.reset(np.ones(1, bool))
        return [env.step(np.array([[1, 2]])) for _ in range(3)][-1]


def run_check_env(*arguments):
    app = typer.Typer()
    app.command()(check_env)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.fixture
def doc_examples(tmp_path, monkeypatch):
    for name, code in re.findall(r"as `(\w+\.py)`:\n\n```python\n(.*?)```", DOC_TEXT, re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])


def test_doc_examples_conform(doc_examples):
    commands = re.findall(r"^foxfleet check-env (.*)", DOC_TEXT, re.MULTILINE)
    spread, pymarl, batched, entities = (run_check_env(*shlex.split(command)) for command in commands)
    assert "4 agents" in spread and "reports no wins" in spread
    assert "observation 9" in pymarl and "win rate" in pymarl
    assert "observation 7" in batched and "win rate" in batched
    assert "2 of 2 values from index 10, 100% present" in entities and "warning" not in entities


def test_each_env_gets_a_distinct_seed(doc_examples):
    def collect_initial_states(seed):
        env = make_env("python:rendezvous:Rendezvous", num_envs=4, seed=seed, args={"length": 1000})
        return {tuple(state) for state in env.reset(np.ones(4, bool)).state}

    assert len(collect_initial_states(0) | collect_initial_states(1)) == 8


def test_check_env_takes_only_env_args():
    with pytest.raises(FoxfleetError, match="--set length"):
        run_check_env(PYMARL_ENV, "--set", "length=3")


@pytest.mark.parametrize(
    ("args", "truncated", "outcome"),
    [
        ({}, False, NO_OUTCOME),
        ({"last_info": {"battle_won": True, "episode_limit": False}}, False, WON),
        ({"last_info": {"battle_won": False, "episode_limit": True}}, True, LOST),
        ({"ends": False}, True, NO_OUTCOME),
        ({"five_values": True}, True, NO_OUTCOME),
    ],
)
def test_pymarl_episode_end_sets_flags_and_outcome(args, truncated, outcome):
    step = run_to_final_step(**args)
    assert (step.terminated[0], step.truncated[0], step.outcome[0]) == (not truncated, truncated, outcome)
    assert (step.reward[0], step.view.state[0, 0]) == (3, 3)
    assert step.view.available[0].tolist() == [[1, 0, 0], [1, 0, 0]]


def test_missing_outcome_is_a_loss_after_a_reported_win():
    last_info = {"battle_won": True}
    env = make_env(PYMARL_ENV, num_envs=1, seed=0, args={"last_info": last_info})
    for outcome in (WON, LOST):
        env.reset(np.ones(1, bool))
        assert [env.step(np.array([[0, 0]])) for _ in range(3)][-1].outcome[0] == outcome
        last_info.clear()


def test_force_restart_is_reported_as_crash():
    env = make_env(PYMARL_ENV, num_envs=2, seed=0, args={"fault": "crash"})
    env.reset(np.ones(2, bool))
    step = env.step(np.array([[0, 0], [1, 0]]))
    assert step.crashed.tolist() == [False, True]
    assert not step.terminated.any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"observation of agent 1 has shape \(3,\), expected \(2,\)"),
        ("nan", "observation of agent 1 has a NaN"),
        ("text", "observation of agent 1 is not an array of numbers"),
        ("one agent", r"observations have shape \(1, 2\), expected \(2, 2\)"),
        ("state", "state has a NaN"),
        ("rewards", r"reward has shape \(2,\), expected \(\)"),
        ("continuous", "action space of agent 0 is continuous"),
        ("no limit", "lacks episode_limit"),
    ],
)
def test_contract_error_names_env_agent_and_field(fault, message):
    with pytest.raises(FoxfleetError, match=f"{PYMARL_ENV}: .*{message}"):
        run_to_final_step(fault=fault)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("python:support.user_envs", {}, "names no factory"),
        ("python:envs/mine.py:make", {}, "not a module's name"),
        ("python:nowhere.mine:make", {}, "neither installed nor in"),
        ("python:support.user_envs:PymarlCountrEnv", {}, "did you mean 'PymarlCounterEnv'"),
        ("python:support.user_envs:HeterogeneousEnv", {}, "is not a MultiAgentEnv"),
        (PYMARL_ENV, {"end": True}, "env_args: .*did you mean 'ends'"),
        (PYMARL_ENV, {"seed": 1}, "env_args.seed"),
    ],
)
def test_invalid_env_or_args_are_rejected(name, args, message):
    with pytest.raises(FoxfleetError, match=message):
        make_env(name, num_envs=1, seed=0, args=args)


def test_check_env_prints_unknown_limit_and_return():
    output = run_check_env("pettingzoo:support.user_envs:FixedLengthEnv", "--set", "env_args.length=3")
    assert "no known step limit" in output and "mean return 100.00, win rate 100%" in output
