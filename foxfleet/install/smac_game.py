"""Download and extraction of StarCraft II and SMAC's maps."""

import shutil
import subprocess
import tempfile
import zipfile
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from rich.progress import wrap_file

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import write_atomically

ARCHIVE_PASSWORD = "iagreetotheeula"
"""Published by Blizzard. Using it accepts the licence."""


def install_game(source: str, directory: Path) -> None:
    """Extract `source` next to `directory` and rename it, so that an interruption leaves no partial install."""
    if directory.exists() and any(directory.iterdir()):
        raise FoxfleetError(f"{directory} contains other files and no game; point SC2PATH at a new or empty directory")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".foxfleet-", dir=directory.parent) as staging:
        unpacked = Path(staging, "unpacked")
        _extract_archive(_fetch_source(source, Path(staging)), unpacked)
        executables = list(unpacked.glob("*/Versions/Base*/SC2_x64"))
        if not executables:
            raise FoxfleetError(f"{source} is not the Linux package of StarCraft II: it has no SC2_x64")
        for executable in executables:
            executable.chmod(0o755)
        executables[0].parents[2].replace(directory)


def install_maps(source: str, directory: Path, name_pattern: str = "*") -> None:
    """Copy the maps in `source`, a zip archive or directory, to `directory`. The clients' packages omit them."""
    with tempfile.TemporaryDirectory() as staging:
        tree = _fetch_source(source, Path(staging))
        if not tree.is_dir():
            archive, tree = tree, Path(staging, "unpacked")
            _extract_archive(archive, tree)
        maps = list(tree.rglob(f"{name_pattern}.SC2Map"))
        if not maps:
            raise FoxfleetError(f"{source} contains no file named {name_pattern}.SC2Map")
        directory.mkdir(parents=True, exist_ok=True)
        for map_path in maps:
            with write_atomically(directory / map_path.name) as file:
                file.write(map_path.read_bytes())


def _fetch_source(source: str, staging: Path) -> Path:
    if urlsplit(source).scheme not in ("http", "https", "file"):
        if not Path(source).expanduser().exists():
            raise FoxfleetError(f"{source} does not exist")
        return Path(source).expanduser()
    download = staging / "download.zip"
    try:
        with urlopen(source, timeout=60) as response, download.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with wrap_file(response, size, description="Downloading", disable=not size, transient=True) as stream:
                shutil.copyfileobj(stream, file)
    except (OSError, HTTPException) as error:
        raise FoxfleetError(f"cannot download {source}: {error}") from None
    if download.stat().st_size < size:
        raise FoxfleetError(f"the download of {source} stopped after {download.stat().st_size} of {size} bytes")
    return download


def _extract_archive(archive: Path, directory: Path) -> None:
    if not zipfile.is_zipfile(archive):
        raise FoxfleetError(f"{archive.name} is not a zip archive")
    try:
        if unzip := shutil.which("unzip"):  # Python decrypts a byte at a time, which is slow for gigabytes.
            command = [unzip, "-q", "-P", ARCHIVE_PASSWORD, str(archive.resolve()), "-d", str(directory)]
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        else:
            with zipfile.ZipFile(archive) as zip_file:
                zip_file.extractall(directory, pwd=ARCHIVE_PASSWORD.encode())
    except (subprocess.CalledProcessError, zipfile.BadZipFile, RuntimeError) as error:
        raise FoxfleetError(f"cannot unpack {archive.name}: {error}") from None
