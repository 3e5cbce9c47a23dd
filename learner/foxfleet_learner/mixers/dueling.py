"""The duplex dueling structure, which QPLEX, QPAIR and QSCAN share."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.config.schema import MixingSettings
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.mixers.base import Choices, Mixer


class DuelingMixer(Mixer):
    """Q_tot = sum V'_i + sum lambda_i A_i, where Q'_i = w_i(s) Q_i + b_i(s), V'_i = max Q'_i and A_i = Q'_i - V'_i.

    Any lambda >= 0 keeps IGM, since A_i <= 0 and is 0 for a greedy action. A subclass supplies lambda.
    """

    stored_names: ClassVar = {"first_layers": "first_layers", "scales": "scales", "biases": "biases"}

    offsets: Tensor

    def __init__(self, spec: EnvSpec, settings: MixingSettings) -> None:
        super().__init__()
        self._suboptimal_weight = settings.suboptimal_weight
        self.register_buffer("offsets", torch.arange(spec.agents) * spec.actions, persistent=False)
        self.first_layers = nn.Linear(spec.state_size, 2 * settings.hypernetwork)
        self.scales = nn.Linear(settings.hypernetwork, spec.agents)
        self.biases = nn.Linear(settings.hypernetwork, spec.agents)

    def compute_importance(self, state: Tensor, action_indices: Tensor) -> Tensor:
        """Return lambda [rows, agents]. `action_indices` [rows, agents] indexes the (agent, action) pairs."""
        raise NotImplementedError

    def forward(self, choices: Choices) -> Tensor:
        scales, biases = self._compute_scales_and_biases(choices.state)
        # As in QPLEX's code, the agents learn through Q' alone, and lambda through an advantage held constant.
        advantages = (scales * (choices.q - choices.best_q)).detach()
        importance = self.compute_importance(choices.state, choices.actions + self.offsets)
        return (scales * choices.q + biases + (importance - 1) * advantages).sum(dim=-1)

    @torch.no_grad()
    def loss_weights(self, choices: Choices, returns: Tensor) -> Tensor | None:
        """Weighted QMIX's central weighting, with this mixer's own sum V'_i as the greedy joint action's value.

        An agent's greedy action changes only when two of its Q-values cross, where its A_i is 0. lambda then cannot
        fit the low-return joint actions adjacent to the greedy one, and their errors separate the Q-values again,
        which keeps the policy at a local optimum. So a row has weight 1 only if its joint action is greedy or its
        entry of `returns` exceeds the greedy value. Other rows have `mixing.suboptimal_weight`.
        """
        if self._suboptimal_weight == 1:
            return None
        scales, biases = self._compute_scales_and_biases(choices.state)
        greedy_value = (scales * choices.best_q + biases).sum(dim=-1)
        has_full_weight = (choices.q == choices.best_q).all(dim=-1) | (returns > greedy_value)
        return torch.where(has_full_weight, 1.0, self._suboptimal_weight)

    def _compute_scales_and_biases(self, state: Tensor) -> tuple[Tensor, Tensor]:
        scale_features, bias_features = self.apply_state_layer(self.first_layers, state).relu().chunk(2, dim=-1)
        return self.scales(scale_features).abs() + 1e-10, self.biases(bias_features)


def build_action_embedding(spec: EnvSpec, width: int) -> nn.Embedding:
    """Return an embedding of size `width` for each (agent, action), equivalent to a linear layer on one-hot input."""
    embedding = nn.Embedding(spec.agents * spec.actions, width)
    nn.init.uniform_(embedding.weight, -0.5, 0.5)
    return embedding
