"""Leaving out absent agents, such as dead units: those whose observation is zero and that have one action."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foxfleet_core.networks.agent import AgentNetwork, AgentOutput, MaskedUnroll, Unroll
from foxfleet_core.networks.compiled_math import compile_kernel
from foxfleet_core.networks.unshared_agents import UnsharedAgents
from foxfleet_learner.data.batch import round_up_to_bucket


class PresenceMask(MaskedUnroll):
    """Computes every agent and then masks, so no shape depends on `is_present` [rows, agents]."""

    def __init__(self, unroll: Unroll, is_present: Tensor) -> None:
        self._unroll, self._is_present = unroll, is_present.unsqueeze(-1)

    def __call__(self, gru: nn.GRU, features: Tensor) -> Tensor:
        return self._unroll(gru, features)

    def compute_output(self, network: AgentNetwork, inputs: Tensor) -> AgentOutput:
        q, hidden, *_ = network.compute_output(inputs, self._unroll)
        return AgentOutput(q * self._is_present, hidden * self._is_present)


class PackedPresenceMask(PresenceMask):
    """Computes only `indices` of the [rows x agents], which `packed_unroll` takes in that order. For the CPU."""

    def __init__(self, unroll: Unroll, is_present: Tensor, packed_unroll: Unroll, indices: NDArray[np.intp]) -> None:
        super().__init__(unroll, is_present)
        self._packed_unroll = packed_unroll
        padding = round_up_to_bucket(len(indices), per_doubling=16) - len(indices)
        self._input_indices = torch.from_numpy(np.pad(indices, (0, padding)))
        # The outputs of padding and of absent agents go to one extra row.
        is_kept = np.pad(is_present.numpy().ravel()[indices], (0, padding))
        self._output_indices = torch.from_numpy(np.where(is_kept, self._input_indices.numpy(), is_present.numel()))

    def compute_output(self, network: AgentNetwork, inputs: Tensor) -> AgentOutput:
        if isinstance(network, UnsharedAgents):
            return super().compute_output(network, inputs)
        packed_inputs = inputs.flatten(0, 1).index_select(0, self._input_indices).unsqueeze(1)
        q, hidden, *_ = network.compute_output(packed_inputs, self._packed_unroll)
        return AgentOutput(self._unpack_rows(q), self._unpack_rows(hidden))

    def _unpack_rows(self, values: Tensor) -> Tensor:
        rows, agents, _ = self._is_present.shape
        unpacked = values.new_zeros(rows * agents + 1, values.shape[-1])
        return unpacked.index_copy_(0, self._output_indices, values.squeeze(1))[:-1].view(rows, agents, -1)


def find_present_agents(observations: Tensor, available: Tensor) -> NDArray[np.bool_]:
    """Return the mask [rows, agents] of CPU tensors. It reads only the observations of agents with one action."""
    if observations.dtype == torch.float16:  # numba has no float16. Without the sign bit, zero's bits are 0.
        return _find_present_agents(observations.view(torch.uint16).numpy(), available.numpy(), 0x7FFF)
    if observations.dtype == torch.float32:
        return _find_present_agents(observations.view(torch.uint32).numpy(), available.numpy(), 0x7FFF_FFFF)
    return _find_present_agents(observations.numpy(), available.numpy(), 0xFF)


@compile_kernel
def _find_present_agents(bits: NDArray[Any], available: NDArray[np.bool_], magnitude_mask: int) -> NDArray[np.bool_]:
    is_present = np.empty(available.shape[:2], np.bool_)
    for row, agent in np.ndindex(is_present.shape):
        action_count = magnitude = 0
        for action in range(available.shape[2]):
            action_count += available[row, agent, action]
        for column in range(bits.shape[2] if action_count < 2 else 0):
            magnitude |= bits[row, agent, column] & magnitude_mask
        is_present[row, agent] = action_count > 1 or magnitude != 0
    return is_present
