"""The football installer, up to but not including compiling."""

import io
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from foxfleet.install import grf, grf_system
from foxfleet.install.grf_build import RELEASE, Build
from foxfleet_actor.envs.grf import recipe
from foxfleet_actor.envs.grf.edits import EDITS, Edit
from foxfleet_actor.envs.grf.engine import EXTENSION, get_engine_directory, is_installed
from foxfleet_core.errors import FoxfleetError
from support.football import needs_engine


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FOXFLEET_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def builds(monkeypatch, empty_cache):
    """Replace the stages with one that writes the build count as the engine. Return the list of completed builds."""
    completed_builds = []

    def write_engine(build):
        completed_builds.append(build)
        (build.output_directory / EXTENSION).parent.mkdir(parents=True)
        (build.output_directory / EXTENSION).write_text(str(len(completed_builds)))

    monkeypatch.setattr(grf, "check_build_requirements", lambda: None)
    monkeypatch.setattr(Build, "list_stages", lambda build: [("Writing", lambda: write_engine(build))])
    return completed_builds


@pytest.mark.usefixtures("empty_cache")
def test_missing_compiler_is_reported_before_any_write(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FoxfleetError, match=r"sudo apt-get install g\+\+ .*libboost-filesystem-dev"):
        grf.install()
    assert not get_engine_directory().parent.exists()
    engine, tools = grf.diagnose()
    assert not engine.ok and "foxfleet install grf" in engine.detail
    assert not tools.ok and "apt-get install g++" in tools.detail


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.usefixtures("empty_cache")
def test_only_missing_headers_and_libraries_are_reported(monkeypatch):
    requirements = [
        grf_system.Requirement("present-dev", "math.h", "m"),
        grf_system.Requirement("header-dev", "foxfleet_absent.h", None),
        grf_system.Requirement("library-dev", "math.h", "foxfleet_absent"),
    ]
    monkeypatch.setattr(grf_system, "REQUIREMENTS", requirements)
    with pytest.raises(FoxfleetError, match=r"sudo apt-get install header-dev library-dev$"):
        grf.install()


def test_concurrent_installs_build_once_and_force_rebuilds(builds, capsys):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(grf.install, [False] * 4))
    grf.install()
    assert len(builds) == 1
    assert "[1/1] Writing\n" in capsys.readouterr().out
    grf.install(force=True)
    assert (get_engine_directory() / EXTENSION).read_text() == "2"


@pytest.mark.usefixtures("builds")
def test_changed_recipe_invalidates_cache(monkeypatch):
    grf.install()
    assert is_installed()
    monkeypatch.setattr(recipe, "EDITS", EDITS[:-1])
    assert not is_installed()


@pytest.mark.usefixtures("builds")
def test_hash_mismatch_is_rejected_and_keeps_installed_engine(monkeypatch, tmp_path):
    grf.install()
    with tarfile.open(tmp_path / f"{RELEASE}.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(f"{RELEASE}/setup.py"), io.BytesIO())
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr(Build, "list_stages", lambda build: [("Downloading", build.download_source)])
    with pytest.raises(FoxfleetError, match="downloading gfootball failed") as failure:
        grf.install(force=True)
    (log,) = get_engine_directory().parent.glob("*.log")
    assert str(log) in str(failure.value)
    assert "DO NOT MATCH THE HASHES" in log.read_text()
    assert (get_engine_directory() / EXTENSION).read_text() == "1"
    assert not list(get_engine_directory().parent.glob("*.building"))


@pytest.mark.usefixtures("builds")
def test_doctor_reports_an_engine_that_does_not_load():
    grf.install()
    (finding,) = grf.diagnose()
    assert not finding.ok and "foxfleet install grf --force" in finding.detail


@pytest.mark.slow
@needs_engine
def test_doctor_reports_the_real_engine():
    (finding,) = grf.diagnose()
    assert finding.ok and recipe.VERSION in finding.detail


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("replace", "X() { a; }"),
        ("before", "Xint f() { a; }"),
        ("after", "int fX() { a; }"),
        ("open", "int f() {X a; }"),
    ],
)
def test_edit_applies_at_unique_anchor(operation, expected):
    edit = Edit("f.cpp", "int f", operation, "X")
    assert edit.apply("int f() { a; }") == expected
    with pytest.raises(ValueError, match="2 times"):
        edit.apply("int f(); int f() { a; }")
