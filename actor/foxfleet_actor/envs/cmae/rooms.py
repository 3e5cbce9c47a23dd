"""Rooms whose doors are open only while an agent is near a switch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.cmae.grid import GridSettings, Point, TwoAgentGrid, list_points


class Area(NamedTuple):
    """A rectangle of cells. The bounds are inclusive."""

    left: int
    right: int
    top: int
    bottom: int

    def compute_mask(self, size: int) -> NDArray[np.bool_]:
        """Return whether each cell of a grid of `size` by `size` is in the area."""
        points = list_points(size)
        return np.asarray(((points >= (self.left, self.top)) & (points <= (self.right, self.bottom))).all(axis=1))


class Switch(NamedTuple):
    center: Point
    doors: Sequence[int]
    """The indices of the doors that it opens."""


@dataclass(frozen=True, kw_only=True)
class FloorPlan:
    size: int
    starts: Sequence[Point]
    walls: Sequence[Area]
    doors: Sequence[Area]
    switches: Sequence[Switch]
    """Only the first occupied switch opens its doors."""
    switch_radius: float
    goal: Area
    """Success is both agents in this area."""


class Rooms(TwoAgentGrid):
    """The layout is the index of the first occupied switch, or `len(plan.switches)` if none is occupied."""

    def __init__(self, num_envs: int, settings: GridSettings, plan: FloorPlan) -> None:
        self.plan, size, no_switch = plan, plan.size, len(plan.switches)
        self.open_doors = np.zeros((no_switch + 1, len(plan.doors)), bool)
        """[layouts, doors]."""
        self.switch_by_cell = np.full(size * size, no_switch)
        for index, switch in enumerate(plan.switches):
            self.open_doors[index, switch.doors] = True
            distances = np.linalg.norm(list_points(size) - switch.center, axis=1)
            self.switch_by_cell[distances <= plan.switch_radius] = index
        walls = np.any([wall.compute_mask(size) for wall in plan.walls], axis=0)
        open_cells = self.open_doors @ np.array([door.compute_mask(size) for door in plan.doors])
        self._is_goal = plan.goal.compute_mask(size)
        super().__init__(
            num_envs,
            settings,
            size=size,
            starts=plan.starts,
            initial_layout=no_switch,
            blocked=walls & ~open_cells,
            layout_features=self.open_doors.astype(np.float32),
        )

    def _apply_actions(self, actions: NDArray[np.int64]) -> NDArray[np.bool_]:
        self._move_agents(actions)
        switches, at_goal = self.switch_by_cell[self.cells], self._is_goal[self.cells]
        self.layouts = np.minimum(switches[:, 0], switches[:, 1])
        return at_goal[:, 0] & at_goal[:, 1]
