"""Pass: each agent in turn holds the door open from a distant switch, so that both reach the right room."""

from collections.abc import Mapping
from typing import Any

from foxfleet_actor.envs.cmae.grid import GridSettings
from foxfleet_actor.envs.cmae.rooms import Area, FloorPlan, Rooms, Switch
from foxfleet_core.config.settings import validate_settings

PLAN = FloorPlan(
    size=30,
    starts=[(4, 4), (3, 3)],
    walls=[Area(15, 15, 0, 29)],
    doors=[Area(15, 15, 12, 18)],
    switches=[Switch((3, 24), [0]), Switch((24, 3), [0])],
    switch_radius=4.5,
    goal=Area(16, 29, 0, 29),
)


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> Rooms:
    return Rooms(num_envs, validate_settings(GridSettings, args, prefix="env_args."), PLAN)
