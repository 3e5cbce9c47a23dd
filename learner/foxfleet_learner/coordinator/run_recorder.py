"""Recording a run in its directory: metrics, checkpoints, the best weights and the summary."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from foxfleet_core.episodes.env_metrics import EnvMetricSums
from foxfleet_core.run_directory import RunDirectory, write_json
from foxfleet_core.trust import record_trust
from foxfleet_learner import metrics
from foxfleet_learner.algorithms.base import Algorithm
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.failures import NonFiniteLossError, diagnose_divergence
from foxfleet_learner.storage.checkpoint import Checkpoint
from foxfleet_learner.storage.metrics_writer import EpisodeSummary, MetricsWriter, summarize_episodes
from foxfleet_learner.storage.wandb_writer import WandbWriter
from foxfleet_proto.v1.learner_pb2 import EpisodeResult

if TYPE_CHECKING:
    from foxfleet_learner.data.batch import Batch
    from foxfleet_learner.storage.checkpoint_writer import CheckpointWriter


class _Mark(NamedTuple):
    time: float
    env_steps: int


class RunRecorder:
    """A resumed run's summary, config and checkpoints are kept until it advances, since it may fail to start."""

    def __init__(
        self,
        directory: RunDirectory,
        start: Checkpoint,
        algorithm: Algorithm,
        replay: ShardedReplayClient,
        checkpoint_writer: CheckpointWriter,
    ) -> None:
        """`start` describes the run, under its current config. It has no `algorithm_state` if the run is new."""
        self._directory, self._start, self._config, self.progress = directory, start, start.config, start.progress
        self._algorithm, self._replay, self._checkpoint_writer = algorithm, replay, checkpoint_writer
        self.latest_evaluation = start.latest_evaluation
        self.last_batch: Batch | None = None
        self._recent_episodes: list[EpisodeSummary] = []
        self.train_env_metrics, self._eval_env_metrics = EnvMetricSums(), EnvMetricSums()
        self._start_time = time.monotonic() - self.progress.seconds
        self._last_save = self._last_log = self._get_mark()
        self._evaluation_count, self._has_advanced = 0, False
        self._saved_version = self._version if start.algorithm_state else None
        tracker = WandbWriter(directory.path, start) if start.config.wandb_project else None
        self._metrics_writer = MetricsWriter(directory, start.metrics_state, self.progress, tracker)
        metrics.publish_record(self.latest_evaluation)
        if paths := directory.list_checkpoints():
            metrics.LAST_CHECKPOINT.set(paths[-1].stat().st_mtime)
        record_trust(start.run_id, start.config)

    @property
    def is_checkpoint_due(self) -> bool:
        (seconds, steps), settings = self._measure_since(self._last_save), self._config.checkpoint
        return seconds >= settings.every_seconds or steps >= settings.every_steps

    def poll(self) -> None:
        """Raise the error of a checkpoint write that has failed, and mark the run unfinished once it advances."""
        self._checkpoint_writer.raise_if_failed()
        if not self._has_advanced and self._version != self._saved_version:
            self._has_advanced = True
            self._directory.summary_path.unlink(missing_ok=True)
            self._directory.write_config(self._config, self._start.spec.version, records_plugins=True)

    def add_episodes(self, episodes: list[EpisodeSummary]) -> None:
        step_count = sum(episode.steps for episode in episodes)
        self.progress.env_steps += step_count
        self.progress.episodes += len(episodes)
        self._recent_episodes += episodes
        metrics.STEPS.inc(step_count)

    def add_evaluation(self, results: Sequence[EpisodeResult]) -> None:
        self.latest_evaluation = summarize_episodes(results, "eval", has_outcomes=self._metrics_writer.has_outcomes)
        self._eval_env_metrics.add_episodes(result.env_metrics for result in results)
        self.latest_evaluation |= self._eval_env_metrics.take_means("eval")
        self._evaluation_count += 1
        self._metrics_writer.add_evaluation(self.latest_evaluation)
        self._checkpoint_writer.save_if_best(self.latest_evaluation)

    def log_metrics(self, *, actor_count: int, epsilon: float, evaluate: bool) -> None:
        """Add a record to metrics.jsonl. With `evaluate`, the current weights' evaluation will be added to it."""
        progress = self.progress
        training_metrics = self._algorithm.take_metrics() if progress.env_steps else {}
        for name, subject in (("td_loss", "the loss"), ("value_loss", "the loss"), ("gradient_norm", "the gradient")):
            if not math.isfinite(training_metrics.get(name, 0)):
                raise self._build_divergence_error(subject)
        seconds, steps = self._measure_since(self._last_log)
        record = {
            "env_steps": progress.env_steps,
            "episodes": progress.episodes,
            "updates": self._algorithm.update_count,
            "sampled_steps": self._algorithm.sampled_steps,
            "seconds": round(time.monotonic() - self._start_time, 3),
            "steps_per_second": round(steps / seconds, 1),
            "epsilon": epsilon,
            "actors": actor_count,
            "replay_episodes": self._replay.episode_count,
            "replay_bytes": self._replay.byte_count,
            "crashed_episodes": progress.crashed_episodes,
        }
        record |= summarize_episodes(self._recent_episodes, "train", has_outcomes=self._metrics_writer.has_outcomes)
        record |= self.train_env_metrics.take_means("train")
        # A diagnostic that is NaN is missing; it is no reason to stop. A plug-in's cannot replace a counter.
        record |= {
            name: value for name, value in training_metrics.items() if math.isfinite(value) and name not in record
        }
        self._metrics_writer.add_record(record, awaits_evaluation=evaluate)
        self._recent_episodes, self._last_log, progress.last_log_step = [], self._get_mark(), progress.env_steps
        if evaluate:
            progress.last_eval_step = progress.env_steps
            self._checkpoint_writer.stage_candidate(self._build_checkpoint(self._algorithm.export_policy_state()))

    def save_checkpoint(self, batch_source_state: dict[str, object], *, finished: bool) -> None:
        """Start writing a checkpoint, unless it would equal the last and only evict an older one."""
        self._last_save = self._get_mark()
        if self._version == self._saved_version:
            return
        self.poll()
        if not self._algorithm.has_finite_weights():
            raise self._build_divergence_error("the weights")
        if finished:  # First, so that a run marked as finished always has its summary.
            self._write_summary()
        checkpoint = self._build_checkpoint(self._algorithm.export_state())
        checkpoint.finished, checkpoint.latest_evaluation = finished, self.latest_evaluation
        checkpoint.replay_state, checkpoint.metrics_state = self._replay.export_state(), self._metrics_writer.sync()
        checkpoint.batch_source_state = batch_source_state
        self._checkpoint_writer.save_latest(checkpoint)
        self._saved_version = self._version

    def wait_for_writes(self) -> None:
        self._checkpoint_writer.wait()

    def close(self) -> None:
        self._checkpoint_writer.close()
        self._metrics_writer.close()

    @property
    def _version(self) -> tuple[int, ...]:
        """Changes whenever there is something new to save."""
        return (
            self.progress.env_steps,
            self._algorithm.update_count,
            self.progress.last_log_step,
            self._evaluation_count,
        )

    def _build_checkpoint(self, algorithm_state: dict[str, object]) -> Checkpoint:
        self.progress.seconds = time.monotonic() - self._start_time
        start = self._start
        return Checkpoint(
            run_id=start.run_id,
            config=start.config,
            spec=start.spec,
            reserved_words=start.reserved_words,
            progress=self.progress.model_copy(),
            algorithm_state=algorithm_state,
        )

    def _write_summary(self) -> None:
        totals = {
            "env_steps": self.progress.env_steps,
            "episodes": self.progress.episodes,
            "crashed_episodes": self.progress.crashed_episodes,
            "updates": self._algorithm.update_count,
            "seconds": round(time.monotonic() - self._start_time, 2),
            "eval_win_rate": None,
        }
        write_json(self._directory.summary_path, totals | self.latest_evaluation)

    def _build_divergence_error(self, subject: str) -> NonFiniteLossError:
        magnitudes = self.last_batch.compute_max_magnitudes() if self.last_batch else {}
        return NonFiniteLossError(
            f"{subject} became NaN or infinite by step {self.progress.env_steps:,}. The last checkpoint is from "
            f"before that. {diagnose_divergence(self._config, magnitudes)}"
        )

    def _get_mark(self) -> _Mark:
        return _Mark(time.monotonic(), self.progress.env_steps)

    def _measure_since(self, mark: _Mark) -> tuple[float, int]:
        return time.monotonic() - mark.time, self.progress.env_steps - mark.env_steps
