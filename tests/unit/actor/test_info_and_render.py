"""`Step.info` and `render` through the adapters."""

from contextlib import closing

import numpy as np
import pytest

from foxfleet_actor.envs import add_render_args, make_env
from foxfleet_actor.envs.info import extract_numbers, stack_numbers
from foxfleet_core.errors import FoxfleetError
from support.user_envs import BatchedCounterEnv, PymarlCounterEnv

PYMARL_ENV = "python:support.user_envs:PymarlCounterEnv"


class ModeArgumentEnv(PymarlCounterEnv):
    def render(self, mode="human"):
        return np.full((2, 5, 4), self.time, np.uint8) if mode == "rgb_array" else None


class RenderModeEnv(BatchedCounterEnv):
    def __init__(self, games, seed, render_mode=None, info=None):
        super().__init__(games, seed)
        self.render_mode, self.info = render_mode, info

    def step(self, actions):
        return super().step(actions)._replace(info=self.info)

    def render(self, env_index):
        return np.full((2, 5, 3), env_index, np.uint8) if self.render_mode == "rgb_array" else None


def run_steps(name, args, step_count):
    env = make_env(name, num_envs=2, seed=0, args=args)
    view, steps = env.reset(np.ones(2, bool)), []
    for _ in range(step_count):
        steps.append(env.step(view.available.argmax(-1)))
        view = steps[-1].view
    return env, steps


def test_numbers_are_averaged_over_agents_and_missing_ones_are_nan():
    first = {"kills": 1, "won": np.True_, "speed": np.array(0.5), "mask": np.ones(2), "name": "a", "loss": np.inf, 3: 1}
    numbers = extract_numbers([first, {"kills": np.float32(4)}, None])
    assert numbers == {"kills": 2.5, "won": 1, "speed": 0.5}
    arrays = stack_numbers({0: numbers, 2: {"kills": 7}}, 3)
    np.testing.assert_array_equal([arrays["kills"], arrays["won"]], [[2.5, np.nan, 7], [1, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("name", "args", "step_count"),
    [
        (PYMARL_ENV, {"last_info": {"kills": 3}}, 3),
        ("pettingzoo:support.user_envs", {"win_info": {"kills": 3}}, 4),
    ],
)
def test_last_step_has_info(name, args, step_count):
    _, steps = run_steps(name, args, step_count)
    assert {key: array.tolist() for key, array in steps[-1].info.items()} == {"kills": [3, 3]}
    assert steps[0].info is None


@pytest.mark.parametrize("info", [[1, 2], {"kills": 3}, {"kills": np.ones(3)}, {"kills": np.array(["a", "b"])}])
def test_invalid_batched_info_is_rejected(info):
    with pytest.raises(FoxfleetError, match=r"RenderModeEnv: info.* must be a .* of shape \(2,\)"):
        run_steps(f"python:{__name__}:RenderModeEnv", {"info": info}, 1)


@pytest.mark.parametrize("factory", ["ModeArgumentEnv", "RenderModeEnv"])
def test_python_env_renders(factory):
    name = f"python:{__name__}:{factory}"
    env, _ = run_steps(name, add_render_args(name, {}), 1)
    np.testing.assert_array_equal(env.render(1), np.ones((2, 5, 3), np.uint8), strict=True)


def test_gymnasium_env_receives_mode_through_its_wrappers(monkeypatch):
    foraging = pytest.importorskip("lbforaging.foraging").ForagingEnv
    images = {"rgb_array": np.ones((2, 5, 3), np.uint8)}
    monkeypatch.setattr(foraging, "render", lambda self, mode="human": images.get(mode))  # Its own needs a display.
    env, _ = run_steps("gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3", {}, 1)
    assert env.render(0).shape == (2, 5, 3)


def test_pettingzoo_env_renders():
    name = "pettingzoo:mpe2.simple_spread_v4"
    env, _ = run_steps(name, add_render_args(name, {"N": 2}), 1)
    with closing(env):
        assert env.render(0).shape == (700, 700, 3)
        assert (env.render(0) != env.render(1)).any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (PYMARL_ENV, "is not implemented"),
        ("pettingzoo:support.user_envs", "is not implemented"),
        (f"python:{__name__}:RenderModeEnv", "must return a uint8 RGB image .* not None"),
    ],
)
def test_missing_image_is_an_error(name, message):
    with pytest.raises(FoxfleetError, match=rf"{name}: render\(\) {message}"):
        run_steps(name, {}, 1)[0].render(0)
