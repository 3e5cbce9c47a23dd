"""The coordinator, with a real shard and a fake algorithm, batch source and actors, in one thread."""

import json
import math
from types import SimpleNamespace

import grpc
import pytest
import torch

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner.coordinator.evaluation import Evaluator
from foxfleet_learner.coordinator.event_loop import Coordinator
from foxfleet_learner.coordinator.run_recorder import RunRecorder
from foxfleet_learner.coordinator.servicer import LearnerServicer, Peer, PeerEvent, ProtocolError
from foxfleet_learner.coordinator.training_loop import TrainingLoop
from foxfleet_learner.data.batch_size import BatchSize
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.failures import NonFiniteLossError
from foxfleet_learner.storage.checkpoint import Checkpoint, Progress
from foxfleet_learner.storage.checkpoint_file import read_checkpoint, read_latest_checkpoint
from foxfleet_learner.storage.checkpoint_writer import CheckpointWriter
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_replay.shard import Shard
from support.factories import build_small_config, generate_batch, make_spec
from support.replay import CONFIG, SCHEMA, SPEC, ShardConnection, generate_episode

EPISODE_STEPS, BATCH_STEPS = 5, 20
SETTINGS = (
    "steps=600 replay.ratio=2 replay.lead_steps=80 learner.batch_episodes=4 actor.games=2 log_every_steps=100 "
    "eval.every_steps=200 eval.episodes=6 eval.final_episodes=7 checkpoint.every_steps=150 checkpoint.keep=2"
)


class FakeAlgorithm:
    bonus_factor = 0.0

    def __init__(self):
        self.update_count = self.sampled_steps = self.observed_steps = 0
        self.loss = 1.0

    def observe_steps(self, host_fields):
        self.observed_steps += len(host_fields["keys"])

    def update(self, batch):
        self.update_count += 1
        self.sampled_steps += batch.step_count
        return torch.zeros(batch.row_count)

    def export_weights(self):
        return b"%d" % self.update_count

    def take_metrics(self):
        return {"td_loss": self.loss, "undefined": math.nan}

    def has_finite_weights(self):
        return True

    def export_state(self):
        return {"update_count": self.update_count}

    export_policy_state = export_state


class FakeBatchSource:
    def __init__(self):
        self.episode_count = self.report_count = 0
        self._batch = generate_batch(SPEC, CONFIG, [BATCH_STEPS])

    def add_episodes(self, episodes):
        self.episode_count += len(episodes.entries)

    def take_batch(self):
        return self._batch

    def report_errors(self, batch, errors):
        self.report_count += 1

    def export_state(self):
        return {}


class SimulatedFleet:
    """An evaluation's return is highest for the weights after 20 updates."""

    def __init__(self, path, assignments=""):
        self.config, self.directory = build_small_config(f"{SETTINGS} {assignments}"), RunDirectory(path)
        self.algorithm, self.source, self.progress = FakeAlgorithm(), FakeBatchSource(), Progress()
        self._servicer, self.actors, self.shard_connections, self.episode_count = LearnerServicer(), [], [], 0
        self.coordinator = Coordinator(
            self.config,
            pb.RunInfo(id="run"),
            self.progress,
            self.directory,
            self._servicer,
            self._build_loop,
            metrics_address="127.0.0.1:0",
        )

    def _build_loop(self, spec):
        config = self.config
        start = Checkpoint(run_id="run", config=config, spec=spec, progress=self.progress)
        replay = ShardedReplayClient(
            config.replay, SCHEMA, start.replay_state, run_id="run", batch_size=BatchSize(4), seed=0
        )
        writer = CheckpointWriter(self.directory, keep=config.checkpoint.keep)
        recorder = RunRecorder(self.directory, start, self.algorithm, replay, writer)
        return TrainingLoop(config, SCHEMA, self.algorithm, replay, self.source, recorder)

    def send(self, peer, report):
        self._servicer.events.put(PeerEvent(peer, report))

    def add_actor(self, spec=SPEC):
        self.actors.append(peer := Peer("actor", pb.Hello()))
        self.send(peer, pb.ActorReport(hello=peer.hello))
        self.send(peer, pb.ActorReport(spec=spec.model_dump_json()))
        return peer

    def add_shard(self):
        self.shard_connections.append(connection := ShardConnection(Shard()))
        self.send(connection.peer, pb.ShardReport(hello=connection.peer.hello))
        return connection.peer

    def run(self, until=lambda: False):
        """Run the coordinator. Each time it polls `stop`, every actor executes one command."""
        iterations = iter(range(5000))

        def step_peers():
            assert next(iterations, None) is not None, "the run is deadlocked"
            if until():
                return True
            for connection in self.shard_connections:
                while not connection.peer.rejection and connection.execute_command():
                    pass
                while report := connection.take_report():
                    self.send(connection.peer, report)
            for peer in self.actors:
                if not peer.outbox.empty() and (command := peer.outbox.get()):
                    self._execute_command(peer, command)
            return False

        self.coordinator.run(SimpleNamespace(is_set=step_peers))

    def _execute_command(self, peer, command):
        if command.HasField("collect"):
            shard = next(c.shard for c in self.shard_connections if c.shard.id == command.collect.shard.id)
            for _ in range(math.ceil(command.collect.steps / EPISODE_STEPS)):
                self.episode_count += 1
                sequence = shard.insert([generate_episode(0, self.episode_count, EPISODE_STEPS)])
            self.send(peer, pb.ActorReport(collect_result=pb.CollectResult(sequence=sequence)))
        elif command.HasField("evaluate"):
            total_reward = -abs(int(command.evaluate.weights.safetensors) - 20)
            results = [pb.EpisodeResult(steps=1, total_reward=total_reward)] * command.evaluate.episode_count
            self.send(peer, pb.ActorReport(evaluate_result=pb.EvaluateResult(results=results)))


@pytest.fixture
def start_fleet(tmp_path, monkeypatch):
    monkeypatch.setattr("foxfleet_learner.coordinator.event_loop.POLL_SECONDS", 0)
    fleets = []

    def start(assignments="", *, actor_count=1, shard_count=1):
        fleets.append(fleet := SimulatedFleet(tmp_path, assignments))
        for _ in range(shard_count):
            fleet.add_shard()
        for _ in range(actor_count):
            fleet.add_actor()
        return fleet

    yield start
    for fleet in fleets:
        fleet.coordinator.close(send_finish=False)


@pytest.mark.parametrize(
    ("assignments", "actor_count", "shard_count"), [("", 1, 1), ("", 3, 2), ("deterministic=true", 2, 1)]
)
def test_run_counts_trains_evaluates_and_records(start_fleet, assignments, actor_count, shard_count):
    fleet = start_fleet(assignments, actor_count=actor_count, shard_count=shard_count)
    fleet.run()
    algorithm, directory, steps = fleet.algorithm, fleet.directory, fleet.progress.env_steps
    assert steps == algorithm.observed_steps == EPISODE_STEPS * fleet.episode_count
    assert 600 <= steps < 600 + 2 * actor_count * EPISODE_STEPS
    assert 0 <= algorithm.sampled_steps - 2 * steps < BATCH_STEPS
    assert (fleet.source.episode_count, fleet.source.report_count) == (fleet.episode_count, algorithm.update_count)

    records = directory.read_metrics()
    assert [record["env_steps"] // 100 for record in records] == [0, 1, 2, 3, 4, 5, 6]
    assert records[0]["env_steps"] == records[0]["updates"] == 0 and "td_loss" not in records[0]
    assert not any("undefined" in record for record in records)
    evaluations = [record for record in records if "eval_return" in record]
    assert [record["eval_episodes"] for record in evaluations] == [6, 6, 6, 7]
    assert all(record["eval_return"] == -abs(record["updates"] - 20) for record in evaluations), "weights were frozen"
    assert read_checkpoint(directory.best_checkpoint_path).algorithm_state["update_count"] == evaluations[1]["updates"]
    assert json.loads(directory.summary_path.read_text())["env_steps"] == steps
    assert len(directory.list_checkpoints()) == 2 and read_latest_checkpoint(directory).finished


def test_jobs_of_disconnected_actor_are_dispatched_again(start_fleet):
    fleet = start_fleet(actor_count=2)
    fleet.run(until=lambda: fleet.progress.env_steps > 100 and not fleet.actors[0].outbox.empty())
    assert not read_latest_checkpoint(fleet.directory).finished and not fleet.directory.summary_path.exists()
    fleet.send(fleet.actors.pop(0), None)
    fleet.run()
    assert fleet.coordinator.is_finished and fleet.progress.env_steps >= 600


def test_status_names_missing_service(start_fleet):
    fleet = start_fleet(actor_count=0, shard_count=0)
    assert fleet.coordinator.build_status().waiting_for == "an actor"
    fleet.add_actor()
    fleet.run(until=lambda: fleet.coordinator.build_status().actors)
    assert fleet.coordinator.build_status().waiting_for == "a replay shard"


def test_invalid_peers_are_rejected_and_run_finishes(start_fleet):
    fleet = start_fleet("deterministic=true")
    mismatched, unsolicited, second_shard = fleet.add_actor(make_spec(agents=5)), fleet.add_actor(), fleet.add_shard()
    fleet.send(unsolicited, pb.ActorReport(collect_result=pb.CollectResult()))
    fleet.run()
    assert mismatched.rejection[0] == second_shard.rejection[0] == grpc.StatusCode.FAILED_PRECONDITION
    assert unsolicited.rejection[0] == grpc.StatusCode.INVALID_ARGUMENT
    assert fleet.coordinator.is_finished


def test_failure_of_only_actor_saves_checkpoint_and_stops_run(start_fleet):
    fleet = start_fleet()
    fleet.run(until=lambda: fleet.progress.env_steps > 100)
    fleet.send(fleet.actors[0], pb.ActorReport(failure="invalid env"))
    with pytest.raises(FoxfleetError, match="invalid env"):
        fleet.run()
    assert read_latest_checkpoint(fleet.directory).progress.env_steps == fleet.progress.env_steps


def test_non_finite_loss_stops_run(start_fleet):
    fleet = start_fleet()
    fleet.algorithm.loss = math.inf
    with pytest.raises(NonFiniteLossError, match="the loss became NaN or infinite"):
        fleet.run()
    assert [record["env_steps"] for record in fleet.directory.read_metrics()] == [0]


def test_evaluator_reassigns_episodes_of_disconnected_actor():
    evaluator, (first, second) = Evaluator(envs_per_actor=2), (Peer("actor", pb.Hello()) for _ in range(2))
    evaluator.start(pb.Weights(version=3), 7)
    evaluator.dispatch_episodes([first, second], seed=None)
    assert evaluator.assignments == {first: 4, second: 3}
    evaluator.remove_actor(second)
    with pytest.raises(ProtocolError, match="has 1 episodes; expected 4"):
        evaluator.handle_result(first, pb.EvaluateResult(results=[{}]))
    assert evaluator.handle_result(first, pb.EvaluateResult(results=[{}] * 4)) is None
    evaluator.dispatch_episodes([first], seed=None)
    assert len(evaluator.handle_result(first, pb.EvaluateResult(results=[{}] * 3))) == 7
    assert not evaluator.is_running
