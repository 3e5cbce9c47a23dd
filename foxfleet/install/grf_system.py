"""The system packages that the football engine's build requires, detected by compiling a probe."""

import shutil
import subprocess
import sys
import sysconfig
from typing import NamedTuple

import pybind11

COMPILER = "g++"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class Requirement(NamedTuple):
    apt_package: str
    header: str
    library: str | None


REQUIREMENTS = (
    Requirement(f"python{PYTHON_VERSION}-dev", "Python.h", None),
    Requirement("libboost-filesystem-dev", "boost/filesystem.hpp", "boost_filesystem"),
    Requirement("libsdl2-dev", "SDL2/SDL.h", "SDL2"),
    Requirement("libsdl2-ttf-dev", "SDL2/SDL_ttf.h", "SDL2_ttf"),
    Requirement("libsdl2-gfx-dev", "SDL2/SDL2_rotozoom.h", "SDL2_gfx"),
)
INCLUDE_FLAGS = (f"-I{sysconfig.get_path('include')}", f"-I{pybind11.get_include()}", "-I/usr/include/SDL2")
LIBRARY_FLAGS = tuple(f"-l{requirement.library}" for requirement in REQUIREMENTS if requirement.library)


def check_build_requirements() -> str | None:
    """Return an error message that names the missing requirements, or None if there are none."""
    if sys.platform != "linux":
        return "the football engine builds on Linux only"
    if shutil.which(COMPILER):
        missing = [requirement.apt_package for requirement in REQUIREMENTS if not _is_satisfied(requirement)]
    else:
        missing = [COMPILER, *(requirement.apt_package for requirement in REQUIREMENTS)]
    return f"the football engine needs system packages: sudo apt-get install {' '.join(missing)}" if missing else None


def _is_satisfied(requirement: Requirement) -> bool:
    probe = f"#if !__has_include(<{requirement.header}>)\n#error\n#endif\n"
    library = [f"-l{requirement.library}"] if requirement.library else []
    command = [COMPILER, *INCLUDE_FLAGS, "-shared", "-x", "c++", "-", "-o", "/dev/null", *library]
    return subprocess.run(command, input=probe, text=True, capture_output=True).returncode == 0
