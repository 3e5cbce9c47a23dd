"""CompiledAgent against AgentNetwork.step."""

import numpy as np
import pytest
import torch

from foxfleet_actor.compiled_agent import CompiledAgent, can_compile
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.networks.agent import AuxiliaryHead
from foxfleet_core.networks.encoders import NO_ACTION
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.spec import EnvSpec


def build_random_network(spec, config, generator):
    network = build_agent(spec, config)
    for value in network.state_dict().values():
        value.copy_(torch.from_numpy(np.array(0.3 * generator.standard_normal(value.shape))))
    return network


@pytest.mark.parametrize("seed", range(24))
def test_step_matches_torch_after_weights_are_imported(seed):
    generator = np.random.default_rng(seed)
    identity, layer_norm, normalize, local_q, formation_q = (generator.random(5) < 0.6).tolist()
    agents, size, actions, hidden_size, num_envs = generator.integers(1, [8, 40, 12, 70, 200]).tolist()
    dtype = ["float32", "float16", "uint8"][seed % 3]
    spec = EnvSpec(agents=agents, observation_size=size, state_size=1, actions=actions, episode_limit=9, dtype=dtype)
    config = resolve_config(
        {
            "explore": "fox" if seed % 4 else "none",
            "agent": {
                "hidden": hidden_size + 2,
                "identity": identity,
                "layer_norm": layer_norm,
                "dueling": seed % 5 < 3,
            },
            "learner": {"standardise": normalize},
            "fox": {"local_q": local_q, "formation_q": formation_q},
        }
    )
    network = build_agent(spec, config)
    assert can_compile(network)
    compiled = CompiledAgent(network)
    network.import_weights(build_random_network(spec, config, generator).export_weights())
    hidden = np.zeros((num_envs, agents, config.agent.hidden), np.float32)
    for _ in range(3):
        # Large enough for the normalizer to clip some values.
        observations = generator.uniform(0, 40 if normalize else 3, (num_envs, agents, size)).astype(dtype)
        last_actions = generator.integers(NO_ACTION, actions, (num_envs, agents))
        with torch.inference_mode():
            expected = network.step(*map(torch.tensor, (observations, last_actions, hidden)))
        q = compiled.step(observations, last_actions, hidden)
        np.testing.assert_allclose(hidden, expected.hidden, atol=1e-4)
        np.testing.assert_allclose(q, expected.q, atol=5e-4)


def test_network_with_unknown_head_is_not_compiled():
    spec = EnvSpec(agents=2, observation_size=3, state_size=1, actions=2, episode_limit=9)
    network = build_agent(spec, resolve_config({}))
    network.auxiliary_head = AuxiliaryHead()
    assert not can_compile(network)
