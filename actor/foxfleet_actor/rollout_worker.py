"""An actor's state in one run: its envs, and how it executes each command."""

import threading
import time
from collections.abc import Callable

from foxfleet_actor import metrics
from foxfleet_actor.env_runner import EnvRunner, build_env_runner
from foxfleet_actor.evaluation import run_greedy_episodes
from foxfleet_actor.replay_client import ReplayClient
from foxfleet_actor.rollout_collector import CompletedEpisode, RolloutCollector
from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.behavior import WEIGHTS_VERSION, add_behavior_fields
from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_core.rpc.transport import Credentials
from foxfleet_proto.v1 import learner_pb2 as pb

_RETRY_SECONDS = 0.5
_INSERT_INTERVAL_SECONDS = 1
_TRAINING_SEEDS, _EVALUATION_SEEDS = 0, 1


class RolloutWorker:
    """Its envs continue from one command to the next, unless the command has a seed or a larger `num_envs`."""

    def __init__(self, command: pb.InitializeCommand, credentials: Credentials | None, stop: threading.Event) -> None:
        self.run_id, self._actor_index, self._stop = command.run.id, command.actor_index, stop
        self._config = config = Config.model_validate_json(command.run.config)
        self._is_on_policy, self._weights_version = command.run.is_on_policy, 0
        runner = self._build_runner(self._actor_index, _TRAINING_SEEDS, is_training=True)
        self.spec = runner.env.spec
        self._schema = build_run_schema(self.spec, config, reserved_words=command.run.reserved_words)
        if self._is_on_policy:
            self._schema = add_behavior_fields(self._schema)
        self._feature_writer = build_feature_writer(self.spec, config)
        self._collector = RolloutCollector(runner, self._schema, self._feature_writer)
        # Separate envs, so that evaluation neither truncates training episodes nor leaks into them.
        self._evaluation_runner: EnvRunner | None = None
        self._replay_client = ReplayClient(self.run_id, credentials)

    @property
    def step_count(self) -> int:
        """The number of batched steps of the current training and evaluation envs."""
        return sum(runner.step_count for runner in (self._collector.runner, self._evaluation_runner) if runner)

    def collect(self, command: pb.CollectCommand) -> pb.CollectResult:
        if command.HasField("weights"):
            self._collector.runner.policy.network.import_weights(command.weights.safetensors)
            self._weights_version = command.weights.version
            metrics.WEIGHTS_VERSION.set(command.weights.version)
            metrics.WEIGHTS_RECEIVED.set_to_current_time()
        if not self._replay_client.retry_pending(command.shard):  # More episodes would only accumulate.
            self._stop.wait(_RETRY_SECONDS)
            return pb.CollectResult()
        if is_seeded := command.HasField("seed"):
            self._replace_training_envs(command.seed, _TRAINING_SEEDS)
        is_growing = not is_seeded and command.num_envs > len(self._collector.runner.episode_lengths)
        previous_crashes = self._collector.runner.crash_count
        sequence = self._collect_whole_job(command) if is_seeded else self._collect_incrementally(command, is_growing)
        result = pb.CollectResult(
            sequence=sequence,
            crash_count=self._collector.runner.crash_count - previous_crashes,
            env_metrics=self._collector.env_metrics.take_sums(),
        )
        if is_growing and not self._stop.is_set():
            seed_path = (self._actor_index, _TRAINING_SEEDS, command.num_envs)
            self._replace_training_envs(*seed_path, num_envs=command.num_envs)
        return result

    def evaluate(self, command: pb.EvaluateCommand) -> pb.EvaluateResult:
        runner, is_seeded = self._evaluation_runner, command.HasField("seed")
        if runner is None or is_seeded:
            if runner is not None:
                runner.env.close()
            seed = command.seed if is_seeded else self._actor_index
            runner = self._evaluation_runner = self._build_runner(seed, _EVALUATION_SEEDS, is_training=False)
        runner.policy.network.import_weights(command.weights.safetensors)
        results = run_greedy_episodes(runner, command.episode_count, is_interrupted=self._stop.is_set)
        return pb.EvaluateResult(results=results)

    def close(self) -> None:
        self._replay_client.flush_on_shutdown()
        for runner in (self._collector.runner, self._evaluation_runner):
            if runner:
                runner.env.close()

    def _build_runner(self, *seed_path: int, is_training: bool, num_envs: int | None = None) -> EnvRunner:
        return build_env_runner(
            self._config,
            num_envs=num_envs or self._config.actor.games,
            seed_path=seed_path,
            samples_actions=is_training and self._is_on_policy,
        )

    def _replace_training_envs(self, *seed_path: int, num_envs: int | None = None) -> None:
        previous = self._collector.runner
        previous.env.close()
        runner = self._build_runner(*seed_path, is_training=True, num_envs=num_envs)
        runner.policy.network = previous.policy.network
        self._collector = RolloutCollector(runner, self._schema, self._feature_writer)

    def _collect_incrementally(self, command: pb.CollectCommand, drain: bool) -> int:
        """Insert completed episodes at intervals and on a stop, so that a slow or blocked env delays none.

        With `drain`, also finish the episodes that are in progress at the end.
        """
        remaining_steps, sequence = command.steps, 0

        def should_return(has_episodes: bool) -> bool:
            return has_episodes and time.monotonic() > deadline

        while remaining_steps > 0 and not self._stop.is_set():
            deadline = time.monotonic() + _INSERT_INTERVAL_SECONDS
            episodes = self._collect_episodes(remaining_steps, command.epsilon, should_return=should_return)
            remaining_steps -= self._count_steps(episodes)
            sequence = self._replay_client.insert(episodes, command.shard) or sequence
        if drain:
            episodes = self._collect_episodes(0, command.epsilon, drain=True)
            self._count_steps(episodes)
            sequence = self._replay_client.insert(episodes, command.shard) or sequence
        return sequence

    def _collect_whole_job(self, command: pb.CollectCommand) -> int:
        """Insert all of a seeded job or none of it. The resumed run repeats an interrupted one exactly."""
        episodes = self._collect_episodes(command.steps, command.epsilon, drain=True)
        if self._stop.is_set():
            return 0
        self._count_steps(episodes)
        return self._replay_client.insert(episodes, command.shard)

    def _collect_episodes(
        self,
        steps: int,
        epsilon: float,
        *,
        drain: bool = False,
        should_return: Callable[[bool], bool] = lambda _: False,
    ) -> list[CompletedEpisode]:
        """Call `RolloutCollector.collect`, which also returns on a stop."""
        return self._collector.collect(
            steps,
            epsilon,
            drain=drain,
            constant_fields={WEIGHTS_VERSION: self._weights_version} if self._is_on_policy else None,
            should_return=lambda has_episodes: self._stop.is_set() or should_return(has_episodes),
        )

    def _count_steps(self, episodes: list[CompletedEpisode]) -> int:
        step_count = sum(len(episode.records) // self._schema.dtype.itemsize - 1 for episode in episodes)
        metrics.EPISODES.inc(len(episodes))
        metrics.STEPS.inc(step_count)
        return step_count
