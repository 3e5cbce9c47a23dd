"""The entity network's symmetries, and its CPU kernels against torch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.entity_encoder import EntityEmbedding, EntityNormalizer
from foxfleet_core.networks.entity_kernels import WIDTH
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.spec import EntityGroup
from support.factories import ENTITY_SPEC, NORMALIZED, build_small_config, make_spec, randomize_weights

ALLIES, ENEMIES = ENTITY_SPEC.entities


@given(seed=st.integers(0, 10**6), count=st.integers(1, 7), size=st.integers(1, 15), density=st.floats(0.1, 1))
def test_kernels_match_torch(seed, count, size, density):
    generator = torch.Generator().manual_seed(seed)

    def generate_sparse(*shape):
        # Eighths, so that both sides are exact and agree on which units are active.
        values = torch.randint(-8, 9, shape, generator=generator) / 8
        return values * (torch.rand(shape, generator=generator) < density)

    embedding = EntityEmbedding(size)
    embedding.weight_and_bias.data = generate_sparse(size + 1, WIDTH)
    entities = generate_sparse(9, 2 + count * size)[:, 2:].view(9, count, size)
    queries, parameters = generate_sparse(9, WIDTH).requires_grad_(), embedding.weight_and_bias
    pairs = [
        (embedding.sum_embeddings(entities), embedding(entities).sum(dim=1)),
        (embedding.score_embeddings(entities, queries), torch.einsum("rew,rw->re", embedding(entities), queries)),
    ]
    for pair in pairs:
        direction = generate_sparse(*pair[0].shape)
        actual, expected = (
            [output, *torch.autograd.grad(output, [parameters, queries], direction, materialize_grads=True)]
            for output in pair
        )
        torch.testing.assert_close(actual, expected)


@given(ally_order=st.permutations(range(ALLIES.count)), enemy_order=st.permutations(range(ENEMIES.count)))
def test_reordering_entities_only_reorders_target_values(ally_order, enemy_order):
    config = build_small_config(f"agent.encoder=entity agent.dueling=true explore=none {NORMALIZED}")
    agent, generator = randomize_weights(build_agent(ENTITY_SPEC, config)), torch.Generator().manual_seed(0)
    observations = torch.randn(4, ENTITY_SPEC.agents, ENTITY_SPEC.observation_size, generator=generator)
    last_actions = torch.randint(ENTITY_SPEC.actions, observations.shape[:2], generator=generator)
    hidden = torch.randn(*last_actions.shape, config.agent.hidden, generator=generator)
    columns, actions = np.arange(ENTITY_SPEC.observation_size), torch.arange(ENTITY_SPEC.actions)
    for group, order in ((ALLIES, ally_order), (ENEMIES, enemy_order)):
        columns[group.columns] = columns[group.columns].reshape(group.count, -1)[order].ravel()
    actions[ENEMIES.actions] = actions[ENEMIES.actions][enemy_order]

    original = agent.step(observations, last_actions, hidden)
    reordered = agent.step(observations[..., columns], actions.argsort()[last_actions], hidden)
    torch.testing.assert_close(reordered.q, original.q[..., actions], atol=1e-4, rtol=1e-4)
    assert original.q[..., ENEMIES.actions].std(dim=-1).min() > 1e-3


def test_normalizer_removes_units_and_keeps_absent_entities_zero():
    observations = torch.rand(50, ENTITY_SPEC.observation_size, generator=torch.Generator().manual_seed(0))
    observations[0] = 0
    results = []
    for unit in (1, 1024):
        normalizer = EntityNormalizer(ENTITY_SPEC.observation_size, ENTITY_SPEC.entities)
        normalizer.observe(unit * observations)
        results.append(normalizer(unit * observations))
    torch.testing.assert_close(*results)
    assert not results[0][0, [*ALLIES.columns, *ENEMIES.columns]].any()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([{"start": 0, "count": 2, "size": 3}], "columns 0 to 5"),
        ([{"start": 0, "count": 1, "size": 3}, {"start": 2, "count": 1, "size": 1}], "columns 2 to 2"),
        ([{"start": 0, "count": 2, "size": 1, "first_action": 3}], "actions 3 to 4"),
    ],
)
def test_invalid_layout_is_rejected(groups, message):
    with pytest.raises(ValidationError, match=message):
        make_spec(entities=groups)


def test_entity_encoder_needs_layout():
    with pytest.raises(FoxfleetError, match="EnvSpec has entities"):
        build_agent(make_spec(), build_small_config("agent.encoder=entity"))


def test_run_without_layout_accepts_env_that_has_gained_one():
    with_layout = make_spec(entities=[EntityGroup(start=0, count=2, size=2)])
    assert make_spec().accepts(with_layout)
    assert not with_layout.accepts(make_spec())
