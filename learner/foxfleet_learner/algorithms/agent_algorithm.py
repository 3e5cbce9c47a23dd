"""The base class of PPO and of users' algorithms."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from foxfleet_core.config.schema import Config
from foxfleet_core.networks.agent import AgentNetwork, AgentOutput, Unroll
from foxfleet_core.networks.encoders import NO_ACTION
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.networks.normalizer import build_normalizer
from foxfleet_core.networks.stored_state import export_state
from foxfleet_core.plugins import validate_output_shape
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.algorithms.losses import compute_lambda_returns
from foxfleet_learner.algorithms.module import AlgorithmModule
from foxfleet_learner.algorithms.return_scale import ReturnScale
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.exploration import build_bonus_decay, build_bonuses
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.recurrence import RecurrentPass
from foxfleet_learner.metric_accumulator import compute_mean_and_std


class _AgentFields(NamedTuple):
    observations: Tensor
    actions: Tensor


class AgentAlgorithm(AlgorithmModule):
    """An `Algorithm` that trains `agent`, the network that actors run. A subclass implements `train_on_batch`.

    A user's subclass is built as `Algorithm(spec, config, context, **config.algorithm_args)` on the CPU, and then moved
    to the device. All that it has to remember is in its `state_dict`.
    """

    is_on_policy: ClassVar[bool] = False
    """If true, actors sample from the softmax of the agent's outputs, and each episode is in one batch only."""
    stored_names: ClassVar = {"agent": "agent", "state_normalizer": "state_normalizer", "return_scale": "return_scale"}

    def __init__(self, spec: EnvSpec, config: Config, context: ComputeContext) -> None:
        agent = build_agent(spec, config)
        super().__init__(build_bonuses(spec, config, agent.to(context.device), context), build_bonus_decay(config))
        self.spec, self.config, self.context, self.agent = spec, config, context, agent
        self.state_normalizer = build_normalizer(spec.state_size, enabled=config.learner.standardise)
        self.return_scale = ReturnScale(config.learner.gamma)
        self.mean_return = 0.0
        """The mean discounted task return from the current batch's steps, in the units of `compute_rewards`."""
        self._build_inputs = RecurrentPass(
            self._prepare_pass,
            _AgentFields,
            context,
            is_capturable=False,
            masks_absent_agents=config.learner.skip_absent_agents,
        )

    def train_on_batch(self, batch: Batch) -> Tensor | None:
        """Train on `batch`. Return each row's error [rows] for prioritized replay, or None for uniform priorities."""
        raise NotImplementedError

    def update(self, batch: Batch) -> Tensor:
        self._update_normalizers(batch, observations=self.agent.encoder.normalizer, state=self.state_normalizer)
        self.mean_return = self.return_scale.observe(batch).mean * self.reward_scale
        if (errors := self.train_on_batch(batch)) is not None:
            validate_output_shape(self, "train_on_batch", errors, (batch.row_count,))
        self.update_count += 1
        self.sampled_steps += batch.step_count
        is_step = batch.step_share > 0
        return is_step.float() if errors is None else torch.where(is_step, errors.detach(), 0)

    @property
    def reward_scale(self) -> float:
        """The factor between the task's reward and the one that is trained on."""
        return self.config.learner.reward_scale * self.return_scale.scale

    def build_inputs(self, batch: Batch) -> tuple[Tensor, Unroll]:
        """Return the arguments with which `agent`, or another network from `build_agent`, runs over `batch`."""
        return self._build_inputs(batch)

    def run_agent(self, batch: Batch, network: AgentNetwork | None = None) -> AgentOutput:
        """Return the output of `network`, by default `agent`, for every row of `batch`."""
        output: AgentOutput = (network or self.agent)(*self.build_inputs(batch))
        return output

    def normalize_state(self, batch: Batch) -> Tensor:
        """Return the state of every row of `batch`, shape [rows, state_size]."""
        state: Tensor = self.state_normalizer(batch.field("state").float())
        return state

    def compute_rewards(self, batch: Batch, output: AgentOutput) -> Tensor:
        """Return the scaled task reward plus the bonuses, shape [rows], given the agent's `output` for `batch`.

        This trains the bonuses, so call it once for each batch.
        """
        task_reward = self.reward_scale * batch.field("reward")
        mean, std = compute_mean_and_std(task_reward, batch.step_share)
        self.add_metrics(task_reward_mean=mean, task_reward_std=std)
        bonuses = self._run_bonuses(batch, output.hidden.detach(), output.latent, reward_scale=self.reward_scale)
        return sum(bonuses, task_reward)

    def compute_returns(self, batch: Batch, rewards: Tensor, values: Tensor, *, td_lambda: float) -> Tensor:
        """Return the TD(`td_lambda`) returns of `values` [rows] or [agents, rows], the value of each row's observation.

        Only a truncated episode bootstraps from its final observation.
        """
        discount, trace = batch.to_device(batch.build_discounts(self.config.learner.gamma, td_lambda))
        max_length = int(batch.row_counts.max())
        return compute_lambda_returns(rewards, discount, values.roll(-1, -1), trace=trace, max_length=max_length)

    def add_metrics(self, **metrics: Tensor | float) -> None:
        """Add one observation of each of `metrics`. A record of metrics.jsonl has their means since the last one."""
        for name, value in metrics.items():
            self._metrics.add((name,), torch.as_tensor(value).detach().float().reshape(1))

    def export_weights(self) -> bytes:
        return self.agent.export_weights()

    def export_policy_state(self) -> dict[str, Any]:
        return export_state(self.agent, "agent.")

    def _prepare_pass(self, fields: _AgentFields, is_step: Tensor, unroll: Unroll) -> tuple[Tensor, Unroll]:
        last_actions = torch.where(is_step.unsqueeze(1), fields.actions.long(), NO_ACTION).roll(1, 0)
        return self.agent.encoder.build_inputs(fields.observations, last_actions, None, self.context.precision), unroll
