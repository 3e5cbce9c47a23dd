"""An Algorithm that does no arithmetic, so that a learner's CPU time is that of its data path."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from foxfleet_learner.data.batch import Batch


class NullAlgorithm:
    bonus_factor = 0.0

    def __init__(self) -> None:
        self.update_count = self.sampled_steps = 0

    def observe_steps(self, host_fields: Mapping[str, NDArray[Any]]) -> None:
        pass

    def update(self, batch: Batch) -> Tensor:
        self.update_count += 1
        self.sampled_steps += batch.step_count
        return torch.zeros(batch.row_count, device=batch.raw.device)

    def export_weights(self) -> bytes:
        return b""

    def take_metrics(self) -> dict[str, float]:
        return {}

    def has_finite_weights(self) -> bool:
        return True

    def export_state(self) -> dict[str, Any]:
        return {"update_count": self.update_count, "sampled_steps": self.sampled_steps}

    def export_policy_state(self) -> dict[str, Any]:
        return {}

    def import_state(self, state: Mapping[str, Any]) -> None:
        self.update_count, self.sampled_steps = state["update_count"], state["sampled_steps"]
