"""Bringing observations and states to one scale, whatever units the environment uses."""

from typing import ClassVar

import torch
from torch import Tensor, nn

CLIP_LIMIT = 10.0
"""No normalized value is further from 0."""
_STDS_IN_RANGE = 8


class RunningNormalizer(nn.Module):
    """Subtracts each feature's mean and divides by its standard deviation, over all the samples observed.

    The divisor is at least an eighth of the feature's range, so that a rare flag is not amplified.
    A feature that has never varied keeps its scale.
    """

    stored_names: ClassVar = {
        "shift": "shift",
        "scale": "scale",
        "moments": "moments",
        "bounds": "bounds",
        "sample_count": "samples",
    }
    shift: Tensor
    scale: Tensor
    moments: Tensor
    bounds: Tensor
    sample_count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("moments", torch.zeros(2, size, dtype=torch.float64))
        self.register_buffer("bounds", torch.tensor([[torch.inf], [-torch.inf]]).repeat(1, size))
        self.register_buffer("sample_count", torch.zeros((), dtype=torch.float64))

    def observe(self, sample: Tensor) -> None:
        """Add `sample` [..., size]. Samples have equal weight. Buffers change in place, since CUDA graphs read them."""
        rows = sample.float().flatten(0, -2)
        minimum, maximum = self.bounds
        minimum.clamp_(max=rows.amin(dim=0))
        maximum.clamp_(min=rows.amax(dim=0))
        rows = rows.double()
        self.sample_count += 1
        moments = torch.stack([rows.mean(0), rows.square().mean(0)])
        mean, mean_square = self.moments.lerp_(moments, 1 / self.sample_count)
        std = (mean_square - mean.square()).clamp(min=0).sqrt().clamp(min=(maximum - minimum) / _STDS_IN_RANGE)
        # Below this range a feature is rounding error around 0, and its scale could overflow.
        self.scale.copy_(torch.where(maximum - minimum > 1e-20, 1 / std, 1))
        self.shift.copy_(-mean * self.scale)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.shift, values, self.scale).clamp_(-CLIP_LIMIT, CLIP_LIMIT)


def build_normalizer(size: int, *, enabled: bool) -> RunningNormalizer | nn.Identity:
    return RunningNormalizer(size) if enabled else nn.Identity()
