"""FlatOptimizer, against torch.optim."""

import copy

import pytest
import torch

from foxfleet_learner.kernels.optimizer import FlatOptimizer
from foxfleet_learner.kernels.orthogonalization import orthogonalize_matrices
from support.factories import (
    randomize_weights,
)


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_optimizer_matches_torch(kind):
    ours = randomize_weights(torch.nn.Linear(4, 3))
    ours.weight.data = ours.weight.data.T.contiguous().T  # A user's mixer may have a transposed parameter.
    torch_layer = copy.deepcopy(ours)
    optimizer = FlatOptimizer(ours.parameters(), kind, learning_rate=0.01, max_norm=2)
    reference = {
        "adam": torch.optim.Adam(torch_layer.parameters(), 0.01),
        "rmsprop": torch.optim.RMSprop(torch_layer.parameters(), 0.01, alpha=0.99, eps=1e-5),
    }[kind]
    for step in range(20):
        inputs = (step % 4 + 0.5) * torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
        optimizer.step(optimizer.compute_gradient(ours(inputs).square().mean()))
        reference.zero_grad()
        torch_layer(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(torch_layer.parameters(), 2)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), torch_layer.state_dict())


def test_muon_matches_torch_muon_on_matrices_and_adam_on_the_rest():
    def build_network():
        layers = [torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 6), torch.nn.Tanh(), torch.nn.Linear(6, 1)]
        return randomize_weights(torch.nn.Sequential(*layers))

    ours, initial = build_network(), build_network()
    ours.load_state_dict(initial.state_dict())
    torch_network = copy.deepcopy(initial)
    optimizer = FlatOptimizer(ours.parameters(), "muon", learning_rate=1e-3, max_norm=1e9)
    matrices = [torch_network[0].weight, torch_network[2].weight]
    others = [parameter for parameter in torch_network.parameters() if all(parameter is not m for m in matrices)]
    references = [
        # torch's steps have a root mean square of 0.2 learning rates, and ours 0.3.
        torch.optim.Muon(matrices, 1.5e-3, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, 1e-3),
    ]
    for step in range(10):
        inputs = torch.randn(64, 6, generator=torch.Generator().manual_seed(step))
        optimizer.step(optimizer.compute_gradient((ours(inputs) - inputs[:, :1]).square().mean()))
        torch_network.zero_grad()
        (torch_network(inputs) - inputs[:, :1]).square().mean().backward()
        for reference in references:
            reference.step()
    for actual, expected, start in zip(
        *(network.parameters() for network in (ours, torch_network, initial)), strict=True
    ):
        assert (actual - expected).norm() < 0.1 * (expected - start).norm()  # torch iterates in bfloat16.


@pytest.mark.parametrize("rank", [1, 3, 64])
@pytest.mark.parametrize("scale", [1e-8, 10])
def test_orthogonalization_matches_the_polynomial_of_the_singular_values(rank, scale):
    generator = torch.Generator().manual_seed(rank)
    matrices = [
        scale * torch.randn(rows, rank, generator=generator) @ torch.randn(rank, columns, generator=generator)
        for rows, columns in [(192, 64), (64, 64), (14, 64), (64, 3000), (2, 5)]
    ]
    for matrix, actual in zip(matrices, orthogonalize_matrices(matrices), strict=True):
        left, values, right = torch.linalg.svd(matrix.double() / matrix.double().norm(), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        expected = left * values @ right
        assert (actual - expected).norm() < 0.01 * expected.norm()


def test_orthogonalization_keeps_zero_and_propagates_nan():
    zero, invalid = orthogonalize_matrices([torch.zeros(3, 4), torch.full((3, 4), torch.nan)])
    assert not zero.any() and invalid.isnan().all()
