"""The base class of mixers, and its input."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from foxfleet_core.compute import autocast_matmul


class Choices(NamedTuple):
    """A joint action in each row, and the agents' Q-values. The first three are [rows, agents]."""

    actions: Tensor
    q: Tensor
    """Each agent's value of its action."""
    best_q: Tensor
    """Each agent's highest value among its available actions. It carries no gradient."""
    state: Tensor
    """[rows, state]"""


class Mixer(nn.Module):
    """Q_tot [rows] from the agents' choices. The agents' own greedy actions must maximize it (IGM).

    A subclass is built as `Mixer(spec, config.mixing, **config.mixer_args)`.
    """

    stored_names: ClassVar = {"standardise": "standardise"}

    precision = torch.float32
    """The dtype of the matmul in `apply_state_layer`. The learner sets it."""
    leading_shape: tuple[int, ...] = ()
    """The output's axes before [rows]. Only IQL, which keeps the agents' values apart, has one."""
    standardise: nn.Module
    """Normalizes the environment's state into `Choices.state`. `build_mixer` sets it."""

    def apply_state_layer(self, layer: nn.Module, state: Tensor) -> Tensor:
        """Return `layer(state)`, computed in `precision`. Use it for hidden layers, which tolerate the rounding."""
        with autocast_matmul(self.precision):
            return layer(state).to(state.dtype)

    def forward(self, choices: Choices) -> Tensor:
        raise NotImplementedError

    def loss_weights(self, choices: Choices, returns: Tensor) -> Tensor | None:
        """Return each row's weight in the TD loss given the targets `returns` [rows], or None for uniform weights."""
        return None

    def take_figures(self) -> dict[str, float]:
        """Return the metrics since the last call."""
        return {}
