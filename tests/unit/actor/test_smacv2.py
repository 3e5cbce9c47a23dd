"""SMACv2's adapter against a fake client, and with the real client against a fake server."""

import re
import shlex
import sys
import zipfile
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from foxfleet.cli import app
from foxfleet_actor.envs import make_env, smacv2
from foxfleet_actor.envs.conformance import check_conformance, sample_random_actions
from foxfleet_actor.envs.smac.installation import check_client
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.errors import FoxfleetError
from support.paths import REPOSITORY, SUPPORT
from support.starcraft import install_fake

needs_real_client = pytest.mark.skipif(
    check_client("smacv2") is not None, reason="run `foxfleet install smacv2 --client-only`"
)
ALL_ENVS = np.ones(1, bool)


@pytest.fixture
def fake_client(tmp_path, monkeypatch):
    install_fake("fake-client", tmp_path, monkeypatch)
    (tmp_path / "Maps/SMAC_Maps/32x32_flat.SC2Map").touch()


@pytest.fixture
def fake_server(tmp_path, monkeypatch):
    monkeypatch.setenv("SC2PATH", str(tmp_path))
    executable, map_path = tmp_path / "Versions/Base75689/SC2_x64", tmp_path / "Maps/SMAC_Maps/32x32_flat.SC2Map"
    script = f'#!/bin/sh\nexec "{sys.executable}" "{SUPPORT}/fake_smacv2_server.py" "$@"\n'
    for path, text in ((executable, script), (map_path, "{}")):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    executable.chmod(0o755)


@pytest.fixture(params=["fake_client", pytest.param("fake_server", marks=needs_real_client)])
def starcraft(request):
    request.getfixturevalue(request.param)


@pytest.mark.slow
def test_seed_determines_teams_and_start_positions(starcraft):
    report = check_conformance("smacv2:terran_3_vs_3", {"reward": "sparse"}, games=1, episodes=6)
    assert (report.crashed, report.truncated, report.spec.actions) == (0, 0, 6 + 3 + 2)


@pytest.mark.slow
def test_heal_action_heals_the_ally_in_its_slot(starcraft):
    healed_slots, rng = set(), np.random.default_rng(0)
    args = {"options": {"capability_config": {"team_gen": {"weights": [0.5, 0, 0.5]}, "start_positions": {"p": 0}}}}
    with closing(make_env("smacv2:terran_3_vs_3", num_envs=1, seed=0, args=args)) as env:
        allies, enemies = env.spec.entities
        for _ in range(20):
            available = env.reset(ALL_ENVS).available[0]
            assert not (available[:, allies.actions].any(1) & available[:, enemies.actions].any(1)).any()
            if len(heals := np.argwhere(available[:, allies.actions])):
                agent, slot = rng.choice(heals)
                actions = np.where(np.arange(3) == agent, allies.actions[slot], 1)
                observation = env.step(actions[None]).view.observations[0, agent]
                is_healed = observation[allies.columns].reshape(2, -1)[:, 4] > 1
                assert not is_healed[1 - slot]
                healed_slots |= {(agent, slot)} if is_healed[slot] else set()
    assert {slot for _, slot in healed_slots} == {0, 1} and len({agent for agent, _ in healed_slots}) > 1


@needs_real_client
@pytest.mark.parametrize("task", [*smacv2.list_tasks(), "terran_4_vs_2", "zerg_1_vs_1"])
def test_scenario_runs_with_a_consistent_layout(fake_server, task):
    ally_count, enemy_count = map(int, re.findall(r"\d+", task))
    rng = np.random.default_rng(0)
    with closing(make_env(f"smacv2:{task}", num_envs=1, seed=0, args={"observe_all_in_sight": True})) as env:
        *_, enemies = env.spec.entities
        assert (env.spec.agents, enemies.count, env.spec.episode_limit) == (ally_count, enemy_count, 200)
        view = env.reset(ALL_ENVS)
        for _ in range(15):
            is_attacker = view.available[0][:, enemies.actions].any(1)
            can_attack = view.observations[0][:, enemies.columns][:, :: enemies.size]
            np.testing.assert_array_equal(can_attack[is_attacker], view.available[0][is_attacker][:, enemies.actions])
            step = env.step(sample_random_actions(view.available, rng))
            assert not step.crashed[0]
            view = env.reset(step.terminated)


@pytest.mark.parametrize(
    ("task", "args", "message"),
    [
        ("protos_5_vs_5", {}, "did you mean 'protoss_5_vs_5'"),
        ("zerg_0_vs_5", {}, "1 to 99 units"),
        ("zerg_5_vs_5", {"options": {"capability_config": {"n_units": 3}}}, "which the scenario's name sets"),
        ("zerg_5_vs_5", {"observe_all_in_sight": True, "options": {"prob_obs_enemy": 0}}, "contradicts"),
        ("zerg_5_vs_5", {}, "lacks the map 32x32_flat; run `foxfleet install smacv2`"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, monkeypatch, task, args, message):
    install_fake("fake-client", tmp_path, monkeypatch)
    with pytest.raises(FoxfleetError, match=message):
        make_env(f"smacv2:{task}", num_envs=1, seed=0, args=args)


@pytest.mark.slow
def test_documented_commands_install_only_the_new_map_and_play(tmp_path, monkeypatch):
    section = (REPOSITORY / "docs/starcraft.md").read_text().partition("## SMACv2")[2]
    install, check, train = (shlex.split(line) for line in re.findall(r"^foxfleet (.*)", section, re.MULTILINE)[:3])
    install_fake("fake-client", tmp_path, monkeypatch)
    with zipfile.ZipFile(tmp_path / "smacv2.zip", "w") as archive:
        for name in ("3m", "32x32_flat"):
            archive.writestr(f"smacv2-1/maps/{name}.SC2Map", "SMACv2's")
    flags = ["--accept-licence", "--source", str(tmp_path / "smacv2.zip")]
    assert "SMACv2 maps: 32x32_flat in" in CliRunner().invoke(app, install + flags, catch_exceptions=False).output
    assert (tmp_path / "Maps/SMAC_Maps/3m.SC2Map").read_text() == ""
    check = [word.replace("5_vs_5", "3_vs_3") for word in check]  # The fake client has only this size.
    assert (
        "2 of 5 values from index 19, actions 9 to 10" in CliRunner().invoke(app, check, catch_exceptions=False).output
    )
    assert resolve_config({"env": train[-1]}).env.removeprefix("smacv2:") in smacv2.list_tasks()
