"""Targets and losses, as pure functions of concatenated episodes. Each tensor is [rows] unless stated."""

import torch
from torch import Tensor

# Finite, so that its product with a probability of 0 is 0.
_UNAVAILABLE_LOGIT = -1e9


def gather_q_values(q: Tensor, actions: Tensor) -> Tensor:
    """Return the values of `actions` [...] in `q` [..., actions]."""
    return q.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def compute_lambda_returns(
    reward: Tensor, discount: Tensor, next_value: Tensor, *, trace: Tensor, max_length: int
) -> Tensor:
    """Return TD(lambda) targets: G[t] = reward[t] + discount[t] ((1 - trace[t]) next_value[t] + trace[t] G[t + 1]).

    `discount` is 0 where an episode terminated and gamma elsewhere, so a truncated one bootstraps.
    `trace` is lambda, but 0 at each episode's last step. No episode has more than `max_length` steps.
    `next_value` may be [agents, rows]. Each pass doubles the number of steps that the sum covers.
    """
    returns, coefficient = reward + discount * (1 - trace) * next_value, discount * trace
    horizon = 1
    while horizon < max_length:
        returns = torch.addcmul(returns, coefficient, returns.roll(-horizon))
        coefficient = coefficient * coefficient.roll(-horizon)
        horizon *= 2
    return returns


def bound_final_values(values: Tensor, is_step: Tensor, reward_range: Tensor, *, gamma: float) -> Tensor:
    """Clamp the `values` of final observations to what rewards within `reward_range` [2] can add up to.

    No update corrects a final observation's value, so where episodes are only ever truncated it can diverge.
    """
    if gamma == 1:
        return values
    return torch.where(is_step, values, values.clamp(*reward_range / (1 - gamma)))


def compute_td_loss(q_total: Tensor, returns: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sum of `weights` x (`q_total` - `returns`)^2, and each row's error."""
    errors = q_total - returns
    return errors.square() @ weights, errors.detach()


def evaluate_actions(logits: Tensor, available: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probability of `actions` [...], and the entropy, under the softmax of the `available` `logits`.

    `logits` and `available` are [..., actions].
    """
    # On the CPU, a softmax over a short last axis is not vectorized.
    log_policy = torch.where(available, logits, _UNAVAILABLE_LOGIT).movedim(-1, 0).contiguous().log_softmax(dim=0)
    return log_policy.gather(0, actions.long().unsqueeze(0)).squeeze(0), -(log_policy.exp() * log_policy).sum(dim=0)


def standardize(values: Tensor, weights: Tensor) -> Tensor:
    """Return `values` with mean 0 and standard deviation 1 under `weights`, which have their shape and sum to 1."""
    centered = values - (values * weights).sum()
    return centered / ((centered.square() * weights).sum().sqrt() + 1e-5)


def compute_clipped_objective(ratios: Tensor, advantages: Tensor, *, clip_coef: float) -> Tensor:
    """Return PPO's objective for each of the probability `ratios`."""
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip_coef, 1 + clip_coef) * advantages)
