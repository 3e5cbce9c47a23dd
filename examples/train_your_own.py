"""Train with the mixer, bonus and environment in my_marl/: python examples/train_your_own.py"""

from my_marl.bonus import Distillation
from my_marl.env import Levers
from my_marl.mixer import WeightedSum

import foxfleet

run = foxfleet.train(
    {
        "actor.games": 32,
        "epsilon.steps": 6000,
        "learner.learning_rate": 0.003,
        "replay.ratio": 4,
        "replay.lead_steps": 500,
    },
    env=Levers,
    env_args={"delay": 1},
    mixer=WeightedSum,
    mixer_args={"temperature": 2.0},
    explore=Distillation,
    explore_args={"weight": 0.05},
    steps=10_000,
    log_every_steps=1000,
)
print("Distillation error during training:", run.curve("distillation_error").values.round(4))
