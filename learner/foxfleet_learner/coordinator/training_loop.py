"""A run in progress: what the learner does with each report, and which commands it sends next."""

import time

import numpy as np

from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.records import RecordSchema
from foxfleet_core.errors import FoxfleetError
from foxfleet_learner import metrics
from foxfleet_learner.algorithms.base import Algorithm
from foxfleet_learner.coordinator.actor_pool import ActorPool
from foxfleet_learner.coordinator.env_scaler import EnvScaler
from foxfleet_learner.coordinator.evaluation import Evaluator
from foxfleet_learner.coordinator.rate_limiter import LockstepRateLimiter, RateLimiter, StepCounts
from foxfleet_learner.coordinator.run_recorder import RunRecorder
from foxfleet_learner.coordinator.servicer import Peer
from foxfleet_learner.data.base import BatchSource
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.storage.metrics_writer import EpisodeSummary
from foxfleet_proto.v1 import learner_pb2 as pb

# Exporting weights waits for the device, so rollout jobs reuse an export for this long.
_WEIGHTS_REUSE_SECONDS = 0.02


class TrainingLoop:
    """Decides when to collect, train, evaluate and save. The coordinator calls it from one thread."""

    def __init__(
        self,
        config: Config,
        schema: RecordSchema,
        algorithm: Algorithm,
        replay: ShardedReplayClient,
        batch_source: BatchSource,
        recorder: RunRecorder,
    ) -> None:
        self._config, self._schema, self._batch_source = config, schema, batch_source
        self.algorithm, self.replay, self.recorder, self._progress = algorithm, replay, recorder, recorder.progress
        self.actors, self._evaluator = ActorPool(replay), Evaluator(envs_per_actor=config.actor.games)
        self._rate_limiter = (LockstepRateLimiter if config.deterministic else RateLimiter)(
            config.replay.ratio, config.replay.lead_steps, config.steps, schema.dtype.itemsize
        )
        max_envs = config.actor.games if config.deterministic else config.actor.max_games or config.actor.games
        self.env_scaler = EnvScaler(config.actor.games, max_envs, record_bytes=schema.dtype.itemsize)
        self._weights: pb.Weights | None = None
        self._weights_time, self._weights_reuse_seconds = 0.0, 0 if config.deterministic else _WEIGHTS_REUSE_SECONDS
        self._is_finishing = False

    @property
    def is_finished(self) -> bool:
        return self._is_finishing and not self._evaluator.is_running

    @property
    def is_update_due(self) -> bool:
        can_train = self._rate_limiter.can_train(
            collected=self._progress.env_steps, sampled=self.algorithm.sampled_steps
        )
        return can_train and self.replay.can_sample and not self._is_finishing

    def start(self) -> None:
        """Checkpoint the run, and start the evaluation at step 0 if it has collected nothing."""
        # Shards are about to take this run's id, so a restart has to find it.
        self.save_checkpoint()
        self.recorder.wait_for_writes()
        if not self._progress.env_steps:
            self._start_evaluation(self._config.eval.episodes)

    def remove_actor(self, peer: Peer) -> None:
        self.actors.remove(peer)
        self._evaluator.remove_actor(peer)

    def handle_shard_report(self, peer: Peer, report: pb.ShardReport) -> None:
        """Count each newly inserted episode, once."""
        if (inserted := self.replay.handle_report(peer, report)) is None:
            return
        index, records = inserted.entries, inserted.records
        row_counts = index["size"] // records.itemsize
        first_rows = row_counts.cumsum() - row_counts
        is_next_observation = np.ones(len(records), bool)
        is_next_observation[first_rows] = False
        self.algorithm.observe_steps({name: records[name][is_next_observation] for name in self._schema.host_fields})
        returns = np.add.reduceat(records["reward"], first_rows, dtype=np.float64)
        columns = (row_counts - 1).tolist(), returns.tolist(), index["outcome"].tolist()
        self.recorder.add_episodes(list(map(EpisodeSummary, *columns, strict=True)))
        self._batch_source.add_episodes(inserted)

    def handle_actor_report(self, peer: Peer, report: pb.ActorReport) -> None:
        if report.HasField("collect_result"):
            job = self.actors.complete_job(peer, report.collect_result)
            metrics.WEIGHTS_LAG.observe(self.algorithm.update_count - job.weights_version)
            self._progress.crashed_episodes += report.collect_result.crash_count
            self.recorder.train_env_metrics.add_sums(report.collect_result.env_metrics)
        elif results := self._evaluator.handle_result(peer, report.evaluate_result):
            self.recorder.add_evaluation(results)

    def dispatch_jobs(self) -> None:
        """Send evaluation episodes, then as many rollout jobs as the rate limiter allows."""
        seed = self._progress.episodes if self._config.deterministic else None
        self._evaluator.dispatch_episodes(self.actors, seed=seed)
        while self.replay and self._is_synchronized and (peer := self._select_actor()):
            pending_steps = self.actors.count_pending_steps()
            if not (steps := self._compute_job_steps(pending_steps)):
                break
            self.actors.dispatch_rollout(
                peer,
                steps,
                epsilon=self._compute_epsilon(self._progress.env_steps + pending_steps),
                weights=self._get_weights(max_age=self._weights_reuse_seconds),
                seed=seed,
                num_envs=self.env_scaler.num_envs,
            )

    def train_step(self) -> bool:
        """Make one update if one is due and its batch is ready. Return whether it was made."""
        if not (self.is_update_due and self._is_synchronized and (batch := self._batch_source.take_batch())):
            return False
        self._batch_source.report_errors(batch, self.algorithm.update(batch))
        self.recorder.last_batch = batch
        metrics.SAMPLED_STEPS.inc(batch.step_count)
        metrics.UPDATES.inc()
        return True

    def run_periodic_tasks(self) -> None:
        """Log, evaluate and checkpoint when each is due."""
        config, progress = self._config, self._progress
        self.recorder.poll()
        if not self._is_synchronized:
            return
        if progress.env_steps >= config.steps:
            self._finish_when_drained()
        elif self._is_evaluation_due:
            self._start_evaluation(config.eval.episodes)
        elif _has_crossed(progress.last_log_step, progress.env_steps, config.log_every_steps):
            self._log_metrics(evaluate=False)
        if self.recorder.is_checkpoint_due:
            self.replay.broadcast(pb.ShardCommand(snapshot=pb.SnapshotCommand()))
            self.save_checkpoint()

    def save_checkpoint(self) -> None:
        self.recorder.save_checkpoint(self._batch_source.export_state(), finished=self.is_finished)

    def _select_actor(self) -> Peer | None:
        return self.actors.select_least_loaded(self._evaluator.assignments)

    def _compute_job_steps(self, pending_steps: int) -> int:
        """Return the size of the next job, or 0 if the actors must wait."""
        return self._rate_limiter.compute_job_steps(
            StepCounts(self._progress.env_steps, pending_steps, self.algorithm.sampled_steps),
            actor_count=len(self.actors),
            can_sample=self.replay.can_sample,
            envs_per_actor=self.env_scaler.num_envs,
        )

    def _compute_epsilon(self, env_steps: int) -> float:
        return self._config.epsilon.compute_epsilon(env_steps, self.algorithm.bonus_factor)

    def _log_metrics(self, *, evaluate: bool) -> None:
        epsilon = self._compute_epsilon(self._progress.env_steps)
        self.recorder.log_metrics(actor_count=len(self.actors), epsilon=epsilon, evaluate=evaluate)

    @property
    def _is_synchronized(self) -> bool:
        """A deterministic run does nothing while a job or an evaluation is running, or episodes are arriving."""
        if not self._config.deterministic:
            return True
        return self.replay.is_fully_counted and not (self._evaluator.is_running or self.actors.count_pending_steps())

    @property
    def _is_evaluation_due(self) -> bool:
        """One that had to wait for the last also waits for a new step, since this step's record may be written."""
        progress = self._progress
        is_due = _has_crossed(progress.last_eval_step, progress.env_steps, self._config.eval.every_steps)
        return is_due and not self._evaluator.is_running and progress.env_steps > progress.last_log_step

    def _finish_when_drained(self) -> None:
        """Start the final evaluation once every step is counted and trained on."""
        self.replay.is_final = not self.actors.count_pending_steps()
        is_drained = self.replay and self.replay.is_final and self.replay.is_fully_counted and not self.is_update_due
        if is_drained and not (self._is_finishing or self._evaluator.is_running):
            if not self.algorithm.update_count:
                raise FoxfleetError("the run collected its steps but made no update, because replay is empty")
            self._is_finishing = True
            self._start_evaluation(self._config.eval.final_episodes)

    def _start_evaluation(self, episode_count: int) -> None:
        self._log_metrics(evaluate=True)
        self._evaluator.start(self._get_weights(max_age=0), episode_count)

    def _get_weights(self, *, max_age: float) -> pb.Weights:
        """Return the current weights, or an export that is less than `max_age` seconds old."""
        version, now = self.algorithm.update_count, time.monotonic()
        if self._weights is None or (self._weights.version != version and now - self._weights_time >= max_age):
            self._weights = pb.Weights(version=version, safetensors=self.algorithm.export_weights())
            self._weights_time = now
        return self._weights


def _has_crossed(previous_step: int, current_step: int, interval: int) -> bool:
    return current_step // interval > previous_step // interval
