"""The env family declarations, against the adapters and renderers that they name."""

import pkgutil
from importlib import import_module

import pytest
from typer.testing import CliRunner

from foxfleet.cli import app
from foxfleet.rendering.scene import SceneAdapter
from foxfleet_actor.envs import make_env
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.env_families import ENV_FAMILIES, EnvFamily, get_env_family
from foxfleet_core.errors import FoxfleetError


@pytest.mark.parametrize("family", ENV_FAMILIES.values(), ids=list(ENV_FAMILIES))
def test_declaration_names_existing_adapter_renderer_and_tasks(family):
    module = import_module(family.adapter_module)
    assert callable(module.make_env)
    tasks = module.list_tasks() if family.has_tasks else []
    assert set(family.paper_task_defaults) <= set(tasks)
    if family.scene_adapter:
        assert issubclass(pkgutil.resolve_name(family.scene_adapter), SceneAdapter)


def test_one_declaration_adds_a_family(monkeypatch):
    family = EnvFamily(name="new", adapter_module="foxfleet_actor.envs.matrix", has_tasks=False, defaults={"steps": 77})
    monkeypatch.setitem(ENV_FAMILIES, "new", family)
    assert resolve_config({"env": "new"}).steps == 77
    assert make_env("new", num_envs=1, seed=0, args={}).spec.episode_limit == 1
    assert "new" in CliRunner().invoke(app, ["envs"]).stdout.splitlines()


def test_only_football_and_smac_are_compute_heavy():
    names = ["switch4", "grf:academy_corner", "smac:3m", "smax:3m", "pettingzoo:a", "python:a:b"]
    assert [name for name in names if get_env_family(name).is_compute_heavy] == ["grf:academy_corner", "smac:3m"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("grf", "grf needs a task"),
        ("smax:", "smax needs a task"),
        ("swich4", "did you mean 'switch4'"),
        ("smx:3m", "did you mean 'smax:3m'"),
        ("matrix:3m", "no environment is called 'matrix:3m'"),
    ],
)
def test_invalid_env_name_is_rejected(name, message):
    with pytest.raises(FoxfleetError, match=message):
        get_env_family(name)
