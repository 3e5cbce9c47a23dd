"""The half of each exploration method that runs in the learner: its intrinsic rewards."""

from foxfleet_core.config.algorithms import PPO_ALGORITHMS
from foxfleet_core.config.schema import PLUGIN_PREFIX, Config
from foxfleet_core.exploration.formations import COUNT_METHODS
from foxfleet_core.exploration.fox_head import FoxHead
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.plugins import build_plugin
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.exploration.awareness import AwarenessBonus
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.exploration.counts import CountBonus
from foxfleet_learner.exploration.feature_counts import FeatureCountBonus
from foxfleet_learner.exploration.schedule import BonusDecay
from foxfleet_learner.kernels.compute_context import ComputeContext


def build_bonuses(spec: EnvSpec, config: Config, agent: AgentNetwork, context: ComputeContext) -> dict[str, Bonus]:
    """Return the bonuses of `config.explore`, by their names in checkpoints."""
    if config.explore.startswith(PLUGIN_PREFIX):
        return {"own": build_plugin("explore", config.explore, Bonus, spec, config, arguments=config.explore_args)}
    bonuses: dict[str, Bonus] = {}
    if config.explore in COUNT_METHODS:
        bonuses["count"] = CountBonus(config.fox, method=config.explore, gamma=config.learner.gamma)
        if weight := config.fox.feature_fraction * config.fox.count_weight:
            bonuses["features"] = FeatureCountBonus(spec.state_size, weight=weight, gamma=config.learner.gamma)
    if isinstance(agent.auxiliary_head, FoxHead):
        bonuses["awareness"] = AwarenessBonus(
            config.fox,
            agent.auxiliary_head.latent_encoder,
            context,
            agent_count=spec.agents,
            hidden_size=config.agent.hidden,
            max_gradient_norm=config.learner.max_gradient_norm,
            seed=config.seed,
        )
    return bonuses


def build_bonus_decay(config: Config) -> BonusDecay | None:
    """Return the schedule of the built-in bonuses, or None if the run's bonus is constant, a user's or absent."""
    if config.fox.half_life is None or config.explore not in COUNT_METHODS:
        return None
    replay_ratio = 1 if config.algorithm in PPO_ALGORITHMS else config.replay.ratio
    return BonusDecay(config.fox.half_life, decay_steps=config.learner.decay_steps, replay_ratio=replay_ratio)
