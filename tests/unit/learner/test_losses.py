"""The TD targets and losses, against values computed by hand."""

import pytest
import torch

from foxfleet_learner.algorithms.losses import (
    bound_final_values,
    compute_lambda_returns,
    compute_td_loss,
    gather_q_values,
)


def test_gather_q_values_selects_each_agents_action():
    q = torch.tensor([[[1.0, 2, 3], [4, 5, 6]], [[7, 8, 9], [10, 11, 12]]])
    assert gather_q_values(q, torch.tensor([[2, 0], [1, 1]])).tolist() == [[3, 4], [8, 11]]


def test_lambda_returns_bootstrap_only_truncated_episodes():
    # A terminated episode of two steps, then a truncated episode of one step.
    reward, discount = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([0.5, 0.0, 0.5])
    returns = compute_lambda_returns(
        reward, discount, torch.tensor([10.0, 99.0, 8.0]), trace=torch.tensor([0.25, 0, 0]), max_length=2
    )
    assert returns.tolist() == [1 + 0.5 * (0.75 * 10 + 0.25 * 2), 2, 3 + 0.5 * 8]


@pytest.mark.parametrize(
    ("td_lambda", "expected"),
    [(0, [5, 6, 7, 8, 9]), (0.5, [4.44140625, 5.765625, 7.0625, 8.25, 9]), (1, [3.8125, 5.625, 7.25, 8.5, 9])],
)
def test_lambda_returns_cover_max_length_steps(td_lambda, expected):
    trace = torch.tensor([td_lambda] * 4 + [0.0])
    returns = compute_lambda_returns(
        torch.arange(1.0, 6), torch.full((5,), 0.5), torch.full((5,), 8.0), trace=trace, max_length=5
    )
    assert returns.tolist() == expected


@pytest.mark.parametrize(
    ("gamma", "expected"), [(0.75, [100, 8, -4, 3, -100]), (0, [100, 2, -1, 2, -100]), (1, [100, 100, -100, 3, -100])]
)
def test_bound_final_values_clamps_only_final_observations(gamma, expected):
    values, is_step = torch.tensor([100.0, 100, -100, 3, -100]), torch.tensor([True, False, False, False, True])
    assert bound_final_values(values, is_step, torch.tensor([-1.0, 2]), gamma=gamma).tolist() == expected


def test_td_loss_is_weighted_sum_of_squared_errors():
    q_total = torch.tensor([3.0, 1, 5], requires_grad=True)
    loss, errors = compute_td_loss(q_total, torch.tensor([1.0, 4, 0]), torch.tensor([0.5, 0.25, 0]))
    assert loss.item() == 0.5 * 4 + 0.25 * 9
    assert errors.tolist() == [2, -3, 5] and not errors.requires_grad
    assert torch.autograd.grad(loss, q_total)[0].tolist() == [2, -1.5, 0]
