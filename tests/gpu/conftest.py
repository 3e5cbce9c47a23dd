"""Without a GPU, Triton interprets its kernels and a fake replays recorded operations in place of a CUDA graph."""

import gc
import os

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.cuda_graphs import CudaGraphCapturer

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"


class FakeCudaGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats a call's operations on the same memory, and none of the Python around them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read on the host"
        result = operation(*arguments, **options or {})
        if not operation.is_view:
            self.calls.append((operation, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, result in self.calls:
            for static, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options)), strict=True):
                if isinstance(static, torch.Tensor) and static.data_ptr() != new.data_ptr():
                    static.data.copy_(new)


class FakeCapturer:
    def warm_up(self, function, *arguments):
        return function(*arguments)

    def capture(self, function, *arguments):
        with FakeCudaGraph() as graph:
            return graph.replay, function(*arguments)


def unroll_row_by_row(gru, features, *, spans, agents):
    """Triton's interpreter is slow, and hidden from the fake graph."""
    states = [features.new_zeros(agents, gru.hidden_size)]
    for row, inputs in enumerate(features.split(agents)):
        states.append(torch.gru_cell(inputs, states[-1] * (spans[:, 0] != row).all(), *gru.parameters()))
    return torch.cat(states[1:])


@pytest.fixture
def device():
    return torch.device("cuda" if HAS_GPU else "cpu")


@pytest.fixture
def gru_triton():
    return pytest.importorskip("foxfleet_learner.kernels.gru_triton")


@pytest.fixture
def fast_context(device, gru_triton, monkeypatch):
    """A context with CUDA graphs and the Triton GRU, or with their fakes."""
    gc.collect()  # Freeing an earlier test's graph would break a capture.
    if HAS_GPU:
        return ComputeContext(device, capturer=CudaGraphCapturer(device), uses_triton=True)
    monkeypatch.setattr(gru_triton, "unroll", unroll_row_by_row)
    monkeypatch.setattr(
        "foxfleet_learner.algorithms.q_networks.compute_masked_max",
        lambda q, available: torch.where(available, q, -torch.inf).max(-1),
    )
    return ComputeContext(device, capturer=FakeCapturer(), uses_triton=True)
