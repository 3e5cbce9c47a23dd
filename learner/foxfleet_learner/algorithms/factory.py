"""Building a run's algorithm from its config."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from foxfleet_core.config.algorithms import PPO_ALGORITHMS
from foxfleet_core.config.schema import PLUGIN_PREFIX, Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.plugins import build_plugin, load_factory
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.algorithms.agent_algorithm import AgentAlgorithm
from foxfleet_learner.algorithms.iql import IndependentQLearning, IndependentValues
from foxfleet_learner.algorithms.ppo import PPO
from foxfleet_learner.algorithms.q_learning import QLearning
from foxfleet_learner.algorithms.q_networks import QNetworks
from foxfleet_learner.exploration import build_bonus_decay, build_bonuses
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.mixers import build_mixer


def is_on_policy(config: Config) -> bool:
    """Return whether the run's algorithm is on-policy. This imports a plug-in."""
    if not config.algorithm.startswith(PLUGIN_PREFIX):
        return config.algorithm in PPO_ALGORITHMS
    algorithm_class = load_factory(*config.algorithm.split(":")[1:], key="algorithm")
    if not (isinstance(algorithm_class, type) and issubclass(algorithm_class, AgentAlgorithm)):
        raise FoxfleetError(f"algorithm: {config.algorithm} is not a subclass of AgentAlgorithm")
    return algorithm_class.is_on_policy


def build_algorithm(spec: EnvSpec, config: Config, context: ComputeContext) -> QLearning | AgentAlgorithm:
    if config.algorithm in ("q-learning", "iql"):
        return build_q_learning(spec, config, context)
    with _seed_torch(config.seed):
        if config.algorithm in PPO_ALGORITHMS:
            return PPO(spec, config, context, centralized=config.algorithm == "mappo").to(context.device)
        algorithm = build_plugin(
            "algorithm", config.algorithm, AgentAlgorithm, spec, config, context, arguments=config.algorithm_args
        )
    for name, value in vars(algorithm).items():
        if isinstance(value, torch.optim.Optimizer):
            raise FoxfleetError(
                f"algorithm: the attribute {name} of {config.algorithm} is a torch.optim optimizer, whose state no "
                "checkpoint would hold; use foxfleet_learner.kernels.optimizer.FlatOptimizer"
            )
    return algorithm.to(context.device)


def build_q_learning(spec: EnvSpec, config: Config, context: ComputeContext) -> QLearning:
    is_independent = config.algorithm == "iql"
    with _seed_torch(config.seed):
        # Initialized on the CPU, so that a seed gives the same weights on any device.
        agent = build_agent(spec, config)
        mixer = IndependentValues(spec.agents) if is_independent else build_mixer(spec, config)
        networks = QNetworks(agent, mixer, double_q=config.learner.double_q, precision=context.precision)
        bonuses = build_bonuses(spec, config, agent.to(context.device), context)
    return (IndependentQLearning if is_independent else QLearning)(
        networks,
        bonuses,
        config.learner,
        context,
        bonus_decay=build_bonus_decay(config),
        replay_ratio=config.replay.ratio,
        episode_limit=spec.episode_limit,
        values_per_row=spec.agents * max(config.agent.hidden, spec.actions // 4),
        # A user's module may do what a replay cannot, such as branch on a tensor's value.
        is_mixer_capturable=not any(name.startswith(PLUGIN_PREFIX) for name in (config.mixer, config.agent.encoder)),
    )


@contextmanager
def _seed_torch(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
