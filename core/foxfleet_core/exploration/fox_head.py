"""FoX's part of the agent network."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.compute import autocast_matmul
from foxfleet_core.config.schema import FoxSettings
from foxfleet_core.networks.agent import AgentOutput, AuxiliaryHead
from foxfleet_core.networks.layers import build_mlp
from foxfleet_core.spec import EnvSpec


class FoxHead(AuxiliaryHead):
    """Q_i = Q_shared(h) + Q_local_i(h) + Q_F(z), where z is the mean of F-Net's latent. Q_local has an L1 penalty."""

    stored_names: ClassVar = {"local_weights": "local", "latent_encoder": "encoder", "formation_head": "formation"}

    def __init__(self, spec: EnvSpec, settings: FoxSettings, *, hidden_size: int) -> None:
        super().__init__()
        self._l1_weight = settings.local_l1
        shape = spec.agents, hidden_size, spec.actions
        self.local_weights = nn.Parameter(torch.zeros(shape)) if settings.local_q else None
        self.latent_encoder = build_mlp(hidden_size, settings.hidden, settings.hidden, 2 * settings.latent)
        self.formation_head = nn.Linear(settings.latent, spec.actions, bias=False) if settings.formation_q else None

    def forward(self, output: AgentOutput, agent_indices: Tensor | None, dtype: torch.dtype) -> AgentOutput:
        q, hidden, penalty = output.q, output.hidden, None
        if self.local_weights is not None:
            weights = self.local_weights if agent_indices is None else self.local_weights[agent_indices]
            local_q = torch.bmm(hidden.transpose(0, 1), weights).transpose(0, 1)
            q = q + local_q
            if local_q.requires_grad:
                penalty = self._l1_weight * local_q.abs().mean(dim=(1, 2))
        latent = self._compute_latent_mean(hidden.detach(), dtype)
        if self.formation_head is not None:
            q = q + self.formation_head(latent)
        return AgentOutput(q, hidden, penalty, latent)

    def order_td_parameters(self, base_parameters: list[Tensor]) -> list[Tensor]:
        local = [] if self.local_weights is None else [self.local_weights]
        formation = [] if self.formation_head is None else [self.formation_head.weight]
        return [*local, *base_parameters, *formation]

    @torch.no_grad()  # Only F-Net's losses train the encoder.
    def _compute_latent_mean(self, hidden: Tensor, dtype: torch.dtype) -> Tensor:
        *layers, last_layer = self.latent_encoder
        values = hidden.flatten(0, 1)
        with autocast_matmul(dtype):
            for layer in layers:
                values = layer(values)
            weight, bias = (parameter.chunk(2)[0] for parameter in last_layer.parameters())
            return nn.functional.linear(values, weight, bias).float().view(*hidden.shape[:2], bias.shape[0])
