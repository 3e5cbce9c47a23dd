"""The agent network. Actors run it a step at a time; the learner runs the same layers over whole episodes."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from foxfleet_core.networks.encoders import Encoder

_DUELING_INITIAL_SCALE = 0.1

Unroll = Callable[[nn.GRU, Tensor], Tensor]
"""From a GRU and its inputs to its states, both [rows x agents, hidden]. It knows how the rows follow each other."""


def make_gru_step(hidden: Tensor) -> Unroll:
    """Return the `Unroll` that advances the states `hidden` [envs, agents, size] by one time step."""
    return lambda gru, features: torch.gru_cell(features, hidden.flatten(0, 1), *gru.parameters())


class AgentOutput(NamedTuple):
    q: Tensor
    """[rows, agents, actions]"""
    hidden: Tensor
    """[rows, agents, hidden]: the GRU's states."""
    penalty: Tensor | None = None
    """[rows]: an auxiliary head's term of the loss. It is computed only with gradients enabled."""
    latent: Tensor | None = None
    """[rows, agents, size]: an auxiliary head's input to the exploration bonus."""


class MaskedUnroll:
    """An `Unroll` that also knows which agents are absent. Their values and states are 0."""

    def __call__(self, gru: nn.GRU, features: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_output(self, network: AgentNetwork, inputs: Tensor) -> AgentOutput:
        """Return `network.compute_output` of `inputs`, masked."""
        raise NotImplementedError


class AuxiliaryHead(nn.Module):
    """What an exploration method adds to the agent's values."""

    def forward(self, output: AgentOutput, agent_indices: Tensor | None, dtype: torch.dtype) -> AgentOutput:
        """Return `output` with this head's additions. Products without a gradient may be taken in `dtype`."""
        raise NotImplementedError

    def order_td_parameters(self, base_parameters: list[Tensor]) -> list[Tensor]:
        """Return `base_parameters` and those of this head that the TD loss trains, in the optimizer's stored order."""
        raise NotImplementedError


class AgentNetwork(nn.Module):
    """An encoder, a GRU and a linear head, shared by all agents."""

    stored_names: ClassVar = {"encoder": "", "gru": "gru", "q_head": "shared", "auxiliary_head": ""}

    def __init__(self, encoder: Encoder, *, hidden_size: int, dueling: bool = False) -> None:
        """A `dueling` head also reads the GRU's input, starts near 0, and adds its last output to every action's."""
        super().__init__()
        self.encoder, self.is_dueling = encoder, dueling
        self.gru = nn.GRU(hidden_size, hidden_size)
        self.q_head = nn.Linear(hidden_size, encoder.head_size + dueling)
        if dueling:
            for parameter in self.q_head.parameters():
                parameter.data *= _DUELING_INITIAL_SCALE
        self.auxiliary_head: AuxiliaryHead | None = None

    def forward(self, inputs: Tensor, unroll: Unroll, agent_indices: Tensor | None = None) -> AgentOutput:
        """Compute the values of `inputs`, from `encoder.build_inputs`. Large products are taken in their dtype."""
        if isinstance(unroll, MaskedUnroll):
            output = unroll.compute_output(self, inputs)
        else:
            output = self.compute_output(inputs, unroll)
        return output if self.auxiliary_head is None else self.auxiliary_head(output, agent_indices, inputs.dtype)

    def step(
        self, observations: Tensor, last_actions: Tensor, hidden: Tensor, agent_indices: Tensor | None = None
    ) -> AgentOutput:
        """Advance several envs by one time step. The tensors start with [envs, agents]."""
        inputs = self.encoder.build_inputs(observations, last_actions, agent_indices, torch.float32)
        output = self.compute_step_output(inputs, hidden, agent_indices)
        return output if self.auxiliary_head is None else self.auxiliary_head(output, agent_indices, inputs.dtype)

    def compute_output(self, inputs: Tensor, unroll: Unroll) -> AgentOutput:
        """As `forward`, without the auxiliary head."""
        features = self.encoder(inputs)
        # `unflatten` would make the agent count a constant in the ONNX export's trace.
        hidden = unroll(self.gru, features).view(*inputs.shape[:2], self.gru.hidden_size)
        if not self.is_dueling:
            return AgentOutput(self.encoder.compute_q_values(inputs, self.q_head(hidden)), hidden)
        advantages, value = self.q_head(hidden + features.view_as(hidden)).split([self.encoder.head_size, 1], dim=-1)
        return AgentOutput(self.encoder.compute_q_values(inputs, advantages) + value, hidden)

    def compute_step_output(self, inputs: Tensor, hidden: Tensor, agent_indices: Tensor | None) -> AgentOutput:
        return self.compute_output(inputs, make_gru_step(hidden))

    def list_td_parameters(self) -> list[Tensor]:
        """Return the parameters that the TD loss trains, in the order of the optimizer's stored state."""
        parameters: list[Tensor] = [*self.encoder.parameters(), *self.gru.parameters(), *self.q_head.parameters()]
        return parameters if self.auxiliary_head is None else self.auxiliary_head.order_td_parameters(parameters)

    def export_weights(self) -> bytes:
        # One synchronization for all the copies, since waiting for a GPU costs more than copying does.
        copies = {name: value.to("cpu", non_blocking=True).numpy() for name, value in self.state_dict().items()}
        if (device := self.q_head.weight.device).type == "cuda":
            torch.cuda.synchronize(device)
        return safetensors.numpy.save(copies)

    def import_weights(self, data: bytes) -> None:
        self.load_state_dict(safetensors.torch.load(data))
