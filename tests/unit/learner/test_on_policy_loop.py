"""The on-policy loop with real shards, rollout collectors and checkpoints, and an algorithm that only records."""

from types import SimpleNamespace

import numpy as np
import pytest

from foxfleet.bench.null_algorithm import NullAlgorithm
from foxfleet_core.episodes.behavior import add_behavior_fields
from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner.coordinator.event_loop import Coordinator
from foxfleet_learner.coordinator.on_policy_loop import OnPolicyLoop
from foxfleet_learner.coordinator.run_recorder import RunRecorder
from foxfleet_learner.coordinator.servicer import LearnerServicer, Peer, PeerEvent
from foxfleet_learner.data.batch_size import BatchSize
from foxfleet_learner.data.on_policy_batch_source import OnPolicyBatchSource
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.storage.checkpoint import Checkpoint, Progress
from foxfleet_learner.storage.checkpoint_file import read_latest_checkpoint
from foxfleet_learner.storage.checkpoint_writer import CheckpointWriter
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_replay.shard import Shard
from foxfleet_replay.snapshot import StoredEpisode
from support import replay as replay_support
from support.factories import CPU, build_small_config
from support.replay import SPEC, ShardConnection

SCHEMA = add_behavior_fields(replay_support.SCHEMA)
NUM_ENVS, BATCH_STEPS, MAX_EPISODE_STEPS = 4, 60, 9
SETTINGS = f"algorithm=mappo steps=3000 ppo.batch_steps={BATCH_STEPS} actor.games={NUM_ENVS} replay.episodes=200"


class RecordingAlgorithm(NullAlgorithm):
    def __init__(self):
        super().__init__()
        self.batches, self.lags, self.sequences = [], [], []

    def update(self, batch):
        self.batches.append(batch.field("reward")[batch.first_rows].tolist())
        self.lags += (self.update_count - batch.host_fields["weights_version"][batch.is_step]).tolist()
        self.sequences += batch.info.sequences.tolist()
        return super().update(batch)


class SimulatedActor:
    """Its episodes continue from job to job. Each has a unique id as its reward."""

    def __init__(self, index):
        self.peer, self._index, self._generator = Peer("actor", pb.Hello()), index, np.random.default_rng(index)
        self._versions, self._version, self.episode_count = [[] for _ in range(NUM_ENVS)], 0, 0

    def collect(self, command, shard):
        self._version = command.weights.version if command.HasField("weights") else self._version
        steps, episodes = command.steps, []
        while steps > 0 or (command.HasField("seed") and any(self._versions)):
            for versions in self._versions if steps > 0 else filter(None, self._versions):
                versions.append(self._version)
                if len(versions) == MAX_EPISODE_STEPS or self._generator.random() < 0.15:
                    self.episode_count += 1
                    records = np.zeros(len(versions) + 1, SCHEMA.dtype)
                    records["weights_version"][:-1], records["reward"] = (
                        versions,
                        10**4 * self._index + self.episode_count,
                    )
                    episodes.append(StoredEpisode(self._index, self.episode_count, True, -1, records.tobytes()))
                    steps -= len(versions)
                    versions.clear()
        return pb.CollectResult(sequence=shard.insert(episodes))


class SimulatedRun:
    def __init__(self, path, assignments, actor_count, shard_count):
        self.config, self.directory = build_small_config(f"{SETTINGS} {assignments}"), RunDirectory(path)
        self.actors = [SimulatedActor(index) for index in range(actor_count)]
        self.shards = [Shard() for _ in range(shard_count)]
        self.start_learner()

    def start_learner(self):
        config, checkpoint = self.config, read_latest_checkpoint(self.directory)
        start = checkpoint or Checkpoint(run_id="run", config=config, spec=SPEC, progress=Progress())
        self.algorithm, self.progress, self._servicer = RecordingAlgorithm(), start.progress, LearnerServicer()
        self.queue = OnPolicyBatchSource(
            SCHEMA, CPU.device, min_steps=BATCH_STEPS, min_episodes=NUM_ENVS, lockstep=config.deterministic
        )
        if checkpoint:
            self.algorithm.import_state(checkpoint.algorithm_state)
            self.queue.import_state(checkpoint.batch_source_state)
        replay = ShardedReplayClient(
            config.replay, SCHEMA, start.replay_state, run_id="run", batch_size=BatchSize(4), seed=0
        )
        self.recorder = RunRecorder(
            self.directory, start, self.algorithm, replay, CheckpointWriter(self.directory, keep=1)
        )
        loop = OnPolicyLoop(config, SCHEMA, self.algorithm, replay, self.queue, self.recorder)
        self.coordinator = Coordinator(
            config,
            pb.RunInfo(id="run"),
            self.progress,
            self.directory,
            self._servicer,
            lambda _: loop,
            metrics_address="",
        )
        self._connections = [ShardConnection(shard) for shard in self.shards]
        for connection in self._connections:
            self.send(connection.peer, pb.ShardReport(hello=connection.peer.hello))
        for actor in self.actors:
            actor.peer = Peer("actor", pb.Hello())
            self.send(actor.peer, pb.ActorReport(hello=actor.peer.hello))
            self.send(actor.peer, pb.ActorReport(spec=SPEC.model_dump_json()))

    def send(self, peer, report):
        self._servicer.events.put(PeerEvent(peer, report))

    def run(self, kill_at_update=None):
        iterations = iter(range(5000))

        def step_peers():
            assert next(iterations, None) is not None, "the run is deadlocked"
            if self.algorithm.update_count == kill_at_update:
                raise InterruptedError
            for connection in self._connections:
                while connection.execute_command():
                    pass
                while report := connection.take_report():
                    self.send(connection.peer, report)
            for actor in self.actors:
                while not actor.peer.outbox.empty():
                    self._execute_command(actor, actor.peer.outbox.get())

        try:
            self.coordinator.run(SimpleNamespace(is_set=step_peers))
        finally:
            self.recorder.close()

    def _execute_command(self, actor, command):
        if command.HasField("collect"):
            shard = next(shard for shard in self.shards if shard.id == command.collect.shard.id)
            self.send(actor.peer, pb.ActorReport(collect_result=actor.collect(command.collect, shard)))
        elif command.HasField("evaluate"):
            results = [pb.EpisodeResult(steps=1)] * command.evaluate.episode_count
            self.send(actor.peer, pb.ActorReport(evaluate_result=pb.EvaluateResult(results=results)))


@pytest.fixture(autouse=True)
def disable_polling(monkeypatch):
    monkeypatch.setattr("foxfleet_learner.coordinator.event_loop.POLL_SECONDS", 0)


@pytest.mark.parametrize(("actor_count", "shard_count"), [(1, 1), (3, 2), (40, 3)])
def test_each_episode_is_used_once_with_bounded_lag_for_any_fleet(tmp_path, actor_count, shard_count):
    run = SimulatedRun(tmp_path, "", actor_count, shard_count)
    run.run()
    algorithm, episode_ids = run.algorithm, [episode for batch in run.algorithm.batches for episode in batch]
    assert len(set(episode_ids)) == len(episode_ids)
    assert algorithm.sampled_steps + run.queue.step_count == run.progress.env_steps >= 3000
    assert run.queue.step_count < BATCH_STEPS <= algorithm.sampled_steps / algorithm.update_count < BATCH_STEPS + 5
    assert min(algorithm.lags) >= 0 and np.mean(algorithm.lags) < 3
    assert np.mean(np.array(algorithm.lags) > run.config.ppo.max_lag) < 0.005
    assert all(shard._retained_offsets["learner"] > 0 for shard in run.shards), "evicted episodes are released"


def test_deterministic_run_has_no_lag(tmp_path):
    run = SimulatedRun(tmp_path, "deterministic=true", 2, 1)
    run.run()
    assert set(run.algorithm.lags) == {0} and run.algorithm.sampled_steps == run.progress.env_steps


def test_episode_numbers_continue_with_new_shard(tmp_path):
    run = SimulatedRun(tmp_path, "steps=1200", 1, 1)
    with pytest.raises(InterruptedError):
        run.run(kill_at_update=12)
    run.shards = [Shard()]
    run.start_learner()
    run.run()
    first, *_, last = sequences = run.algorithm.sequences
    assert first > 1 and sequences == list(range(first, last + 1))


def test_run_shorter_than_batch_makes_one_update(tmp_path):
    run = SimulatedRun(tmp_path, "steps=10", 1, 1)
    run.run()
    assert run.algorithm.update_count == 1 and run.coordinator.is_finished


@pytest.mark.parametrize("assignments", ["", "deterministic=true"])
def test_killed_learner_repeats_its_updates_on_same_batches(tmp_path, assignments):
    run = SimulatedRun(tmp_path, assignments, 2, 1)
    with pytest.raises(InterruptedError):
        run.run(kill_at_update=28)
    batches = run.algorithm.batches
    run.start_learner()
    repeated_batches = batches[run.algorithm.update_count :]
    run.run()
    assert 0 < len(repeated_batches) < 10 and run.algorithm.batches[: len(repeated_batches)] == repeated_batches
    assert run.progress.episodes == sum(actor.episode_count for actor in run.actors)
