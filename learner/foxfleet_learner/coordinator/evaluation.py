"""Dividing a greedy evaluation among the actors."""

import math
from collections.abc import Iterable

from foxfleet_core.errors import FoxfleetError
from foxfleet_learner.coordinator.servicer import Peer, ProtocolError
from foxfleet_proto.v1 import learner_pb2 as pb


class Evaluator:
    """Runs one evaluation at a time, with one weights version. The episodes of an actor that leaves are reassigned."""

    def __init__(self, *, envs_per_actor: int) -> None:
        self._envs_per_actor = envs_per_actor
        self.assignments: dict[Peer, int] = {}
        """The number of episodes that each evaluating actor is running."""
        self._weights: pb.Weights | None = None
        self._unassigned_count = 0
        self._results: list[pb.EpisodeResult] = []

    @property
    def is_running(self) -> bool:
        return self._weights is not None

    def start(self, weights: pb.Weights, episode_count: int) -> None:
        self._weights, self._unassigned_count = weights, episode_count

    def remove_actor(self, peer: Peer) -> None:
        self._unassigned_count += self.assignments.pop(peer, 0)

    def dispatch_episodes(self, actors: Iterable[Peer], *, seed: int | None) -> None:
        """Assign the remaining episodes to `actors`. A `seed` fixes the episodes, so one actor then runs them all."""
        if not self._unassigned_count:
            return
        idle_actors = [peer for peer in actors if peer not in self.assignments]
        actor_count = max(1, len(idle_actors)) if seed is None else 1
        # Fewer episodes than an actor has envs would leave some of those idle.
        episodes_per_actor = max(self._envs_per_actor, -(-self._unassigned_count // actor_count))
        for peer in idle_actors:
            if count := min(episodes_per_actor, self._unassigned_count):
                self.assignments[peer] = count
                self._unassigned_count -= count
                command = pb.EvaluateCommand(episode_count=count, weights=self._weights, seed=seed)
                peer.send(pb.ActorCommand(evaluate=command))

    def handle_result(self, peer: Peer, result: pb.EvaluateResult) -> list[pb.EpisodeResult] | None:
        """Return all the evaluation's episodes if `result` holds the last of them."""
        if (expected := self.assignments.get(peer)) != len(result.results):
            raise ProtocolError(
                f"EvaluateResult has {len(result.results)} episodes; expected {expected or 'no result'}"
            )
        if not all(math.isfinite(episode.total_reward) for episode in result.results):
            raise FoxfleetError("the environment returned a reward of NaN or infinity in an evaluation")
        del self.assignments[peer]
        self._results += result.results
        if self._unassigned_count or self.assignments:
            return None
        results, self._results, self._weights = self._results, [], None
        return results
