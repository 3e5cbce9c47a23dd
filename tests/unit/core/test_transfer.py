"""Transfer of an agent network to a task with other numbers of agents or entities."""

import pytest
import torch

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.networks.transfer import transfer_agent_weights
from foxfleet_core.spec import EntityGroup
from support.factories import NORMALIZED, build_small_config, make_spec, randomize_weights

ENTITY = f"agent.encoder=entity {NORMALIZED}"


def make_battle_spec(agents, enemies, size=3):
    """Observations are allies, enemies and 2 own features. Actions are 2 plain ones, the attacks and a plain one."""
    groups = (
        EntityGroup(start=0, count=agents - 1, size=size),
        EntityGroup(start=(agents - 1) * size, count=enemies, size=size, first_action=2),
    )
    return make_spec(agents, 3 + enemies, observation_size=groups[1].columns.stop + 2, entities=groups)


def build_transferred_pair(assignments, source_spec, target_spec):
    config = build_small_config(assignments)
    source, target = randomize_weights(build_agent(source_spec, config)), build_agent(target_spec, config)
    transfer_agent_weights(source, source_spec, target, target_spec)
    return source, target


@torch.no_grad()
def compute_q(agent, observations):
    last_actions = torch.full(observations.shape[:2], 1)
    return agent.step(observations, last_actions, torch.zeros(*observations.shape[:2], 16)).q


@pytest.mark.parametrize("is_growing", [True, False])
def test_q_values_are_unchanged_if_additional_entities_are_absent(is_growing):
    specs = [make_battle_spec(2, 2), make_battle_spec(4, 3)]
    order = 1 if is_growing else -1
    small_agent, large_agent = build_transferred_pair(ENTITY, *specs[::order])[::order]
    small_observations = torch.randn(5, 2, 11, generator=torch.Generator().manual_seed(0))
    large_observations = torch.zeros(5, 4, 20)
    large_observations[:, :2, [0, 1, 2, *range(9, 15), 18, 19]] = small_observations
    large_q = compute_q(large_agent, large_observations)
    torch.testing.assert_close(large_q[:, :2, [0, 1, 2, 3, 5]], compute_q(small_agent, small_observations))


def test_additional_agents_and_actions_get_mean_weights():
    source, target = build_transferred_pair(ENTITY, make_battle_spec(2, 2), make_battle_spec(3, 3))
    local_weights = source.auxiliary_head.local_weights
    torch.testing.assert_close(target.auxiliary_head.local_weights[2, :, 4], local_weights[..., 2:4].mean(dim=(0, 2)))
    identity_start = 2 + 4  # The own features and the action codes.
    expected = source.encoder.linear.weight[:, identity_start : identity_start + 2].mean(dim=1)
    torch.testing.assert_close(target.encoder.linear.weight[:, identity_start + 2], expected)


@pytest.mark.parametrize("assignments", [NORMALIZED, "agent.identity=false explore=none"])
def test_mlp_transfers_to_larger_team_with_equal_observation_size(assignments):
    source, target = build_transferred_pair(assignments, make_spec(2), make_spec(3, state_size=9))
    observations = torch.randn(4, 3, 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(compute_q(target, observations)[:, :2], compute_q(source, observations[:, :2]))


@pytest.mark.parametrize(
    ("assignments", "target_spec", "message"),
    [
        ("", make_battle_spec(2, 3), "observation_size is 14, not 11; actions is 6, not 5. Train with agent.encoder"),
        (ENTITY, make_battle_spec(2, 2, size=4), r"entities is \[4, 4\], not \[3, 3\]"),
        (f"{ENTITY} agent.shared=false", make_battle_spec(3, 2), r"agents \(with agent.shared=false\) is 3, not 2"),
    ],
)
def test_incompatible_spec_is_rejected(assignments, target_spec, message):
    with pytest.raises(FoxfleetError, match=message):
        build_transferred_pair(assignments, make_battle_spec(2, 2), target_spec)
