"""Suggestions for unknown keys, envs and mixers."""

import re

import pytest
from typer.testing import CliRunner

from foxfleet.cli import app
from foxfleet_core.config.loading import parse_assignments, resolve_config
from foxfleet_core.config.pymarl_names import SETTING_BY_PYMARL_KEY
from foxfleet_core.env_families import get_env_family
from foxfleet_core.errors import FoxfleetError
from support.paths import REPOSITORY


def test_documented_commands_print_their_suggestions(tmp_path):
    rows = re.findall(r"\| `foxfleet (train .*)` \| `(.*)` \|", (REPOSITORY / "docs/configuration.md").read_text())
    assert len(rows) >= 6
    for command, expected in rows:
        result = CliRunner().invoke(app, [*command.split(), "--out", str(tmp_path / "run")])
        assert f"did you mean {expected!r}" in str(result.exception)


def test_every_pymarl_key_suggests_its_setting():
    for key, setting in SETTING_BY_PYMARL_KEY.items():
        with pytest.raises(FoxfleetError, match=f"did you mean '{setting}'"):
            resolve_config({key: 1})


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("fox.lr=1", "'fox.learning_rate'? (lr in PyMARL)"),
        ("learning-rate=1", "'learner.learning_rate' or 'ppo.learning_rate' or 'fox.learning_rate'"),
        ("agent.gamma=1", "'learner.gamma'?"),
        ("td_lamda=1", "'learner.td_lambda'?"),
        ("Steps=1", "'steps'?"),
        ("mixer=MAPPO", "so set algorithm=mappo"),
        ("algorithm=qmix", "so set mixer=qmix"),
        ("mixer=dmaq", "'qplex'?"),
        ("mixer=mixers/sum.py:Sum", "'python:mixers.sum:Sum'?"),
        ("explore=RandomDistillation", "or your own class as python:MODULE:CLASS"),
        ("env=MyGrid-v0", "'gymnasium:MODULE:MyGrid-v0'?"),
        ("env=rware:rware-tiny-2ag-v2", "'gymnasium:rware:rware-tiny-2ag-v2'?"),
        ("env=gymma:rware-tiny-2ag-v2", "'gymnasium:rware:rware-tiny-2ag-v2'?"),
        ("env=simple_spread_v3", "'pettingzoo:mpe2.simple_spread_v3'?"),
        ("env=pettingzoo.sisl.pursuit_v4", "'pettingzoo:pettingzoo.sisl.pursuit_v4'?"),
        ("env=sc2:MMM2", "'smac:MMM2'?"),
        ("env=gfootball:academy_corner", "'grf:academy_corner'?"),
        ("env=academy_corner", "'grf:academy_corner'?"),
        ("env=3s_vs_5z", "'smax:3s_vs_5z' or 'smac:3s_vs_5z'?"),
        ("env=my_env:make", "'python:my_env:make'?"),
        ("env=my_env.py", "'python:my_env:CLASS'?"),
        ("env=warehouse", "For your own, write python:MODULE:FACTORY"),
    ],
)
def test_unknown_name_suggests_replacement(assignment, expected):
    with pytest.raises(FoxfleetError, match=re.escape(expected)):
        get_env_family(resolve_config(parse_assignments([assignment])).env)
