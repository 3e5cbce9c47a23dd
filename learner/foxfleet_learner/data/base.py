"""The interface between the training loop and the data path."""

from typing import TYPE_CHECKING, Any, Protocol

from foxfleet_learner.data.sharded_replay_client import InsertedEpisodes

if TYPE_CHECKING:
    from torch import Tensor

    from foxfleet_learner.data.batch import Batch


class BatchSource(Protocol):
    """Decides which episodes make the next batch, and builds it on the learner's device."""

    def add_episodes(self, episodes: InsertedEpisodes) -> None:
        """Called once for each collected episode, before it can be in a batch."""

    def take_batch(self) -> Batch | None:
        """Return the next batch, or None if its data has not arrived. Never blocks."""

    def report_errors(self, batch: Batch, errors: Tensor) -> None:
        """Receive the TD `errors` [rows] of the last `batch`. They may still be being computed on the device."""

    def export_state(self) -> dict[str, Any]:
        """Apply all reported errors, and return what a checkpoint must hold, as tensors and JSON's types."""
