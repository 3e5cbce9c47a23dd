"""Recording of one greedy episode, and the overlays computed from it."""

import pkgutil
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from foxfleet.api.trained_model import TrainedModel
from foxfleet.rendering.env_images import ImageRecorder
from foxfleet.rendering.scene import Scene, SceneAdapter
from foxfleet_actor.env_runner import EnvRunner
from foxfleet_actor.envs.base import LOST, NO_OUTCOME, WON, RenderableEnv
from foxfleet_core.env_families import get_env_family
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration.formations import build_simhash_projection, compute_formations
from foxfleet_learner.mixers.base import Choices
from foxfleet_learner.mixers.qscan import QSCAN

OUTCOMES = {"won": WON, "lost": LOST}
MAX_ATTEMPTS = 100


@dataclass(frozen=True)
class Episode:
    """An episode of T steps has T actions and rewards, and T + 1 scenes, observations and states."""

    adapter: SceneAdapter | None
    scenes: list[Scene]
    observations: NDArray[Any]
    states: NDArray[Any]
    actions: NDArray[np.int64]
    rewards: NDArray[np.float64]
    outcome: int
    attempt_count: int
    """The number of episodes played, including this one."""
    images: dict[int, Image.Image]
    """By step, from the env's own `render`. Empty if the family has a scene adapter or a replay file."""

    @property
    def outcome_suffix(self) -> str:
        """A suffix for a caption or a message. It is empty if the env reports no outcome."""
        return {WON: ", won", NO_OUTCOME: ""}.get(self.outcome, ", not won")

    def format_caption(self, time: float) -> str:
        suffix = self.outcome_suffix if time == len(self.actions) else ""
        return f"step {int(time)}, return {self.rewards[: int(time)].sum():z.1f}{suffix}"


def record_episode(model: TrainedModel, runner: EnvRunner, outcome: str | None) -> Episode:
    """Return the first episode that ends in `outcome`, or in any outcome if it is None. `runner` has one env."""
    for attempt_count in range(1, MAX_ATTEMPTS + 1):
        episode = _play_episode(model, runner, attempt_count)
        if episode is not None and (outcome is None or episode.outcome == OUTCOMES[outcome]):
            return episode
        runner.reset(np.ones(1, bool))
    raise FoxfleetError(f"none of {MAX_ATTEMPTS} episodes was {outcome}")


def _play_episode(model: TrainedModel, runner: EnvRunner, attempt_count: int) -> Episode | None:
    """Play `runner`'s current episode to its end. Return None if the env crashed."""
    family = get_env_family(model.config.env)
    adapter: SceneAdapter | None = None
    if family.scene_adapter:
        adapter = pkgutil.resolve_name(family.scene_adapter)(runner.env, model.config.env_args, runner.view)
    recorder = ImageRecorder(cast(RenderableEnv, runner.env))
    scenes, views, rewards = [], [], []
    actions: list[NDArray[np.int64]] = []

    def append_observation(*, is_final: bool = False) -> None:
        if not adapter and not family.replay_suffix:
            recorder.capture_image(len(actions), is_final=is_final)
        scenes.extend([adapter.capture_scene(runner.view)] if adapter else [])
        views.append((runner.view.observations[0].copy(), runner.view.state[0].copy()))

    append_observation()
    while True:
        joint_actions, step, done, crashed = runner.step(epsilon=0)
        if crashed[0]:
            return None
        actions.append(joint_actions[0])
        rewards.append(float(step.reward[0]))
        append_observation(is_final=bool(done[0]))
        if done[0]:
            observations, states = map(np.stack, zip(*views, strict=True))
            # Many envs report an outcome only on a win.
            outcome = max(int(step.outcome[0]), LOST if model.has_outcomes else NO_OUTCOME)
            return Episode(
                adapter,
                scenes,
                observations,
                states,
                np.stack(actions),
                np.array(rewards),
                outcome,
                attempt_count,
                recorder.images,
            )


def compute_partners(episode: Episode, model: TrainedModel) -> NDArray[np.intp]:
    """Return each agent's formation partners, shape [T + 1, agents, partners], selected by observation distance."""
    config = model.config
    projection = build_simhash_projection(config.seed, episode.observations.shape[-1], config.fox.hash_bits)
    return np.concatenate(
        [compute_formations(row[None], config.fox.partners, projection).partners for row in episode.observations]
    )


def compute_attention(episode: Episode, model: TrainedModel) -> NDArray[np.float32] | None:
    """Return QSCAN's attention, shape [T, agents, agents], averaged over layers and heads. None for other mixers."""
    config = model.config
    uses_qscan = (config.algorithm, config.mixer) == ("q-learning", "qscan")
    if not uses_qscan or config.mixing.subteam_size is not None or not config.mixing.layers:
        return None
    if (episode.actions.shape[1], episode.states.shape[1]) != (model.spec.agents, model.spec.state_size):
        return None  # The mixer does not transfer to another task's sizes.
    unused_values = torch.zeros(episode.actions.shape)  # Attention reads the state and the actions, not the values.
    mixer = cast(QSCAN, model.build_mixer())
    states = mixer.standardise(torch.from_numpy(episode.states[:-1]).float())
    choices = Choices(torch.from_numpy(episode.actions), unused_values, unused_values, states)
    return mixer.compute_attention_weights(choices).mean(dim=(1, 2)).numpy()
