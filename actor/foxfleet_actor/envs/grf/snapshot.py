"""The layout of the float32 values that the engine's `snapshot()` returns (see edits.py).

The first 94 are those of simple115v2: x and y for 11 players in each of four blocks, -1 where a team has fewer.
"""

LEFT_POSITIONS, LEFT_DIRECTIONS, RIGHT_POSITIONS, RIGHT_DIRECTIONS = 0, 22, 44, 66
BALL_POSITION, BALL_DIRECTION = 88, 91
ZERO = 94
"""Always 0, so that an absolute value can be gathered as a difference, like a relative one."""
STATUS = 95
OWNING_TEAM, OWNING_PLAYER, GAME_MODE, LEFT_GOALS, RIGHT_GOALS, IN_PLAY = range(STATUS, STATUS + 6)
CONTROLLED_PLAYERS = 101
"""For each of 11 controllers, the left player that it controls, or -1."""
SIZE = 112

NO_TEAM, LEFT_TEAM, RIGHT_TEAM = -1, 0, 1
NORMAL_PLAY = 0
"""The game mode outside set pieces."""


def list_y_indices(left_count: int, right_count: int) -> list[int]:
    """Return the index of every y value for teams of `left_count` and `right_count` players, and the ball."""
    counts = {LEFT_POSITIONS: left_count, LEFT_DIRECTIONS: left_count, BALL_POSITION: 1, BALL_DIRECTION: 1}
    counts |= {RIGHT_POSITIONS: right_count, RIGHT_DIRECTIONS: right_count}
    return [offset + 2 * index + 1 for offset, count in counts.items() for index in range(count)]
