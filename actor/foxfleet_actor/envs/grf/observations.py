"""A `BatchState` to observations [num_envs, agents, size] and states [num_envs, size]."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.batch_state import BatchState, Floats
from foxfleet_actor.envs.grf.entity_observations import EntityObserver
from foxfleet_actor.envs.grf.task import Task
from foxfleet_core.spec import EntityGroup, StoredDtype


class Observer(Protocol):
    dtype: StoredDtype = "float32"
    entities: tuple[EntityGroup, ...] = ()

    def __call__(self, state: BatchState) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the observations and the global states for `state`."""


def make_observer(task: Task) -> Observer:
    if task.observation == "entities":
        return EntityObserver(task)
    if task.observation == "fox":
        return FoxObserver(task.players, task.opponents_seen)
    return Simple115Observer(len(task.players))


class FoxObserver(Observer):
    """Each value is the difference of two snapshot entries (the second is the agent's x, its y or 0): two gathers."""

    def __init__(self, players: range, opponents_seen: int) -> None:
        opponent_positions = _list_xy_indices(snapshot.RIGHT_POSITIONS, range(opponents_seen))
        opponent_directions = _list_xy_indices(snapshot.RIGHT_DIRECTIONS, range(opponents_seen))
        ball = list(range(snapshot.BALL_POSITION, snapshot.BALL_DIRECTION + 3))
        self._state_indices = np.array(
            _list_xy_indices(snapshot.LEFT_POSITIONS, players)
            + _list_xy_indices(snapshot.LEFT_DIRECTIONS, players)
            + opponent_positions
            + opponent_directions
            + ball
        )
        values, origins = [], []
        for player in players:
            others = [other for other in players if other != player]
            own_position = _list_xy_indices(snapshot.LEFT_POSITIONS, [player])
            absolute = [snapshot.ZERO] * 2
            segments = [
                (own_position, absolute),
                (_list_xy_indices(snapshot.LEFT_POSITIONS, others), own_position),
                (_list_xy_indices(snapshot.LEFT_DIRECTIONS, [player, *others]), absolute),
                (opponent_positions, own_position),
                (opponent_directions, absolute),
                (ball[:2], own_position),
                (ball[2:], absolute),
            ]
            values.append([entry for entries, _ in segments for entry in entries])
            origins.append([entry for entries, origin in segments for entry in origin * (len(entries) // 2)])
        self._value_indices, self._origin_indices = np.array(values), np.array(origins)

    def __call__(self, state: BatchState) -> tuple[Floats, Floats]:
        snapshots = state.snapshots
        observations = snapshots.take(self._value_indices, axis=1) - snapshots.take(self._origin_indices, axis=1)
        return observations, snapshots.take(self._state_indices, axis=1)


class Simple115Observer(Observer):
    """gfootball's simple115v2. The state is the same without the 11 values that one-hot encode the agent's player."""

    def __init__(self, agents: int) -> None:
        self._agents = agents

    def __call__(self, state: BatchState) -> tuple[Floats, Floats]:
        snapshots = state.snapshots
        kinematics = snapshots[:, : snapshot.ZERO]
        owner = snapshots[:, snapshot.OWNING_TEAM, None] == np.arange(-1, 2)
        mode = snapshots[:, snapshot.GAME_MODE, None] == np.arange(7)
        global_state = np.concatenate([kinematics, owner, mode], axis=1)
        controlled = snapshots[:, snapshot.CONTROLLED_PLAYERS :][:, : self._agents, None] == np.arange(11)
        shared = np.repeat(global_state[:, None], self._agents, axis=1)
        return np.concatenate([shared[..., :-7], controlled, shared[..., -7:]], axis=2), global_state


def _list_xy_indices(block_offset: int, players: Iterable[int]) -> list[int]:
    return [block_offset + 2 * player + axis for player in players for axis in (0, 1)]
