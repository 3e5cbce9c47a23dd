"""Rendering of a checkpoint's episode as a video, a row of frames or the simulator's own replay file."""

from typing import Protocol, cast

from foxfleet.api.trained_model import TrainedModel
from foxfleet.rendering.env_images import encode_images_as_gif, encode_images_as_row
from foxfleet.rendering.frame_renderer import FrameRenderer
from foxfleet.rendering.output import encode_frame_row, encode_gif
from foxfleet.rendering.recording import OUTCOMES, Episode, compute_attention, compute_partners, record_episode
from foxfleet_actor.envs import add_render_args
from foxfleet_core.env_families import get_env_family
from foxfleet_core.errors import FoxfleetError, format_suggestion


class _ReplaySource(Protocol):
    """The env of a family that declares a `replay_suffix`."""

    def fetch_replay(self) -> bytes: ...


def list_output_suffixes(env: str) -> list[str]:
    """Return the file suffixes that `env` can be rendered to, the default first."""
    family = get_env_family(env)
    if family.replay_suffix:
        return [family.replay_suffix]
    if not family.scene_adapter and not family.imports_user_code:
        raise FoxfleetError(f"{env} has no renderer")
    return [".gif", ".pdf", ".png", ".svg"]


def render_episode(
    model: TrainedModel,
    suffix: str,
    *,
    seed: int = 0,
    outcome: str | None = None,
    frame_count: int = 4,
    show_partners: bool = True,
) -> tuple[bytes, Episode]:
    """Play one greedy episode. Return it encoded as a `suffix` file, and the episode itself."""
    config, suffix = model.config, suffix.lower()
    if suffix not in map(str.lower, list_output_suffixes(config.env)):
        raise FoxfleetError(f"for {config.env}, --out must end in {' or '.join(list_output_suffixes(config.env))}")
    if outcome is not None and outcome not in OUTCOMES:
        raise FoxfleetError(f"--outcome: {outcome!r} is not known; {format_suggestion(outcome, list(OUTCOMES))}")
    model.require_trust("env")  # `add_render_args` imports the env's module.
    model = model.override_env({"env_args": add_render_args(config.env, config.env_args)})
    with model.open_env_runner(1, seed) as runner:
        episode = record_episode(model, runner, outcome)
        if get_env_family(config.env).replay_suffix:
            return cast(_ReplaySource, runner.env).fetch_replay(), episode
    if episode.images and suffix == ".gif":
        return encode_images_as_gif(episode.images, episode.format_caption), episode
    if episode.images:
        return encode_images_as_row(episode.images, episode.format_caption, frame_count, suffix[1:]), episode
    partners = compute_partners(episode, model) if show_partners and episode.actions.shape[1] > 1 else None
    renderer = FrameRenderer(episode, partners, config.fox.partners, compute_attention(episode, model))
    if suffix == ".gif":
        return encode_gif(renderer, config.env), episode
    return encode_frame_row(renderer, frame_count, suffix[1:]), episode
