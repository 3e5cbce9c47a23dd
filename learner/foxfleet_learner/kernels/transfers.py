"""Copies between the host and the device that do not make the host wait."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` on `device`, through pinned memory on a GPU. On the CPU, the result may share its memory."""
    if device.type != "cuda":
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(device)
    pinned = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(pinned.numpy(), array)
    return pinned.to(device, non_blocking=True)


class HostCopy:
    """A copy of `tensor` to the host, queued behind the work that computes it."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.to("cpu", non_blocking=True)
        self._event = torch.cuda.current_stream().record_event() if tensor.is_cuda else None

    def wait(self) -> NDArray[Any]:
        if self._event is not None:
            self._event.synchronize()
        return self._copy.numpy()
