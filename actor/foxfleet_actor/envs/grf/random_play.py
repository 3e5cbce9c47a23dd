"""Uniformly random play: the workload that the installer profiles, and a measure of the engine's speed.

python -m foxfleet_actor.envs.grf.random_play SCENARIO EPISODES
"""

import json
import sys
import time

import numpy as np

from foxfleet_actor.envs.base import WON
from foxfleet_actor.envs.grf import make_env


def measure_random_play(scenario: str, episodes: int) -> dict[str, float]:
    """Play `episodes` episodes of `scenario`. Rates are per second of this thread's CPU time, resets included."""
    env = make_env(scenario, 1, 0, {})
    rng = np.random.default_rng(0)
    step_count = win_count = 0
    reset_seconds = 0.0
    start_time = time.thread_time()
    for _ in range(episodes):
        reset_start_time = time.thread_time()
        env.reset(np.ones(1, np.bool_))
        reset_seconds += time.thread_time() - reset_start_time
        for actions in rng.integers(env.spec.actions, size=(env.spec.episode_limit, 1, env.spec.agents)):
            step = env.step(actions)
            step_count += 1
            if step.terminated[0]:
                win_count += int(step.outcome[0] == WON)
                break
    seconds = time.thread_time() - start_time
    env.close()
    return {
        "steps_per_second": round(step_count / seconds),
        "reset_ms": round(1000 * reset_seconds / episodes, 1),
        "episode_steps": round(step_count / episodes, 1),
        "win_rate": win_count / episodes,
    }


if __name__ == "__main__":
    print(json.dumps(measure_random_play(sys.argv[1], int(sys.argv[2]))))
