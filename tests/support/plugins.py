"""A configurable environment, and mixers and bonuses that misbehave."""

import time
from pathlib import Path

import numpy as np

from foxfleet import Bonus, Mixer


class Echo:
    """Two agents are each shown a bit, and are paid for repeating it."""

    def __init__(self, seed=None, length=4, action_count=2, magnitude=1, delay=0, episode_log="", first_win=0):
        self.length, self.action_count, self.magnitude = length, action_count, magnitude
        self.delay, self.episode_log, self.first_win = delay, episode_log, first_win
        self.generator, self.episode_count = np.random.default_rng(seed), 0

    def get_env_info(self):
        sizes = {"n_agents": 2, "n_actions": self.action_count, "obs_shape": 1, "state_shape": 2}
        return sizes | {"episode_limit": self.length}

    def reset(self):
        self.step_count, self.bits = 0, self.generator.integers(2, size=2)

    def step(self, actions):
        time.sleep(self.delay)
        reward = float((actions == self.bits).mean())
        self.step_count, self.bits = self.step_count + 1, self.generator.integers(2, size=2)
        done = self.step_count == self.length
        self.episode_count += done
        if done and self.episode_log:
            with Path(self.episode_log).open("a") as file:
                file.write("episode\n")
        # It mentions the outcome only on a victory, which is each episode from number `first_win` on.
        return reward, done, {"battle_won": True} if done and 0 < self.first_win <= self.episode_count else {}

    def get_obs(self):
        return self.magnitude * self.bits[:, None]

    def get_state(self):
        return self.magnitude * self.bits

    def get_avail_actions(self):
        return np.ones((2, self.action_count))


class ColumnMixer(Mixer):
    def __init__(self, spec, settings):
        super().__init__()

    def forward(self, choices):
        return choices.q.sum(dim=-1, keepdim=True)


class ColumnWeightsMixer(ColumnMixer):
    def forward(self, choices):
        return choices.q.sum(dim=-1)

    def loss_weights(self, choices, returns):
        return returns[:, None]


class PerAgentBonus(Bonus):
    def __init__(self, spec, config):
        super().__init__()

    def forward(self, batch, hidden, latent):
        return hidden.sum(dim=-1)


class BlockingBonus(Bonus):
    """Creates the file `marker` in its first update, and never returns."""

    def __init__(self, spec, config, marker):
        super().__init__()
        self.marker = marker

    def forward(self, batch, hidden, latent):
        Path(self.marker).touch()
        while True:
            time.sleep(1)
