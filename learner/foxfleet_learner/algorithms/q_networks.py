"""The online and target networks, and one pass of both over a batch."""

import copy
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from foxfleet_core.networks.agent import AgentNetwork, Unroll
from foxfleet_core.networks.encoders import NO_ACTION
from foxfleet_core.plugins import validate_output_shape
from foxfleet_learner.algorithms.losses import gather_q_values
from foxfleet_learner.kernels.masked_max import compute_masked_max
from foxfleet_learner.mixers.base import Choices, Mixer


class NetworkInputs(NamedTuple):
    """Record fields, each with the batch's rows as its first axis."""

    observations: Tensor
    state: Tensor
    available: Tensor
    actions: Tensor


class ForwardOutput(NamedTuple):
    """Each has a batch's rows as its first axis. The first two carry gradients."""

    q_total: Tensor
    """Without the offset."""
    penalty: Tensor
    """The auxiliary head's term of the loss; zeros if there is none."""
    target_values: Tensor
    """The target networks' value of each row's observation."""
    hidden: Tensor
    latent: Tensor
    """Its last axis is empty if the agent has none."""
    actions: Tensor
    q: Tensor
    best_q: Tensor
    state: Tensor

    @property
    def choices(self) -> Choices:
        return Choices(self.actions, self.q, self.best_q, self.state)


class QNetworks(nn.Module):
    """The team's value is a mixer's output plus its offset."""

    stored_names: ClassVar = {
        "agent": "agent",
        "mixer": "mixer",
        "target_agent": "target_agent",
        "target_mixer": "target_mixer",
        "offset": "offset",
        "target_offset": "target_offset",
    }
    offset: Tensor
    target_offset: Tensor

    def __init__(self, agent: AgentNetwork, mixer: Mixer, *, double_q: bool, precision: torch.dtype) -> None:
        super().__init__()
        self._double_q, self._precision = double_q, precision
        self.agent, self.mixer = agent, mixer
        self.mixer.precision = precision
        self.target_agent = copy.deepcopy(agent).requires_grad_(False)
        self.target_mixer = copy.deepcopy(mixer).requires_grad_(False)
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("target_offset", torch.zeros(()))

    def forward(self, fields: NetworkInputs, is_step: Tensor, unroll: Unroll) -> ForwardOutput:
        """Depends on the episodes' lengths only through `is_step` [rows] and `unroll`."""
        actions, available = fields.actions.long(), fields.available
        last_actions = torch.where(is_step.unsqueeze(1), actions, NO_ACTION).roll(1, 0)
        # The target networks read the same normalized inputs as the online ones.
        inputs = self.agent.encoder.build_inputs(fields.observations, last_actions, None, self._precision)
        state = self.mixer.standardise(fields.state.float())

        with torch.no_grad():
            target_q = self.target_agent(inputs, unroll).q
            target_best_q, target_greedy = compute_masked_max(target_q, available)
        online = self.agent(inputs, unroll)
        best_q, greedy = compute_masked_max(online.q.detach(), available)
        with torch.no_grad():
            next_actions = greedy if self._double_q else target_greedy
            next_q = gather_q_values(target_q, next_actions)
            target_values = self.target_mixer(Choices(next_actions, next_q, target_best_q, state))
            validate_output_shape(self.mixer, "forward", target_values, (*self.mixer.leading_shape, len(state)))

        q = gather_q_values(online.q, actions)
        return ForwardOutput(
            q_total=self.mixer(Choices(actions, q, best_q, state)),
            penalty=state.new_zeros(len(q)) if online.penalty is None else online.penalty,
            target_values=target_values + self.target_offset,
            hidden=online.hidden.detach(),
            latent=q.new_empty(*q.shape, 0) if online.latent is None else online.latent,
            actions=actions,
            q=q.detach(),
            best_q=best_q,
            state=state,
        )

    @torch.no_grad()
    def update_target_networks(self, tau: float) -> None:
        """Move the target networks a fraction `tau` of the way to the online ones."""
        online: list[Tensor] = [*self.agent.parameters(), *self.mixer.parameters(), self.offset]
        targets: list[Tensor] = [*self.target_agent.parameters(), *self.target_mixer.parameters(), self.target_offset]
        torch._foreach_lerp_(targets, online, tau)
