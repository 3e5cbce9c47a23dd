"""One PettingZoo agent's spaces, and their conversion to flat arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from foxfleet_actor.envs.checker import EnvContractError, to_flat_array, to_uint8_array
from foxfleet_actor.envs.pettingzoo.images import find_image, fits_uint8

MASK_KEY = "action_mask"


class AgentSpaces:
    def __init__(self, env: Any, key: Any, *, detect_images: bool) -> None:
        self.key = key
        self.name = str(key)
        action_space = env.action_space(key)
        if not isinstance(action_space, spaces.Discrete):
            kind = "continuous, " if isinstance(action_space, spaces.Box) else ""
            remedy = "foxfleet requires Discrete. If the environment has a discrete mode, select it in env_args"
            raise EnvContractError("action space", f"is {kind}{action_space}; {remedy}", self.name)
        self.action_count = int(action_space.n)
        self.action_offset = int(action_space.start)

        self._space = env.observation_space(key)
        if isinstance(self._space, spaces.Dict):
            self._space = spaces.Dict(
                [(field, subspace) for field, subspace in self._space.items() if field != MASK_KEY]
            )
        try:
            self.observation_size = int(spaces.flatdim(self._space))
        except ValueError, NotImplementedError:
            raise EnvContractError("observation space", f"has no fixed size: {self._space}", self.name) from None
        self.image = find_image(self._space) if detect_images else None
        self.is_uint8_image = self.image is not None and fits_uint8(self._space)

    def flatten_observation(self, value: Any) -> NDArray[Any]:
        if not isinstance(self._space, spaces.Dict) and isinstance(value, Mapping) and MASK_KEY in value:
            value = value.get("observation")  # Some environments declare only this entry's space.
        array = self._flatten(self._space, value, "observation")
        return array if self.image is None or self.image.order is None else array.take(self.image.order)

    def get_action_mask(self, observation: Any, info: Mapping[str, Any]) -> NDArray[np.bool_] | bool:
        mask = observation.get(MASK_KEY) if isinstance(observation, Mapping) else None
        mask = info.get(MASK_KEY) if mask is None else mask
        return True if mask is None else to_flat_array(mask, MASK_KEY, self.name, shape=(self.action_count,)) > 0

    def _flatten(self, space: Any, value: Any, field: str) -> NDArray[Any]:
        """Flatten `value` like Gymnasium's `flatten`, but name `field` in the error if it is not in `space`."""
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            convert = to_uint8_array if self.is_uint8_image else to_flat_array
            array = convert(value, field, self.name, shape=space.shape)
            if len(space.shape) > 1 and np.shape(value) != space.shape:
                raise EnvContractError(field, f"has shape {np.shape(value)}, expected {space.shape}", self.name)
            return array
        if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
            parts = [self._flatten(subspace, value.get(key), f"{field}[{key!r}]") for key, subspace in space.items()]
        elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list) and len(value) == len(space):
            parts = [self._flatten(subspace, value[index], f"{field}[{index}]") for index, subspace in enumerate(space)]
        elif space.contains(value):
            parts = [np.asarray(spaces.flatten(space, value), np.float32)]
        else:
            raise EnvContractError(field, f"is {value!r:.80}, which is not in {space}", self.name)
        return np.concatenate(parts)
