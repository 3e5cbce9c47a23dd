"""SMAC's adapter against a fake client, and with the real client against a fake server."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest

from foxfleet_actor.envs import make_env, smac
from foxfleet_actor.envs.conformance import check_conformance, sample_random_actions
from foxfleet_core.errors import FoxfleetError
from support.starcraft import FAKE_KINDS, get_smac_3m_health, install_fake, make_3m_reward_rule, needs_real_client

STOP = 1


@pytest.fixture(params=FAKE_KINDS)
def starcraft(request, tmp_path, monkeypatch):
    install_fake(request.param, tmp_path, monkeypatch)


@pytest.fixture
def fake_client(tmp_path, monkeypatch):
    install_fake("fake-client", tmp_path, monkeypatch)


def open_env(num_envs=1, name="smac:3m", **args):
    return closing(make_env(name, num_envs=num_envs, seed=3, args=args))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def find_game_processes(parent=None):
    descendants = [process for process in psutil.Process(parent).children(recursive=True) if is_alive(process)]
    return [process for process in descendants if any(word.endswith("SC2_x64") for word in process.cmdline())]


def wait_for_exit(processes):
    """Wait for `processes` to exit. A leaked one triggers the test's timeout before a fake game exits by itself."""
    try:
        while any(map(is_alive, processes)):
            time.sleep(0.01)
    finally:
        for process in filter(is_alive, processes):
            process.kill()


@pytest.mark.parametrize("reward", ["dense", "win-only"])  # test_conformance has the sparse one.
def test_reward_matches_reference(starcraft, reward):
    rule = make_3m_reward_rule(reward, get_smac_3m_health)
    report = check_conformance("smac:3m", {"reward": reward}, games=1, episodes=25, reward_rule=rule)
    assert 0 < report.win_rate < 1
    assert report.spec.version == "StarCraft II 4.10 (build 75689)"


@pytest.mark.timeout(120)
@pytest.mark.parametrize("fault", ["kill the game", "suspend the game", "kill the client"])
def test_failure_discards_only_the_affected_episode(starcraft, fault):
    stop_actions = np.full((2, 3), STOP)
    with open_env(2) as reference_env:
        reference_env.reset(np.ones(2, bool))
        expected_states = [reference_env.step(stop_actions).view.state.copy() for _ in range(3)]
    with open_env(2, step_timeout=3) as env:
        env.reset(np.ones(2, bool))
        assert not env.step(stop_actions).crashed.any()
        target_process, other_process = find_game_processes()
        {
            "kill the game": target_process.kill,
            "suspend the game": target_process.suspend,
            "kill the client": target_process.parent().kill,
        }[fault]()

        step = env.step(stop_actions)
        assert step.crashed.sum() == 1
        assert not (step.terminated | step.truncated).any()
        wait_for_exit([target_process])
        unaffected = ~step.crashed
        view = env.reset(step.crashed)
        np.testing.assert_array_equal(view.state[unaffected], expected_states[1][unaffected])
        assert (np.array(get_smac_3m_health(view))[:, ~unaffected] == 1).all()

        step = env.step(stop_actions)
        assert not step.crashed.any()
        np.testing.assert_array_equal(step.view.state[unaffected], expected_states[2][unaffected])
        games = find_game_processes()
        assert len(games) == 2 and other_process in games
    wait_for_exit(games)


def test_crash_between_episodes_discards_no_episode(starcraft):
    with open_env() as env:
        env.reset(np.ones(1, bool))
        find_game_processes()[0].kill()
        env.reset(np.ones(1, bool))
        assert not env.step(np.full((1, 3), STOP)).crashed.any()


def test_game_launches_once_at_first_reset(starcraft):
    with open_env() as env:
        assert find_game_processes() == []
        env.reset(np.ones(1, bool))
        first = find_game_processes()
        env.reset(np.ones(1, bool))
        assert find_game_processes() == first


@pytest.mark.timeout(120)
def test_killed_actor_leaves_no_processes_or_files(starcraft, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "import numpy as np; from foxfleet_actor.envs import make_env;"
        "env = make_env('smac:3m', num_envs=2, seed=0, args={}); env.reset(np.ones(2, bool))\n"
        "print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as actor:
        actor.stdout.readline()
        descendants = psutil.Process(actor.pid).children(recursive=True)
        suspended_game, _ = find_game_processes(actor.pid)
        suspended_game.suspend()
        actor.kill()
    wait_for_exit(descendants)
    assert list(tmp_path.glob("foxfleet-game-*")) == []


def test_envs_step_concurrently(fake_client):
    """The first client is suspended until the second has responded, so sequential stepping would time out."""
    with open_env(2, step_timeout=10) as env:
        env.reset(np.ones(2, bool))
        clients = sorted((game.parent() for game in find_game_processes()), key=lambda client: client.pid)
        clients[0].suspend()
        write_count = clients[1].io_counters().write_count

        def resume_first_after_second_responds():
            while clients[1].io_counters().write_count == write_count:
                time.sleep(0.01)
            with suppress(psutil.NoSuchProcess):
                clients[0].resume()

        threading.Thread(target=resume_first_after_second_responds, daemon=True).start()
        assert not env.step(np.full((2, 3), STOP)).crashed.any()


def test_entity_layout_and_info_are_reported(starcraft):
    with open_env() as env:
        allies, enemies = env.spec.entities
        assert (enemies.columns, enemies.actions, allies.columns, allies.actions) == (
            range(4, 19),
            range(6, 9),
            range(19, 29),
            range(0),
        )
        step = env.step(env.reset(np.ones(1, bool)).available.argmax(-1))
        assert step.info is None
        while not step.terminated[0]:
            step = env.step(step.view.available.argmax(-1))
    dead_count = (get_smac_3m_health(step.view)[0] == 0).sum()
    assert dead_count > 0
    assert {key: array[0] for key, array in step.info.items()} == {
        "battle_won": 0,
        "dead_allies": dead_count,
        "dead_enemies": 0,
    }


@pytest.mark.parametrize("continuing", [False, True])
def test_time_limit_terminates_unless_continuing_episode(fake_client, continuing):
    with open_env(options={"limit": 1, "continuing_episode": continuing, "difficulty": 7}) as env:
        env.reset(np.ones(1, bool))
        step = env.step(np.full((1, 3), STOP))
    assert (step.terminated[0], step.truncated[0]) == (not continuing, continuing)


def install_broken_game(directory, last_command):
    """Replace the game with a script that prints an error and records each launch in the returned file."""
    executable, launch_log = directory / "Versions/Base75689/SC2_x64", directory / "launches"
    executable.write_text(f"#!/bin/sh\necho launch >> {launch_log}\necho libSC2.so is missing >&2\n{last_command}\n")
    executable.chmod(0o755)
    return launch_log


@pytest.mark.parametrize(
    ("last_command", "args", "message"),
    [
        ("exit 3", {}, "libSC2.so is missing.*exited with status 3"),
        ("sleep 300", {"launch_timeout": 5}, "launch_timeout=5.*libSC2.so is missing"),
    ],
)
def test_first_launch_failure_reports_game_output(starcraft, tmp_path, last_command, args, message):
    launch_log = install_broken_game(tmp_path, last_command)
    with open_env(**args) as env, pytest.raises(FoxfleetError, match=f"(?s)cannot start.*{message}"):
        env.reset(np.ones(1, bool))
    assert launch_log.read_text() == "launch\n"


def test_launch_failure_is_retried_once_the_game_has_started(fake_client, tmp_path, caplog):
    with open_env() as env:
        env.reset(np.ones(1, bool))
    launch_log = install_broken_game(tmp_path, "exit 3")
    with open_env() as env, pytest.raises(FoxfleetError, match=r"(?s)5 times.*libSC2.so"):
        env.reset(np.ones(1, bool))
    assert launch_log.read_text() == "launch\n" * 5
    assert "libSC2.so is missing" in caplog.messages[0]


def test_client_bypasses_http_proxy(starcraft, monkeypatch):
    with socket.socket() as proxy:  # Bound but not listening, so that it rejects connections.
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "localhost")
        with open_env(launch_timeout=30) as env:
            env.reset(np.ones(1, bool))
            assert not env.step(np.full((1, 3), STOP)).crashed.any()


def test_game_is_relaunched_between_episodes_before_game_loop_limit(starcraft):
    step_mul, rng, game_pids = 4000, np.random.default_rng(0), set()
    with open_env(options={"step_mul": step_mul}) as env:
        view = env.reset(np.ones(1, bool))
        for _ in range(2**19 // step_mul + 10):
            step = env.step(sample_random_actions(view.available, rng))
            assert not step.crashed[0]
            view = env.reset(step.terminated)
            if step.terminated[0]:
                game_pids.update(process.pid for process in find_game_processes())
    assert len(game_pids) > 1


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("smac:mmm2", {}, "did you mean 'MMM2'"),
        ("smac:2s3", {}, "did you mean '2s3z'"),
        ("smac:8m", {}, "lacks the map 8m"),
        ("smac:3m", {"reward": "shaped"}, "env_args.reward"),
        ("smac:3m", {"options": {"seed": 1}}, "foxfleet sets seed"),
        ("smac:3m", {"options": {"dificulty": 1}}, "env_args.options.dificulty.*did you mean 'difficulty'"),
    ],
)
def test_invalid_args_are_rejected_without_leaking_processes(fake_client, name, args, message):
    before = psutil.Process().children()
    with pytest.raises(FoxfleetError, match=message):
        make_env(name, num_envs=2, seed=0, args=args)
    assert psutil.Process().children() == before


@needs_real_client
@pytest.mark.parametrize("name", smac.list_tasks())
def test_every_map_runs_with_the_real_client(name, tmp_path, monkeypatch):
    install_fake("fake-server", tmp_path, monkeypatch)
    assert {path.stem for path in tmp_path.rglob("*.SC2Map")} == set(smac.list_tasks())
    rng = np.random.default_rng(0)
    with open_env(name=f"smac:{name}") as env:
        assert len(env.spec.entities) == (0 if name.startswith("MMM") else 2)
        view = env.reset(np.ones(1, bool))
        for _ in range(env.spec.episode_limit):
            for enemies in env.spec.entities[1:]:  # An enemy's first feature is whether it can be attacked.
                can_attack = view.observations[..., enemies.columns][..., :: enemies.size]
                np.testing.assert_array_equal(can_attack, view.available[..., enemies.actions])
            step = env.step(sample_random_actions(view.available, rng))
            view = step.view
            assert not step.crashed[0] and np.isfinite(view.state).all()
            if step.terminated[0]:
                break
        assert step.terminated[0]
