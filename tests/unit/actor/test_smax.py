"""SMAX against JaxMARL itself. Every batch has four envs, so that each map and setting compiles once."""

import os
import subprocess
import sys

import numpy as np
import pytest

from foxfleet_actor.envs import make_env, smax
from foxfleet_actor.envs.base import LOST, WON
from foxfleet_actor.envs.smax.settings import SmaxSettings
from foxfleet_core.errors import FoxfleetError
from support.starcraft import get_smax_3m_health, make_3m_reward_rule

pytestmark = pytest.mark.slow

NUM_ENVS = 4
ALL_ENVS = np.ones(NUM_ENVS, bool)
EAST, STOP = 1, 4


def make_batch(name="3m", seed=0, **args):
    return make_env(f"smax:{name}", num_envs=NUM_ENVS, seed=seed, args=args)


def select_attack_actions(available):
    """Select the attack on the first enemy in range, or else the move east."""
    attacks = available[..., STOP + 1 :]
    return np.where(attacks.any(-1), STOP + 1 + attacks.argmax(-1), np.where(available[..., EAST], EAST, STOP))


def compile_unoptimized(function):
    import jax

    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def test_dense_reward_env_matches_jaxmarl(monkeypatch):
    env = make_batch("2m_vs_1z", reward="dense", scale_state=False)
    import jax

    from foxfleet_actor.envs.smax.battle import make_jaxmarl_env

    stock = make_jaxmarl_env("2m_vs_1z", SmaxSettings())
    stock_reset, stock_step = compile_unoptimized(stock.reset), compile_unoptimized(stock.step_env)
    keys = np.arange(2 * NUM_ENVS, dtype=np.uint32).reshape(NUM_ENVS, 2)
    monkeypatch.setattr(env, "_generate_keys", lambda: keys)
    env.reset(ALL_ENVS)  # Consumes the initial states that were sampled with other keys.
    view = env.reset(ALL_ENVS)
    _, state = stock_reset(keys[0])
    episode_return, done = 0.0, False
    while not done:
        actions = select_attack_actions(view.available)
        step = env.step(actions)
        joint = dict(zip(stock.agents, actions[0].astype(np.int32), strict=True))
        state = jax.tree.map(np.asarray, state)  # Without weak types, so that the step compiles once.
        observations, state, rewards, dones, _ = stock_step(keys[0], state, joint)
        view, done = step.view, bool(dones["__all__"])
        np.testing.assert_allclose(view.observations[0], [observations[agent] for agent in stock.agents], atol=1e-3)
        np.testing.assert_allclose(view.state[0], observations["world_state"], rtol=1e-3, atol=1e-3)
        masks = stock.get_avail_actions(state)
        np.testing.assert_array_equal(view.available[0], [masks[agent] for agent in stock.agents])
        assert step.reward[0] == pytest.approx(float(rewards["ally_0"]), abs=1e-6)
        assert step.terminated[0] == done
        episode_return += step.reward[0]
    assert episode_return > 0


def test_entity_layout_pairs_each_attack_with_its_target():
    env = make_batch()
    (allies, enemies), view, attack_count = env.spec.entities, env.reset(ALL_ENVS), 0
    assert (allies.start, allies.count, enemies.count, enemies.actions.stop) == (0, 2, 3, env.spec.actions)
    for _ in range(25):
        features = view.observations[..., enemies.columns].reshape(NUM_ENVS, 3, 3, enemies.size).astype(float)
        # A marine's attack range is 5, and offsets are in units of its sight range, 9.
        distances, is_present = 9 * np.linalg.norm(features[..., 1:3], axis=-1), features.any(axis=-1)
        is_clear = np.abs(distances - 5) > 0.05
        can_attack = view.available[..., enemies.actions]
        np.testing.assert_array_equal(can_attack[is_clear], (is_present & (distances < 5))[is_clear])
        attack_count += can_attack.sum()
        step = env.step(select_attack_actions(view.available))
        view = env.reset(step.terminated) if step.terminated.any() else step.view
    assert attack_count > 20


@pytest.mark.parametrize("see_enemy_actions", [True, False])
def test_observations_match_jaxmarl_for_both_teams(see_enemy_actions):
    make_batch()
    import jax

    from foxfleet_actor.envs.smax.battle import make_jaxmarl_env
    from foxfleet_actor.envs.smax.observations import compute_observations

    reference_env = make_jaxmarl_env("3s_vs_5z", SmaxSettings(see_enemy_actions=see_enemy_actions))._env
    from jaxmarl.environments.smax.smax_env import State

    random, size = np.random.default_rng(0), (50, reference_env.num_agents)
    units = State(
        unit_positions=random.uniform(5, 20, (*size, 2)),
        unit_alive=random.random(size) < 0.8,
        unit_health=random.uniform(1, 35, size),
        unit_types=random.integers(6, size=size, dtype=np.uint8),
        unit_weapon_cooldowns=random.uniform(-1, 2, size),
        prev_movement_actions=random.uniform(-1, 1, (*size, 2)),
        prev_attack_actions=random.integers(8, size=size),
        **dict.fromkeys(["unit_teams", "done", "step"]),
    )
    compute_both = jax.vmap(
        lambda units: (compute_observations(reference_env, units), reference_env.get_obs_unit_list(units))
    )
    actual, expected = compile_unoptimized(compute_both)(units)
    for agent in reference_env.agents:
        np.testing.assert_allclose(actual[agent], expected[agent], atol=1e-6)


def test_outcome_and_reward_of_wins_draws_and_losses():
    env, rule = make_batch(), make_3m_reward_rule("sparse", get_smax_3m_health)
    view, outcomes = env.reset(ALL_ENVS), set()
    for _ in range(1500):
        actions = select_attack_actions(view.available)
        step = env.step(actions)
        assert rule(view, actions, step).all()
        assert step.view.state.min() >= 0 and step.view.state.max() <= 1
        allies, enemies = (health.any(1) for health in get_smax_3m_health(step.view))
        outcomes |= {(allies[index], enemies[index], step.outcome[index]) for index in np.flatnonzero(step.terminated)}
        view = env.reset(step.terminated)
    assert outcomes >= {(True, False, WON), (False, True, LOST), (False, False, LOST)}


def test_episode_terminates_at_spec_episode_limit():
    env = make_batch()
    env.reset(ALL_ENVS)
    for length in range(1, env.spec.episode_limit + 1):
        initial_world = env._initial_states.world.copy()  # Restore all but the step counter, or units die first.
        initial_world[:, 1] = env._current.world[:, 1]
        env._current = env._current._replace(world=initial_world)
        step = env.step(np.full((NUM_ENVS, 3), STOP))
        assert (step.terminated == (length == env.spec.episode_limit)).all()
    assert not step.truncated.any() and (step.outcome == LOST).all()


def test_initial_states_are_unique_and_batches_share_compiled_code():
    first, second = make_batch(seed=0), make_batch(seed=1)
    assert first._step_batch is second._step_batch
    random, initial_states = np.random.default_rng(0), []
    for env in (first, second) * 20:
        env_mask = random.random(NUM_ENVS) < 0.5
        initial_states += [state.tobytes() for state in env.reset(env_mask).state[env_mask]]
    assert len(set(initial_states)) == len(initial_states)


def test_every_jaxmarl_map_is_listed():
    make_batch()
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

    assert set(smax.list_tasks()) == {*MAP_NAME_TO_SCENARIO, "2m_vs_1z"}


def test_second_process_uses_cpu_and_compilation_cache_without_output():
    make_batch()
    script = f"""
import sys, jax
from foxfleet_actor.envs import make_env
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
make_env("smax:3m", num_envs={NUM_ENVS}, seed=0, args={{}})
print("cache_hits" in events, jax.default_backend(), end="")
"""
    cuda_environment = {**os.environ, "JAX_PLATFORMS": "cuda"}
    result = subprocess.run([sys.executable, "-c", script], env=cuda_environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True cpu", "")


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [("2s3", {}, "did you mean '2s3z'"), ("3m", {"rewards": "dense"}, "env_args.rewards.*did you mean 'reward'")],
)
def test_invalid_config_is_reported(name, args, message):
    with pytest.raises(FoxfleetError, match=message):
        make_batch(name, **args)
