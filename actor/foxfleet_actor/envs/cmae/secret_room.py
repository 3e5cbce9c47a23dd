"""Secret-Room: Pass with three small rooms on the right, of which only the top one is the goal."""

from collections.abc import Mapping
from typing import Any

from foxfleet_actor.envs.cmae.grid import GridSettings
from foxfleet_actor.envs.cmae.rooms import Area, FloorPlan, Rooms, Switch
from foxfleet_core.config.settings import validate_settings

PLAN = FloorPlan(
    size=25,
    starts=[(3, 3), (2, 2)],
    walls=[Area(12, 12, 0, 24), Area(12, 24, 8, 8), Area(12, 24, 16, 16)],
    doors=[Area(12, 12, 3, 5), Area(12, 12, 11, 13), Area(12, 12, 19, 21)],
    switches=[Switch((5, 20), [0, 1, 2]), Switch((20, 4), [0]), Switch((20, 12), [1]), Switch((20, 20), [2])],
    switch_radius=1.5,
    goal=Area(14, 24, 0, 9),  # As in the authors' code, this includes the first row of the middle room.
)


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> Rooms:
    return Rooms(num_envs, validate_settings(GridSettings, args, prefix="env_args."), PLAN)
