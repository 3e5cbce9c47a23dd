"""The digest and the commit of a run's plug-ins."""

import importlib
import subprocess
import sys

import pytest

from foxfleet_core.config.loading import read_versions, resolve_config
from foxfleet_core.plugin_versions import describe_plugin_versions
from foxfleet_core.run_directory import RunDirectory

CONFIG = resolve_config({"env": "python:arena.world:build", "mixer": "python:blend:Blend"})
FILES = {
    "arena/__init__.py": "raise SystemExit\n",
    "arena/world.py": "from . import rules\n",
    "arena/rules.py": "LIMIT = 1\n",
    "blend.py": "import numpy\nfrom helpers import clip\n",
    "helpers.py": "import blend\n",
    "plot.py": "import blend\n",
}


@pytest.fixture(autouse=True)
def write_project(tmp_path, monkeypatch):
    (tmp_path / "arena").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    importlib.invalidate_caches()


@pytest.mark.parametrize("name", FILES)
def test_digest_covers_package_and_imported_siblings_only(tmp_path, name):
    before = describe_plugin_versions(CONFIG, {})
    (tmp_path / name).write_bytes(FILES[name].replace("\n", "\r\n").encode())
    assert describe_plugin_versions(CONFIG, {}) == before and list(before) == ["plugin_digest"]
    (tmp_path / name).write_text(FILES[name] + "x = (\n")
    assert (describe_plugin_versions(CONFIG, {}) != before) == (name != "plot.py")


def test_installed_plugin_does_not_cover_libraries_beside_it(tmp_path):
    (tmp_path / "blend-1.0.dist-info").mkdir()
    before = describe_plugin_versions(CONFIG, {})
    (tmp_path / "helpers.py").write_text("")
    assert describe_plugin_versions(CONFIG, {}) == before


def test_built_in_and_absent_modules_have_no_digest():
    for env in ("switch4", "python:not_on_this_machine:build", "python:json:loads"):
        assert describe_plugin_versions(resolve_config({"env": env}), {}) == {}


def test_run_resumed_with_changed_source_equals_neither_version(tmp_path):
    directory, digests = RunDirectory(tmp_path), []
    for text in ("a = 1", "a = 1", "a = 2", "a = 2"):
        (tmp_path / "helpers.py").write_text(text)
        directory.write_config(CONFIG, records_plugins=True)
        digests.append((versions := read_versions(directory.config_path))["plugin_digest"])
    new_digest = describe_plugin_versions(CONFIG, {})["plugin_digest"]
    assert digests[0] == digests[1] != digests[2] == digests[3] != new_digest
    assert versions["plugin_history"].split() == [digests[0], new_digest]


def test_commit_is_recorded_only_for_tracked_source(tmp_path):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    run_git("init")
    run_git("commit", "--allow-empty", "-m", "Start")
    assert "plugin_commit" not in describe_plugin_versions(CONFIG, {})
    run_git("add", ".")
    run_git("commit", "-m", "Add the plug-ins")
    assert describe_plugin_versions(CONFIG, {})["plugin_commit"] == run_git("rev-parse", "HEAD")
    (tmp_path / "helpers.py").write_text("")
    assert describe_plugin_versions(CONFIG, {})["plugin_commit"] == run_git("rev-parse", "HEAD") + "-dirty"
