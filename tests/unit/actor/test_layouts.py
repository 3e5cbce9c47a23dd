"""Entity layouts and images through the adapters for users' environments."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.conformance import check_conformance
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.spec import EntityGroup
from support.user_envs import PymarlCounterEnv

CONSTANT_ENV, PYMARL_ENV = f"pettingzoo:{__name__}:ConstantEnv", f"python:{__name__}:LayoutEnv"


class ConstantEnv(ParallelEnv):
    """One step of one agent, whose actions 1 and 2 are available."""

    possible_agents = agents = ("solo",)

    def __init__(self, space, observation, attributes=None):
        self.space, self.observation = space, observation
        vars(self).update(attributes or {})

    def observation_space(self, agent):
        return self.space

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        return {"solo": self.observation}, {"solo": {"action_mask": [0, 1, 1, 0]}}

    def step(self, actions):
        return {"solo": self.observation}, {"solo": 0}, {"solo": True}, {"solo": False}, {}


class LayoutEnv(PymarlCounterEnv):
    def __init__(self, layout):
        super().__init__()
        self.layout = layout

    def get_env_info(self):
        return super().get_env_info() | self.layout


def observe_once(space, observation, **args):
    args = {"space": space, "observation": observation, "detect_images": True} | args
    env = make_env(CONSTANT_ENV, num_envs=1, seed=0, args=args)
    return env.spec, env.reset(np.ones(1, bool)).observations[0, 0]


def make_image(shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype), np.random.default_rng(0).integers(256, size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "expected_shape"),
    [
        ((8, 6, 3), "uint8", (8, 6, 3)),
        ((3, 8, 6), "uint8", (8, 6, 3)),
        ((6, 8), "uint8", (6, 8, 1)),
        ((5, 5, 9), "float32", (5, 5, 9)),
        ((9, 5, 5), "float32", (5, 5, 9)),
        ((6, 8), "float32", None),
    ],
)
def test_image_is_detected_and_flattened_with_channels_last(shape, dtype, expected_shape):
    space, image = make_image(shape, dtype)
    spec, observation = observe_once(space, image)
    assert (spec.image_shape, spec.dtype) == (expected_shape, dtype)
    is_transposed = len(shape) == 3 and shape != expected_shape
    np.testing.assert_array_equal(observation, (np.moveaxis(image, 0, 2) if is_transposed else image).ravel())
    spec, observation = observe_once(space, image, detect_images=False)
    assert (spec.image_shape, spec.dtype, observation.tolist()) == (None, "float32", image.ravel().tolist())


@pytest.mark.parametrize(
    ("other_space", "value", "features", "dtype"),
    [(spaces.Discrete(2), 1, [0, 1], "uint8"), (spaces.Box(-1, 1, (1,)), [-0.5], [-0.5], "float32")],
)
def test_image_precedes_other_features(other_space, value, features, dtype):
    space, image = make_image((4, 4, 3))
    spec, observation = observe_once(spaces.Dict(heading=other_space, image=space), {"heading": value, "image": image})
    assert (spec.dtype, observation.tolist()) == (dtype, [*image.ravel(), *features])


def test_float_state_keeps_float32():
    assert observe_once(*make_image((4, 4, 3)), attributes={"state": lambda: [0.5]})[0].dtype == "float32"


@pytest.mark.parametrize("value", [0.5, -1, 256, np.nan])
def test_value_that_is_not_uint8_is_rejected(value):
    with pytest.raises(
        FoxfleetError, match=f"observation of agent solo is declared as uint8, but has the value {value}"
    ):
        observe_once(make_image((4, 4, 3))[0], np.full((4, 4, 3), value))


@pytest.mark.parametrize(
    ("group", "expected_warnings"),
    [
        ({"start": 0, "count": 2, "size": 2, "first_action": 1}, []),
        ({"start": 2, "count": 2, "size": 2, "first_action": 1}, ["50.0% of the available actions"]),
        ({"start": 4, "count": 1, "size": 2, "first_action": 3}, ["the group at 4 was always zeros", "no action"]),
    ],
)
def test_conformance_warns_of_mismatched_layout(group, expected_warnings):
    args = {
        "space": spaces.Box(0, 9, (6,)),
        "observation": [1, 0, 0, 2, 0, 0],
        "attributes": {"entity_groups": [group]},
    }
    (statistics,) = check_conformance(CONSTANT_ENV, args).entities
    assert statistics.group == EntityGroup(**group)
    for warning, expected in zip(statistics.list_warnings(), expected_warnings, strict=True):
        assert warning.startswith(expected)


def test_pymarl_env_declares_layouts():
    group = EntityGroup(start=0, count=2, size=1, first_action=1)
    layout = {"entity_groups": [group], "image_shape": [1, 2, 1]}
    spec = make_env(PYMARL_ENV, num_envs=1, seed=0, args={"layout": layout}).spec
    assert (spec.entities, spec.image_shape) == ((group,), (1, 2, 1))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"entity_groups": [{"start": 1, "count": 2, "size": 1}]}, "the columns 1 to 2 .* below 2"),
        ({"entity_groups": [{"start": 0, "count": 2, "size": 1, "first_action": 2}]}, "the actions 2 to 3"),
        ({"entity_groups": [{"start": 0, "count": 2}]}, r"get_env_info\(\): entities.0.size"),
        ({"image_shape": [3, 3, 1]}, "has 9 values, but observation_size is 2"),
    ],
)
def test_invalid_layout_is_rejected(layout, message):
    with pytest.raises(FoxfleetError, match=message):
        make_env(PYMARL_ENV, num_envs=1, seed=0, args={"layout": layout})
