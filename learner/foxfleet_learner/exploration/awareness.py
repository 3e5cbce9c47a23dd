"""The awareness reward, and the training of the F-Net that it depends on."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foxfleet_core.config.schema import FoxSettings
from foxfleet_core.exploration.formations import count_partners
from foxfleet_learner.data.batch import Batch, round_up_to_bucket
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.exploration.fnet import FNet
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.optimizer import FlatOptimizer
from foxfleet_learner.metric_accumulator import MetricAccumulator, compute_mean_and_std

HELD_OUT_INTERVAL = 16
"""F-Net never trains on one episode in this many. Its diagnostics come from those."""
_DIAGNOSTICS_INTERVAL, _DIAGNOSTICS_STEPS = 4, 64
_RUNNING_MEAN_UPDATES = 100
_CHUNK_VALUES = 2**17
_NOISE_POOL_VALUES = 2**18
_REWARD_METRICS = ("awareness_reward_mean", "awareness_reward_std")
_LOSS_METRICS = ("formation_loss", "kl", "trajectory_loss")
_HELD_OUT_METRICS = ("error", "shuffled_error", "variance")


class _Samples(NamedTuple):
    """One update's random indices. A part of the update is skipped if its indices are empty."""

    held_out_rows: Tensor
    shuffled_rows: Tensor
    reward_noise: Tensor
    """[draws x rows x agents], into the noise pool."""
    training_rows: Tensor
    training_noise: Tensor


class AwarenessBonus(Bonus):
    """Trains F-Net, including the agent's `latent_encoder`, which is stored with the agent."""

    stored_names: ClassVar = {
        "fnet": "fnet",
        "optimizer": "optimiser",
        "distance_moments": "distance_moments",
        "running_error": "running_error",
    }
    may_retain_inputs = False
    distance_moments: Tensor
    running_error: Tensor
    bit_codes: Tensor
    noise_pool: Tensor
    rates: Tensor

    def __init__(
        self,
        settings: FoxSettings,
        latent_encoder: nn.Module,
        context: ComputeContext,
        *,
        agent_count: int,
        hidden_size: int,
        max_gradient_norm: float,
        seed: int,
    ) -> None:
        super().__init__()
        self._settings, self._context, self._agent_count = settings, context, agent_count
        self._partner_count = count_partners(agent_count, settings.partners)
        self.fnet = FNet(settings, partner_count=self._partner_count, hidden_size=hidden_size).to(context.device)
        self._compute_losses = partial(self.fnet.compute_losses, latent_encoder)
        self.optimizer = FlatOptimizer(
            [*latent_encoder.parameters(), *self.fnet.parameters()],
            "adam",
            learning_rate=settings.learning_rate,
            max_norm=max_gradient_norm,
        )
        self.register_buffer("distance_moments", torch.zeros(2, self._partner_count))
        self.register_buffer("running_error", torch.ones(()))
        bits = (torch.arange(2**settings.hash_bits)[:, None] >> torch.arange(settings.hash_bits)) & 1
        self.register_buffer("bit_codes", 2.0 * bits - 1, persistent=False)
        rates = torch.tensor([1 / count for count in range(1, _RUNNING_MEAN_UPDATES + 1)])
        self.register_buffer("rates", rates, persistent=False)
        # Indexing a large fixed sample of N(0, I) costs a tenth of drawing afresh.
        self._generator = np.random.default_rng([seed, 1])
        pool = self._generator.standard_normal((_NOISE_POOL_VALUES // settings.latent, settings.latent), np.float32)
        self.register_buffer("noise_pool", torch.from_numpy(pool), persistent=False)
        self._run_update = context.wrap_in_graph(self._update)
        self._update_count = 0
        self._metrics, self._held_out_metrics = MetricAccumulator(), MetricAccumulator()

    def forward(self, batch: Batch, hidden: Tensor, latent: Tensor | None) -> Tensor:
        self._update_count += 1
        rate = self.rates[min(self._update_count, _RUNNING_MEAN_UPDATES) - 1]
        formations = (batch.field(name) for name in ("partners", "distances", "hashes"))
        reward, metrics = self._run_update(
            hidden, latent, batch.step_share, rate, *formations, *self._draw_samples(batch)
        )
        for names, values in metrics.items():
            (self._held_out_metrics if names == _HELD_OUT_METRICS else self._metrics).add(names, values)
        return reward

    def take_figures(self) -> dict[str, float]:
        metrics, held_out = self._metrics.take_means(), self._held_out_metrics.take_means()
        if held_out.get("variance", 0) > 1e-3:
            metrics["formation_explained"] = 1 - held_out["error"] / held_out["variance"]
            metrics["formation_explained_shuffled"] = 1 - held_out["shuffled_error"] / held_out["variance"]
        return metrics

    def get_extra_state(self) -> dict[str, Any]:
        return {"updates": self._update_count, "generator": self._generator.bit_generator.state}

    def set_extra_state(self, state: Any) -> None:
        self._update_count, self._generator.bit_generator.state = state["updates"], state["generator"]

    def _draw_samples(self, batch: Batch) -> _Samples:
        settings, generator, pool_size = self._settings, self._generator, len(self.noise_pool)
        is_held_out = batch.repeat_per_row(batch.info.sequences % HELD_OUT_INTERVAL == 0)
        held_out = shuffled = reward_noise = training = training_noise = np.empty(0, np.int64)
        if self._update_count % _DIAGNOSTICS_INTERVAL == 0 and is_held_out.any():
            held_out = generator.choice(np.flatnonzero(batch.is_step & is_held_out), _DIAGNOSTICS_STEPS)
            shuffled = generator.choice(np.flatnonzero(batch.is_step), _DIAGNOSTICS_STEPS)
        if settings.awareness_weight:
            reward_noise = generator.integers(pool_size, size=settings.draws * batch.row_count * self._agent_count)
        if len(rows := np.flatnonzero(batch.is_step & ~is_held_out)):
            training = generator.choice(rows, settings.train_steps)
            training_noise = generator.integers(pool_size, size=settings.train_steps * self._agent_count)
        arrays = held_out, shuffled, reward_noise, training, training_noise
        return _Samples(*batch.to_device(np.concatenate(arrays)).split([len(array) for array in arrays]))

    def _update(
        self,
        hidden: Tensor,
        latent: Tensor,
        step_weights: Tensor,
        rate: Tensor,
        partners: Tensor,
        distances: Tensor,
        hashes: Tensor,
        *indices: Tensor,
    ) -> tuple[Tensor, dict[tuple[str, ...], Tensor]]:
        """Return the weighted reward and the metrics, and train F-Net. `rate` moves the running means."""
        samples, metrics, reward = _Samples(*indices), dict[tuple[str, ...], Tensor](), torch.zeros_like(step_weights)
        agents = torch.arange(self._agent_count, device=partners.device).expand(len(partners), -1)
        teams = torch.cat([agents.unsqueeze(-1), partners.long()], dim=-1)
        target = self._build_target(distances, hashes, step_weights, rate)
        if len(samples.held_out_rows):
            metrics[_HELD_OUT_METRICS] = self._compute_diagnostics(samples, latent, teams, target)
        if len(samples.reward_noise):
            draws = self.noise_pool.index_select(0, samples.reward_noise).view(-1, *latent.shape)
            reward, error = self._compute_awareness(latent, teams, target, draws)
            self.running_error.lerp_(error @ step_weights, rate)
            metrics[_REWARD_METRICS] = torch.stack(compute_mean_and_std(reward, step_weights))
            reward = self._settings.awareness_weight * self._normalize_reward(reward, step_weights)
        if len(rows := samples.training_rows):
            noise = self.noise_pool.index_select(0, samples.training_noise).view(len(rows), *latent.shape[1:])
            losses = self._compute_losses(hidden[rows], teams[rows], target[rows], noise)
            total = losses.formation + self._settings.kl_weight * losses.kl + losses.trajectory
            self.optimizer.step(self.optimizer.compute_gradient(total))
            metrics[_LOSS_METRICS] = torch.stack(losses).detach()
        return reward, metrics

    def _build_target(self, distances: Tensor, hashes: Tensor, step_weights: Tensor, rate: Tensor) -> Tensor:
        """Return the next row's formation. Standardized distances keep the losses' balance the same on every task."""
        distances, hashes = distances.roll(-1, 0), hashes.roll(-1, 0)
        moments = step_weights @ torch.stack([distances, distances.square()]).mean(dim=2)
        mean, mean_square = self.distance_moments.lerp_(moments, rate)
        # The floor keeps rounding error in distances that never vary from being amplified into a target.
        std = (mean_square - mean.square()).clamp(min=0).add(1e-4 * mean_square + 1e-12).sqrt()
        bits = self.bit_codes.index_select(0, (hashes.flatten().int() & (len(self.bit_codes) - 1)))
        return torch.cat([(distances - mean) / std, bits.view(*hashes.shape[:2], hashes.shape[2] * bits.shape[1])], -1)

    def _compute_awareness(self, latent: Tensor, teams: Tensor, target: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """`FNet.compute_awareness`, on the CPU in chunks that fit its cache."""
        compute = partial(self.fnet.compute_awareness, dtype=self._context.precision)
        size = round_up_to_bucket(-(-_CHUNK_VALUES // (self._agent_count * self._settings.hidden)), per_doubling=1)
        if latent.is_cuda or len(latent) <= size:
            return compute(latent, teams, target, draws)
        chunks = latent.split(size), teams.split(size), target.split(size), draws.split(size, dim=1)
        rewards, errors = zip(*self._context.worker_pool.map(compute, *chunks), strict=True)
        return torch.cat(rewards), torch.cat(errors)

    def _normalize_reward(self, reward: Tensor, step_weights: Tensor) -> Tensor:
        if self._settings.normalise == "nonpositive":
            return reward - torch.where(step_weights > 0, reward, -torch.inf).max()
        if self._settings.normalise == "return-range":
            return reward - reward @ step_weights
        if self._settings.normalise == "running-error":
            return reward / self.running_error.clamp(min=1e-2)
        return reward

    @torch.no_grad()
    def _compute_diagnostics(self, samples: _Samples, latent: Tensor, teams: Tensor, target: Tensor) -> Tensor:
        """Return the values of _HELD_OUT_METRICS: sums over held-out steps, with their own latents and with others'."""
        rows = samples.held_out_rows
        distances = target[rows, :, : self._partner_count]
        errors = [
            (self.fnet.predict(latent[latent_rows], teams[rows])[..., : self._partner_count] - distances).square().sum()
            for latent_rows in (rows, samples.shuffled_rows)
        ]
        # Each standardized column has mean 0 over the buffer, so this is the variance that there is to explain.
        return torch.stack([*errors, distances.square().sum()])
