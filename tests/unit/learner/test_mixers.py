"""The mixers: IGM, and agreement with reference implementations."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.errors import FoxfleetError
from foxfleet_learner.algorithms.losses import gather_q_values
from foxfleet_learner.kernels.masked_max import compute_masked_max
from foxfleet_learner.mixers import build_mixer
from foxfleet_learner.mixers.base import Choices
from support.factories import (
    build_small_config,
    make_spec,
    randomize_weights,
)

DUELING = ["mixer=qplex", "mixer=qpair", "mixer=qscan", "mixer=qscan mixing.layers=3 mixing.heads=2"]
EVERY_MIXER = ["mixer=vdn", "mixer=qmix", *DUELING, "mixer=qscan mixing.layers=0", "mixer=qscan mixing.subteam_size=1"]


def build_random_mixer(settings, agents=3, actions=4, seed=0):
    return randomize_weights(
        build_mixer(make_spec(agents, actions), build_small_config(settings)), seed, scale=0.7
    ).double()


def build_choices(q, available, actions, state):
    return Choices(actions, gather_q_values(q, actions), compute_masked_max(q, available)[0], state)


def generate_choices(rows=20, agents=3, actions=4):
    torch.manual_seed(0)
    q = torch.randn(rows, agents, actions, dtype=torch.float64)
    return build_choices(q, q > -9, torch.randint(actions, (rows, agents)), torch.randn(rows, 7, dtype=torch.float64))


@pytest.mark.parametrize("settings", [*EVERY_MIXER, "mixer=qscan mixing.subteam_size=3"])
@given(agents=st.integers(1, 4), actions=st.integers(2, 4), seed=st.integers(0, 10**6))
def test_greedy_actions_maximize_q_total(settings, agents, actions, seed):
    agents = max(agents, 3) if "size=3" in settings else agents
    mixer = build_random_mixer(settings, agents, actions, seed)
    torch.manual_seed(seed)
    q, state = 5 * torch.randn(agents, actions, dtype=torch.float64), torch.randn(7, dtype=torch.float64)
    available = torch.rand(agents, actions) > 0.3
    available[range(agents), torch.randint(actions, (agents,))] = True
    joint = torch.tensor(list(itertools.product(*(row.nonzero()[:, 0].tolist() for row in available))))
    rows = len(joint)
    totals = mixer(build_choices(q.expand(rows, -1, -1), available, joint, state.expand(rows, -1)))
    greedy = (joint == compute_masked_max(q, available)[1]).all(dim=1)
    assert totals[greedy].item() >= totals.max().item() - 1e-9


@given(seed=st.integers(0, 10**6))
def test_qmix_is_monotonic(seed):
    choices = generate_choices()
    q = choices.q.requires_grad_()
    (slopes,) = torch.autograd.grad(build_random_mixer("mixer=qmix", seed=seed)(choices).sum(), q)
    assert slopes.min() >= 0 and slopes.max() > 0


def test_vdn_sums_agent_values():
    choices = Choices(torch.zeros(1, 3), torch.tensor([[1.0, -2.0, 4.5]]), torch.zeros(1, 3), torch.zeros(1, 7))
    assert build_random_mixer("mixer=vdn")(choices).tolist() == [3.5]


@pytest.mark.parametrize("settings", DUELING)
def test_dueling_total_is_values_plus_weighted_advantages(settings):
    mixer, choices = build_random_mixer(settings), generate_choices()
    scales, biases = mixer._compute_scales_and_biases(choices.state)
    values = scales * choices.best_q + biases
    advantages = scales * choices.q + biases - values
    importance = mixer.compute_importance(choices.state, choices.actions + mixer.offsets)
    assert (scales > 0).all() and (importance >= 0).all()
    torch.testing.assert_close(mixer(choices), values.sum(dim=1) + (importance * advantages).sum(dim=1))


@pytest.mark.parametrize("settings", DUELING)
def test_importance_depends_on_the_other_agents_actions(settings):
    mixer, choices = build_random_mixer(settings), generate_choices()
    changed = choices.actions.clone()
    changed[:, 2] = (changed[:, 2] + 1) % 4
    before, after = (
        mixer.compute_importance(choices.state, actions + mixer.offsets) for actions in (choices.actions, changed)
    )
    assert not torch.allclose(before[:, 0], after[:, 0])


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_subteams_match_an_enumeration(size):
    mixer, choices = (
        build_random_mixer(f"mixer=qscan mixing.subteam_size={size}", agents=5),
        generate_choices(rows=3, agents=5),
    )
    action_indices = choices.actions + mixer.offsets
    expected = torch.zeros(3, 5, dtype=torch.float64)
    for row, agent in itertools.product(range(3), range(5)):
        credits = []
        for team in itertools.combinations(range(5), size):
            if agent in team:
                hidden = mixer.state_layer(choices.state[row]) + sum(
                    mixer.action_embedding(action_indices[row, j]) for j in team
                )
                credits.append(mixer.credit_layer(hidden.relu())[team.index(agent)])
        expected[row, agent] = abs(sum(credits)) / len(credits)
    torch.testing.assert_close(mixer.compute_importance(choices.state, action_indices), expected)


def test_qscan_matches_torch_attention():
    mixer, choices = build_random_mixer("mixer=qscan mixing.layers=2 mixing.heads=2"), generate_choices()
    weights, action_indices = mixer.compute_attention_weights(choices), choices.actions + mixer.offsets
    tokens = (mixer.action_embedding(action_indices) + mixer.state_layer(choices.state)[:, None]).relu()
    for index, layer in enumerate(mixer.attention):
        query, key, value = layer(tokens).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        attended = torch.nn.functional.scaled_dot_product_attention(query, key, value)
        torch.testing.assert_close(weights[:, index] @ value, attended)
        tokens = tokens + attended.transpose(1, 2).flatten(2)
    ours, baseline = mixer.compute_importance(choices.state, action_indices), mixer.head(tokens).abs()[..., 0]
    torch.testing.assert_close(ours, baseline)
    parameters = list(mixer.attention.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(values.square().sum(), parameters) for values in (ours, baseline)))


def test_loss_weight_is_one_for_greedy_and_higher_return_samples():
    mixer = build_random_mixer("mixer=qpair mixing.suboptimal_weight=0.25")
    q = torch.tensor([1.0, 0, 0, 0], dtype=torch.float64).expand(4, 3, 4)
    actions = torch.tensor([[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 1, 0]])
    choices = build_choices(q, q > -9, actions, torch.ones(4, 7, dtype=torch.float64))
    returns = mixer(choices)[0] + torch.tensor([-0.01, 0.01, -0.01, 0.01])
    assert mixer.loss_weights(choices, returns).tolist() == [1, 1, 0.25, 1]
    assert build_random_mixer("mixer=qpair preset=paper").loss_weights(choices, returns) is None


@pytest.mark.parametrize("settings", EVERY_MIXER)
def test_q_total_is_finite_for_27_agents(settings):
    assert build_random_mixer(settings, 27, 36)(generate_choices(5, 27, 36)).isfinite().tolist() == [True] * 5


def test_invalid_subteam_size_is_rejected():
    with pytest.raises(FoxfleetError, match="27 agents form 20,058,300 sub-teams of 13"):
        build_random_mixer("mixer=qscan mixing.subteam_size=13", agents=27)
    with pytest.raises(FoxfleetError, match="only 3 agents"):
        build_random_mixer("mixer=qscan mixing.subteam_size=4")


def test_standardise_attribute_collision_is_rejected(monkeypatch):
    monkeypatch.setattr("foxfleet_learner.mixers.monotonic.VDN.standardise", lambda self: None, raising=False)
    with pytest.raises(FoxfleetError, match="has an attribute `standardise`"):
        build_random_mixer("mixer=vdn")
