"""PPO's value function."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.compute import autocast_matmul
from foxfleet_learner.metric_accumulator import compute_mean_and_std

_MIN_UPDATE_RATE = 0.1
# In the units of `ReturnScale`. Until the first reward, the returns' only spread is the critic's own noise.
_MIN_STD = 0.01


class Critic(nn.Module):
    """Each agent's normalized value of the team's return, from its inputs, its GRU's state and the env's state."""

    stored_names: ClassVar = {
        "input_layer": "input_layer",
        "history_layer": "history_layer",
        "state_layer": "state_layer",
        "hidden_layer": "hidden_layer",
        "head": "head",
    }

    def __init__(self, *, input_size: int, history_size: int, state_size: int | None, hidden_size: int) -> None:
        """Without `state_size` the critic is decentralized."""
        super().__init__()
        self.input_layer = nn.Linear(input_size, hidden_size)
        self.history_layer = nn.Linear(history_size, hidden_size, bias=False)
        self.state_layer = nn.Linear(state_size, hidden_size, bias=False) if state_size else None
        self.hidden_layer = nn.Linear(hidden_size, hidden_size)
        self.head = nn.Linear(hidden_size, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor, hidden: Tensor, state: Tensor | None) -> Tensor:
        """Return [rows, agents] from `inputs` and `hidden`, both [rows, agents, size], and `state` [rows, size]."""
        with autocast_matmul(inputs.dtype):
            features = self.input_layer(inputs) + self.history_layer(hidden)
            if self.state_layer is not None:  # One product for the team, since its agents share the state.
                features = features + self.state_layer(state).unsqueeze(1)
            features = self.hidden_layer(features.relu_()).relu_()
        values: Tensor = self.head(features.float()).squeeze(-1)
        return values


class ValueNormalizer(nn.Module):
    """A moving mean and standard deviation of the returns. The critic predicts in their units (Yu et al., 2022)."""

    stored_names: ClassVar = {"mean": "mean", "variance": "variance", "reward_scale": "reward_scale"}
    mean: Tensor
    variance: Tensor
    reward_scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("variance", torch.ones(()))
        self.register_buffer("reward_scale", torch.zeros((), dtype=torch.float64))

    def follow_reward_scale(self, reward_scale: float, mean_return: float) -> None:
        """Move `mean` to `mean_return` if `reward_scale` has changed by a factor of 2, and else scale it alike.

        The first call moves it too. Bootstrapping would take many updates to reach a level far from 0.
        """
        previous_scale = float(self.reward_scale)
        if previous_scale / 2 < reward_scale < previous_scale * 2:
            self.mean.mul_(reward_scale / previous_scale)
        elif reward_scale != previous_scale:
            self.mean.fill_(mean_return)
        self.reward_scale.fill_(reward_scale)

    def observe(self, returns: Tensor, weights: Tensor, *, update_index: int) -> None:
        """Add `returns` under `weights`, which sum to 1."""
        mean, std = compute_mean_and_std(returns.flatten(), weights.flatten())
        rate = max(_MIN_UPDATE_RATE, 1 / (1 + update_index))
        self.variance.lerp_(std.square() + (1 - rate) * (mean - self.mean).square(), rate)
        self.mean.lerp_(mean, rate)

    def normalize(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self._std

    def denormalize(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.mean, values, self._std)

    @property
    def _std(self) -> Tensor:
        return self.variance.sqrt().clamp(min=_MIN_STD)
