"""Recurrent IPPO and MAPPO."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.behavior import LOG_PROBABILITIES, WEIGHTS_VERSION
from foxfleet_core.networks.agent import AgentNetwork, AgentOutput
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.algorithms.agent_algorithm import AgentAlgorithm
from foxfleet_learner.algorithms.critic import Critic, ValueNormalizer
from foxfleet_learner.algorithms.losses import compute_clipped_objective, evaluate_actions, standardize
from foxfleet_learner.algorithms.module import compute_decay_factor
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.microbatch import Microbatches
from foxfleet_learner.kernels.optimizer import FlatOptimizer

MAX_IMPORTANCE_WEIGHT = 2.0
_INITIAL_HEAD_SCALE = 0.01
_LOSS_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")


class Evaluation(NamedTuple):
    """The networks' outputs for a batch's actions. The tensors are [rows, agents]."""

    log_probabilities: Tensor
    entropy: Tensor
    values: Tensor
    """Normalized."""
    output: AgentOutput


class Targets(NamedTuple):
    """What stays fixed during an update's epochs. Each is [rows, agents]."""

    log_probabilities: Tensor
    """Under the proximal policy: the weights at the start of the update."""
    advantages: Tensor
    """Standardized, times the importance weight of the proximal policy against the behavior policy."""
    returns: Tensor
    """Normalized."""
    policy_weights: Tensor
    value_weights: Tensor


class PPO(AgentAlgorithm):
    """The ratio is clipped around the weights at the start of the update, not around those that acted.

    An importance weight corrects for the difference (Hilton et al., 2022), so that a policy lag does not move the trust
    region. Without a lag this is the usual objective.
    """

    is_on_policy: ClassVar = True
    stored_names: ClassVar = {
        "critic": "critic",
        "value_normalizer": "value_normalizer",
        "policy_optimizer": "policy_optimizer",
        "critic_optimizer": "critic_optimizer",
    }

    def __init__(self, spec: EnvSpec, config: Config, context: ComputeContext, *, centralized: bool = True) -> None:
        """A `centralized` critic also reads the env's state."""
        super().__init__(spec, config, context)
        self._settings, self._is_centralized = config.ppo, centralized
        with torch.no_grad():
            for network in self.agent.modules():  # So that the first policy is nearly uniform.
                for parameter in network.q_head.parameters() if isinstance(network, AgentNetwork) else ():
                    parameter.mul_(_INITIAL_HEAD_SCALE)
        observations = torch.zeros(1, spec.agents, spec.observation_size, device=context.device)
        inputs = self.agent.encoder.build_inputs(observations, observations[..., 0].long(), None, torch.float32)
        self.critic = Critic(
            input_size=inputs.shape[-1],
            history_size=config.agent.hidden,
            state_size=spec.state_size if centralized else None,
            hidden_size=config.ppo.critic_hidden,
        )
        self.value_normalizer = ValueNormalizer()
        build_optimizer = partial(
            FlatOptimizer,
            kind="adam",
            learning_rate=config.ppo.learning_rate,
            max_norm=config.learner.max_gradient_norm,
        )
        self.policy_optimizer = build_optimizer(self.agent.list_td_parameters())
        self.critic_optimizer = build_optimizer(self.critic.parameters())
        self._split_batch = partial(Microbatches, context=context, values_per_row=spec.agents * config.agent.hidden)
        self._max_lag: int | None = None

    def train_on_batch(self, batch: Batch) -> None:
        for optimizer in (self.policy_optimizer, self.critic_optimizer):
            optimizer.learning_rate.fill_(self._settings.learning_rate * self._decay_factor)
        targets = self.compute_targets(batch)
        generator, episode_count = (
            np.random.default_rng([self.config.seed, 3, self.update_count]),
            len(batch.row_counts),
        )
        minibatch_count = min(self._settings.minibatches, episode_count)
        for _ in range(self._settings.epochs):
            for episodes in np.array_split(generator.permutation(episode_count), minibatch_count):
                self._train_on_minibatch(*batch.select_episodes(episodes.tolist()), targets)

    def evaluate_batch(self, batch: Batch) -> Evaluation:
        inputs, unroll = self.build_inputs(batch)
        output = self.agent(inputs, unroll)
        values = self.critic(
            inputs, output.hidden.detach(), self.normalize_state(batch) if self._is_centralized else None
        )
        return Evaluation(*evaluate_actions(output.q, batch.field("available"), batch.field("actions")), values, output)

    def compute_targets(self, batch: Batch) -> Targets:
        """Evaluate `batch` with the current weights, train the bonuses on it, and update the value normalizer."""
        log_probabilities, normalized_values, output = self._evaluate_without_gradient(batch)
        self.value_normalizer.follow_reward_scale(self.reward_scale, self.mean_return)
        rewards, values = self.compute_rewards(batch, output), self.value_normalizer.denormalize(normalized_values)
        returns = self.compute_returns(batch, rewards, values.T, td_lambda=self._settings.gae_lambda).T
        value_weights = batch.step_share.unsqueeze(1).expand_as(values) / self.spec.agents
        self.value_normalizer.observe(returns, value_weights, update_index=self.update_count)
        # An agent with one available action, such as a dead unit, has no decision to learn.
        is_trained = self._find_recent_steps(batch).unsqueeze(1) & (batch.field("available").sum(dim=-1) > 1)
        policy_weights = is_trained / is_trained.sum().clamp(min=1)
        log_ratios = torch.where(is_trained, log_probabilities - batch.field(LOG_PROBABILITIES), 0)
        advantages = standardize(returns - values, policy_weights) * log_ratios.exp().clamp(max=MAX_IMPORTANCE_WEIGHT)
        self.add_metrics(value=(values * value_weights).sum())
        returns = self.value_normalizer.normalize(returns)
        return Targets(log_probabilities, advantages, returns, policy_weights, value_weights)

    def compute_losses(self, evaluation: Evaluation, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        """Return the policy's loss, the critic's loss and the values of _LOSS_METRICS, as weighted sums over rows."""
        weights, clip_coef = targets.policy_weights, self._settings.clip_coef
        log_ratios = torch.where(weights > 0, evaluation.log_probabilities - targets.log_probabilities, 0)
        ratios = log_ratios.exp()
        policy_loss = -(compute_clipped_objective(ratios, targets.advantages, clip_coef=clip_coef) * weights).sum()
        value_loss = ((evaluation.values - targets.returns).square() * targets.value_weights).sum()
        entropy = (evaluation.entropy * weights).sum()
        with torch.no_grad():
            kl, clip_fraction = (
                ((ratios - 1 - log_ratios) * weights).sum(),
                (((ratios - 1).abs() > clip_coef) * weights).sum(),
            )
            metrics = torch.stack([policy_loss, value_loss, entropy, kl, clip_fraction])
        loss = policy_loss - self._settings.entropy_coef * self._decay_factor * entropy
        if (penalty := evaluation.output.penalty) is not None:
            loss = loss + penalty @ targets.value_weights.sum(dim=1)
        return loss, value_loss, metrics

    def take_metrics(self) -> dict[str, float]:
        max_lag, self._max_lag = self._max_lag, None
        return super().take_metrics() | ({} if max_lag is None else {"policy_lag_max": max_lag})

    @property
    def _decay_factor(self) -> float:
        """The entropy bonus decays with the learning rate, so that the greedy policy ends close to the sampled one."""
        return compute_decay_factor(self.sampled_steps, self.config.learner.decay_steps)

    def _evaluate_without_gradient(self, batch: Batch) -> tuple[Tensor, Tensor, AgentOutput]:
        """Return the log-probabilities, the normalized values, and the agent's output."""
        microbatches = self._split_batch(batch)
        results = microbatches.map(torch.no_grad()(self.evaluate_batch))
        log_probabilities, _, values, outputs = zip(*results, strict=True)
        output = AgentOutput._make(
            None if parts[0] is None else microbatches.concatenate(parts) for parts in zip(*outputs, strict=True)
        )
        return microbatches.concatenate(log_probabilities), microbatches.concatenate(values), output

    def _find_recent_steps(self, batch: Batch) -> Tensor:
        """Return the mask [rows] of steps within `ppo.max_lag`. After the learner restarts, a lag can be negative."""
        lags = np.abs(self.update_count - batch.host_fields[WEIGHTS_VERSION])
        is_recent = batch.is_step & (lags <= self._settings.max_lag)
        self._max_lag = max(self._max_lag or 0, int(lags[is_recent].max(initial=0)))
        self.add_metrics(
            policy_lag=lags[batch.is_step].mean(), stale_step_fraction=1 - is_recent.sum() / batch.step_count
        )
        return batch.to_device(is_recent)

    def _train_on_minibatch(self, minibatch: Batch, rows: Tensor, targets: Targets) -> None:
        """`rows` holds the index in `targets` of each row of `minibatch`."""
        is_step = (minibatch.step_share > 0).unsqueeze(1)
        totals = [(weights[rows] * is_step).sum().clamp(min=1e-12) for weights in targets[-2:]]

        def compute_gradients(microbatch: Batch, microbatch_rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            *values, policy_weights, value_weights = (target[microbatch_rows] for target in targets)
            mask = (microbatch.step_share > 0).unsqueeze(1)
            selected = Targets._make([*values, policy_weights * mask / totals[0], value_weights * mask / totals[1]])
            policy_loss, value_loss, metrics = self.compute_losses(self.evaluate_batch(microbatch), selected)
            return (
                self.policy_optimizer.compute_gradient(policy_loss),
                self.critic_optimizer.compute_gradient(value_loss),
                metrics,
            )

        microbatches = self._split_batch(minibatch)
        results = microbatches.map(compute_gradients, microbatches.split(rows))
        policy_gradient, critic_gradient, metrics = (sum(parts[1:], parts[0]) for parts in zip(*results, strict=True))
        self.critic_optimizer.step(critic_gradient)
        self.add_metrics(gradient_norm=self.policy_optimizer.step(policy_gradient))
        self._metrics.add(_LOSS_METRICS, metrics)
