"""Reading a run's metrics records as the learner writes them."""

import json
from collections.abc import Iterator

from foxfleet_core.run_directory import RunDirectory


class MetricsFollower:
    """Yields each step's record once, although a restarted learner replaces the file and repeats some steps."""

    def __init__(self, directory: RunDirectory) -> None:
        """The records that `directory` already holds are skipped."""
        self._path, self._offset, self._last_line, self._last_step = directory.metrics_path, 0, b"", -1
        list(self.read_new_records())

    def read_new_records(self) -> Iterator[dict[str, float]]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # The file has been replaced.
                self._offset, self._last_line = file.seek(0), b""
            lines = [line for line in file if line.endswith(b"\n")]
        for line in lines:
            self._offset, self._last_line = self._offset + len(line), line
            if (record := json.loads(line))["env_steps"] > self._last_step:
                self._last_step = record["env_steps"]
                yield record
