"""The `entities` observation: an agent's own features, then each teammate, then each opponent.

Positions are in half pitch lengths along both axes, and velocities in meters per step.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.batch_state import METERS_PER_UNIT, BatchState, Floats
from foxfleet_actor.envs.grf.task import Task
from foxfleet_core.spec import EntityGroup, StoredDtype

OWN_SIZE, ENTITY_SIZE = 39, 8
PROXIMITY_SCALE = 0.1
"""The distance at which `exp(-distance / PROXIMITY_SCALE)`, which singles out nearby players in a sum, is 1/e."""
_POSITION_SCALE = METERS_PER_UNIT / METERS_PER_UNIT[0]
_GOAL = np.array([1, 0], np.float32)


class EntityObserver:
    dtype: StoredDtype = "float16"

    def __init__(self, task: Task) -> None:
        self._task = task
        left_count, right_count = task.team_sizes[0], task.opponents_seen
        self._teams = np.repeat([snapshot.LEFT_TEAM, snapshot.RIGHT_TEAM], (left_count, right_count))
        self._numbers = np.r_[:left_count, :right_count]
        offsets = 2 * self._numbers[:, None] + (0, 1)
        is_left = self._teams[:, None] == snapshot.LEFT_TEAM
        self._position_indices = np.where(is_left, snapshot.LEFT_POSITIONS, snapshot.RIGHT_POSITIONS) + offsets
        self._velocity_indices = np.where(is_left, snapshot.LEFT_DIRECTIONS, snapshot.RIGHT_DIRECTIONS) + offsets
        self._agents = slice(task.players.start, task.players.stop)
        self._others = np.array([np.delete(np.arange(len(self._teams)), player) for player in task.players])
        groups = ((OWN_SIZE, left_count - 1), (OWN_SIZE + (left_count - 1) * ENTITY_SIZE, right_count))
        self.entities = tuple(EntityGroup(start=start, count=n, size=ENTITY_SIZE) for start, n in groups if n)

    def __call__(self, state: BatchState) -> tuple[NDArray[Any], NDArray[Any]]:
        snapshots, agents, num_envs = state.snapshots, self._agents, len(state.snapshots)
        owning_team = snapshots[:, snapshot.OWNING_TEAM, None]
        # For each player: x and y, a column for the proximity, velocity, distance to the goal, has the ball, is keeper.
        players = np.zeros((num_envs, len(self._teams), ENTITY_SIZE), np.float32)
        players[..., :2] = snapshots.take(self._position_indices, axis=1) * _POSITION_SCALE
        players[..., 3:5] = snapshots.take(self._velocity_indices, axis=1) * METERS_PER_UNIT
        players[..., 5] = _compute_lengths(_GOAL - players[..., :2])
        players[..., 6] = (owning_team == self._teams) & (snapshots[:, snapshot.OWNING_PLAYER, None] == self._numbers)
        players[..., 7] = self._numbers == 0
        shared = self._build_shared_features(state)

        own = players[:, agents]
        others = players.take(self._others, axis=1)
        for axis in (0, 1):  # numpy is slow over an innermost axis of length 2.
            others[..., axis] -= own[:, :, None, axis]
        others[..., 2] = np.exp(_compute_lengths(others) / -PROXIMITY_SCALE)
        to_ball = shared[:, None, :2] - own[..., :2]
        ball_distance = _compute_lengths(to_ball)[..., None]
        own[..., 2:3] = np.exp(ball_distance / -PROXIMITY_SCALE)
        if not state.on_pitch.all():
            others *= state.on_pitch[:, self._others, None]
            players *= state.on_pitch[:, : len(self._teams), None]
        parts = [
            own,
            to_ball,
            ball_distance,
            to_ball / np.maximum(ball_distance, 1e-6),
            state.sticky_actions,
            np.broadcast_to(shared[:, None], (*own.shape[:2], shared.shape[1])),
            others.reshape(*own.shape[:2], -1),
        ]
        observations = np.concatenate(parts, axis=2, dtype=self.dtype)
        observations[~state.on_pitch[:, agents]] = 0
        state_parts = [players[..., [0, 1, 3, 4, 6]], state.sticky_actions, shared]
        return observations, np.concatenate([part.reshape(num_envs, -1) for part in state_parts], 1, dtype=self.dtype)

    def _build_shared_features(self, state: BatchState) -> Floats:
        """Return the ball's position and velocity, its owning team, the set piece, the goal difference and the time."""
        snapshots = state.snapshots
        ball = snapshots[:, snapshot.BALL_POSITION : snapshot.BALL_DIRECTION + 3]
        parts = [
            ball * (*_POSITION_SCALE, 1, *METERS_PER_UNIT, 1),
            snapshots[:, snapshot.OWNING_TEAM, None] == (snapshot.LEFT_TEAM, snapshot.RIGHT_TEAM),
            snapshots[:, snapshot.GAME_MODE, None] == np.arange(1, 7),
            snapshots[:, snapshot.LEFT_GOALS, None] - snapshots[:, snapshot.RIGHT_GOALS, None],
            state.step_counts[:, None] / self._task.episode_limit,
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _compute_lengths(vectors: Floats) -> Floats:
    """Return the length of the first two values of `vectors` [..., size]."""
    lengths: Floats = np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
    return lengths
