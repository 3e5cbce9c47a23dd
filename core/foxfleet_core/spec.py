"""The sizes of a task, which fix the shapes of its episodes and networks."""

import math
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from foxfleet_core.config.settings import Settings

StoredDtype = Literal["float32", "float16", "uint8"]

MAX_EPISODE_STEPS = 100_000
"""Also the `episode_limit` of an environment whose own limit is unknown."""


class EntityGroup(Settings):
    """`count` interchangeable entities of `size` features each, from index `start` of an observation.

    An entity whose features are all zero is absent: dead, or out of sight.
    """

    start: int = Field(ge=0)
    count: int = Field(ge=1)
    size: int = Field(ge=1)
    first_action: int | None = Field(default=None, ge=0)
    """If it is set, the action `first_action + k` targets entity k."""

    @property
    def columns(self) -> range:
        return range(self.start, self.start + self.count * self.size)

    @property
    def actions(self) -> range:
        return range(0) if self.first_action is None else range(self.first_action, self.first_action + self.count)


class EnvSpec(Settings):
    """Every agent has the same sizes: an environment pads observations with zeros and masks the unused actions."""

    agents: int = Field(ge=1, le=255)
    observation_size: int = Field(ge=1)
    state_size: int = Field(ge=1)
    actions: int = Field(ge=1, le=65_535)
    episode_limit: int = Field(ge=1, le=MAX_EPISODE_STEPS)
    """No episode has more steps. The environment itself ends it, as terminated or as truncated."""
    dtype: StoredDtype = "float32"
    """The dtype of observations and states, as the environment returns them and as replay stores them."""
    version: str = ""
    """The environment's version, where results depend on it. It is recorded in the run directory."""
    entities: tuple[EntityGroup, ...] = ()
    """The layout that `agent.encoder=entity` needs. The rest of an observation is the agent's own features."""
    image_shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    """(height, width, channels), for `agent.encoder=cnn`: an observation starts with an image, flattened row by row."""

    @property
    def image_size(self) -> int:
        return math.prod(self.image_shape or [0])

    @model_validator(mode="after")
    def _validate_image_shape(self) -> Self:
        if self.image_size > self.observation_size:
            raise ValueError(
                f"image_shape {self.image_shape} has {self.image_size} values, "
                f"but observation_size is {self.observation_size}"
            )
        return self

    @model_validator(mode="after")
    def _validate_entities(self) -> Self:
        for field, limit in (("columns", self.observation_size), ("actions", self.actions)):
            end = 0
            for indices in sorted(filter(None, (getattr(group, field) for group in self.entities)), key=lambda r: r[0]):
                if indices.start < end or indices.stop > limit:
                    raise ValueError(
                        f"entities: the {field} {indices.start} to {indices.stop - 1} overlap another group's, "
                        f"or are not all below {limit}"
                    )
                end = indices.stop
        return self

    def accepts(self, other: EnvSpec) -> bool:
        """Return whether a run with this spec can use an environment with the spec `other`."""
        if self.episode_limit == MAX_EPISODE_STEPS:
            other = other.model_copy(update={"episode_limit": MAX_EPISODE_STEPS})
        # A run that was made before its env declared a layout does not use one.
        unused_layouts = {key: getattr(self, key) for key in ("entities", "image_shape") if not getattr(self, key)}
        return other.model_copy(update=unused_layouts) == self
