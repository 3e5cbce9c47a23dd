"""Setup of the StarCraft II fakes, and reference rewards for 3m."""

import os
import subprocess
import sys

import numpy as np
import pytest

from foxfleet_actor.envs.base import WON
from foxfleet_actor.envs.smac.installation import check_client
from support.paths import SUPPORT

FAKE_SMAC_DIRECTORY = SUPPORT / "fake_smac"
needs_real_client = pytest.mark.skipif(check_client() is not None, reason="run `foxfleet install smac --client-only`")
FAKE_KINDS = ["fake-client", pytest.param("fake-server", marks=needs_real_client)]


def install_fake(kind, directory, monkeypatch):
    """Install a fake in `directory`: `fake-server` replaces only the game, any other `kind` the SMAC client too."""
    monkeypatch.setenv("SC2PATH", str(directory))
    if kind == "fake-server":
        subprocess.run([sys.executable, SUPPORT / "fake_sc2_server.py", directory], check=True)
        return
    monkeypatch.syspath_prepend(FAKE_SMAC_DIRECTORY)
    monkeypatch.setenv("PYTHONPATH", str(FAKE_SMAC_DIRECTORY), prepend=os.pathsep)
    (directory / "Versions/Base75689").mkdir(parents=True)
    (directory / "Maps/SMAC_Maps").mkdir(parents=True)
    (directory / "Maps/SMAC_Maps/3m.SC2Map").touch()


def get_smac_3m_health(view):
    """Return the allies' and the enemies' health, as fractions."""
    return view.state[:, 0:12:4].astype(float), view.state[:, 12:21:3].astype(float)


def get_smax_3m_health(view):
    return view.state[:, 0:30:10].astype(float), view.state[:, 30:60:10].astype(float)


def make_3m_reward_rule(reward, get_health):
    """Return a rule that computes the `reward` and outcome on 3m from the states. `dense` is SMAC's."""

    def rule(previous_view, actions, step):
        (allies_before, enemies_before), (allies, enemies) = get_health(previous_view), get_health(step.view)
        kills = np.count_nonzero(enemies_before, axis=1) - np.count_nonzero(enemies, axis=1)
        losses = np.count_nonzero(allies_before, axis=1) - np.count_nonzero(allies, axis=1)
        won = allies.any(1) & ~enemies.any(1)
        expected = {
            "sparse": (10 * kills - 5 * losses + 200 * won) / (365 / 20),
            "dense": (45 * (enemies_before - enemies).sum(1) + 10 * kills + 200 * won) / (365 / 20),
            "win-only": won,
        }[reward]
        return np.isclose(step.reward, expected, atol=5e-3) & ((step.outcome == WON) == won)

    return rule
