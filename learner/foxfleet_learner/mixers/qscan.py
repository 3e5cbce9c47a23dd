"""QSCAN, in which self-attention finds the sub-teams."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.config.schema import MixingSettings
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.mixers.base import Choices
from foxfleet_learner.mixers.dueling import DuelingMixer, build_action_embedding


class QSCAN(DuelingMixer):
    """Each agent's token embeds (s, i, a_i); residual self-attention over the agents; then a non-negative head."""

    stored_names: ClassVar = {
        "state_layer": "from_state",
        "action_embedding": "from_choices",
        "attention": "attention",
        "head": "head",
    }

    def __init__(self, spec: EnvSpec, settings: MixingSettings) -> None:
        super().__init__(spec, settings)
        width = settings.embedding
        self._heads = settings.heads
        self.state_layer = nn.Linear(spec.state_size, width)
        self.action_embedding = build_action_embedding(spec, width)
        self.attention = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(settings.layers))
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, 1))

    def compute_importance(self, state: Tensor, action_indices: Tensor) -> Tensor:
        tokens, _ = self._apply_attention(state, action_indices)
        return self.head(tokens).abs().view(-1, len(state)).T

    def compute_attention_weights(self, choices: Choices) -> Tensor:
        """Return the weights for `choices`, [rows, layers, heads, agents, agents]. The last axis sums to 1."""
        rows, agents = choices.actions.shape
        _, weights = self._apply_attention(choices.state, choices.actions + self.offsets)
        stacked = torch.stack(weights) if weights else choices.state.new_empty(0, self._heads, agents, agents, rows)
        return stacked.movedim(-1, 0)

    def _apply_attention(self, state: Tensor, action_indices: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the final tokens [agents x rows, width], and each layer's weights [heads, agents, agents, rows]."""
        tokens = (
            (self.action_embedding(action_indices.T) + self.apply_state_layer(self.state_layer, state))
            .relu_()
            .flatten(0, 1)
        )
        weights = []
        for layer in self.attention:
            weight, bias = layer.parameters()
            projected = torch.addmm(bias.unsqueeze(1), weight, tokens.T)
            query, key, value = projected.view(
                3, self._heads, -1, *action_indices.T.shape
            )  # [heads, width, agents, rows]
            scores = _multiply_per_row(query.transpose(1, 2), key * key.shape[1] ** -0.5)
            weights.append(scores.softmax(dim=2))
            tokens = tokens + _multiply_per_row(value, weights[-1].transpose(1, 2)).view(tokens.T.shape).T
        return tokens, weights


def _multiply_per_row(left: Tensor, right: Tensor) -> Tensor:
    """Return the matmul of `left` [heads, i, k, rows] and `right` [heads, k, j, rows] for each head and row."""
    if left.device.type == "cpu":
        return _RowsLastMatmul.apply(left, right)
    return torch.einsum("hikr,hkjr->hijr", left, right).contiguous()


class _RowsLastMatmul(torch.autograd.Function):
    """Vectorizes along the rows, because the agent axes are too short for the CPU's SIMD registers."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        total = left.new_zeros(*left.shape[:2], *right.shape[2:])
        for column, row in zip(left.split(1, dim=2), right.split(1, dim=1), strict=True):
            total.addcmul_(column, row)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (left, right), gradient = context.saved_tensors, gradient.contiguous()
        return _multiply_per_row(gradient, right.transpose(1, 2)), _multiply_per_row(left.transpose(1, 2), gradient)
