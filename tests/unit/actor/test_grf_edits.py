"""The installed engine against one built without the speed edits and without a profile. Opt-in, as it compiles."""

import os
import subprocess
import sys
from contextlib import closing
from hashlib import sha256

import numpy as np
import pytest

from foxfleet.install.grf_build import Build
from foxfleet_actor.envs.grf.edits import HEADLESS, PYBIND11, SNAPSHOT
from support.football import (
    CORNER,
    COUNTERATTACK,
    SINGLE_ENV_MASK,
    THREE_V_ONE,
    make_single_env,
    needs_engine,
    step_until_done,
)
from support.paths import SUPPORT

EPISODES = {THREE_V_ONE: 200, COUNTERATTACK: 30, CORNER: 30, "academy_single_goal_versus_lazy": 4}


def print_episode_digests():
    rng = np.random.default_rng(0)
    for scenario, episodes in EPISODES.items():
        with closing(make_single_env(scenario, end_in_own_half=False, episode_limit=400)) as env:
            for index in range(episodes):
                env.reset(SINGLE_ENV_MASK)
                steps = [
                    bytes(env.matches[0].snapshot) for _ in step_until_done(env, ("random", "attack")[index % 2], rng)
                ]
                print(scenario, index, len(steps), sha256(b"".join(steps)).hexdigest())


def compute_episode_digests(**variables):
    # In a subprocess, since one process can load only one engine.
    python_path = os.pathsep.join(filter(None, [str(SUPPORT.parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": python_path, **variables}
    output = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    return output.splitlines()


@pytest.mark.skipif(not os.environ.get("FOXFLEET_TEST_GRF_EDITS"), reason="set FOXFLEET_TEST_GRF_EDITS=1 (minutes)")
@pytest.mark.slow
@needs_engine
@pytest.mark.timeout(1800)
def test_speed_edits_keep_episodes_bit_identical(tmp_path):
    reference_build = Build(tmp_path, tmp_path / "build.log")
    reference_build.download_source()
    reference_build.prepare_source([*PYBIND11, *SNAPSHOT, *HEADLESS])
    reference_build.compile_engine()
    expected = compute_episode_digests(FOXFLEET_CACHE=str(tmp_path))
    assert len(expected) == sum(EPISODES.values())
    assert compute_episode_digests() == expected


if __name__ == "__main__":
    print_episode_digests()
