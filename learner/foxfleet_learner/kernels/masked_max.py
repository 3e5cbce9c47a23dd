"""The maximum over available actions."""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def compute_masked_max(q: Tensor, available: Tensor) -> tuple[Tensor, Tensor]:
    """Return the highest of `q` [..., actions] where `available` is true, and the first action that has it."""
    if q.device.type != "cpu":
        values, actions = torch.where(available, q, -torch.inf).max(dim=-1)
        return values, actions
    # On the CPU, torch's maximum over a short axis is ten times slower.
    values, actions = q.new_empty(q.shape[:-1]), torch.empty(q.shape[:-1], dtype=torch.int64)
    inputs = (tensor.detach().reshape(-1, q.shape[-1]).numpy() for tensor in (q, available.expand_as(q)))
    _find_row_maxima(*inputs, values.view(-1).numpy(), actions.view(-1).numpy())
    return values, actions


@numba.njit(cache=True, nogil=True)
def _find_row_maxima(
    q: NDArray[Any], available: NDArray[np.bool_], values: NDArray[Any], actions: NDArray[Any]
) -> None:
    for row in range(len(q)):
        best_value, best_action = -np.inf, 0
        for action in range(q.shape[1]):
            is_better = available[row, action] & (q[row, action] > best_value)
            best_value, best_action = (q[row, action], action) if is_better else (best_value, best_action)
        values[row], actions[row] = best_value, best_action
