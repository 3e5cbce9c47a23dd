"""Action masks that leave out the actions with no effect or no prospect, after ACE (Li et al., 2023) and MAT."""

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.actions import ACTIONS, DIRECTIONS, STICKY_ACTIONS
from foxfleet_actor.envs.grf.batch_state import METERS_PER_UNIT, BatchState

BALL_RANGE_METERS = 8.0
"""A header or a first-time shot is pressed before the ball arrives, and a dribbler's ball is free between touches."""
SHOT_MIN_X, SHOT_MAX_ABS_Y = 0.68, 0.27
"""The penalty area, and 1 to 2 meters around it."""


def compute_action_masks(state: BatchState, players: range) -> NDArray[np.bool_]:
    """Return the available actions of the left team's `players`, shape [num_envs, agents, ACTIONS]."""
    positions = state.get_agent_positions(players)
    to_ball = (state.get_ball_position() - positions) * METERS_PER_UNIT
    is_near_ball = np.hypot(to_ball[..., 0], to_ball[..., 1]) < BALL_RANGE_METERS
    owning_team, owning_player = (state.snapshots[:, i, None] for i in (snapshot.OWNING_TEAM, snapshot.OWNING_PLAYER))
    has_ball = (owning_team == snapshot.LEFT_TEAM) & (owning_player == np.array(players))
    can_kick = has_ball | (is_near_ball & (owning_team == snapshot.NO_TEAM))
    is_sprinting, is_dribbling = (state.sticky_actions[..., STICKY_ACTIONS.index(n)] for n in ("sprint", "dribble"))
    conditions = {
        "long_pass": can_kick,
        "high_pass": can_kick,
        "short_pass": can_kick,
        "shot": can_kick & (positions[..., 0] > SHOT_MIN_X) & (abs(positions[..., 1]) < SHOT_MAX_ABS_Y),
        "sliding": is_near_ball & (owning_team == snapshot.RIGHT_TEAM),
        "sprint": ~is_sprinting,
        "release_sprint": is_sprinting,
        "dribble": has_ball & ~is_dribbling,
        "release_dribble": is_dribbling,
        "release_direction": state.sticky_actions[..., : len(DIRECTIONS)].any(axis=-1),
    }
    available = np.ones((*can_kick.shape, len(ACTIONS)), np.bool_)
    for name, condition in conditions.items():
        available[..., ACTIONS.index(name)] = condition
    available[..., 1:] &= state.on_pitch[:, players, None]  # A player who has been sent off can only be idle.
    return available
