"""Small configs, specs and episodes that many tests share."""

import numpy as np
import torch

from foxfleet_core.config.loading import parse_assignments, resolve_config
from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_core.networks.normalizer import RunningNormalizer
from foxfleet_core.spec import EntityGroup, EnvSpec
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_proto.v1.replay_pb2 import Episode

CPU = ComputeContext(torch.device("cpu"))
SMALL = "agent.hidden=16 fox.hidden=12 fox.latent=4 mixing.embedding=8 mixing.hypernetwork=8 fox.count_slots=65536"
NORMALIZED = "learner.standardise=true agent.layer_norm=true"


def build_small_config(assignments=""):
    """Over the base defaults, not a family's, so retuning a task changes no test."""
    settings = parse_assignments(f"{SMALL} {assignments}".split())
    if "env" in settings:
        return resolve_config(settings)
    return resolve_config({"env": "no-family"}, settings).model_copy(update={"env": "python:test:env"})


def make_spec(agents=3, actions=4, **others):
    sizes = {"observation_size": 5, "state_size": 7, "episode_limit": 40} | others
    return EnvSpec(agents=agents, actions=actions, **sizes)


# Own features and untargeted actions lie on both sides of the groups.
ENTITY_SPEC = make_spec(
    actions=6,
    observation_size=16,
    entities=[EntityGroup(start=1, count=2, size=2), EntityGroup(start=5, count=3, size=3, first_action=2)],
)


def generate_records(spec, config, steps, generator):
    """An episode with random masks, and actions that respect them."""
    records = np.zeros(steps + 1, build_run_schema(spec, config).dtype)
    for name in ("observations", "state"):
        records[name] = 2 * generator.random(records[name].shape)
    scores = generator.random(records["available"].shape)
    records["available"] = (scores > 0.4) | (scores == scores.max(axis=-1, keepdims=True))
    records["actions"][:-1] = (generator.random(scores.shape) * records["available"]).argmax(axis=-1)[:-1]
    records["reward"][:-1] = generator.standard_normal(steps)
    if feature_writer := build_feature_writer(spec, config):
        feature_writer.write_features(records)
    return records


def generate_episodes(spec, config, lengths, seed=0, actor=1, first_number=1):
    """Alternately terminated and truncated."""
    generator = np.random.default_rng(seed)
    return [
        Episode(
            actor=actor,
            number=first_number + index,
            terminated=index % 2 == 0,
            records=generate_records(spec, config, steps, generator).tobytes(),
        )
        for index, steps in enumerate(lengths)
    ]


def generate_batch(spec, config, lengths, seed=0, device=CPU.device, weights=()):
    return Batch.from_episodes(
        generate_episodes(spec, config, lengths, seed), build_run_schema(spec, config), device, weights
    )


def randomize_weights(module, seed=0, scale=0.3):
    """Weights with no zeros or symmetries left over from initialisation."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(scale * torch.randn(parameter.shape, generator=generator))
    for part in module.modules():
        if isinstance(part, RunningNormalizer):
            part.observe(scale * torch.randn(9, len(part.scale), generator=generator).to(part.scale.device))
    return module
