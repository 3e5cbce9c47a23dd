"""The maps and `env_args` of SMAC and SMACv2."""

from typing import Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from foxfleet_actor.envs.battle_reward import BattleSettings, RewardKind

ClientPackage = Literal["smac", "smacv2"]
"""Also the name of the env family and of the installer. The two cannot be imported in one process."""
TITLES: dict[ClientPackage, str] = {"smac": "SMAC", "smacv2": "SMACv2"}

SMACV2_MAP = "32x32_flat"
MAPS = (
    "2m_vs_1z",
    "3m",
    "8m",
    "25m",
    "5m_vs_6m",
    "8m_vs_9m",
    "10m_vs_11m",
    "27m_vs_30m",
    "MMM",
    "MMM2",
    "2s3z",
    "3s5z",
    "3s5z_vs_3s6z",
    "3s_vs_3z",
    "3s_vs_4z",
    "3s_vs_5z",
    "1c3s5z",
    "2s_vs_1sc",
    "2c_vs_64zg",
    "6h_vs_8z",
    "corridor",
    "so_many_baneling",
    "bane_vs_bane",
)


class SmacSettings(BattleSettings):
    step_timeout: float = Field(default=30, gt=0, le=86_400)
    """Seconds after which a game that has not responded counts as crashed."""
    launch_timeout: float = Field(default=180, gt=0, le=86_400)
    """The timeout in seconds for launching the game."""
    separate_heal_actions: bool = False
    """Give medivacs an action for each ally, in place of the attack actions, so that there is an entity layout."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments of `StarCraft2Env`, such as `step_mul`. Its reward options shape only the dense reward."""

    @field_validator("options")
    @classmethod
    def _validate_options(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in ("map_name", "seed"):
            if key in options:
                raise ValueError(f"foxfleet sets {key} itself")
        if "game_version" in options:
            raise ValueError("choose the game's version with SC2PATH, so that the run records the right one")
        if "difficulty" in options:  # SMAC expects "7", which YAML reads as a number.
            return {**options, "difficulty": str(options["difficulty"])}
        return options


class Smacv2Settings(SmacSettings):
    reward: RewardKind = "dense"
    separate_heal_actions: bool = True
    observe_all_in_sight: bool = False
    """Avoid SMACv2's defect by which an enemy that is not yet sighted also hides every enemy of a lower index."""

    @model_validator(mode="after")
    def _validate_visibility(self) -> Self:
        if self.observe_all_in_sight and self.options.get("prob_obs_enemy", 1) != 1:
            raise ValueError("env_args.observe_all_in_sight contradicts an env_args.options.prob_obs_enemy below 1")
        return self
