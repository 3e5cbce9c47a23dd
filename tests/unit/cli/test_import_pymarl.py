"""`foxfleet import-pymarl`, on configs that use each fork's keys."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet.pymarl.source import SourceConfig, read_source_config
from foxfleet.pymarl.translation import translate_config
from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.grf.task import FootballSettings
from foxfleet_actor.envs.smac.settings import SmacSettings
from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.config.yaml_io import format_yaml
from foxfleet_core.errors import FoxfleetError
from support.processes import run_foxfleet

BASE_CONFIG = {
    "learner": "q_learner",
    "mixer": "vdn",
    "batch_size": 24,
    "batch_size_run": 1,
    "target_update_interval": 90,
    "env": "sc2",
    "env_args": {"map_name": "8m"},
}
QPLEX = {"learner": "dmaq_qatten_learner", "mixer": "dmaq", "adv_hypernet_layers": 2}
FOX = {"learner": "FOX_QMIX", "beta1": 0.3, "beta2": 0.4, "round": 2, "alpha": 0.7, "name": "x_prior"}
PPO = {"learner": "ppo_learner", "mixer": None, "batch_size": 6, "batch_size_run": 6, "agent_output_type": "pi_logits"}
UNSHARED = {"mac": "non_shared_mac", "agent": "rnn_ns"}
ALGORITHM_YAML = "learner: q_learner\nmixer: vdn\ntarget_update_interval: 9\n"
STAG_HUNT_ARGS = {
    "capture_action": True,
    "agent_move_block": [0, 1, 2],
    "remove_frozen": True,
    "reward_stag": 10,
    "reward_time": 0,
    "capture_terminal": False,
    "observe_walls": False,
}


class OneStepEnv:
    """A MultiAgentEnv whose constructor accepts any keyword argument."""

    def __init__(self, **kwargs):
        pass

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 2, "obs_shape": 1, "state_shape": 1, "episode_limit": 1}

    def reset(self):
        pass

    def step(self, actions):
        return 0.0, True, {}

    def get_obs(self):
        return np.zeros((2, 1))

    def get_state(self):
        return np.zeros(1)

    def get_avail_actions(self):
        return np.ones((2, 2))


def make_epymarl_env(key, seed, common_reward, reward_scalarisation):
    return OneStepEnv()


def make_pymarl_env(key):
    return OneStepEnv()


def make_failing_env(**kwargs):
    raise ValueError("no such level")


def import_config(overrides, env=None):
    """Return the resolved config for `BASE_CONFIG | overrides`, and its SourceConfig."""
    source = SourceConfig(BASE_CONFIG | overrides)
    return resolve_config(translate_config(source, env_override=env)), source


def make_gymma_overrides(key, **env_args):
    return {"env": "gymma", "env_args": {"key": key, **env_args}}


def read_env_yaml(directory, env_yaml, overrides=()):
    (directory / "alg.yaml").write_text(ALGORITHM_YAML)
    (directory / "env.yaml").write_text(env_yaml)
    return read_source_config(directory / "alg.yaml", directory / "env.yaml", defaults_path=None, overrides=overrides)


def test_command_merges_files_in_pymarl_order(tmp_path):
    files = {
        "default.yaml": "lr: 1\ngamma: 0.5\nbatch_size: 6\nbatch_size_run: 2\nt_max: 1\nuse_tensorboard: no\n",
        "envs/e.yaml": "env: sc2\nlr: 2\nt_max: 700\nenv_args:\n  map_name: x\n  difficulty: 5\n  obs_own_health: no\n",
        "algs/a.yaml": "learner: q_learner\nmixer: qmix\nlr: 3\nlr: 1e-4\ntarget_update_interval: 9\nmy_key: 4\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    arguments = "import-pymarl", "algs/a.yaml", "envs/e.yaml", "--with=env_args.map_name=MMM", "--out=out.yaml"
    output = run_foxfleet(*arguments, cwd=tmp_path).stdout
    assert "my_key = 4: foxfleet has no such setting" in output and "hypernet_layers = 1" in output
    assert "use_tensorboard" in output
    config = resolve_config(read_settings(tmp_path / "out.yaml"))
    assert (config.env, config.steps, config.explore, config.replay.ratio) == ("smac:MMM", 700, "none", 3)
    assert (config.learner.learning_rate, config.learner.gamma, config.learner.target_updates) == (1e-4, 0.5, 5)
    expected = SmacSettings(reward="dense", options={"difficulty": "5", "obs_own_health": False})
    assert SmacSettings(**config.env_args) == expected
    assert "already exists" in run_foxfleet(*arguments, cwd=tmp_path, status=2).stderr
    with pytest.raises(FoxfleetError, match="the algorithm's file first"):
        read_source_config(tmp_path / "envs/e.yaml", tmp_path / "algs/a.yaml", defaults_path=None, overrides=[])


def test_values_are_parsed_as_by_pyyaml_and_sacred(tmp_path):
    env_yaml = "env: e\nenv_args:\n  N: 4\n  axis: y\n  walls: off\n  costs: {0: 1}\n  extra: {}\n  wrapper: W\n"
    env_yaml += "  mode: 'no'\n  mask: 010\n  a.b: 1\n"
    source = read_env_yaml(tmp_path, env_yaml, ["env_args.wrapper=None"])
    settings = translate_config(source, env_override=f"python:{__name__}:OneStepEnv")
    expected = {"N": 4, "axis": "y", "walls": False, "costs": {0: 1}, "extra": {}, "wrapper": None}
    (tmp_path / "out.yaml").write_text(format_yaml(settings))
    assert resolve_config(read_settings(tmp_path / "out.yaml")).env_args == expected | {
        "mode": "no",
        "mask": 8,
        "a.b": 1,
    }


@pytest.mark.parametrize(
    ("env_yaml", "overrides", "message"),
    [
        ("env: sc2\nloop: &a [*a]\n", [], "contains itself"),
        ("env: sc2\n" + "#" * 2**20, [], "1 MiB"),
        ("env: [sc2\n", [], "not valid YAML"),
        ("env: sc2\n", ["env_args=3"], "env_args must be a mapping"),
    ],
    ids=["recursive alias", "size", "syntax", "scalar env_args"],
)
def test_malformed_input_is_rejected(tmp_path, env_yaml, overrides, message):
    with pytest.raises(FoxfleetError, match=message):
        read_env_yaml(tmp_path, env_yaml, overrides)


@pytest.mark.parametrize(
    ("overrides", "optimizer", "td_lambda", "unsupported_keys"),
    [
        ({}, "rmsprop", 0, []),
        ({"td_lambda": 0.3}, "rmsprop", 0, ["td_lambda"]),
        ({"learner": "nq_learner", "td_lambda": 0.3, "optimizer": "adam"}, "adam", 0.3, []),
        ({"learner": "nq_learner", "td_lambda": 0.3, "optimizer": "rmsprop"}, "rmsprop", 0.3, []),
        (QPLEX, "rmsprop", 0, []),
        (QPLEX | {"optim_alpha": 0.9}, "rmsprop", 0, ["optim_alpha"]),
        (QPLEX | {"td_lambda": 0.6, "optim_alpha": 0.9}, "adam", 0.6, []),
        ({"target_update_interval_or_tau": 200}, "adam", 0, ["target_update_interval"]),
    ],
)
def test_optimizer_and_td_lambda_match_source_learner(overrides, optimizer, td_lambda, unsupported_keys):
    config, source = import_config(overrides)
    assert (config.learner.optimiser, config.learner.td_lambda) == (optimizer, td_lambda)
    assert list(source.unsupported) == unsupported_keys


@pytest.mark.parametrize(
    ("overrides", "algorithm", "is_shared"),
    [
        ({"mixer": None}, "iql", True),
        ({"mixer": None} | UNSHARED, "iql", False),
        (UNSHARED, "q-learning", False),
        (PPO | {"critic_type": "ac_critic"}, "ippo", True),
        (PPO | {"critic_type": "ac_critic_ns"} | UNSHARED, "ippo", False),
        (PPO | {"critic_type": "cv_critic"}, "mappo", True),
        (PPO | {"critic_type": "cv_critic_ns"} | UNSHARED, "mappo", False),
    ],
)
def test_baselines_are_imported_shared_and_unshared(overrides, algorithm, is_shared):
    config, _ = import_config(overrides)
    assert (config.algorithm, config.agent.shared, config.explore) == (algorithm, is_shared, "none")


def test_ppo_import_maps_its_settings():
    keys = {"lr": 7e-4, "epochs": 3, "eps_clip": 0.1, "entropy_coef": 0.05, "hidden_dim": 48, "q_nstep": 4}
    config, source = import_config(PPO | keys | {"critic_type": "cv_critic", "action_selector": "soft_policies"})
    assert config.ppo.model_dump(exclude={"max_lag"}) == {
        "learning_rate": 7e-4,
        "batch_steps": 1,
        "epochs": 3,
        "minibatches": 1,
        "clip_coef": 0.1,
        "entropy_coef": 0.05,
        "gae_lambda": 0.75,
        "critic_hidden": 48,
    }
    assert (config.actor.games, config.agent.hidden) == (6, 48)
    assert set(source.unsupported) == {"q_nstep", "target_update_interval"}


def test_qplex_import_has_no_foxfleet_tuning():
    config, _ = import_config(QPLEX | {"num_kernel": 7})
    assert (config.mixer, config.mixing.heads, config.mixing.suboptimal_weight) == ("qplex", 7, 1)
    assert config.learner.decay_steps is None


@pytest.mark.parametrize(
    ("overrides", "ratio", "target_rule", "target_updates"),
    [
        ({"batch_size_run": 8}, 3, "copy", 12),
        ({"num_circle": 2}, 48, "copy", 90),
        ({"training_iters": 2}, 48, "copy", 180),
        ({"batch_size_run": 8, "target_update_interval_or_tau": 200}, 3, "copy", 200),
        ({"target_update_interval_or_tau": 0.02}, 24, "average", 50),
    ],
)
def test_schedule_matches_source_training_loop(overrides, ratio, target_rule, target_updates):
    config, _ = import_config(overrides)
    assert config.replay.ratio == ratio
    assert (config.learner.target, config.learner.target_updates) == (target_rule, target_updates)


def test_null_seed_uses_default_seed():
    assert [import_config({"seed": seed})[0].seed for seed in (None, 7)] == [0, 7]


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ({"use_orthogonal": True, "gain": 0.1}, "gain"),
        ({"checkpoint_path": "models", "load_step": 5}, "load_step"),
        ({"alpha": 0.5}, "alpha"),
        ({"use_rnn": False}, "use_rnn"),
        ({"burn_in_period": 100}, "burn_in_period"),
        ({"truncation_as_termination": True}, "truncation_as_termination"),
        ({"target_update_interval_or_tau": 0.3}, "target_update_interval_or_tau"),
        ({"learner": "dmaq_qatten_learner", "mixer": "dmaq"}, "adv_hypernet_layers"),
        ({"env": "stag_hunt", "env_args": {"n_hare": 2, "reward_hare": 3}}, "env_args.reward_hare"),
        ({"env": "stag_hunt", "env_args": {}}, "env_args.capture_action"),
        (FOX | {"env_args": {"map_name": "3m", "reward_win": 50}}, "env_args.reward_win"),
    ],
)
def test_key_that_affects_learning_is_reported_as_unsupported(overrides, key):
    _, source = import_config(overrides)
    assert key in source.unsupported and key not in source.ignored


def test_fox_football_maps_intrinsic_rewards_and_priorities():
    config, source = import_config(FOX | {"env": "academy_corner", "env_args": {"n_agents": 9, "time_limit": 80}})
    assert (config.explore, config.fox.count_weight, config.fox.awareness_weight) == ("fox", 0.3, 0.4)
    assert (config.env, config.fox.decimals, config.replay.priority_exponent) == ("grf:academy_corner", 2, 0.7)
    assert FootballSettings(**config.env_args) == FootballSettings(agents=9, episode_limit=80)
    assert "name" not in source.ignored
    assert import_config(FOX)[0].replay.priority_exponent == 0


@pytest.mark.parametrize("env", [None, "smac:3m", "smax:3m"])
@pytest.mark.parametrize(
    ("algorithm", "only_positive", "reward"), [(FOX, False, "sparse"), (FOX, True, "dense"), ({}, False, "dense")]
)
def test_battle_reward_matches_source_smac(env, algorithm, only_positive, reward):
    env_args = {"map_name": "8m", "reward_only_positive": only_positive}
    assert import_config(algorithm | {"env_args": env_args}, env)[0].env_args["reward"] == reward


def test_argument_of_forked_smac_is_not_forwarded():
    config, source = import_config({"env_args": {"map_name": "3m", "step_mul": 4, "is_replay": False}})
    assert (config.env_args["options"], list(source.unsupported)) == ({"step_mul": 4}, ["env_args.is_replay"])


def test_stag_hunt_maps_to_predator_prey():
    env_args = {"n_agents": 4, "world_shape": [7, 9], "agent_obs": [1, 1], "miscapture_punishment": -1.5, "n_hare": 2}
    config, source = import_config({"env": "stag_hunt", "env_args": STAG_HUNT_ARGS | env_args})
    assert set(source.unsupported) == {"env_args.world_shape", "env_args.n_hare"}
    assert config.env_args == {"predators": 4, "size": 7, "sight": 1, "punishment": 1.5}


def test_pymarl2_football_trains_on_sum_of_rewards():
    config, _ = import_config({"env": "gfootball", "env_args": {"map_name": "academy_corner", "num_agents": 2}})
    assert (config.env_args["agents"], config.env_args["reward"], config.learner.reward_scale) == (2, "checkpoints", 2)


@pytest.mark.parametrize("key", ["pz-mpe-simple-spread-v3", "pz:mpe2.simple_spread_v4"])
def test_mpe_key_maps_to_mpe2_module(key):
    config, _ = import_config(make_gymma_overrides(key, time_limit=30, N=4) | {"reward_scalarisation": "mean"})
    assert config.env == "pettingzoo:mpe2.simple_spread_v4"
    assert config.env_args == {"truncate_at": 30, "team_reward": "mean", "N": 4}
    with closing(make_env(config.env, num_envs=1, seed=0, args=config.env_args)) as env:
        assert env.spec.agents == 4


def test_gymnasium_key_maps_to_gymnasium_family():
    config, _ = import_config(make_gymma_overrides("rware:rware-tiny-2ag-v2", time_limit=30, n_agents=3))
    assert (config.env, config.env_args) == ("gymnasium:rware:rware-tiny-2ag-v2", {"truncate_at": 30, "n_agents": 3})


@pytest.mark.parametrize(
    ("factory", "is_forwarded"), [("make_epymarl_env", True), ("OneStepEnv", True), ("make_pymarl_env", False)]
)
def test_epymarl_reward_keys_are_forwarded_if_factory_accepts_them(factory, is_forwarded):
    reward_keys = {"common_reward": True, "reward_scalarisation": "mean"}
    config, source = import_config(make_gymma_overrides("k", seed=1) | reward_keys, f"python:{__name__}:{factory}")
    assert config.env_args == {"key": "k"} | (reward_keys if is_forwarded else {})
    assert list(source.unsupported) == ([] if is_forwarded else ["reward_scalarisation"])


def test_env_override_reports_source_env_args():
    config, source = import_config({}, "smax:3m")
    assert (config.env_args, list(source.unsupported)) == ({"reward": "dense"}, ["env_args.map_name"])


@pytest.mark.parametrize(
    ("overrides", "env", "message"),
    [
        ({"learner": "coma_learner"}, None, "'coma_learner' is not supported"),
        ({"mixer": None, "learner": "nq_learner"}, None, "None is not supported"),
        (PPO | {"critic_type": "maddpg_critic"}, None, "'maddpg_critic' is not supported"),
        ({"agent": "hpns_rnn"}, None, "--with agent=rnn"),
        ({"mac": "non_shared_mac", "agent": "rnn"}, None, "--with mac=basic_mac"),
        (QPLEX | {"beta1": 0.5}, None, "CDS"),
        ({"common_reward": False}, None, "one team reward"),
        ({"batch_size_run": 0}, None, "batch_size_run must be a positive number"),
        ({"gamma": 2}, None, "learner.gamma"),
        ({"env": "sc2_v2"}, None, "--env python:MODULE:FACTORY"),
        ({"env_args": {"map_name": "10gen_zerg"}}, None, "no task '10gen_zerg'"),
        ({"env": "gfootball", "env_args": {"map_name": "11_vs_12"}}, None, "no task '11_vs_12'"),
        ({"env": "stag_hunt", "env_args": {"n_stags": 0}}, None, "n_stags is 0"),
        ({"env": "stag_hunt", "env_args": {"n_agents": 9, "world_shape": [2, 2]}}, None, "cannot train"),
        (make_gymma_overrides("rware:tiny"), None, "`tiny` doesn't exist"),
        (make_gymma_overrides("rware-tiny-2ag-v2"), None, "--with env_args.key=MODULE:rware-tiny-2ag-v2"),
        (make_gymma_overrides(None), None, "--with env_args.key="),
        (make_gymma_overrides("pz-mpe-simple-tag-v3", pretrained_wrapper="PretrainedTag"), None, "opponents"),
        (make_gymma_overrides("pz-mpe-simple-spread-v1"), None, "mpe2.simple_spread_v1"),
        (make_gymma_overrides("pz:mpe2.simple_spread_v4", continuous_actions=True), None, "continuous"),
        ({}, "smax:corridor", "no task 'corridor'"),
        ({}, f"python:{__name__}:make_pymarl_env", "map_name"),
        ({}, f"python:{__name__}:make_failing_env", "no such level"),
    ],
)
def test_config_that_cannot_train_is_rejected(overrides, env, message):
    with pytest.raises(FoxfleetError, match=message):
        import_config(overrides, env)


@given(st.dictionaries(st.from_regex(r"x_[a-z]{1,8}", fullmatch=True), st.none() | st.integers() | st.text()))
def test_every_unknown_key_is_reported(extra_keys):
    assert set(import_config(extra_keys)[1].unsupported) == set(extra_keys)
