"""Muon, Adam and RMSprop on all of a network's gradients as one vector."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.config.schema import OptimizerName
from foxfleet_learner.kernels.orthogonalization import orthogonalize_matrices

_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.999), 1e-8
_RMSPROP_DECAY, _RMSPROP_EPSILON = 0.99, 1e-5
_MUON_MOMENTUM = 0.9
# The root mean square of a step, in learning rates. It is about Adam's, so that both can use one rate.
_MUON_STEP_SCALE = 0.3


class FlatOptimizer(nn.Module):
    """The same steps as torch.optim's, after clipping the gradient's norm to `max_norm`.

    The state is three buffers, in the order of `parameters`, which a checkpoint saves like any other module's.

    `muon` applies to the matrices, and leaves the other parameters to Adam. torch.optim.Muon iterates in bfloat16,
    which most CPUs emulate.

    Adam is torch's fused kernel, called directly because torch.optim's first step imports for a second. Torch has no
    fused RMSprop, and on one vector a step takes about 0.7 times the CPU time of its foreach implementation.
    """

    stored_names: ClassVar = {"first_moment": "mean", "second_moment": "mean_square", "step_count": "steps"}
    first_moment: Tensor
    second_moment: Tensor
    step_count: Tensor
    learning_rate: Tensor
    """Change it in place, since CUDA graphs read it."""

    def __init__(
        self, parameters: Iterable[Tensor], kind: OptimizerName, *, learning_rate: float, max_norm: float
    ) -> None:
        super().__init__()
        self._trained_parameters, self._kind, self._max_norm = list(parameters), kind, max_norm
        self.register_buffer("learning_rate", torch.tensor(float(learning_rate)), persistent=False)
        for parameter in self._trained_parameters:  # The fused kernel pairs elements by their order in memory.
            parameter.data = parameter.data.contiguous()
        shapes = dict(enumerate(parameter.shape for parameter in self._trained_parameters))
        is_muon = kind == "muon"
        self._muon_indices = [
            index for index, shape in shapes.items() if is_muon and len(shape) == 2 and min(shape) > 1
        ]
        self._adam_indices = [index for index in shapes if kind != "rmsprop" and index not in self._muon_indices]
        size = sum(parameter.numel() for parameter in self._trained_parameters)
        self.register_buffer("first_moment", torch.zeros(0 if kind == "rmsprop" else size))
        self.register_buffer("second_moment", torch.zeros(size))
        self.register_buffer("step_count", torch.zeros((), dtype=torch.float64))

    def compute_gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of `loss` with respect to all the parameters, as one vector."""
        gradients = torch.autograd.grad(loss, self._trained_parameters, materialize_grads=True)
        return torch.cat([gradient.reshape(-1) for gradient in gradients])

    @torch.no_grad()
    def step(self, gradient: Tensor) -> Tensor:
        """Take one step against `gradient`, and return its norm before clipping."""
        norm: Tensor = torch.linalg.vector_norm(gradient)
        # The sum of squares overflows float32 long before the norm does.
        norm = torch.where(norm.isinf(), torch.linalg.vector_norm(gradient, dtype=torch.float64).to(norm.dtype), norm)
        gradient = gradient * (self._max_norm / (norm + 1e-6)).clamp_(max=1)
        if self._kind == "rmsprop":
            self._step_rmsprop(gradient)
        if self._muon_indices:
            self._step_muon(gradient)
        if self._adam_indices:
            self._step_adam(gradient)
        return norm

    def _step_muon(self, gradient: Tensor) -> None:
        gradients, momenta = (self._select(vector, self._muon_indices) for vector in (gradient, self.first_moment))
        torch._foreach_lerp_(momenta, gradients, 1 - _MUON_MOMENTUM)
        directions = orthogonalize_matrices(torch._foreach_lerp(gradients, momenta, _MUON_MOMENTUM))  # Nesterov's.
        for index, direction in zip(self._muon_indices, directions, strict=True):
            scale = _MUON_STEP_SCALE * max(direction.shape) ** 0.5
            self._trained_parameters[index].addcmul_(direction, self.learning_rate, value=-scale)

    def _step_adam(self, gradient: Tensor) -> None:
        indices = self._adam_indices
        # The kernel behind torch.optim.Adam(fused=True).
        torch._fused_adam_(
            [self._trained_parameters[index] for index in indices],
            self._select(gradient, indices),
            self._select(self.first_moment, indices),
            self._select(self.second_moment, indices),
            [],
            [self.step_count.add_(1).float()] * len(indices),
            lr=self.learning_rate,
            beta1=_ADAM_BETAS[0],
            beta2=_ADAM_BETAS[1],
            weight_decay=0,
            eps=_ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def _step_rmsprop(self, gradient: Tensor) -> None:
        self.second_moment.lerp_(gradient.square(), 1 - _RMSPROP_DECAY)
        direction = gradient / self.second_moment.sqrt().add_(_RMSPROP_EPSILON)
        torch._foreach_sub_(self._trained_parameters, self._split_by_parameter(direction.mul_(self.learning_rate)))

    def _select(self, vector: Tensor, indices: list[int]) -> list[Tensor]:
        """Return the views of `vector` that belong to the parameters at `indices`."""
        views = self._split_by_parameter(vector)
        return [views[index] for index in indices]

    def _split_by_parameter(self, vector: Tensor) -> list[Tensor]:
        views: list[Tensor] = torch._utils._unflatten_dense_tensors(vector, self._trained_parameters)
        return views
