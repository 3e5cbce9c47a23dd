"""The settings under `env_args`, and their resolution against a scenario."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from pydantic import Field

from foxfleet_actor.envs.grf.scenario import Scenario
from foxfleet_core.config.settings import Settings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.spec import MAX_EPISODE_STEPS

ObservationKind = Literal["fox", "simple115v2", "entities"]
RewardKind = Literal["fox", "scoring", "checkpoints"]


class FootballSettings(Settings):
    """A setting left at None takes FoX's value on FoX's three scenarios, and follows the scenario on the others."""

    agents: int | None = Field(default=None, ge=1, le=11)
    """The number of left-team players, counted from the last, that are agents. Default: the outfield players."""
    observation: ObservationKind = "fox"
    action_masks: bool = False
    """Whether to mask the actions that have no effect or no prospect, such as a pass without the ball."""
    mirror: bool = False
    """Whether a random half of the episodes is presented with y negated, in observations, states and actions."""
    reward: RewardKind | None = None
    """Default: `fox` if a goal ends the episode, and otherwise `scoring`."""
    opponents_seen: int | None = Field(default=None, ge=0, le=11)
    """The number of opponents, counted from the first, in the `fox` or `entities` observation. Default: all."""
    episode_limit: int | None = Field(default=None, ge=1, le=MAX_EPISODE_STEPS)
    """The step count at which an episode terminates. Default: the scenario's duration."""
    end_in_own_half: bool | None = None
    """Whether an episode ends when the ball enters the agents' own half. Default: false."""


FOX_TASKS = {
    "academy_3_vs_1_with_keeper": FootballSettings(agents=3, episode_limit=150, end_in_own_half=True),
    "academy_counterattack_hard": FootballSettings(agents=4, opponents_seen=3, episode_limit=150, end_in_own_half=True),
    "academy_corner": FootballSettings(agents=10, episode_limit=150, end_in_own_half=True),
}


@dataclass(frozen=True)
class Task:
    players: range
    """The agents' indices in the left team."""
    team_sizes: tuple[int, int]
    observation: ObservationKind
    action_masks: bool
    mirror: bool
    reward: RewardKind
    opponents_seen: int
    episode_limit: int
    end_in_own_half: bool


def resolve_task(scenario: Scenario, settings: FootballSettings) -> Task:
    defaults = FOX_TASKS.get(scenario.name, FootballSettings())
    merged = defaults.model_copy(update=settings.model_dump(exclude_none=True))
    left_count, right_count = scenario.team_sizes
    max_agents = len(list(takewhile(bool, reversed(scenario.controllable))))
    agents = merged.agents or max(1, min(max_agents, left_count - 1))
    opponents_seen = (merged if merged.observation == "fox" else settings).opponents_seen
    opponents_seen = right_count if opponents_seen is None else opponents_seen
    if agents > left_count:
        raise FoxfleetError(f"env_args.agents: {scenario.name} has {left_count} left players, not {agents}")
    if agents > max_agents:
        raise FoxfleetError(
            f"env_args.agents: the agents are the last {agents} left players, "
            f"but in {scenario.name} only the last {max_agents} are controllable"
        )
    if opponents_seen > right_count:
        raise FoxfleetError(
            f"env_args.opponents_seen: {scenario.name} has {right_count} opponents, not {opponents_seen}"
        )
    if merged.end_in_own_half and scenario.ball_start_x <= 0:
        raise FoxfleetError(
            f"env_args.end_in_own_half: the ball starts in the agents' half in {scenario.name}, "
            "so every episode would end at its first step"
        )
    max_steps = min(scenario.duration + 1, MAX_EPISODE_STEPS)  # The engine counts steps from 0.
    return Task(
        players=range(left_count - agents, left_count),
        team_sizes=scenario.team_sizes,
        observation=merged.observation,
        action_masks=merged.action_masks,
        mirror=merged.mirror,
        reward=merged.reward or ("fox" if scenario.ends_on_goal else "scoring"),
        opponents_seen=opponents_seen,
        episode_limit=min(merged.episode_limit or max_steps, max_steps),
        end_in_own_half=bool(merged.end_in_own_half),
    )
