"""Observation encoders: from an agent's observation and last action to its GRU's input."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.compute import autocast_matmul
from foxfleet_core.config.schema import AgentSettings
from foxfleet_core.networks.normalizer import build_normalizer
from foxfleet_core.spec import EnvSpec

NO_ACTION = -1
"""The last action at an episode's start."""


class Encoder(nn.Module):
    """Works in two stages, so that the online and target networks can share the first, which has no parameters."""

    normalizer: nn.Module
    """Of observations. The learner updates its statistics."""
    head_size: int
    """The number of outputs that `compute_q_values` needs from the agent's linear head."""

    def build_inputs(
        self, observations: Tensor, last_actions: Tensor, agent_indices: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """Return [rows, agents, features] in `dtype`, from `observations` [rows, agents, size] and `last_actions`.

        `agent_indices` [agents] says which agent each column is. None means the whole team, in order.
        """
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the GRU's input [rows x agents, hidden], multiplying in the dtype of `inputs`."""
        raise NotImplementedError

    def compute_q_values(self, inputs: Tensor, head_output: Tensor) -> Tensor:
        """Return [rows, agents, actions] from `head_output` [rows, agents, head_size]. By default they are equal."""
        return head_output


class MlpEncoder(Encoder):
    """One linear layer and a ReLU over the observation, the one-hot last action and the one-hot agent index."""

    stored_names: ClassVar = {"normalizer": "standardise", "linear": "embed", "layer_norm": "norm"}
    identities: Tensor

    def __init__(self, spec: EnvSpec, settings: AgentSettings, *, normalize: bool, feature_count: int = 0) -> None:
        """A subclass that replaces the observation by features passes their number as `feature_count`."""
        super().__init__()
        identities = torch.eye(spec.agents, spec.agents if settings.identity else 0)
        self.register_buffer("identities", identities, persistent=False)
        self._identity_column, self.head_size = spec.observation_size + spec.actions, spec.actions
        self.normalizer = build_normalizer(spec.observation_size, enabled=normalize)
        self._input_size = self._identity_column + identities.shape[1]
        extra_size = self._input_size - spec.observation_size
        self.linear = nn.Linear((feature_count or spec.observation_size) + extra_size, settings.hidden)
        self.layer_norm = nn.LayerNorm(settings.hidden) if settings.layer_norm else nn.Identity()

    def build_inputs(
        self, observations: Tensor, last_actions: Tensor, agent_indices: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        size = observations.shape[-1]
        inputs = observations.new_empty(*last_actions.shape, self._input_size, dtype=dtype)
        inputs[..., size : self._identity_column] = 0
        # NO_ACTION, being -1, marks the observation's last column, which is overwritten next.
        inputs.scatter_(-1, (last_actions + size).unsqueeze(-1), 1)
        # torch converts between the two 16-bit types one value at a time, but to and from float32 a vector at a time.
        inputs[..., :size] = self.normalizer(observations.float())
        identities = self.identities if agent_indices is None else self.identities[agent_indices]
        # An assignment that broadcasts would make the agent count a constant in the ONNX export's trace.
        inputs[..., self._identity_column :].copy_(identities)
        return inputs

    def forward(self, inputs: Tensor) -> Tensor:
        return self.apply_layer(inputs.flatten(0, 1))

    def apply_layer(self, rows: Tensor) -> Tensor:
        with autocast_matmul(rows.dtype):
            return torch.relu_(self.layer_norm(self.linear(rows)))
