"""Weighted QMIX (Rashid et al., 2020) as a plug-in algorithm."""

import copy

import torch
from torch import Tensor, nn

from foxfleet import AgentAlgorithm, Batch, Choices, Config, EnvSpec
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.algorithms.losses import gather_q_values
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.masked_max import compute_masked_max
from foxfleet_learner.kernels.optimizer import FlatOptimizer
from foxfleet_learner.mixers.monotonic import QMIX


class CentralNetwork(nn.Module):
    """Q*: agents of its own, and a feed-forward mixer without QMIX's monotonicity."""

    def __init__(self, spec: EnvSpec, config: Config, hidden_size: int) -> None:
        super().__init__()
        self.agent = build_agent(spec, config.model_copy(update={"explore": "none"}))
        self.layers = nn.Sequential(
            nn.Linear(spec.agents + spec.state_size, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, 1),
        )

    def forward(self, q: Tensor, actions: Tensor, state: Tensor) -> Tensor:
        """Return Q* [rows] of `actions` [rows, agents], from the values `q` [rows, agents, actions] of `agent`."""
        values: Tensor = self.layers(torch.cat([gather_q_values(q, actions), state], dim=1))
        return values.squeeze(1)


class WeightedQMIX(AgentAlgorithm):
    """Optimistically weighted QMIX: a joint action that Q_tot overestimates has the weight `alpha` in its loss."""

    def __init__(
        self, spec: EnvSpec, config: Config, context: ComputeContext, alpha: float = 0.1, central_hidden: int = 128
    ) -> None:
        super().__init__(spec, config, context)
        self.alpha = alpha
        self.mixer = QMIX(spec, config.mixing)
        self.central = CentralNetwork(spec, config, central_hidden)
        self.target_central = copy.deepcopy(self.central).requires_grad_(False)
        self.optimizer = FlatOptimizer(
            [*self.agent.list_td_parameters(), *self.mixer.parameters(), *self.central.parameters()],
            config.learner.optimiser,
            learning_rate=config.learner.learning_rate,
            max_norm=config.learner.max_gradient_norm,
        )

    def train_on_batch(self, batch: Batch) -> Tensor:
        actions, state = batch.field("actions").long(), self.normalize_state(batch)
        output = self.run_agent(batch)
        best_q, greedy_actions = compute_masked_max(output.q.detach(), batch.field("available"))
        rewards = self.compute_rewards(batch, output)
        with torch.no_grad():
            values = self.target_central(self.run_agent(batch, self.target_central.agent).q, greedy_actions, state)
            returns = self.compute_returns(batch, rewards, values, td_lambda=self.config.learner.td_lambda)
        errors: Tensor = self.mixer(Choices(actions, gather_q_values(output.q, actions), best_q, state)) - returns
        central_errors = self.central(self.run_agent(batch, self.central.agent).q, actions, state) - returns
        td_loss = (torch.where(errors < 0, 1, self.alpha) * errors.square()) @ batch.step_share
        central_loss = central_errors.square() @ batch.step_share
        gradient_norm = self.optimizer.step(self.optimizer.compute_gradient(td_loss + central_loss))
        self.add_metrics(td_loss=td_loss, central_loss=central_loss, gradient_norm=gradient_norm)
        if (self.update_count + 1) % self.config.learner.target_updates == 0:
            self.target_central.load_state_dict(self.central.state_dict())
        return errors
