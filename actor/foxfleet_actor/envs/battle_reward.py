"""The rewards that SMAC and SMAX share, under the same names."""

from typing import Any, Literal

from foxfleet_core.config.settings import Settings

RewardKind = Literal["sparse", "dense", "win-only"]

ENEMY_DEATH = 10.0
ALLY_DEATH = -5.0
VICTORY = 200.0
MAX_DENSE_RETURN = 20.0
"""SMAC scales its rewards so that the dense return of a victory has this value."""


class BattleSettings(Settings):
    reward: RewardKind = "sparse"
    """`sparse` rewards deaths and victory, as in FoX. `dense` is the simulator's reward. `win-only` is 1 on victory."""

    def compute_team_reward(
        self, *, dense: Any, enemies_killed: Any, allies_lost: Any, won: Any, enemies: int, enemy_hit_points: Any
    ) -> Any:
        """Return one step's team reward. The arguments are scalars or arrays of shape [num_envs].

        `enemy_hit_points` is the health and shields of the whole enemy team at the start of the episode.
        """
        if self.reward == "dense":
            return dense
        if self.reward == "win-only":
            return 1.0 * won
        max_points = enemy_hit_points + ENEMY_DEATH * enemies + VICTORY
        points = ENEMY_DEATH * enemies_killed + ALLY_DEATH * allies_lost + VICTORY * won
        return points * MAX_DENSE_RETURN / max_points
