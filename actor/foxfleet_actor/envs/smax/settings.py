"""SMAX's maps and `env_args`."""

from typing import Literal

from foxfleet_actor.envs.battle_reward import BattleSettings

MAPS = (
    "2m_vs_1z",
    "3m",
    "8m",
    "25m",
    "5m_vs_6m",
    "10m_vs_11m",
    "27m_vs_30m",
    "2s3z",
    "3s5z",
    "3s5z_vs_3s6z",
    "3s_vs_5z",
    "6h_vs_8z",
    "smacv2_5_units",
    "smacv2_10_units",
    "smacv2_20_units",
)


class SmaxSettings(BattleSettings):
    see_enemy_actions: bool = True
    """Whether an observation includes the visible enemies' previous actions."""
    walls_cause_death: bool = True
    """Whether a unit dies when it touches the edge of the map."""
    attack_mode: Literal["closest", "random"] = "closest"
    """How the scripted enemy selects a new target."""
    scale_state: bool = True
    """Scale the state's positions and cooldowns to [0, 1], as in observations. JaxMARL's range from -50 to 32."""
