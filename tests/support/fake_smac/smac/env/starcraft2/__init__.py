"""`StarCraft2Env` on 3m, with SMAC's sizes, state layout, process handling and pitfalls, and random combat."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.request import getproxies, proxy_bypass

import numpy as np
from pysc2.lib.sc_process import StarcraftProcess

# Like the real game, it keeps running after its client disconnects.
GAME_SCRIPT = "import os, time\nwhile byte := os.read(0, 1): os.write(1, byte)\ntime.sleep(300)"
UNITS, HEALTH, DAMAGE = 3, 45, 15
NO_OP, FIRST_ATTACK = 0, 6


class StarCraft2Env:
    map_type, n_actions_no_attack = "marines", FIRST_ATTACK

    def __init__(self, map_name="8m", seed=None, difficulty="7", continuing_episode=False, limit=60, step_mul=8):
        assert isinstance(difficulty, str)
        self.episode_limit, self._continuing, self._step_mul = limit, continuing_episode, step_mul
        self._rng = np.random.default_rng(seed)
        self._episode_count = self.force_restarts = 0
        self.max_reward = 10 * UNITS + 200
        self.enemies = {}
        self._controller = SimpleNamespace(save_replay=lambda: f"a replay of {self._steps} steps".encode())

    def get_env_info(self):
        return {
            "n_agents": UNITS,
            "obs_shape": 30,
            "state_shape": 48,
            "n_actions": 9,
            "episode_limit": self.episode_limit,
        }

    def get_obs_move_feats_size(self):
        return 4

    def get_obs_enemy_feats_size(self):
        return UNITS, 5

    def get_obs_ally_feats_size(self):
        return UNITS - 1, 5

    def reset(self):
        if self._episode_count == 0:
            self._launch()
            self.max_reward += UNITS * HEALTH
        self._ping_game()
        self.enemies = {index: SimpleNamespace(health_max=HEALTH, shield_max=0) for index in range(UNITS)}
        self._allies, self._enemies = np.full((2, UNITS), HEALTH)
        self._steps = 0

    def step(self, actions):
        assert all(self.get_avail_actions()[agent][action] for agent, action in enumerate(actions))
        if not self._ping_game():
            return 0, True, {}
        previous_health = self._enemies.copy()
        for action in actions[actions >= FIRST_ATTACK]:
            self._enemies[action - FIRST_ATTACK] = max(0, self._enemies[action - FIRST_ATTACK] - DAMAGE)
        if self._enemies.any() and self._rng.random() < 0.7:
            self._allies[self._rng.choice(np.flatnonzero(self._allies))] -= DAMAGE
        self._steps += 1
        self._obs.observation.game_loop += self._step_mul
        assert self._obs.observation.game_loop <= 2**19
        won = not self._enemies.any()
        info = {"battle_won": won, "dead_allies": sum(self._allies == 0), "dead_enemies": sum(self._enemies == 0)}
        done = won or not self._allies.any()
        if not done and self._steps >= self.episode_limit:
            done = True
            info |= {"episode_limit": True} if self._continuing else {}
        self._episode_count += done
        points = (
            (previous_health - self._enemies).sum()
            + 10 * (info["dead_enemies"] - sum(previous_health == 0))
            + 200 * won
        )
        return points * 20 / self.max_reward, done, info

    def get_state(self):
        state = np.zeros(48, np.float32)
        state[0:12:4], state[12:21:3], state[-1] = self._allies / HEALTH, self._enemies / HEALTH, self._steps / 60
        return state

    def get_obs(self):
        return [self.get_state()[-30:] * (health > 0) for health in self._allies]

    def get_avail_actions(self):
        mask_if_alive = [0, 1, 1, 1, 1, 1, *(self._enemies > 0)]
        return [mask_if_alive if health else np.eye(9)[NO_OP] for health in self._allies]

    def full_restart(self):
        self.close()
        self._launch()
        self.force_restarts += 1

    def close(self):
        self._game.kill()
        self._game.communicate()

    def _launch(self):
        assert "http" not in getproxies() or proxy_bypass("127.0.0.1")
        executable = Path(os.environ["SC2PATH"], "Versions/Base75689/SC2_x64")
        if executable.exists():  # A test's executable, which never accepts a connection.
            process = StarcraftProcess([executable])
            while process.running:
                time.sleep(0.01)
            raise ConnectionError("Failed to connect to the SC2 websocket")
        self._game = StarcraftProcess([sys.executable, "-S", "-c", GAME_SCRIPT, "SC2_x64"])._proc
        self._obs = SimpleNamespace(observation=SimpleNamespace(game_loop=0))

    def _ping_game(self):
        try:
            responded = self._game.stdin.write(b".") and self._game.stdout.read(1)
        except BrokenPipeError:
            responded = False
        if not responded:
            self.full_restart()
        return responded
