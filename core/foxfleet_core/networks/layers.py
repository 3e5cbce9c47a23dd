"""Building blocks that several networks share."""

from itertools import pairwise

from torch import nn


def build_mlp(*sizes: int) -> nn.Sequential:
    """Return linear layers through `sizes`, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise(sizes):
        layers += [nn.Linear(input_size, output_size), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])
