"""SMACv2's wrapper around the fake SMAC client: three Terran units, of which one at random is a medivac."""

from types import SimpleNamespace

import numpy as np
from smac.env import starcraft2 as smac_client

from smacv2.env.starcraft2.distributions import TeamDistribution

FIRST_ATTACK, MEDIVAC = smac_client.FIRST_ATTACK, 1


class StarCraft2Env(smac_client.StarCraft2Env):
    map_type, medivac_id = "terran_gen", MEDIVAC

    def __init__(self, map_name, seed, capability_config, obs_own_pos, use_unit_ranges):
        super().__init__(map_name, seed)
        self.n_agents, self.n_enemies = capability_config["n_units"], capability_config["n_enemies"]

    def reset(self, medivac):
        self._medivac = medivac
        self.agents = {agent: SimpleNamespace(unit_type=int(agent == medivac)) for agent in range(self.n_agents)}
        super().reset()

    def step(self, actions):
        healed_ally = actions[self._medivac] - FIRST_ATTACK
        if healed_ally >= 0:
            assert self.get_avail_actions()[self._medivac][actions[self._medivac]]
            self._allies[healed_ally] += smac_client.DAMAGE
            actions[self._medivac] = 1
        return super().step(actions)

    def get_obs(self):
        """Only each ally's health, at its index in the real layout."""
        observations = np.zeros((self.n_agents, 30))
        for agent in np.flatnonzero(self._allies):
            observations[agent, 23:29:5] = np.delete(self._allies, agent) / smac_client.HEALTH
        return observations

    def get_avail_actions(self):
        masks = np.array(super().get_avail_actions())
        if self._allies[self._medivac]:
            masks[self._medivac, FIRST_ATTACK:] = (self._allies > 0) & (np.arange(self.n_agents) != self._medivac)
        return masks


class StarCraftCapabilityEnvWrapper:
    def __init__(self, **arguments):
        self.env, self._teams = StarCraft2Env(**arguments), TeamDistribution()

    def reset(self):
        self.env.reset(self._teams.rng.integers(self.env.n_agents))

    def __getattr__(self, name):
        return getattr(self.env, name)
