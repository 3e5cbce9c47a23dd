"""Predator-prey that raises or hangs at step `after`: once per process, or once in total if `marker` is a path."""

import ctypes
import time
from pathlib import Path

from foxfleet_actor.envs import make_env


def make(games, seed, fault, after, marker=None, **args):
    env = make_env("predator-prey", num_envs=games, seed=seed, args=args)
    step, step_counter = env.step, iter(range(10**9))

    def faulty_step(actions):
        if next(step_counter) == after and not (marker and Path(marker).exists()):
            if marker:
                Path(marker).touch()
            if fault == "raise":
                raise RuntimeError("the simulator fell over")
            time.sleep(3600) if fault == "sleep" else ctypes.PyDLL(None).sleep(3600)  # the second holds the GIL
        return step(actions)

    env.step = faulty_step
    return env
