"""A run's metrics, written to metrics.jsonl, TensorBoard and W&B, and published to Prometheus."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from statistics import fmean
from typing import NamedTuple

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from foxfleet_core.files import write_atomically
from foxfleet_core.run_directory import RunDirectory, fill_win_rates, has_win_rate
from foxfleet_learner import metrics
from foxfleet_learner.storage.checkpoint import MetricsRecord, MetricsState, Progress
from foxfleet_learner.storage.wandb_writer import WandbWriter
from foxfleet_proto.v1.learner_pb2 import EpisodeResult


class EpisodeSummary(NamedTuple):
    """The fields of the protocol's EpisodeResult, and cheaper to create."""

    steps: int
    total_reward: float
    outcome: int


def summarize_episodes(
    episodes: Sequence[EpisodeResult | EpisodeSummary], prefix: str, *, has_outcomes: bool = False
) -> MetricsRecord:
    """Return means over `episodes`. There is a win rate if one reports an outcome, or if the task `has_outcomes`."""
    if not episodes:
        return {}
    values = {
        "episodes": len(episodes),
        "return": fmean(episode.total_reward for episode in episodes),
        "length": fmean(episode.steps for episode in episodes),
    }
    if has_outcomes or any(episode.outcome >= 0 for episode in episodes):
        values["win_rate"] = fmean(episode.outcome == 1 for episode in episodes)
    return {f"{prefix}_{name}": value for name, value in values.items()}


class MetricsWriter:
    """`env_steps` rises strictly from record to record.

    An evaluation goes on the record at which its weights were frozen, so that record, and any after it, wait for it.
    """

    def __init__(
        self, directory: RunDirectory, state: MetricsState, progress: Progress, tracker: WandbWriter | None = None
    ) -> None:
        """`state` and `progress` are a checkpoint's. Records that were written after it are removed."""
        self._directory, self._pending_records = directory, list(state.pending_records)
        self._tracker = tracker
        # A run that has collected nothing repeats its evaluation at step 0.
        end_step = progress.last_log_step + 1 if progress.env_steps else 0
        end_step = int(self._pending_records[0]["env_steps"]) if self._pending_records else end_step
        records = directory.read_metrics() if directory.metrics_path.exists() else []
        records = [record for record in records if record["env_steps"] < end_step]
        self.has_outcomes = has_win_rate([*records, *self._pending_records])
        self._rewrite_file(records)
        (directory.path / "tensorboard").mkdir(exist_ok=True)
        # Not a SummaryWriter: on a full disk its thread dies, and the next write blocks for ever.
        self._event_writer = EventsWriter(str(directory.path.absolute() / "tensorboard" / "events"), f".{os.getpid()}")
        restart_step = progress.env_steps + 1 if progress.env_steps else 0
        restart = SessionLog(status=SessionLog.START)  # TensorBoard drops what it has from this step on.
        self._event_writer.write_event(Event(wall_time=time.time(), step=restart_step, session_log=restart))
        self._evaluated_record: MetricsRecord | None = None

    def add_record(self, record: MetricsRecord, *, awaits_evaluation: bool) -> None:
        self._backfill_win_rates(record)
        metrics.publish_record(record)
        if self._pending_records and self._pending_records[-1]["env_steps"] == record["env_steps"]:
            self._pending_records[-1] |= record
        else:
            self._pending_records.append(record)
        if awaits_evaluation:
            self._evaluated_record = self._pending_records[-1]
        self._write_ready_records()

    def add_evaluation(self, evaluation: MetricsRecord) -> None:
        assert self._evaluated_record is not None
        self._backfill_win_rates(evaluation)
        metrics.publish_record(evaluation)
        self._evaluated_record |= evaluation
        self._evaluated_record = None
        self._write_ready_records()

    def sync(self) -> MetricsState:
        """Flush the file to disk, and return the records that are not in it."""
        os.fsync(self._file.fileno())
        return MetricsState(pending_records=self._pending_records)

    def close(self) -> None:
        self._evaluated_record = None
        # The checkpoint holds these records too, so a full disk loses nothing, and has been reported already.
        with suppress(OSError), closing(self._event_writer), self._file:
            self._write_ready_records()
        if self._tracker:
            self._tracker.close()

    def _write_ready_records(self) -> None:
        while self._pending_records and self._pending_records[0] is not self._evaluated_record:
            record = self._pending_records.pop(0)
            self._file.write(_format_record(record))
            self._file.flush()
            self._write_event(record["env_steps"], record)
            if self._tracker:
                self._tracker.write_record(record)

    def _write_event(self, step: float, values: MetricsRecord) -> None:
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
        self._event_writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._event_writer.flush()

    def _backfill_win_rates(self, record: MetricsRecord) -> None:
        """The first win rate shows that the task has wins, so the earlier episodes, which reported none, were lost."""
        if self.has_outcomes or not has_win_rate([record]):
            return
        self.has_outcomes = True
        written_records = [fill_win_rates(earlier) for earlier in self._directory.read_metrics()]
        for unwritten in (*self._pending_records, record):
            fill_win_rates(unwritten)
        self._file.close()
        self._rewrite_file(written_records)
        for earlier in written_records:
            self._write_event(earlier["env_steps"], {name: 0 for name in earlier if name.endswith("_win_rate")})

    def _rewrite_file(self, records: list[MetricsRecord]) -> None:
        with write_atomically(self._directory.metrics_path) as file:
            file.writelines(map(_format_record, records))
        self._file = self._directory.metrics_path.open("ab")


def _format_record(record: MetricsRecord) -> bytes:
    return json.dumps(record).encode() + b"\n"
