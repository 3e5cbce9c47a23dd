"""The training loop of an on-policy algorithm, which bounds the policy lag instead of holding a replay ratio."""

from itertools import islice
from typing import TYPE_CHECKING

from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.records import RecordSchema
from foxfleet_learner.algorithms.base import Algorithm
from foxfleet_learner.coordinator.env_scaler import EnvScaler
from foxfleet_learner.coordinator.rate_limiter import JOBS_PER_ACTOR, bound_job_steps
from foxfleet_learner.coordinator.run_recorder import RunRecorder
from foxfleet_learner.coordinator.servicer import Peer
from foxfleet_learner.coordinator.training_loop import TrainingLoop
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient

if TYPE_CHECKING:
    from foxfleet_learner.data.on_policy_batch_source import OnPolicyBatchSource

# The actors collect one batch while the learner trains on the other.
_LEAD_BATCHES = 2
# The part of `ppo.max_lag` that an episode of mean length may span. The rest is for the queue and for longer episodes.
_EPISODE_LAG_FRACTION = 0.25


class OnPolicyLoop(TrainingLoop):
    """A step's lag is the number of batches that are trained on between its action and its own batch.

    Those are the batches in the queue, and those that other envs complete while its episode is in progress. So the loop
    limits the queue, and gives jobs to only as many actors as the batch size supports. The others still evaluate.
    """

    def __init__(
        self,
        config: Config,
        schema: RecordSchema,
        algorithm: Algorithm,
        replay: ShardedReplayClient,
        batch_source: OnPolicyBatchSource,
        recorder: RunRecorder,
    ) -> None:
        super().__init__(config, schema, algorithm, replay, batch_source, recorder)
        self._queue, self._weights_reuse_seconds = batch_source, 0
        self.env_scaler = EnvScaler(config.actor.games, config.actor.games, record_bytes=schema.dtype.itemsize)
        self._saved_progress = self._progress.model_copy()

    @property
    def is_update_due(self) -> bool:
        """The steps left over at the end would make a noisy last update, so they are used only if it is the first."""
        is_only_batch = self.replay.is_final and not self.algorithm.update_count and self._queue.step_count > 0
        return (self._queue.has_batch or is_only_batch) and not self._is_finishing

    def train_step(self) -> bool:
        if has_trained := super().train_step():
            self.replay.release_evicted()
            if self._is_half_of_replay_unsaved:
                self.save_checkpoint()
        return has_trained

    def save_checkpoint(self) -> None:
        super().save_checkpoint()
        self._saved_progress = self._progress.model_copy()

    @property
    def _is_half_of_replay_unsaved(self) -> bool:
        """A restarted learner repeats its updates on the episodes since its checkpoint, so shards must hold them."""
        episode_count = self._progress.episodes - self._saved_progress.episodes
        row_count = self._progress.env_steps - self._saved_progress.env_steps + episode_count
        settings = self._config.replay
        return 2 * episode_count >= settings.episodes or 2 * row_count * self._schema.dtype.itemsize >= settings.memory

    def _select_actor(self) -> Peer | None:
        idle_actors = islice(self.actors, self._count_active_actors(), None)
        return self.actors.select_least_loaded({*self._evaluator.assignments, *idle_actors})

    def _compute_job_steps(self, pending_steps: int) -> int:
        config, collected = self._config, self._progress.env_steps
        if config.deterministic:
            is_waiting = pending_steps or collected >= config.steps or self._queue.has_batch
            return 0 if is_waiting else config.ppo.batch_steps
        batch_steps = self._estimate_batch_steps()
        steps = int(batch_steps / JOBS_PER_ACTOR / self._count_active_actors())
        steps = min(bound_job_steps(steps, self._schema.dtype.itemsize), config.steps - collected - pending_steps)
        # Unusually long episodes can exceed the lead and still be too few for a batch.
        is_stalled = not (pending_steps or self._queue.has_batch)
        has_capacity = self._queue.step_count + pending_steps + steps / 2 <= _LEAD_BATCHES * batch_steps
        return max(0, steps) if has_capacity or is_stalled else 0

    def _compute_epsilon(self, env_steps: int) -> float:
        return 0

    def _count_active_actors(self) -> int:
        if not self._progress.episodes:  # Their length is unknown yet.
            return 1
        max_steps = _EPISODE_LAG_FRACTION * self._config.ppo.max_lag * self._estimate_batch_steps()
        return max(1, min(len(self.actors), int(max_steps / self._estimate_steps_per_actor())))

    def _estimate_batch_steps(self) -> float:
        return max(self._config.ppo.batch_steps, self._estimate_steps_per_actor())

    def _estimate_steps_per_actor(self) -> float:
        """Return the steps of one episode in each of an actor's envs."""
        return self._config.actor.games * self._progress.env_steps / max(1, self._progress.episodes)
