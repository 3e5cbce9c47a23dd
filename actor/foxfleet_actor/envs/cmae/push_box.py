"""Push-Box: a box moves only when both agents push the same side. Success is the box touching a wall."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.cmae.grid import GridSettings, TwoAgentGrid, compute_destinations, list_points
from foxfleet_core.config.settings import validate_settings

SIZE, BOX_RADIUS = 15, 1


class PushBox(TwoAgentGrid):
    """The layout is the cell of the box's center."""

    def __init__(self, num_envs: int, settings: GridSettings) -> None:
        points = list_points(SIZE)
        in_box = (abs(points[:, None] - points) <= BOX_RADIUS).all(axis=-1)
        self._neighbors = compute_destinations(SIZE)
        self._is_push = in_box[:, self._neighbors]
        """[layouts, cells, moves]."""
        self._touches_wall = ((points <= BOX_RADIUS) | (points >= SIZE - 1 - BOX_RADIUS)).any(axis=1)
        super().__init__(
            num_envs,
            settings,
            size=SIZE,
            starts=[(11, 11), (9, 9)],
            initial_layout=7 * SIZE + 7,
            blocked=in_box,
            layout_features=points / (SIZE - 1),
        )

    def _apply_actions(self, actions: NDArray[np.int64]) -> NDArray[np.bool_]:
        pushes = self._is_push[self.layouts[:, None], self.cells, actions]
        box_moves = pushes[:, 0] & pushes[:, 1] & (actions[:, 0] == actions[:, 1])
        self.layouts = np.where(box_moves, self._neighbors[self.layouts, actions[:, 0]], self.layouts)
        self._move_agents(actions)  # After the box, so that the agents follow it.
        won: NDArray[np.bool_] = self._touches_wall[self.layouts]
        return won


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> PushBox:
    return PushBox(num_envs, validate_settings(GridSettings, args, prefix="env_args."))
