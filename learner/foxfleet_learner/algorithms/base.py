"""The interface between the training loop and a learning algorithm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

    from foxfleet_learner.data.batch import Batch


class Algorithm(Protocol):
    """Owns all that learns. It knows nothing of actors, shards or files."""

    update_count: int
    sampled_steps: int
    """The steps of all the batches so far."""

    @property
    def bonus_factor(self) -> float:
        """The factor on a decaying bonus: from 1 while the task's reward has taught nothing, down to 0."""

    def observe_steps(self, host_fields: Mapping[str, NDArray[Any]]) -> None:
        """Called once for every collected step, with the `host_fields` [steps, ...] of the record that it led to."""

    def update(self, batch: Batch) -> Tensor:
        """Train on `batch`, and return each row's error, which is 0 where the row is not a step."""

    def export_weights(self) -> bytes:
        """Return the weights that actors need, for `AgentNetwork.import_weights`."""

    def take_metrics(self) -> dict[str, float]:
        """Return losses and diagnostics, averaged since the last call."""

    def has_finite_weights(self) -> bool: ...

    def export_state(self) -> dict[str, Any]:
        """Return all that `import_state` needs to continue exactly, as tensors and JSON's types."""

    def export_policy_state(self) -> dict[str, Any]:
        """Return the part of the state that evaluation, rendering and export need."""

    def import_state(self, state: Mapping[str, Any]) -> None: ...
