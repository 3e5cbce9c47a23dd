"""A network of its own for each agent."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.networks.agent import AgentNetwork, AgentOutput, Unroll, make_gru_step
from foxfleet_core.networks.encoders import Encoder


class UnsharedAgents(AgentNetwork):
    """The inherited layers are agent 0's, and its encoder builds every agent's inputs. The auxiliary head is shared."""

    stored_names: ClassVar = {"other_agents": "other_agents"}

    def __init__(
        self, encoder: Encoder, other_agents: Sequence[AgentNetwork], *, hidden_size: int, dueling: bool
    ) -> None:
        super().__init__(encoder, hidden_size=hidden_size, dueling=dueling)
        self.other_agents = nn.ModuleList(other_agents)

    def compute_output(self, inputs: Tensor, unroll: Unroll) -> AgentOutput:
        return self._compute_columns(inputs, [unroll] * inputs.shape[1])

    def compute_step_output(self, inputs: Tensor, hidden: Tensor, agent_indices: Tensor | None) -> AgentOutput:
        if agent_indices is None:
            return self._compute_columns(inputs, [make_gru_step(column) for column in hidden.split(1, dim=1)])
        # A trace cannot branch on `agent_indices`, so every network computes every column.
        q, new_hidden = inputs.new_zeros(()), inputs.new_zeros(())
        for index, agent in enumerate(self._list_agents()):
            output = AgentNetwork.compute_output(agent, inputs, make_gru_step(hidden))
            is_own = (agent_indices == index).unsqueeze(1)
            q, new_hidden = torch.where(is_own, output.q, q), torch.where(is_own, output.hidden, new_hidden)
        return AgentOutput(q, new_hidden)

    def list_td_parameters(self) -> list[Tensor]:
        return [*super().list_td_parameters(), *self.other_agents.parameters()]

    def _compute_columns(self, inputs: Tensor, unrolls: Sequence[Unroll]) -> AgentOutput:
        outputs = [
            AgentNetwork.compute_output(agent, column, unroll)
            for agent, column, unroll in zip(self._list_agents(), inputs.split(1, dim=1), unrolls, strict=True)
        ]
        return AgentOutput(torch.cat([o.q for o in outputs], dim=1), torch.cat([o.hidden for o in outputs], dim=1))

    def _list_agents(self) -> list[AgentNetwork]:
        return [self, *(agent for agent in self.other_agents if isinstance(agent, AgentNetwork))]
