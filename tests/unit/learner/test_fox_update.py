"""FoX's Q heads and intrinsic rewards in a Q-learning update."""

import pytest
import torch

from foxfleet_core.networks.agent import AgentOutput
from foxfleet_core.networks.encoders import NO_ACTION
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.algorithms.factory import build_q_learning
from support.factories import (
    CPU,
    build_small_config,
    generate_batch,
    make_spec,
    randomize_weights,
)


def compute_first_errors(settings):
    spec, config = make_spec(), build_small_config(f"learner.td_lambda=0 fox.normalise=none {settings}")
    algorithm, batch = randomize_weights(build_q_learning(spec, config, CPU)), generate_batch(spec, config, [8, 5])
    # Without the truncated episode's last step, whose bootstrapped value is clamped by the range of the rewards.
    return algorithm.update(batch)[batch.is_step][:-1], algorithm


def apply_heads(agent, hidden):
    return agent.auxiliary_head(AgentOutput(agent.q_head(hidden), hidden), None, torch.float32)


@pytest.mark.parametrize(("local", "formation"), [(True, True), (True, False), (False, True), (False, False)])
def test_q_is_sum_of_heads(local, formation):
    agent = randomize_weights(
        build_agent(make_spec(), build_small_config(f"fox.local_q={local} fox.formation_q={formation}"))
    )
    hidden = torch.randn(2, 3, 16, generator=torch.Generator().manual_seed(0))
    for index, state in enumerate(hidden[1]):
        expected = agent.q_head(state)
        expected = expected + state @ agent.auxiliary_head.local_weights[index] if local else expected
        expected = (
            expected + agent.auxiliary_head.formation_head(agent.auxiliary_head.latent_encoder(state)[:4])
            if formation
            else expected
        )
        torch.testing.assert_close(apply_heads(agent, hidden).q[1, index], expected)


def test_intrinsic_rewards_add_with_weights():
    baseline, _ = compute_first_errors("fox.count_weight=0 fox.awareness_weight=0")
    counted, _ = compute_first_errors("fox.count_weight=0.3 fox.awareness_weight=0")
    aware, _ = compute_first_errors("fox.count_weight=0 fox.awareness_weight=10")
    both, _ = compute_first_errors("fox.count_weight=0.6 fox.awareness_weight=20")
    torch.testing.assert_close(baseline - counted, torch.full_like(baseline, 0.3))  # nothing has been visited before
    assert (baseline - aware).abs().max() > 0.01
    torch.testing.assert_close(baseline - both, 2 * (baseline - counted) + 2 * (baseline - aware), atol=1e-4, rtol=0)


def test_l1_penalty_shrinks_local_heads():
    spec = make_spec()
    sizes = []
    for weight in (0, 100):
        config = build_small_config(f"fox.local_l1={weight} learner.learning_rate=0.02")
        algorithm, batch = (
            randomize_weights(build_q_learning(spec, config, CPU)),
            generate_batch(spec, config, [20, 20]),
        )
        for _ in range(30):
            algorithm.update(batch)
        agent, last_actions = algorithm.networks.agent, batch.field("actions").long().roll(1, 0)
        last_actions[batch.first_rows] = NO_ACTION
        hidden = agent.step(batch.field("observations"), last_actions, torch.zeros(42, 3, 16)).hidden
        sizes.append(torch.einsum("rih,iha->ria", hidden, agent.auxiliary_head.local_weights).abs().mean())
    assert sizes[1] < sizes[0] / 2
