"""The awareness reward and F-Net's losses, against reference implementations of FoX's equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.networks.agent import AgentOutput
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.exploration import build_bonuses
from foxfleet_learner.exploration.awareness import HELD_OUT_INTERVAL
from support.factories import (
    CPU,
    build_small_config,
    generate_batch,
    make_spec,
    randomize_weights,
)


def build_awareness_case(agents=4, settings=""):
    spec, config = make_spec(agents, observation_size=2, dtype="uint8"), build_small_config(settings)
    agent = randomize_weights(build_agent(spec, config))
    bonus, batch = (
        randomize_weights(build_bonuses(spec, config, agent, CPU)["awareness"]),
        generate_batch(spec, config, [12, 7]),
    )
    hidden = torch.randn(batch.row_count, agents, 16, generator=torch.Generator().manual_seed(0))
    return agent, bonus, batch, hidden


def build_target(bonus, batch):
    return bonus._build_target(batch.field("distances"), batch.field("hashes"), batch.step_share, rate=1)


def build_teams(batch):
    partners = batch.field("partners").long()
    agents = torch.arange(partners.shape[1]).expand(len(partners), -1)
    return torch.cat([agents.unsqueeze(-1), partners], dim=-1)


def apply_heads(agent, hidden):
    return agent.auxiliary_head(AgentOutput(agent.q_head(hidden), hidden), None, torch.float32)


def test_target_is_next_formation():
    _, bonus, batch, _ = build_awareness_case()
    steps = np.flatnonzero(batch.is_step)
    target, following = build_target(bonus, batch)[steps].numpy(), batch.host_records[steps + 1]
    distances = following["distances"]
    standardized = (distances - distances.mean(axis=(0, 1))) / distances.std(axis=(0, 1))
    np.testing.assert_allclose(target[..., :2], standardized, atol=5e-3)
    bits = (target[..., 2:].reshape(*distances.shape, 9) + 1) / 2
    np.testing.assert_array_equal(bits @ 2 ** np.arange(9), following["hashes"])


@pytest.mark.parametrize("partners", ["max", "min", "maxmin", "all"])
@pytest.mark.parametrize("agents", [2, 3, 4])
def test_awareness_replaces_one_latent_at_a_time(agents, partners):
    _, bonus, batch, _ = build_awareness_case(agents, f"fox.partners={partners}")
    fnet, teams, target = bonus.fnet, build_teams(batch), build_target(bonus, batch)
    if partners == "maxmin" and agents > 2:
        assert (teams[..., 1] == teams[..., 2]).any(), "the example should have a partner who is farthest and nearest"
    torch.manual_seed(0)
    latents, draws = torch.randn(len(teams), agents, 4), torch.randn(2, len(teams), agents, 4)

    def compute_error(row, agent, z):
        prediction = fnet.later_layers(fnet.first_layer(torch.cat([z[j] for j in teams[row, agent]])).relu())
        squares, count = (prediction - target[row, agent]).square(), teams.shape[2] - 1
        return (squares[:count].mean() + squares[count:].mean()).item() / 2

    def compute_gain(row, agent):
        without = [
            compute_error(row, agent, [draw[row, j] if j == member else latents[row, j] for j in range(agents)])
            for member in set(teams[row, agent].tolist())
            for draw in draws
        ]
        return np.mean(without) - compute_error(row, agent, latents[row])

    expected = [np.mean([compute_gain(row, agent) for agent in range(agents)]) for row in range(len(teams))]
    np.testing.assert_allclose(fnet.compute_awareness(latents, teams, target, draws)[0], expected, atol=1e-5)


def test_awareness_reward_normalization_modes():
    rewards = {}
    for name in ("none", "nonpositive", "running-error"):
        agent, bonus, batch, hidden = build_awareness_case(settings=f"fox.normalise={name} fox.awareness_weight=0.5")
        rewards[name] = bonus(batch, hidden, apply_heads(agent, hidden).latent)[batch.is_step]
    torch.testing.assert_close(rewards["nonpositive"], rewards["none"] - rewards["none"].max())
    torch.testing.assert_close(rewards["running-error"], rewards["none"] / bonus.running_error)
    assert rewards["none"].std() > 0 and bonus.running_error != 1


@given(seed=st.integers(0, 10**6), flip=st.sampled_from([0, 0.1, 1]))
def test_gradient_reversal_opposes_reconstruction(seed, flip):
    agent, bonus, batch, hidden = build_awareness_case(settings=f"fox.flip_weight={flip}")
    encoder, fnet = randomize_weights(agent.auxiliary_head.latent_encoder, seed, scale=0.2), bonus.fnet
    noise = torch.randn(len(hidden), 4, 4, generator=torch.Generator().manual_seed(seed))
    teams, target = build_teams(batch), build_target(bonus, batch)

    mean, log_std = encoder(hidden).chunk(2, dim=-1)
    posterior, prior = torch.distributions.Normal(mean, log_std.exp()), torch.distributions.Normal(0, 1)
    latents = mean + log_std.exp() * noise
    formation = fnet.compute_error(fnet.predict(latents, teams), target).mean()
    kl = torch.distributions.kl_divergence(posterior, prior).sum(dim=-1).mean()
    trajectory = (fnet.trajectory_decoder(latents) - hidden).square().mean()

    def compute_gradient(loss, module):
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, module.parameters(), retain_graph=True)])

    losses = fnet.compute_losses(encoder, hidden, teams, target, noise)
    for module, own_loss in (
        (encoder, formation + kl - flip * trajectory),
        (fnet.later_layers, formation),
        (fnet.trajectory_decoder, trajectory),
    ):
        torch.testing.assert_close(
            compute_gradient(sum(losses), module), compute_gradient(own_loss, module), atol=1e-5, rtol=1e-4
        )
    alignment = compute_gradient(losses.trajectory, encoder) @ compute_gradient(trajectory, encoder)
    assert alignment < 0 if flip else alignment == 0


def test_fnet_never_trains_on_held_out_episodes():
    agent, bonus, batch, hidden = build_awareness_case()
    batch.info.sequences[:] = HELD_OUT_INTERVAL
    before = torch.nn.utils.parameters_to_vector([*agent.parameters(), *bonus.parameters()])
    for _ in range(4):
        bonus(batch, hidden, apply_heads(agent, hidden).latent)
    assert before.equal(torch.nn.utils.parameters_to_vector([*agent.parameters(), *bonus.parameters()]))
    assert bonus.take_figures()["formation_explained"] < 0.2
