"""Recurrent Q-learning with a mixer, TD(lambda) targets and exploration bonuses."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxfleet_core.config.schema import LearnerSettings
from foxfleet_core.networks.stored_state import export_state
from foxfleet_core.plugins import validate_output_shape
from foxfleet_core.spec import MAX_EPISODE_STEPS
from foxfleet_learner.algorithms.losses import bound_final_values, compute_lambda_returns, compute_td_loss
from foxfleet_learner.algorithms.module import AlgorithmModule, compute_decay_factor, convert_metrics
from foxfleet_learner.algorithms.q_networks import ForwardOutput, NetworkInputs, QNetworks
from foxfleet_learner.algorithms.return_scale import ReturnScale
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.exploration.schedule import BonusDecay, has_sparse_rewards
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.microbatch import Microbatches
from foxfleet_learner.kernels.optimizer import FlatOptimizer
from foxfleet_learner.kernels.recurrence import RecurrentPass
from foxfleet_learner.metric_accumulator import compute_mean_and_std

_REWARD_METRICS = ("task_reward_mean", "task_reward_std")
_LOSS_METRICS = ("td_loss", "gradient_norm", "q_total")


class MicrobatchResult(NamedTuple):
    gradient: Tensor
    sums: Tensor
    """[4]: the TD loss, the mean Q_tot, the weighted error and the weight. These add over microbatches."""
    errors: Tensor


class QLearning(AlgorithmModule):
    """An `Algorithm`. Its state is the networks, the optimizer, the bonuses and two counters."""

    stored_names: ClassVar = {
        "networks": "",
        "optimizer": "optimiser",
        "reward_range": "reward_range",
        "return_scale": "return_scale",
    }
    reward_range: Tensor
    reward_scale: Tensor
    value_limits: Tensor
    """[2]: the highest plausible value of the task's reward, then of that and the bonuses."""

    def __init__(
        self,
        networks: QNetworks,
        bonuses: Mapping[str, Bonus],
        settings: LearnerSettings,
        context: ComputeContext,
        *,
        bonus_decay: BonusDecay | None,
        replay_ratio: float,
        episode_limit: int,
        values_per_row: int,
        is_mixer_capturable: bool,
    ) -> None:
        super().__init__(bonuses, bonus_decay)
        self.networks = networks
        self.register_buffer("reward_range", torch.zeros(2))
        self.register_buffer("reward_scale", torch.tensor(settings.reward_scale), persistent=False)
        self.register_buffer("value_limits", torch.full((2,), torch.inf), persistent=False)
        self.return_scale = ReturnScale(settings.gamma) if settings.normalize_returns else None
        self.to(context.device)
        self.optimizer = FlatOptimizer(
            [*networks.agent.list_td_parameters(), *networks.mixer.parameters()],
            settings.optimiser,
            learning_rate=settings.learning_rate,
            max_norm=settings.max_gradient_norm,
        ).to(context.device)
        self._settings, self._replay_ratio, self._episode_limit = settings, replay_ratio, episode_limit
        self._split_batch = partial(Microbatches, context=context, values_per_row=values_per_row)
        self._forward = RecurrentPass(
            networks.forward,
            NetworkInputs,
            context,
            is_capturable=is_mixer_capturable,
            masks_absent_agents=settings.skip_absent_agents,
        )
        self._run_backward = context.wrap_in_graph(self._compute_gradient, enabled=self._forward.is_graphed)
        self._run_reward_sum = context.wrap_in_graph(self._sum_rewards)
        self._run_optimizer = context.wrap_in_graph(self._apply_gradient)

    def update(self, batch: Batch) -> Tensor:
        agent, mixer = self.networks.agent, self.networks.mixer
        self._update_normalizers(batch, observations=agent.encoder.normalizer, state=mixer.standardise)
        self._update_reward_scale(batch)
        self._update_learning_rate()
        microbatches = self._split_batch(batch)
        # A bonus reads the whole batch's GRU states. Without one, each microbatch goes straight on to its gradient.
        outputs = microbatches.map(self._forward) if self._has_active_bonuses else []
        intrinsic_rewards = self._compute_intrinsic_rewards(batch, microbatches, outputs)
        reward, reward_metrics = self._run_reward_sum(batch.field("reward"), batch.step_share, *intrinsic_rewards)
        gradients, sums, errors = zip(
            *microbatches.map(
                partial(self._process_microbatch, total_steps=batch.step_count, gamma=self._compute_gamma(batch)),
                microbatches.split(reward),
                outputs or [None] * len(microbatches),
            ),
            strict=True,
        )
        self._metrics.add(_REWARD_METRICS, reward_metrics)
        self._metrics.add(_LOSS_METRICS, self._run_optimizer(sum(gradients[1:], gradients[0]), sum(sums[1:], sums[0])))
        self.update_count += 1
        self.sampled_steps += batch.step_count
        self._update_targets()
        return microbatches.concatenate(errors)

    def compute_loss(
        self, output: ForwardOutput, reward: Tensor, coefficients: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the TD loss, each row's error and each row's weight. `coefficients` is from `_build_coefficients`."""
        step_weights, weights, discount, trace = coefficients
        settings, mixer = self._settings, self.networks.mixer
        values = bound_final_values(output.target_values, step_weights > 0, self.reward_range, gamma=settings.gamma)
        if self.return_scale is not None:  # Overestimation feeds on itself, above all with an optimistic loss.
            values = values.clamp(max=self.value_limits[1])
        max_length = min(self._episode_limit, len(reward)) if settings.td_lambda else 1
        returns = compute_lambda_returns(reward, discount, values.roll(-1), trace=trace, max_length=max_length)
        returns = returns - self.networks.offset
        if (mixer_weights := mixer.loss_weights(output.choices, returns)) is not None:
            validate_output_shape(mixer, "loss_weights", mixer_weights, (len(returns),))
            weights = weights * mixer_weights
        return *compute_td_loss(output.q_total, returns, weights), weights

    def export_weights(self) -> bytes:
        return self.networks.agent.export_weights()

    def take_metrics(self) -> dict[str, float]:
        self.networks.target_mixer.take_figures()  # It is a copy, so it accumulates them too.
        return convert_metrics(self.networks.mixer.take_figures()) | super().take_metrics()

    def export_policy_state(self) -> dict[str, Any]:
        return export_state(self.networks.agent, "agent.") | export_state(self.networks.mixer, "mixer.")

    def _compute_intrinsic_rewards(
        self, batch: Batch, microbatches: Microbatches, outputs: Sequence[ForwardOutput]
    ) -> list[Tensor]:
        if not outputs:
            return []
        hidden = microbatches.concatenate([output.hidden for output in outputs])
        latent = microbatches.concatenate([output.latent for output in outputs])
        latent_or_none = latent if latent.shape[-1] else None
        return self._run_bonuses(
            batch, hidden, latent_or_none, reward_scale=self.reward_scale, is_hidden_reused=self._forward.is_graphed
        )

    def _sum_rewards(
        self, task_reward: Tensor, step_weights: Tensor, *intrinsic_rewards: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each row's reward and the values of _REWARD_METRICS, and widen `reward_range` to cover the steps."""
        task_reward = self.reward_scale * task_reward
        reward = sum(intrinsic_rewards, task_reward)
        minimum, maximum = torch.where(step_weights > 0, reward, 0).aminmax()
        self.reward_range[0].clamp_(max=minimum)
        self.reward_range[1].clamp_(min=maximum)
        if self.return_scale is not None:
            max_bonus = torch.where(step_weights > 0, reward - task_reward, 0).amax()
            self.value_limits[1] = self.value_limits[0] + max_bonus / max(
                1 - self._settings.gamma, 1 / MAX_EPISODE_STEPS
            )
        return reward, torch.stack(compute_mean_and_std(task_reward, step_weights))

    def _process_microbatch(
        self, microbatch: Batch, reward: Tensor, output: ForwardOutput | None, *, total_steps: int, gamma: float
    ) -> MicrobatchResult:
        coefficients = self._build_coefficients(microbatch, total_steps, gamma)
        return self._run_backward(reward, coefficients, *(output or self._forward(microbatch)))

    def _compute_gamma(self, batch: Batch) -> float:
        """With dense rewards gamma is constant: a cost on every step is worth cost / (1 - gamma), which would drift."""
        reduction = self._settings.bonus_discount * self.bonus_factor
        return self._settings.gamma * (1 - reduction if reduction and has_sparse_rewards(batch) else 1)

    def _build_coefficients(self, batch: Batch, total_steps: int, gamma: float) -> Tensor:
        """Return [4, rows]: 1 / `total_steps` on each step, that times its importance weight, the discount, lambda."""
        step_weights = batch.is_step / np.float32(total_steps)
        discount, trace = batch.build_discounts(gamma, self._settings.td_lambda)
        weights = step_weights * batch.repeat_per_row(batch.info.importance_weights)
        return batch.to_device(np.array([step_weights, weights, discount, trace]))

    def _compute_gradient(self, reward: Tensor, coefficients: Tensor, *output_fields: Tensor) -> MicrobatchResult:
        output, step_weights = ForwardOutput(*output_fields), coefficients[0]
        td_loss, errors, weights = self.compute_loss(output, reward, coefficients)
        loss = td_loss + output.penalty @ step_weights if output.penalty.requires_grad else td_loss
        gradient, errors = self.optimizer.compute_gradient(loss), errors * (step_weights > 0)
        sums = td_loss.detach(), (output.q_total.detach() @ step_weights).mean(), errors @ weights, weights.sum()
        return MicrobatchResult(gradient, torch.stack(sums), errors)

    def _apply_gradient(self, gradient: Tensor, sums: Tensor) -> Tensor:
        """Step the optimizer and the offset, and return the values of _LOSS_METRICS."""
        (td_loss, q_total, weighted_error, weight), offset = sums, self.networks.offset
        metrics = torch.stack([td_loss, self.optimizer.step(gradient), q_total + offset])
        if self._settings.offset_rate:
            # Weighted as the loss is, or the offset and the networks would pull the level apart without end.
            offset.sub_(self._settings.offset_rate * weighted_error / weight)
        return metrics

    def _update_reward_scale(self, batch: Batch) -> None:
        if self.return_scale is None:
            return
        previous_scale = self.return_scale.scale
        mean_return = self.return_scale.observe(batch).mean
        scale, offsets = self.return_scale.scale, (self.networks.offset, self.networks.target_offset)
        _fill_saturating(self.reward_scale, self._settings.reward_scale * scale)
        _fill_saturating(self.value_limits[0], self._settings.reward_scale * self.return_scale.value_limit)
        if self.update_count == 0:  # Bootstrapping would take thousands of updates to reach a level far from 0.
            for offset in offsets:
                _fill_saturating(offset, self._settings.reward_scale * scale * mean_return)
        elif scale != previous_scale:
            for value in (*offsets, self.reward_range):
                value.mul_(scale / previous_scale)

    def _update_learning_rate(self) -> None:
        if decay_steps := self._settings.decay_steps:
            factor = compute_decay_factor(self.sampled_steps / self._replay_ratio, decay_steps)
            self.optimizer.learning_rate.fill_(self._settings.learning_rate * factor)

    def _update_targets(self) -> None:
        if self._settings.target == "average":
            self.networks.update_target_networks(1 / self._settings.target_updates)
        elif self.update_count % self._settings.target_updates == 0:
            self.networks.update_target_networks(1)


def _fill_saturating(tensor: Tensor, value: float) -> None:
    """`fill_` raises on overflow. A run with such a `value` must reach the check that reports its divergence."""
    limit = torch.finfo(tensor.dtype).max
    tensor.fill_(max(-limit, min(limit, value)))
