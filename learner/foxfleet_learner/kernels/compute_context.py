"""Where, at what precision and with which fast paths the learner computes."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from foxfleet_core.compute import WorkerPool, configure_cpu_process, has_bfloat16
from foxfleet_core.config.schema import LearnerSettings
from foxfleet_learner.kernels.cuda_graphs import CudaGraphCapturer, CudaGraphFunction
from foxfleet_learner.kernels.devices import choose_device

_MAX_TRITON_UNITS = 256


@dataclass(frozen=True)
class ComputeContext:
    device: torch.device
    precision: torch.dtype = torch.float32
    """Of the matmuls in the agent's encoder and GRU, the mixer's first layer, and a bonus outside its training."""
    worker_pool: WorkerPool = field(default_factory=WorkerPool)
    capturer: CudaGraphCapturer | None = None
    """Set if functions are to be replayed as CUDA graphs."""
    uses_triton: bool = False
    """Whether the GRU is Triton's. cuDNN's launches depend on the episodes' lengths, so it cannot be in a graph."""

    def wrap_in_graph[T](self, function: Callable[..., T], *, enabled: bool = True) -> Callable[..., T]:
        """Return `function`, as a CudaGraphFunction if this context has graphs and `enabled` is true."""
        return CudaGraphFunction(function, self.capturer) if self.capturer and enabled else function


def create_compute_context(
    settings: LearnerSettings, *, threads: int, gru_units: int, deterministic: bool = False
) -> ComputeContext:
    """Configure this process for training. A GPU's fast paths are requested here; `self_check` verifies them."""
    configure_cpu_process()
    device = choose_device(settings.device)
    if device.type == "cpu":
        uses_bfloat16 = settings.precision == "auto" and has_bfloat16()
        return ComputeContext(device, torch.bfloat16 if uses_bfloat16 else torch.float32, WorkerPool(threads))
    if device.index is not None:
        torch.cuda.set_device(device)
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if not settings.cuda_graphs:
        return ComputeContext(device)
    return ComputeContext(device, capturer=CudaGraphCapturer(device), uses_triton=gru_units <= _MAX_TRITON_UNITS)
