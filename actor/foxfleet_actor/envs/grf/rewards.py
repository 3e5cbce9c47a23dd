"""The team rewards. An instance covers one episode, and is called once after each step."""

import math
from collections.abc import Callable
from typing import Protocol

from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.match import Match
from foxfleet_actor.envs.grf.task import RewardKind


class Reward(Protocol):
    def __call__(self, match: Match, *, score_change: int, done: bool) -> float:
        """`score_change` is 1 for a goal in this step, -1 for a goal against, and otherwise 0."""


class FoxReward:
    def __call__(self, match: Match, *, score_change: int, done: bool) -> float:
        if score_change > 0:
            return 100.0
        return -1.0 if done else 0.0


class ScoringReward:
    def __call__(self, match: Match, *, score_change: int, done: bool) -> float:
        return score_change


class CheckpointReward:
    """The mean over agents of gfootball's `scoring,checkpoints`.

    Each agent is rewarded once for carrying the ball within each of `RADII` of the goal. A goal awards the remainder.
    """

    RADII = tuple(0.99 - 0.8 / 9 * index for index in range(10))
    CHECKPOINT_REWARD = 0.1

    def __init__(self) -> None:
        self._checkpoint_counts: dict[int, int] = {}

    def __call__(self, match: Match, *, score_change: int, done: bool) -> float:
        agents = len(match.players)
        previous_total = sum(self._checkpoint_counts.values())
        if score_change > 0:
            self._checkpoint_counts = dict.fromkeys(range(agents), len(self.RADII))
        elif (carrier := match.find_ball_carrier()) is not None:
            distance = math.hypot(
                match.snapshot[snapshot.BALL_POSITION] - 1, match.snapshot[snapshot.BALL_POSITION + 1]
            )
            reached_count = sum(distance <= radius for radius in self.RADII)
            self._checkpoint_counts[carrier] = max(reached_count, self._checkpoint_counts.get(carrier, 0))
        return score_change + self.CHECKPOINT_REWARD * (sum(self._checkpoint_counts.values()) - previous_total) / agents


REWARD_FACTORIES: dict[RewardKind, Callable[[], Reward]] = {
    "fox": FoxReward,
    "scoring": ScoringReward,
    "checkpoints": CheckpointReward,
}
