"""The build stages from gfootball's source distribution to an engine directory."""

import os
import re
import shlex
import subprocess
import sys
import tarfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from joblib import cpu_count

from foxfleet.install.grf_system import COMPILER, INCLUDE_FLAGS, LIBRARY_FLAGS
from foxfleet_actor.envs.grf import recipe
from foxfleet_actor.envs.grf.edits import BINDINGS, EDITS, PLAYER_BODY, Edit
from foxfleet_actor.envs.grf.engine import EXTENSION, get_engine_directory
from foxfleet_core.errors import FoxfleetError

RELEASE = f"gfootball-{recipe.VERSION}"

# Files are compiled in a few large units, since parsing the headers costs more than most files do. Names in one
# unit collide with names in another, and two files come last because they leak a `using` directive and macros.
FRAMEWORK = tuple(f"src/{directory}/" for directory in ("base", "loaders", "scene", "systems", "types", "utils"))
LAST_IN_FRAMEWORK = ("src/base/properties.cpp", "src/misc/perlin.cpp")
UNUSED = ("src/client.cpp", "src/systems/graphics/rendering/opengl_renderer3d.cpp")
UNITS = ("game.cpp", "framework.cpp", PLAYER_BODY)


class Build:
    """One build in an empty `workspace`. After the last stage, `output_directory` is a complete engine directory."""

    def __init__(self, workspace: Path, log_path: Path) -> None:
        self.output_directory = get_engine_directory(workspace)  # Loaded when FOXFLEET_CACHE is `workspace`.
        self._workspace = workspace
        self._log_path = log_path
        self._source_directory = workspace / RELEASE / "third_party/gfootball_engine"

    def list_stages(self) -> list[tuple[str, Callable[[], None]]]:
        return [
            ("Downloading the source", self.download_source),
            ("Unpacking and editing it", self.prepare_source),
            ("Compiling with profiling", lambda: self.compile_engine("-fprofile-generate")),
            ("Playing matches to record a profile", lambda: self._run_random_play(recipe.PROFILE_EPISODES)),
            ("Compiling with the profile", lambda: self.compile_engine("-fprofile-use")),
            ("Checking the engine", lambda: self._run_random_play(dict.fromkeys(recipe.PROFILE_EPISODES, 1))),
        ]

    def download_source(self) -> None:
        python: Path | str = sys.executable
        if find_spec("pip") is None:  # As in a venv made by uv.
            self._run_command([python, "-m", "venv", "pip-venv"], "making a venv that has pip")
            python = self._workspace / "pip-venv/bin/python"
        requirements_path = self._workspace / "requirements.txt"
        requirements_path.write_text(f"gfootball=={recipe.VERSION} --hash=sha256:{recipe.SOURCE_SHA256}\n")
        options = ["--no-deps", "--no-binary=gfootball", "--require-hashes", "--disable-pip-version-check"]
        self._run_command(
            [python, "-m", "pip", "download", *options, "--dest=.", "-r", requirements_path], "downloading gfootball"
        )

    def prepare_source(self, edits: Sequence[Edit] = EDITS) -> None:
        with tarfile.open(self._workspace / f"{RELEASE}.tar.gz") as archive:
            archive.extractall(self._workspace, filter="data")
        for edit in edits:
            file = self._source_directory / edit.path
            file.write_text(edit.apply(file.read_text("latin-1")), "latin-1")
        self._write_units()

        release, engine = self._workspace / RELEASE, self.output_directory / "gfootball_engine"
        engine.mkdir(parents=True)
        for path in (release / "gfootball", release / "LICENSE"):
            path.rename(self.output_directory / path.name)
        for path in (
            self._source_directory / "data",
            self._source_directory / "LICENSE",
            release / "third_party/fonts",
        ):
            path.rename(engine / path.name)

    def _write_units(self) -> None:
        source_files = re.findall(r"[\w/]+\.cpp", (self._source_directory / "sources.cmake").read_text())
        files = [file for file in source_files if file not in (BINDINGS, PLAYER_BODY, *UNUSED, *LAST_IN_FRAMEWORK)]
        units = {
            "framework.cpp": [*(file for file in files if file.startswith(FRAMEWORK)), *LAST_IN_FRAMEWORK],
            "game.cpp": [file for file in files if not file.startswith(FRAMEWORK)],
        }
        for unit, members in units.items():
            (self._source_directory / unit).write_text("".join(f'#include "{member}"\n' for member in members))

    def compile_engine(self, *profile_flags: str) -> None:
        compiler = [COMPILER, *recipe.COMPILER_FLAGS, "-I.", "-Isrc", "-Isrc/cmake", *INCLUDE_FLAGS]
        optimizing_compiler = [*compiler, *recipe.OPTIMIZATION_FLAGS, *profile_flags]
        commands = [[*optimizing_compiler, "-c", unit] for unit in UNITS]
        # The bindings compile slowly and take little run time, so they are compiled once, at -O1.
        if not (self._source_directory / _get_object_name(BINDINGS)).exists():
            commands.insert(1, [*compiler, "-O1", "-c", BINDINGS])
        with ThreadPoolExecutor(cpu_count()) as pool:
            list(
                pool.map(
                    lambda command: self._run_command(command, "compiling", directory=self._source_directory), commands
                )
            )
        objects = [_get_object_name(unit) for unit in (*UNITS, BINDINGS)]
        link = [*optimizing_compiler, "-shared", *objects, *LIBRARY_FLAGS, "-o", str(self.output_directory / EXTENSION)]
        self._run_command(link, "linking", directory=self._source_directory)

    def _run_random_play(self, episodes: Mapping[str, int]) -> None:
        for scenario, count in episodes.items():
            command = [sys.executable, "-m", "foxfleet_actor.envs.grf.random_play", scenario, str(count)]
            self._run_command(command, f"playing {scenario}")

    def _run_command(self, command: Sequence[Path | str], description: str, *, directory: Path | None = None) -> None:
        environment = {**os.environ, "FOXFLEET_CACHE": str(self._workspace)}
        with self._log_path.open("a") as log:
            print("$", shlex.join(map(str, command)), file=log, flush=True)
            process = subprocess.run(
                command, cwd=directory or self._workspace, env=environment, stdout=log, stderr=subprocess.STDOUT
            )
        if process.returncode != 0:
            log_tail = "\n".join(self._log_path.read_text(errors="replace").splitlines()[-5:])
            raise FoxfleetError(f"{description} failed; the last lines of {self._log_path} are:\n{log_tail}")


def _get_object_name(source: str) -> str:
    return f"{Path(source).stem}.o"
