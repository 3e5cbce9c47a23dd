"""F-Net's decoders and losses. Its encoder belongs to the agent network, because actors need it for Q_F."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from foxfleet_core.compute import autocast_matmul
from foxfleet_core.config.schema import FoxSettings
from foxfleet_core.networks.layers import build_mlp


class Losses(NamedTuple):
    formation: Tensor
    kl: Tensor
    trajectory: Tensor


class FNet(nn.Module):
    """An agent's team is itself, then its partners: `teams` is [rows, agents, 1 + partners] of agents' indices.

    A `target` is [rows, agents, outputs]: the standardized distances, then the hashes' bits as -1 and 1.
    """

    stored_names: ClassVar = {
        "first_layer": "first_layer",
        "later_layers": "later_layers",
        "trajectory_decoder": "trajectory_decoder",
    }

    output_weights: Tensor

    def __init__(self, settings: FoxSettings, *, partner_count: int, hidden_size: int) -> None:
        super().__init__()
        self._flip_weight, self._member_count, self._may_repeat = (
            settings.flip_weight,
            1 + partner_count,
            partner_count == 2,
        )
        hidden, bits = settings.hidden, partner_count * settings.hash_bits
        self.first_layer = nn.Linear(self._member_count * settings.latent, hidden)
        self.later_layers = build_mlp(hidden, hidden, partner_count + bits)
        self.trajectory_decoder = build_mlp(settings.latent, hidden, hidden, hidden_size)
        # A distance has the same weight as all the bits of its hash, like the two components of D_ij.
        weights = torch.cat([torch.ones(partner_count), torch.ones(bits) / max(1, settings.hash_bits)])
        self.register_buffer("output_weights", weights / weights.sum(), persistent=False)

    def predict(self, latents: Tensor, teams: Tensor) -> Tensor:
        """Return each agent's predicted next formation, from the `latents` [rows, agents, latent] of its team."""
        prediction: Tensor = self.later_layers(
            self.first_layer(_gather_member_latents(latents, teams).flatten(2)).relu()
        )
        return prediction

    def compute_error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square() @ self.output_weights

    def compute_losses(
        self, encoder: nn.Module, hidden: Tensor, teams: Tensor, target: Tensor, noise: Tensor
    ) -> Losses:
        """Return losses whose sum trains each decoder on its own loss, and `encoder` on L_f + L_KL - flip x L_g."""
        mean, log_std = encoder(hidden.flatten(0, 1)).unflatten(0, hidden.shape[:2]).chunk(2, dim=-1)
        std = log_std.clamp(max=4).exp()
        latents = mean + std * noise
        reconstruction = self.trajectory_decoder(GradientReversal.apply(latents, self._flip_weight).flatten(0, 1))
        return Losses(
            formation=self.compute_error(self.predict(latents, teams), target).mean(),
            kl=((mean.square() + std.square() - 1) / 2 - log_std).sum(dim=-1).mean(),
            trajectory=nn.functional.mse_loss(reconstruction, hidden.flatten(0, 1)),
        )

    @torch.no_grad()
    def compute_awareness(
        self, latents: Tensor, teams: Tensor, target: Tensor, draws: Tensor, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        """Return the mean increase in error when one member's latent is replaced, and the base error; both [rows].

        `draws` [draws, rows, agents, latent] replace `latents`. The first layer is linear, so replacing
        one latent adds that member's change to the layer's output instead of computing it again.
        """
        rows, agents, member_count = teams.shape
        weights = self.first_layer.weight.T.unflatten(0, (member_count, -1)).to(dtype)
        # The farthest partner may also be the nearest. That member is then replaced at both indices at once.
        repeated = (teams[..., 1] == teams[..., -1]).flatten() & self._may_repeat
        variants = latents.new_empty(1 + len(draws) * member_count, rows * agents, weights.shape[-1], dtype=dtype)
        with autocast_matmul(dtype):
            first = variants[0].copy_(
                self.first_layer(_gather_member_latents(latents.to(dtype), teams).view(rows * agents, -1))
            )
            for draw, replaced in zip(draws, variants[1:].split(member_count), strict=True):
                changes = (
                    _gather_member_latents((draw - latents).to(dtype), teams).flatten(0, 1).transpose(0, 1).contiguous()
                )
                for member in range(member_count):
                    torch.mm(changes[member], weights[member], out=replaced[member])
                if self._may_repeat:
                    replaced[1].addcmul_(replaced[2], repeated.unsqueeze(1).to(dtype))
                replaced += first
            predictions = self.later_layers(variants.relu_().flatten(0, 1))
        errors = self.compute_error(predictions.float().unflatten(0, (len(variants), -1)), target.flatten(0, 1))
        error, member_errors = errors[0], errors[1:].unflatten(0, (-1, member_count)).mean(dim=0)
        gain = (member_errors.sum(dim=0) - member_errors[-1] * repeated) / (member_count - repeated.float()) - error
        return gain.view(rows, agents).mean(dim=1), error.view(rows, agents).mean(dim=1)


def _gather_member_latents(latents: Tensor, teams: Tensor) -> Tensor:
    """Return the `latents` of the members of `teams`, shape [rows, agents, member_count, latent]."""
    rows, agents, _ = teams.shape
    members = teams + agents * torch.arange(rows, device=teams.device).view(-1, 1, 1)
    return latents.flatten(0, 1).index_select(0, members.flatten()).view(*teams.shape, -1)


class GradientReversal(torch.autograd.Function):
    """The identity, whose gradient is reversed and scaled."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: float) -> Tensor:
        context.weight = weight
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -context.weight * gradient, None
