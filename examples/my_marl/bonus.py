"""A custom exploration bonus."""

from typing import Any

import torch
from torch import Tensor, nn

from foxfleet import Batch, Bonus, Config, EnvSpec


class Distillation(Bonus):
    """Random network distillation: a state is novel while one network cannot yet predict another's output for it."""

    def __init__(self, spec: EnvSpec, config: Config, weight: float = 0.1) -> None:
        super().__init__()
        self.weight = weight
        self.target, self.predictor = (
            nn.Sequential(nn.Linear(spec.state_size, 64), nn.ReLU(), nn.Linear(64, 16)) for _ in range(2)
        )
        self.target.requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.predictor.parameters(), lr=1e-3)
        self.error = torch.zeros(())

    def forward(self, batch: Batch, hidden: Tensor, latent: Tensor | None) -> Tensor:
        next_states = batch.field("state").float().roll(-1, dims=0)  # Row r leads to row r + 1.
        with torch.enable_grad():
            errors = (self.predictor(next_states) - self.target(next_states)).square().mean(dim=-1)
            loss = errors @ batch.step_share  # A mean over the rows that are steps.
            self.optimizer.zero_grad()
            loss.backward()
        self.optimizer.step()
        self.error = loss.detach()
        return self.weight * errors.detach()

    def take_figures(self) -> dict[str, float]:
        return {"distillation_error": float(self.error)}

    # These two methods store the optimizer in the checkpoint, as JSON types and tensors.
    # The networks are in `state_dict`.
    def get_extra_state(self) -> list[dict[str, Tensor]]:
        return list(self.optimizer.state_dict()["state"].values())

    def set_extra_state(self, state: Any) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": dict(enumerate(state))})
