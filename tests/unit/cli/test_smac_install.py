"""`foxfleet install smac` and its diagnosis, on archives and a server that the tests make."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
import zipfile

import pytest
import typer
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from typer.testing import CliRunner

from foxfleet.cli.install_smac import install_smac
from foxfleet.install import smac
from foxfleet.install.smac_game import install_game
from foxfleet.install.smac_stubs import find_outdated_stubs, rewrite_stubs
from foxfleet_actor.envs.smac import installation
from foxfleet_actor.envs.smac.settings import MAPS
from foxfleet_core.errors import FoxfleetError
from support.starcraft import FAKE_SMAC_DIRECTORY

EXECUTABLE = "Versions/Base75689/SC2_x64"


@pytest.fixture
def game_directory(tmp_path, monkeypatch):
    """An empty SC2PATH, with the fake as the installed client."""
    monkeypatch.setenv("SC2PATH", str(tmp_path / "game"))
    monkeypatch.syspath_prepend(FAKE_SMAC_DIRECTORY)
    monkeypatch.setenv("PYTHONPATH", str(FAKE_SMAC_DIRECTORY), prepend=os.pathsep)
    return tmp_path / "game"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address of a loopback server with game.zip, smac.zip and page.html."""
    served = tmp_path / "served"
    served.mkdir()
    with zipfile.ZipFile(served / "game.zip", "w") as archive:
        archive.writestr(f"StarCraftII/{EXECUTABLE}", "a game")
    with zipfile.ZipFile(served / "smac.zip", "w") as archive:
        for name in MAPS:
            archive.writestr(f"smac-1/smac/env/starcraft2/maps/SMAC_Maps/{name}.SC2Map", name)
    (served / "page.html").write_text("Moved")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_command(mirror, *flags):
    app = typer.Typer()
    app.command()(install_smac)
    sources = ["--source", f"{mirror}/smac.zip", "--game-source", f"{mirror}/game.zip"]
    return CliRunner().invoke(app, [*sources, *flags], catch_exceptions=False)


def collect_failed_checks():
    return {finding.subject: finding.detail for finding in smac.diagnose() if not finding.ok}


def test_game_and_maps_install_after_licence_is_accepted(game_directory, mirror):
    with pytest.raises(FoxfleetError, match="--accept-licence"):
        run_command(mirror)
    assert not game_directory.exists()
    assert "has no Versions/Base" in collect_failed_checks()["StarCraft II"]

    assert "StarCraft II 4.10 (build 75689)" in run_command(mirror, "--accept-licence").output
    assert os.access(game_directory / EXECUTABLE, os.X_OK)
    assert (game_directory / "Maps/SMAC_Maps/MMM2.SC2Map").read_text() == "MMM2"
    assert "Installing" not in run_command(mirror).output

    (game_directory / "Maps/SMAC_Maps/corridor.SC2Map").unlink()
    assert collect_failed_checks() == {
        "SMAC maps": f"{game_directory}/Maps/SMAC_Maps lacks the map corridor; run `foxfleet install smac`"
    }


@pytest.mark.skipif(not shutil.which("zip"), reason="needs the zip program to encrypt")
@pytest.mark.parametrize("with_unzip", [True, False])
def test_encrypted_archive_is_extracted(tmp_path, monkeypatch, with_unzip):
    (tmp_path / "StarCraftII" / EXECUTABLE).parent.mkdir(parents=True)
    (tmp_path / "StarCraftII" / EXECUTABLE).write_text("a game")
    subprocess.run(["zip", "-qrP", "iagreetotheeula", "game.zip", "StarCraftII"], cwd=tmp_path, check=True)
    if not with_unzip:
        monkeypatch.setenv("PATH", "")
    install_game(str(tmp_path / "game.zip"), tmp_path / "game")
    assert (tmp_path / "game" / EXECUTABLE).read_text() == "a game"


@pytest.mark.parametrize(
    ("file", "message"), [("absent.zip", "404"), ("page.html", "not a zip"), ("smac.zip", "has no SC2_x64")]
)
def test_failed_download_leaves_no_files(tmp_path, mirror, file, message):
    with pytest.raises(FoxfleetError, match=message):
        install_game(f"{mirror}/{file}", tmp_path / "home/game")
    assert list((tmp_path / "home").iterdir()) == []


def test_nonempty_directory_is_rejected(tmp_path, mirror):
    with pytest.raises(FoxfleetError, match="contains other files"):
        install_game(f"{mirror}/game.zip", tmp_path)


def test_conflicting_smac_package_is_detected_and_kept(tmp_path, monkeypatch, mirror):
    (tmp_path / "site/smac/facade").mkdir(parents=True)
    (tmp_path / "site/smac/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "hyperparameter tuner" in collect_failed_checks()["SMAC client"]
    with pytest.raises(FoxfleetError, match="pip uninstall smac"):
        run_command(mirror, "--accept-licence")


def test_unset_sc2path_is_reported(tmp_path, monkeypatch):
    monkeypatch.delenv("SC2PATH", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "SC2PATH is not set" in installation.check_game()


def test_outdated_stubs_import_after_rewrite(tmp_path):
    point = FileDescriptorProto(name="old/point.proto", package="old")
    point.message_type.add(name="Point").field.add(name="x", number=200, type="TYPE_INT32", label="LABEL_OPTIONAL")
    unit = FileDescriptorProto(name="old/unit.proto", package="old", dependency=[point.name])
    unit.message_type.add(name="Unit").field.add(name="at", number=1, type_name=".old.Point", label="LABEL_OPTIONAL")
    unit.enum_type.add(name="Race").value.add(name="Zerg", number=2)
    (tmp_path / "old").mkdir()
    # The two forms in which old versions of protoc embed a descriptor.
    as_text, as_bytes = f"_b({point.SerializeToString().decode('latin1')!a})", repr(unit.SerializeToString())
    for name, embedded in [("point", as_text), ("unit", as_bytes)]:
        (tmp_path / f"old/{name}_pb2.py").write_text(f"DESCRIPTOR = FileDescriptor(serialized_pb={embedded})")

    rewrite_stubs(tmp_path / "old")
    assert find_outdated_stubs(tmp_path / "old") == []
    script = "from old.unit_pb2 import Unit, Zerg; print(Unit(at={'x': 7}).at.x, Zerg)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "7 2\n"
