"""From the agent network's output to actions."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.episodes.behavior import LOG_PROBABILITIES


class ActionSelector(Protocol):
    """Never selects an unavailable action."""

    def get_record_fields(self) -> Mapping[str, NDArray[Any]]:
        """Return the values [envs, ...] that the last selection adds to its step's record, by field name."""
        return {}

    def reset(self, env_mask: NDArray[np.bool_]) -> None:
        """Forget the episodes of the envs in `env_mask` [envs]."""

    def select_actions(
        self, scores: NDArray[np.float32], available: NDArray[np.bool_], last_actions: NDArray[np.int64], epsilon: float
    ) -> NDArray[np.int64]:
        """Return actions [envs, agents] from `scores` [envs, agents, actions], which may be overwritten."""


class GreedySelector(ActionSelector):
    """Ignores `epsilon`."""

    def reset(self, env_mask: NDArray[np.bool_]) -> None:
        pass

    def select_actions(
        self, scores: NDArray[np.float32], available: NDArray[np.bool_], last_actions: NDArray[np.int64], epsilon: float
    ) -> NDArray[np.int64]:
        return _select_best(_replace_non_finite(scores), available)


class EpsilonGreedySelector(ActionSelector):
    """Takes a random available action on a fraction `epsilon` of steps, and repeats it for 1 to `max_hold` steps.

    Independent random steps seldom add up to a sustained movement, and repeated ones do (Dabney et al., 2021). A
    nearly greedy policy learns more from single deviations, so none is repeated if `epsilon` is below `hold_threshold`.
    """

    def __init__(
        self, *, num_envs: int, agent_count: int, seed: int, max_hold: int = 1, hold_threshold: float = 0
    ) -> None:
        self._max_hold, self._remaining_steps = max_hold, np.zeros((num_envs, agent_count), np.int64)
        self._hold_threshold, self._generator = hold_threshold, np.random.default_rng(seed)

    def reset(self, env_mask: NDArray[np.bool_]) -> None:
        self._remaining_steps[env_mask] = 0

    def select_actions(
        self, scores: NDArray[np.float32], available: NDArray[np.bool_], last_actions: NDArray[np.int64], epsilon: float
    ) -> NDArray[np.int64]:
        _replace_non_finite(scores)
        if epsilon > 0:
            max_hold = 1 if epsilon < self._hold_threshold else self._max_hold
            mean_hold = (1 + max_hold) / 2
            start_probability = epsilon / (epsilon + mean_hold * (1 - epsilon))
            is_exploring = self._generator.random(scores.shape[:2]) < start_probability
            is_holding = self._remaining_steps > 0
            is_exploring |= is_holding
            scores[is_exploring] = self._generator.random((np.count_nonzero(is_exploring), scores.shape[2]))
            if self._max_hold > 1:
                is_starting = is_exploring & ~is_holding
                scores[is_holding, last_actions[is_holding]] = np.inf
                self._remaining_steps -= is_holding
                self._remaining_steps[is_starting] = self._generator.integers(max_hold, size=is_starting.sum())
        return _select_best(scores, available)


class CategoricalSelector(ActionSelector):
    """Samples from the softmax of the available actions' scores, and ignores `epsilon`."""

    def __init__(self, *, seed: int) -> None:
        self._generator = np.random.default_rng(seed)
        self._record_fields: dict[str, NDArray[Any]] = {}

    def get_record_fields(self) -> Mapping[str, NDArray[Any]]:
        return self._record_fields

    def reset(self, env_mask: NDArray[np.bool_]) -> None:
        pass

    def select_actions(
        self, scores: NDArray[np.float32], available: NDArray[np.bool_], last_actions: NDArray[np.int64], epsilon: float
    ) -> NDArray[np.int64]:
        # Actions are the first axis, since numpy reduces over a short last axis slowly.
        logits = np.where(available, _replace_non_finite(scores), -np.inf).reshape(-1, scores.shape[-1]).T.copy()
        with np.errstate(over="ignore"):
            logits -= logits.max(axis=0)
        cumulative = np.exp(logits).cumsum(axis=0)
        # A threshold is in (0, total], so the first sum that reaches it is never an unavailable action's.
        thresholds = (1 - self._generator.random(logits.shape[1])) * cumulative[-1]
        actions: NDArray[np.int64] = (cumulative < thresholds).sum(axis=0)
        log_probabilities = logits[actions, np.arange(len(actions))] - np.log(cumulative[-1])
        self._record_fields[LOG_PROBABILITIES] = log_probabilities.reshape(scores.shape[:2])
        return actions.reshape(scores.shape[:2])


def _replace_non_finite(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """Make `scores` finite in place. The test is several times cheaper than the replacement."""
    return scores if np.isfinite(scores).all() else np.nan_to_num(scores, copy=False)


def _select_best(scores: NDArray[np.float32], available: NDArray[np.bool_]) -> NDArray[np.int64]:
    actions: NDArray[np.int64] = np.where(available, scores, -np.inf).argmax(axis=-1)
    return actions
