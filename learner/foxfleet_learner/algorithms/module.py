"""The parts of an `Algorithm` that every torch implementation shares."""

from collections.abc import Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray
from torch import Tensor, nn

from foxfleet_core.networks.normalizer import RunningNormalizer
from foxfleet_core.networks.stored_state import export_state, import_state
from foxfleet_core.plugins import validate_output_shape
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.exploration.schedule import BonusDecay, has_sparse_rewards
from foxfleet_learner.metric_accumulator import MetricAccumulator

_NORMALIZER_UPDATE_INTERVAL = 20


class AlgorithmModule(nn.Module):
    """Holds the counters, the metrics and the bonuses. Its state is its `state_dict`."""

    stored_names: ClassVar[dict[str, str]] = {"bonuses": "bonuses", "bonus_decay": "bonus_decay"}

    def __init__(self, bonuses: Mapping[str, Bonus], bonus_decay: BonusDecay | None) -> None:
        super().__init__()
        self.bonuses, self._bonuses = nn.ModuleDict(bonuses), list(bonuses.values())
        self.bonus_decay = bonus_decay
        self.update_count = self.sampled_steps = 0
        self._metrics = MetricAccumulator()

    @property
    def bonus_factor(self) -> float:
        return 0.0 if self.bonus_decay is None else self.bonus_decay.factor

    @property
    def _has_active_bonuses(self) -> bool:
        return bool(self._bonuses) and (self.bonus_decay is None or self.bonus_decay.factor > 0)

    def observe_steps(self, host_fields: Mapping[str, NDArray[Any]]) -> None:
        for bonus in self._bonuses:
            bonus.observe_steps(host_fields)

    def take_metrics(self) -> dict[str, float]:
        metrics = self._metrics.take_means()
        for bonus in self._bonuses:
            metrics |= convert_metrics(bonus.take_figures())
        return metrics if self.bonus_decay is None else metrics | {"bonus_factor": self.bonus_factor}

    def has_finite_weights(self) -> bool:
        return all(bool(parameter.isfinite().all()) for parameter in self.parameters())

    def export_state(self) -> dict[str, Any]:
        return export_state(self)

    def import_state(self, state: Mapping[str, Any]) -> None:
        import_state(self, state)

    def get_extra_state(self) -> dict[str, Any]:
        return {"updates": self.update_count, "sampled_steps": self.sampled_steps}

    def set_extra_state(self, state: Any) -> None:
        self.update_count, self.sampled_steps = state["updates"], state["sampled_steps"]

    def _run_bonuses(
        self,
        batch: Batch,
        hidden: Tensor,
        latent: Tensor | None,
        *,
        reward_scale: Tensor | float,
        is_hidden_reused: bool = False,
    ) -> list[Tensor]:
        """Train each bonus on `batch`, and return the terms [rows] to add to the task's reward times `reward_scale`.

        `is_hidden_reused` if a graph overwrites `hidden`.
        """
        if not self._has_active_bonuses:
            return []
        rewards, factor = [], 1.0 if self.bonus_decay is None else self.bonus_decay.observe(batch)
        for bonus in self._bonuses:
            reward = bonus(batch, hidden.clone() if is_hidden_reused and bonus.may_retain_inputs else hidden, latent)
            validate_output_shape(bonus, "forward", reward, (batch.row_count,))
            rewards.append(factor * reward.detach().float())
        if self.bonus_decay is not None and has_sparse_rewards(batch):
            # Penalties phase in, or the team first learns to avoid them, and with them the states where the task pays.
            rewards.append(-factor * reward_scale * batch.field("reward").clamp(max=0))
        return rewards

    def _update_normalizers(self, batch: Batch, **normalizers: nn.Module) -> None:
        """Pass each of `normalizers` the field of `batch` that it is named after, in the updates where that is due."""
        if self.update_count < _NORMALIZER_UPDATE_INTERVAL or self.update_count % _NORMALIZER_UPDATE_INTERVAL == 0:
            for name, normalizer in normalizers.items():
                if isinstance(normalizer, RunningNormalizer):
                    normalizer.observe(batch.field(name)[: batch.used_rows])


def convert_metrics(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return `metrics` as Python numbers. A user's class may return tensors or numpy scalars."""
    return {name: value if isinstance(value, int) else float(value) for name, value in metrics.items()}


def compute_decay_factor(env_steps: float, decay_steps: int | None) -> float:
    """Return a factor that falls linearly from 1 to a tenth over `decay_steps`, or 1 if that is None."""
    return 1 - 0.9 * min(1, env_steps / decay_steps) if decay_steps else 1
