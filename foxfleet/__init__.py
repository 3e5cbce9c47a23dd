"""foxfleet: a distributed trainer for cooperative multi-agent reinforcement learning.

Names are imported lazily, because every command imports this package and most commands do not need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foxfleet.api.dataset import export_dataset as export_dataset
    from foxfleet.api.evaluation import Evaluation as Evaluation
    from foxfleet.api.evaluation import evaluate as evaluate
    from foxfleet.api.policy import Policy as Policy
    from foxfleet.api.policy import load_policy as load_policy
    from foxfleet.api.runs import Curve as Curve
    from foxfleet.api.runs import Run as Run
    from foxfleet.api.training import resume as resume
    from foxfleet.api.training import train as train
    from foxfleet_actor.envs.base import BatchedEnv as BatchedEnv
    from foxfleet_actor.envs.base import Step as Step
    from foxfleet_actor.envs.base import View as View
    from foxfleet_core.config.schema import Config as Config
    from foxfleet_core.config.schema import MixingSettings as MixingSettings
    from foxfleet_core.errors import FoxfleetError as FoxfleetError
    from foxfleet_core.spec import EnvSpec as EnvSpec
    from foxfleet_learner.algorithms.agent_algorithm import AgentAlgorithm as AgentAlgorithm
    from foxfleet_learner.data.batch import Batch as Batch
    from foxfleet_learner.exploration.base import Bonus as Bonus
    from foxfleet_learner.mixers.base import Choices as Choices
    from foxfleet_learner.mixers.base import Mixer as Mixer
else:
    _NAMES_BY_MODULE = {
        "foxfleet.api.dataset": ["export_dataset"],
        "foxfleet.api.evaluation": ["Evaluation", "evaluate"],
        "foxfleet.api.policy": ["Policy", "load_policy"],
        "foxfleet.api.runs": ["Curve", "Run"],
        "foxfleet.api.training": ["resume", "train"],
        "foxfleet_actor.envs.base": ["BatchedEnv", "Step", "View"],
        "foxfleet_core.config.schema": ["Config", "MixingSettings"],
        "foxfleet_core.errors": ["FoxfleetError"],
        "foxfleet_core.spec": ["EnvSpec"],
        "foxfleet_learner.algorithms.agent_algorithm": ["AgentAlgorithm"],
        "foxfleet_learner.data.batch": ["Batch"],
        "foxfleet_learner.exploration.base": ["Bonus"],
        "foxfleet_learner.mixers.base": ["Choices", "Mixer"],
    }
    _MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'foxfleet' has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return __all__
