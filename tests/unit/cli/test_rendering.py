"""`foxfleet watch`: scene adapters, overlays and output formats."""

import io
import os
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import foxfleet
from foxfleet import FoxfleetError
from foxfleet.api.trained_model import TrainedModel
from foxfleet.cli import app
from foxfleet.rendering.football import FootballAdapter
from foxfleet.rendering.recording import compute_attention, compute_partners
from foxfleet.rendering.watching import render_episode
from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import WON
from foxfleet_actor.envs.grf.match import ACTIONS
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.networks.stored_state import export_state
from foxfleet_learner.mixers import build_mixer
from support.factories import randomize_weights
from support.football import needs_engine
from support.starcraft import install_fake

PREDATOR_PREY = {"env": "predator-prey", "env_args": {"size": 5, "predators": 4, "prey": 2, "episode_limit": 12}}
needs_smax = pytest.mark.skipif(not find_spec("jaxmarl") and not os.environ.get("CI"), reason="needs the smax extra")


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def make_random_model(config):
    """Return a model with random weights, which selects more varied actions than a briefly model one."""
    with closing(make_env(config.env, num_envs=1, seed=0, args=config.env_args)) as env:
        spec = env.spec
    agent, mixer = randomize_weights(build_agent(spec, config)), randomize_weights(build_mixer(spec, config))
    return TrainedModel(config, spec, 0, export_state(agent, "agent.") | export_state(mixer, "mixer."))


@pytest.mark.slow
def test_watch_writes_frames_of_evaluated_episode(tmp_path):
    run, out = foxfleet.train(env="switch4", steps=1000, out=tmp_path / "run"), tmp_path / "episode.pdf"
    assert f"return {run.summary['eval_return']:.2f}" in run_command("watch", run.path, "--out", out)
    assert out.read_bytes().startswith(b"%PDF")
    with pytest.raises(FoxfleetError, match=r"must end in \.gif"):
        run_command("watch", run.path, "--out", tmp_path / "episode.mp4")


def test_video_shows_state_positions_partners_and_attention():
    model = make_random_model(resolve_config(PREDATOR_PREY, {"mixer": "qscan", "env_args": {"episode_limit": 4}}))
    content, episode = render_episode(model, ".gif")
    for scene, state in zip(episode.scenes, episode.states, strict=True):
        for positions, plane in zip((scene.agents, scene.entities), state.reshape(2, 5, 5), strict=True):
            assert {(y, x) for x, y in positions if not np.isnan(x)} == set(zip(*plane.nonzero(), strict=True))
    observations = episode.observations[0].astype(float)
    assert compute_partners(episode, model)[0, 0, 0] == np.linalg.norm(observations - observations[0], axis=1).argmax()
    np.testing.assert_allclose(compute_attention(episode, model).sum(axis=-1), np.ones((4, 4)), rtol=1e-5)
    assert (
        compute_attention(episode, replace(model, config=model.config.model_copy(update={"algorithm": "iql"}))) is None
    )
    video = Image.open(io.BytesIO(content))
    assert video.n_frames > 4
    video_without_partners = Image.open(io.BytesIO(render_episode(model, ".gif", show_partners=False)[0]))
    assert video_without_partners.tobytes() != video.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [pytest.param("grf:academy_3_vs_1_with_keeper", marks=needs_engine), pytest.param("smax:3m", marks=needs_smax)],
)
def test_initial_scene_matches_scenario_positions(env):
    model = make_random_model(resolve_config({"env": env}))
    content, episode = render_episode(model, ".svg", frame_count=2)
    assert f"step {len(episode.actions)}, ".encode() in content
    agents, entities, _ = episode.scenes[0]
    if env.startswith("grf"):  # Three attackers, their own keeper, a keeper, a defender and the ball.
        np.testing.assert_allclose(np.abs(agents), [[32.6, 0], [38, 16.7], [38, 16.7]], atol=1.5)
        np.testing.assert_allclose(entities[:, 0], [-54.4, 54.4, 40.8, 33.7], atol=1.5)
    else:
        np.testing.assert_allclose([agents, entities], [[[8, 16]] * 3, [[24, 16]] * 3], atol=2.1)


@pytest.mark.slow
@needs_engine
def test_final_scene_of_goal_shows_ball_before_restart():
    with closing(make_env("grf:academy_empty_goal_close", num_envs=1, seed=0, args={})) as env:
        view = env.reset(np.ones(1, bool))
        adapter = FootballAdapter(env, {}, view)
        adapter.capture_scene(view)
        while True:
            step = env.step(np.array([[ACTIONS.index("right")]]))
            ball = adapter.capture_scene(step.view).entities[-1]
            if step.terminated[0]:
                break
    assert step.outcome[0] == WON and 54 < ball[0] < 58 and abs(ball[1]) < 3.7


def test_smac_output_is_starcraft_replay_file(tmp_path, monkeypatch):
    install_fake("fake-client", tmp_path, monkeypatch)
    content, episode = render_episode(make_random_model(resolve_config({"env": "smac:3m"})), ".SC2Replay")
    assert content == f"a replay of {len(episode.actions)} steps".encode()


def test_watch_reports_missing_renderer_and_unreached_outcome():
    with pytest.raises(FoxfleetError, match="matrix has no renderer"):
        render_episode(make_random_model(resolve_config({"env": "matrix"})), ".gif")
    too_short = make_random_model(resolve_config({"env": "switch4", "env_args": {"episode_limit": 2}}))
    with pytest.raises(FoxfleetError, match="none of 100 episodes was won"):
        render_episode(too_short, ".gif", outcome="won")
