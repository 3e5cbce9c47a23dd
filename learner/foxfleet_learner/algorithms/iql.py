"""Independent Q-learning: Q-learning in which each agent has its own TD target for the team's reward."""

from typing import Any

from torch import Tensor, nn

from foxfleet_learner.algorithms.q_learning import QLearning
from foxfleet_learner.mixers.base import Choices, Mixer


class IndependentValues(Mixer):
    """Mixes nothing. Its output is [agents, rows], over which the targets and the loss broadcast."""

    def __init__(self, agent_count: int) -> None:
        super().__init__()
        self.leading_shape = (agent_count,)
        self.standardise = nn.Identity()

    def forward(self, choices: Choices) -> Tensor:
        return choices.q.T


class IndependentQLearning(QLearning):
    def compute_loss(self, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        losses, errors, weights = super().compute_loss(*arguments)
        return losses.mean(), errors.mean(dim=0), weights
