"""Writing checkpoints on a background thread, so that training does not wait for the disk."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner import metrics
from foxfleet_learner.storage.best_checkpoint import BestCheckpointTracker
from foxfleet_learner.storage.checkpoint import Checkpoint, MetricsRecord
from foxfleet_learner.storage.checkpoint_file import SerializedCheckpoint, serialize_checkpoint


class CheckpointWriter:
    """Files are written in the order requested. A failed write is raised by the next call."""

    def __init__(self, directory: RunDirectory, *, keep: int) -> None:
        self._directory, self._keep = directory, keep
        self._best = BestCheckpointTracker(directory.best_checkpoint_path)
        self._executor = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()

    def save_latest(self, checkpoint: Checkpoint) -> None:
        """Write `checkpoint`, then delete all but the newest `keep`."""
        self.wait()  # On a slow disk, copies would otherwise accumulate in memory.
        serialized = serialize_checkpoint(checkpoint)
        self._writes.append(self._executor.submit(self._write_latest, serialized, checkpoint.progress.env_steps))

    def stage_candidate(self, checkpoint: Checkpoint) -> None:
        self._best.stage_candidate(checkpoint)

    def save_if_best(self, evaluation: MetricsRecord) -> None:
        if best := self._best.take_if_best(evaluation):
            self.wait()
            self._writes.append(self._executor.submit(best.write, self._directory.best_checkpoint_path))

    def raise_if_failed(self) -> None:
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()

    def wait(self) -> None:
        while self._writes:
            self._writes.popleft().result()

    def close(self) -> None:
        self._executor.shutdown()

    def _write_latest(self, checkpoint: SerializedCheckpoint, env_steps: int) -> None:
        checkpoint.write(self._directory.allocate_checkpoint_path(env_steps))
        metrics.LAST_CHECKPOINT.set_to_current_time()
        for path in self._directory.list_checkpoints()[: -self._keep]:
            path.unlink()
