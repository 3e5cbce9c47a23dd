"""The base class of exploration bonuses."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from foxfleet_learner.data.batch import Batch


class Bonus(nn.Module):
    """One term of the intrinsic reward. All that it has to remember is in its `state_dict`.

    A user's subclass is built as `Bonus(spec, config, **config.explore_args)`.
    """

    may_retain_inputs = True
    """Whether `forward` may keep `hidden` after it returns. If so, it is given a copy where that matters."""

    def observe_steps(self, host_fields: Mapping[str, NDArray[Any]]) -> None:
        """Called once for every collected step, with the method's `host_fields` of the record that it led to."""

    def forward(self, batch: Batch, hidden: Tensor, latent: Tensor | None) -> Tensor:
        """Learn from `batch`, and return the weighted intrinsic reward, shape [rows].

        `hidden` and `latent` are the agents', detached, shape [rows, agents, size].
        """
        raise NotImplementedError

    def take_figures(self) -> dict[str, float]:
        """Return the metrics since the last call."""
        return {}
