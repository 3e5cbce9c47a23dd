"""`foxfleet watch` with an env's own `render`."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from foxfleet.rendering import env_images
from foxfleet.rendering.watching import render_episode
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.trust import UntrustedCodeError
from support.checkpoints import write_random_checkpoint
from support.documentation import run_documented_commands
from support.factories import make_spec
from support.trained_models import build_random_model


class Stopwatch:
    """A PyMARL-style env that is won at step `limit`. Its 2x4 image has the step count in the red channel."""

    def __init__(self, limit=6, render_mode=None):
        self.limit, self.render_mode = limit, render_mode

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 2, "obs_shape": 1, "state_shape": 1, "episode_limit": self.limit + 1}

    def reset(self):
        self.step_count = 0

    def step(self, actions):
        self.step_count += 1
        return 0.5, self.step_count == self.limit, {"battle_won": self.step_count == self.limit}

    def get_obs(self):
        return [[self.step_count]] * 2

    def get_state(self):
        return [self.step_count]

    def get_avail_actions(self):
        return [[1, 1]] * 2

    def render(self):
        return np.full((2, 4, 3), [self.step_count, 0, 200], np.uint8) if self.render_mode == "rgb_array" else None

    def close(self):
        pass


class WithoutRender(Stopwatch):
    render = None


class WithoutDisplay(Stopwatch):
    def render(self):
        raise type("NoSuchDisplayException", (Exception,), {})


def build_model(name, **env_args):
    model = build_random_model(resolve_config({"env": f"python:{__name__}:{name}", "env_args": env_args}))
    return replace(model, trust_code=True)


def read_red_values(content):
    video, values = Image.open(io.BytesIO(content)), []
    for index in range(video.n_frames):
        video.seek(index)
        values.append(video.convert("RGB").getpixel((100, 100))[0])
    return values


def test_documented_commands_show_every_step_of_env_render(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = write_random_checkpoint(tmp_path / "run.safetensors", {"env": f"python:{__name__}:Stopwatch"})
    outputs = run_documented_commands("trained-runs.md", "Rendering", RUN=run)
    assert outputs == [f"Wrote episode.{suffix}: 6 steps, return 3.00, won.\n" for suffix in ("gif", "pdf")]
    assert read_red_values((tmp_path / "episode.gif").read_bytes()) == list(range(7))
    assert (tmp_path / "episode.pdf").read_bytes().startswith(b"%PDF")


def test_long_episode_keeps_evenly_spaced_images_and_last_one(monkeypatch):
    monkeypatch.setattr(env_images, "MAX_IMAGE_COUNT", 4)
    content, episode = render_episode(build_model("Stopwatch", limit=21), ".gif")
    assert read_red_values(content) == list(episode.images) == [0, 8, 16, 21]


def test_pettingzoo_env_is_created_with_render_mode():
    pytest.importorskip("mpe2")
    config = resolve_config({"env": "pettingzoo:mpe2.simple_spread_v4", "env_args": {"max_cycles": 2}})
    content, episode = render_episode(replace(build_random_model(config), trust_code=True), ".svg", frame_count=2)
    assert len(episode.images) == 3 and np.ptp(episode.images[0]) > 100
    assert f"step 2, return {episode.rewards.sum():.1f} -->".encode() in content


def test_missing_render_is_reported_and_untrusted_env_is_not_imported():
    with pytest.raises(FoxfleetError, match=r"WithoutRender: render\(\) is not implemented"):
        render_episode(build_model("WithoutRender"), ".gif")
    with pytest.raises(FoxfleetError, match="needs a display"):
        render_episode(build_model("WithoutDisplay"), ".gif")
    with pytest.raises(UntrustedCodeError):
        render_episode(build_random_model(resolve_config({"env": "python:missing:Env"}), make_spec()), ".gif")
