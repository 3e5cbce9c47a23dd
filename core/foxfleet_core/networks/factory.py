"""Building a run's agent network from its config."""

import torch
from torch import nn

from foxfleet_core.config.schema import PLUGIN_PREFIX, Config
from foxfleet_core.exploration import build_auxiliary_head
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.networks.encoders import Encoder, MlpEncoder
from foxfleet_core.networks.extractors import ConvolutionalExtractor, ExtractorEncoder, ImageNormalizer
from foxfleet_core.networks.normalizer import build_normalizer
from foxfleet_core.networks.unshared_agents import UnsharedAgents
from foxfleet_core.plugins import build_plugin
from foxfleet_core.rpc.transport import validate_payload_size
from foxfleet_core.spec import EnvSpec


def build_agent(spec: EnvSpec, config: Config) -> AgentNetwork:
    """Return a newly initialized agent. One that is too large to send to actors is rejected before it is allocated."""
    # A user's constructor may read a tensor's values, or be imported here, and meta tensors have none.
    with torch.device("cpu" if config.agent.encoder.startswith(PLUGIN_PREFIX) else "meta"):
        byte_count = sum(parameter.nbytes for parameter in _build_agent(spec, config).parameters())
    sizes = (
        f"agent.hidden={config.agent.hidden}, {spec.observation_size:,} observation values, {spec.actions:,} actions"
    )
    validate_payload_size(f"the agent network ({sizes})", byte_count)
    return _build_agent(spec, config)


def _build_agent(spec: EnvSpec, config: Config) -> AgentNetwork:
    encoder = _build_encoder(spec, config, normalize=config.learner.standardise)
    hidden_size, dueling = config.agent.hidden, config.agent.dueling
    if config.agent.shared:
        agent = AgentNetwork(encoder, hidden_size=hidden_size, dueling=dueling)
    else:
        other_agents = [
            AgentNetwork(_build_encoder(spec, config, normalize=False), hidden_size=hidden_size, dueling=dueling)
            for _ in range(spec.agents - 1)
        ]
        agent = UnsharedAgents(encoder, other_agents, hidden_size=hidden_size, dueling=dueling)
    agent.auxiliary_head = build_auxiliary_head(spec, config)
    return agent


def _build_encoder(spec: EnvSpec, config: Config, *, normalize: bool) -> Encoder:
    settings, name = config.agent, config.agent.encoder
    if name == "auto":
        name = "entity" if spec.entities else "cnn" if spec.image_shape else "mlp"
    if name == "mlp":
        return MlpEncoder(spec, settings, normalize=normalize)
    if name == "entity":
        from foxfleet_core.networks.entity_encoder import EntityEncoder  # It imports numba, which is slow.

        return EntityEncoder(spec, settings, normalize=normalize)
    if name == "cnn":
        extractor: nn.Module = ConvolutionalExtractor(spec, settings)
    else:
        extractor = build_plugin("encoder", name, nn.Module, spec, settings, arguments=config.encoder_args)
    if normalize and spec.image_shape:
        return ExtractorEncoder(spec, settings, extractor, ImageNormalizer(spec))
    return ExtractorEncoder(spec, settings, extractor, build_normalizer(spec.observation_size, enabled=normalize))
