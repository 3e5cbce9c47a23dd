"""Identifying the source code of a run's plug-ins, without importing them."""

import ast
import logging
import subprocess
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from foxfleet_core.config.schema import Config
from foxfleet_core.env_families import SOURCE_FILE_SUFFIX
from foxfleet_core.plugins import extend_import_path
from foxfleet_core.trust import list_plugin_calls

log = logging.getLogger(__name__)

_DIGEST_LENGTH = 16
_GIT_TIMEOUT = 10


def describe_plugin_versions(config: Config, previous: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of config.yaml's `versions` for the plug-ins of `config`.

    `previous` holds the run's entries so far. If the source has changed since, `plugin_digest` covers both versions,
    so the run equals neither a run of the old code nor one of the new.
    """
    sources = sorted(set(_find_plugin_sources(config)))
    if not sources:
        return {}
    files = {name: path for source in sources for name, path in _list_source_files(source).items()}
    digest = _compute_digest(
        b"".join(name.encode() + b"\0" + files[name].read_bytes().replace(b"\r\n", b"\n") for name in sorted(files))
    )
    history = (previous.get("plugin_history") or previous.get("plugin_digest") or digest).split()
    if history[-1] != digest:
        log.warning("the plug-ins' source has changed since the run was last trained")
        history.append(digest)
    versions = {"plugin_digest": digest}
    if len(history) > 1:
        versions = {"plugin_digest": _compute_digest(" ".join(history).encode()), "plugin_history": " ".join(history)}
    commits = dict.fromkeys(filter(None, map(_read_git_commit, sources)))
    return versions | ({"plugin_commit": " ".join(commits)} if commits else {})


def _compute_digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:_DIGEST_LENGTH]


def _find_plugin_sources(config: Config) -> Iterator[Path]:
    """Yield the file or top-level package of each plug-in that is on this machine and not part of Python."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    for key in list_plugin_calls(config):
        location = attrgetter(key)(config).partition(":")[2]
        if location.endswith(SOURCE_FILE_SUFFIX):
            paths = [Path(location).expanduser()]
        else:
            extend_import_path()
            spec = find_spec(name) if (name := location.partition(":")[0].partition(".")[0]).isidentifier() else None
            paths = list(map(Path, spec.submodule_search_locations or [spec.origin or ""])) if spec else []
        yield from (path.resolve() for path in paths if path.name and path.exists() and path.parent != standard_library)


def _list_source_files(source: Path) -> dict[str, Path]:
    """Return the Python files of `source`, and of the modules beside it that they import, by their relative paths."""
    root, pending, files = source.parent, [source], dict[str, Path]()
    is_installed = any(root.glob("*.dist-info"))  # Its siblings are then libraries.
    for module in pending:
        for path in [module] if module.is_file() else module.rglob("*.py"):
            files[path.relative_to(root).as_posix()] = path
            for name in () if is_installed else _list_imported_names(path):
                siblings = (sibling for sibling in (root / f"{name}.py", root / name) if sibling.exists())
                pending += (sibling for sibling in siblings if sibling not in pending and name != "foxfleet")
    return {name: path for name, path in files.items() if path.is_file()}


def _list_imported_names(path: Path) -> Iterator[str]:
    """Yield the top-level names that the file `path` imports."""
    with suppress(SyntaxError, ValueError, OSError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _read_git_commit(source: Path) -> str | None:
    """Return the commit of the repository that tracks `source`, followed by `-dirty` if tracked files have changed."""

    def run_git(*arguments: str) -> str:
        command = ["git", "-C", str(source if source.is_dir() else source.parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=_GIT_TIMEOUT).stdout.strip()

    with suppress(OSError, subprocess.SubprocessError):
        run_git("ls-files", "--error-unmatch", "--", str(source))
        is_dirty = run_git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
        return run_git("rev-parse", "HEAD") + ("-dirty" if is_dirty else "")
    return None
