"""The top-level options of the `foxfleet` command."""

import os
import tomllib

import pytest

from support.paths import REPOSITORY
from support.processes import run_foxfleet


def test_version_matches_pyproject():
    expected = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert run_foxfleet("--version").stdout == f"foxfleet {expected}\n"


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_import_no_heavy_library(option):
    import_log = run_foxfleet(option, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in modules and not modules & {"numpy", "torch", "pydantic"}
