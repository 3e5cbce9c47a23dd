"""What observations and action masks are computed from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.grf import snapshot

Floats = NDArray[np.float32]

METERS_PER_UNIT = np.array([54.4, 83.6], np.float32)
"""The engine's scales along x and y."""


@dataclass
class BatchState:
    """The state of every env as its agents see it: in a mirrored episode, y is negated and top is bottom."""

    snapshots: Floats
    """[num_envs, snapshot.SIZE]."""
    sticky_actions: NDArray[np.bool_]
    """[num_envs, agents, STICKY_ACTIONS]."""
    on_pitch: NDArray[np.bool_]
    """[num_envs, players], the left team first. False for a player who has been sent off."""
    step_counts: NDArray[np.int64]

    def get_agent_positions(self, players: range) -> Floats:
        """Return the positions of the left team's `players`, shape [num_envs, agents, 2]."""
        start = snapshot.LEFT_POSITIONS + 2 * players.start
        return self.snapshots[:, start : start + 2 * len(players)].reshape(-1, len(players), 2)

    def get_ball_position(self) -> Floats:
        """Return the ball's x and y, shape [num_envs, 1, 2]."""
        return self.snapshots[:, None, snapshot.BALL_POSITION : snapshot.BALL_POSITION + 2]
