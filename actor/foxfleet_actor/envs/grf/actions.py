"""The 19 actions of gfootball's default set, and the sticky state that they leave in a controller."""

import numpy as np
from numpy.typing import NDArray

ACTIONS = (
    "idle", "left", "top_left", "top", "top_right", "right", "bottom_right", "bottom", "bottom_left",
    "long_pass", "high_pass", "short_pass", "shot",
    "sprint", "release_direction", "release_sprint", "sliding", "dribble", "release_dribble",
)  # fmt: skip
DIRECTIONS = ACTIONS[1:9]
STICKY_ACTIONS = (*DIRECTIONS, "sprint", "dribble")
"""Each stays in effect until it is released or, for a direction, replaced."""


def _mirror_name(name: str) -> str:
    return name.replace("top", "bottom") if "top" in name else name.replace("bottom", "top")


def _is_cleared(sticky_action: str, action: str) -> bool:
    if sticky_action in DIRECTIONS:
        return action in (*DIRECTIONS, "release_direction")
    return action == f"release_{sticky_action}"


MIRRORED_ACTIONS = np.array([ACTIONS.index(_mirror_name(name)) for name in ACTIONS])
"""Each action's counterpart when y is negated. The mapping is its own inverse."""
_SETS = np.array([[sticky == action for sticky in STICKY_ACTIONS] for action in ACTIONS])
_KEEPS = np.array([[not _is_cleared(sticky, action) for sticky in STICKY_ACTIONS] for action in ACTIONS])


def update_sticky_actions(sticky: NDArray[np.bool_], actions: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return `sticky` [..., STICKY_ACTIONS] after `actions` [...]. The engine would need ten calls for each agent."""
    return sticky & _KEEPS[actions] | _SETS[actions]
