"""Replaying a function's kernels as a CUDA graph. Launched one by one, they leave a GPU idle most of the time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class CudaGraphCapturer:
    """Warms up and captures on one stream, since autograd ties a parameter to the stream that first used it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pools: dict[object, Any] = {}

    def warm_up[T](self, function: Callable[..., T], *arguments: Tensor) -> T:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def capture[T](self, function: Callable[..., T], *arguments: Tensor) -> tuple[Callable[[], None], T]:
        """Call `function`. Return a callable that repeats the call on the same memory, and the call's result."""
        graph = torch.cuda.CUDAGraph()
        # A function's graphs are never in use together, so they share their memory.
        with torch.cuda.graph(graph, self._pools.get(function), self._stream, capture_error_mode="thread_local"):
            result = function(*arguments)
        self._pools[function] = graph.pool()
        graph.replay()
        return graph.replay, result


class _Capture(NamedTuple):
    arguments: list[Tensor]
    replay: Callable[[], None]
    result: Any


class CudaGraphFunction[T]:
    """A function of tensors. For each set of shapes, the first call is eager, the second captured, the rest replayed.

    A replay runs no Python. So the function may neither read a tensor's values on the host nor depend on a number
    that changes, and it keeps its state in tensors that it changes in place. The next call overwrites its result.
    An argument with a gradient is the result of another CudaGraphFunction, called once before each call of this one.
    """

    def __init__(self, function: Callable[..., T], capturer: CudaGraphCapturer) -> None:
        self._function, self._capturer = function, capturer
        self.captures: dict[tuple[torch.Size, ...], _Capture | None] = {}

    def __call__(self, *arguments: Tensor) -> T:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self.captures:
            self.captures[shapes] = None
            return self._capturer.warm_up(self._function, *arguments)
        if (capture := self.captures[shapes]) is None:
            static = [argument if argument.requires_grad else argument.clone() for argument in arguments]
            capture = self.captures[shapes] = _Capture(static, *self._capturer.capture(self._function, *static))
            return capture.result
        pairs = [pair for pair in zip(capture.arguments, arguments, strict=True) if pair[0] is not pair[1]]
        assert not any(new.requires_grad for _, new in pairs), "its gradient would go to the captured call's argument"
        if pairs:
            torch._foreach_copy_([static for static, _ in pairs], [new for _, new in pairs])
        capture.replay()
        return capture.result
