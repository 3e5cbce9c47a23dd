"""The actors in the run, and the rollout jobs that they have been given."""

from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from foxfleet_learner.coordinator.rate_limiter import JOBS_PER_ACTOR
from foxfleet_learner.coordinator.servicer import Peer, ProtocolError
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_proto.v1 import learner_pb2 as pb


class Job(NamedTuple):
    steps: int
    shard: Peer
    weights_version: int
    sequence: int = 0
    """Once the job is complete: the shard's sequence number that covers its episodes."""


@dataclass
class _ActorState:
    jobs: deque[Job] = field(default_factory=deque)
    weights_version: int = -1


class ActorPool:
    """An actor is in the pool once it has created its envs. The jobs of one that leaves are forgotten."""

    def __init__(self, replay: ShardedReplayClient) -> None:
        self._replay = replay
        self._actors: dict[Peer, _ActorState] = {}
        self._completed_jobs: list[Job] = []

    def __len__(self) -> int:
        return len(self._actors)

    def __contains__(self, peer: object) -> bool:
        return peer in self._actors

    def __iter__(self) -> Iterator[Peer]:
        return iter(self._actors)

    def add(self, peer: Peer) -> None:
        self._actors[peer] = _ActorState()

    def remove(self, peer: Peer) -> None:
        self._actors.pop(peer, None)

    def count_pending_steps(self) -> int:
        """Return the steps dispatched but not yet counted. An actor's report may overtake its shard's."""
        self._completed_jobs = [
            job for job in self._completed_jobs if self._replay.has_pending_inserts(job.shard, job.sequence)
        ]
        running_steps = sum(job.steps for actor in self._actors.values() for job in actor.jobs)
        return running_steps + sum(job.steps for job in self._completed_jobs)

    def select_least_loaded(self, excluded: Container[Peer]) -> Peer | None:
        """Return the actor outside `excluded` with the fewest jobs, if it can take another."""
        candidates = [
            peer for peer, actor in self._actors.items() if len(actor.jobs) < JOBS_PER_ACTOR and peer not in excluded
        ]
        return min(candidates, key=lambda peer: len(self._actors[peer].jobs), default=None)

    def dispatch_rollout(
        self, peer: Peer, steps: int, *, epsilon: float, weights: pb.Weights, seed: int | None, num_envs: int = 0
    ) -> None:
        actor, shard = self._actors[peer], self._replay.select_insert_shard()
        collect = pb.CollectCommand(steps=steps, epsilon=epsilon, shard=shard.hello.shard, seed=seed, num_envs=num_envs)
        command = pb.ActorCommand(collect=collect)
        if actor.weights_version != weights.version:
            command.collect.weights.CopyFrom(weights)
            actor.weights_version = weights.version
        actor.jobs.append(Job(steps, shard, weights.version))
        peer.send(command)

    def complete_job(self, peer: Peer, result: pb.CollectResult) -> Job:
        if peer not in self or not self._actors[peer].jobs:
            raise ProtocolError("CollectResult without a CollectCommand")
        self._completed_jobs.append(self._actors[peer].jobs.popleft()._replace(sequence=result.sequence))
        return self._completed_jobs[-1]
