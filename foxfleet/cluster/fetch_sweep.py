"""Copying a sweep's runs from the cluster, in the directory layout of a local sweep."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from foxfleet.api.runs import LABEL_FILE
from foxfleet.cluster.fetch import fetch_run, is_volume_bound
from foxfleet.cluster.runs import SweepRunClient, require_one_sweep
from foxfleet.outputs import write_output
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import lock_directory
from foxfleet_core.run_directory import write_json

_RECORD_NAME = ".fetched.json"
"""Identifies a fetched copy's source and files, so that only an unmodified copy of the same run is ever replaced."""


def fetch_sweep(runs: Sequence[SweepRunClient], output_directory: Path, log: Callable[[str], None] = print) -> None:
    """Copy each of `runs` that has started to `output_directory`. Failures are raised at the end."""
    require_one_sweep(list(runs))
    failed_names = []
    with lock_directory(output_directory, "sweep or fetch"):
        for run in runs:
            try:
                log(f"{run.name}  {_update_copy(run, output_directory)}")
            except (FoxfleetError, OSError) as error:
                log(f"{run.name}  Failed: {error}")
                failed_names.append(run.name)
    if failed_names:
        raise FoxfleetError(f"{len(failed_names)} of {len(runs)} runs were not fetched: {', '.join(failed_names)}")


def _update_copy(run: SweepRunClient, output_directory: Path) -> str:
    """Fetch `run` unless its copy is current, and return what was done."""
    if len(parts := Path(run.name).parts) != 2 or any(part.startswith((".", "/")) for part in parts):
        raise FoxfleetError(f"ConfigMap {run.id} has an invalid name; expected GROUP/seed-N")
    if not (run.report and run.report.status.env_steps and is_volume_bound(run)):
        return "skipped: it has not trained yet"
    path = output_directory / run.name
    source = run.namespace.get_object("PersistentVolumeClaim", run.claim_name)["metadata"]["uid"]
    # A run that is still training has no version, so it is always fetched again.
    version = None if run.final_state is None else [run.final_state, run.report.status.env_steps]
    if path.exists():
        record = json.loads((path / _RECORD_NAME).read_bytes()) if (path / _RECORD_NAME).exists() else {}
        if version and (record.get("source"), record.get("version")) == (source, version):
            return "up to date"
        if (record.get("source"), record.get("files")) != (source, _list_files(path)):
            raise FoxfleetError(f"{path} is not an unmodified copy of this run; move it, or choose another directory")
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=output_directory) as temporary_directory:
        fetch_run(run, new_path := Path(temporary_directory, "new"))
        write_json(new_path / _RECORD_NAME, {"source": source, "version": version, "files": _list_files(new_path)})
        path.parent.mkdir(exist_ok=True)
        if path.exists():
            path.rename(Path(temporary_directory, "old"))
        new_path.rename(path)
    if run.variant is not None and not (path.parent / LABEL_FILE).exists():
        write_output(path.parent / LABEL_FILE, f"{run.variant}\n".encode(), overwrite=False)
    return "fetched" if version else "fetched before its end"


def _list_files(directory: Path) -> dict[str, list[int]]:
    """Return the size and modification time of each file in `directory`, by relative path."""
    return {
        str(path.relative_to(directory)): [path.lstat().st_size, path.lstat().st_mtime_ns]
        for path in directory.rglob("*")
        if path.name != _RECORD_NAME and not path.is_dir()
    }
