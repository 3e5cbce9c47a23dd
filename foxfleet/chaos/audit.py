"""Comparing a stopped run's checkpoint, snapshots and metrics."""

from itertools import pairwise
from typing import NamedTuple

from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner.storage.checkpoint_file import read_latest_checkpoint
from foxfleet_replay.snapshot import SNAPSHOT_NAME, read_snapshot


class AuditResult(NamedTuple):
    """Meaningful only if the buffer is large enough to have evicted nothing."""

    stored_count: int
    duplicate_count: int
    missing_ids: set[tuple[int, int]]
    """The ids of episodes that no shard holds, although one holds a later episode of the same actor."""
    unstored_count: int
    """Episodes that the learner has counted, minus those that are stored."""
    duplicate_record_count: int


def audit_run(directory: RunDirectory) -> AuditResult:
    checkpoint = read_latest_checkpoint(directory)
    assert checkpoint is not None
    snapshots = [read_snapshot(path)[1] for path in directory.path.glob(f"replay/*/{SNAPSHOT_NAME}")]
    ids = [(episode.actor, episode.number) for snapshot in snapshots for episode in snapshot]
    last_numbers = dict(sorted(ids))
    records = directory.read_metrics()
    return AuditResult(
        stored_count=len(ids),
        duplicate_count=len(ids) - len(set(ids)),
        missing_ids={(actor, number) for actor, last in last_numbers.items() for number in range(1, last)} - set(ids),
        unstored_count=checkpoint.progress.episodes - len(ids),
        duplicate_record_count=sum(after["env_steps"] <= before["env_steps"] for before, after in pairwise(records)),
    )
