"""Translation of PyMARL's `env` and `env_args` to foxfleet's."""

import inspect
from collections.abc import Callable
from typing import Any

from foxfleet.pymarl.names import get_task_name
from foxfleet.pymarl.source import SourceConfig
from foxfleet_actor.envs import get_module_name
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.plugins import load_factory

EnvSettings = tuple[str, dict[str, Any]]
"""The `env` and `env_args` of a foxfleet config."""

# The arguments of oxwhirl/smac's StarCraft2Env that affect learning. Forks with a copy of SMAC have others.
_SMAC_OPTIONS = (
    *("step_mul", "move_amount", "difficulty", "continuing_episode", "heuristic_ai", "heuristic_rest"),
    *("obs_all_health", "obs_own_health", "obs_last_action", "obs_pathing_grid", "obs_terrain_height"),
    *("obs_instead_of_state", "obs_timestep_number", "state_last_action", "state_timestep_number"),
)
_SMAC_REWARD_DEFAULTS = {
    "reward_sparse": False,
    "reward_death_value": 10,
    "reward_win": 200,
    "reward_defeat": 0,
    "reward_negative_scale": 0.5,
    "reward_scale": True,
    "reward_scale_rate": 20,
}
# The stag_hunt arguments that predator-prey has no setting for, and the value that it implements.
_STAG_HUNT_FIXED_ARGS: dict[str, Any] = {
    "capture_action": True,
    "n_hare": 0,
    "agent_move_block": [0, 1, 2],
    "capture_action_conditions": [2, 1],
    "capture_freezes": True,
    "remove_frozen": True,
    "truncate_episodes": True,
    "reward_stag": 10,
    "mountain_agent_row": -1,
    **dict.fromkeys(("p_stags_rest", "reward_collision", "reward_time", "mountain_slope"), 0),
    **dict.fromkeys(
        ("capture_terminal", "directed_observations", "toroidal", "random_ghosts", "state_as_graph"), False
    ),
    **dict.fromkeys(("observe_state", "observe_walls", "observe_ids", "observe_one_hot", "mountain_spawn"), False),
}
# The defaults in stag_hunt's code that differ from the values above.
_STAG_HUNT_DEFAULTS: dict[str, Any] = {
    "capture_action": False,
    "agent_move_block": [0],
    "remove_frozen": False,
    "reward_stag": 2,
    "reward_time": -0.1,
    "capture_terminal": True,
    "observe_walls": True,
}
_STAG_HUNT_CONDITIONAL_ARGS = {
    "n_hare": ("reward_hare", "p_hare_rest"),
    "directed_observations": ("directed_cone_narrow", "directed_exta_actions"),
    "random_ghosts": ("random_ghosts_prob", "random_ghosts_mul", "random_ghosts_indicator"),
}
# mpe2 renumbered these two without changing their default behaviour. EPyMARL maps them in the same way.
_RENAMED_MPE_MODULES = {"mpe2.simple_spread_v3": "mpe2.simple_spread_v4", "mpe2.simple_tag_v3": "mpe2.simple_tag_v4"}


def translate_environment(source: SourceConfig, env_override: str | None) -> dict[str, Any]:
    """Return the nested settings for the env of `source`, or for `env_override` if it is given."""
    source_env = str(source.consume("env"))
    source.ignore("env_args.seed")  # PyMARL overwrites it with the top-level seed.
    translator = _translate_fox_football if source_env.startswith("academy_") else _TRANSLATORS.get(source_env)
    if env_override is not None:
        env, env_args = _translate_env_override(source, source_env, env_override)
    elif translator:
        env, env_args = translator(source)
    else:
        raise _make_unknown_env_error(source)
    if source_env != "gymma":  # EPyMARL's other envs return a team reward.
        source.ignore("reward_scalarisation")
    settings: dict[str, Any] = {"env": env} | ({"env_args": env_args} if env_args else {})
    if translator is _translate_pymarl2_football and env_override is None:
        # PyMARL2 sums the agents' rewards, and foxfleet's football returns their mean.
        settings["learner"] = {"reward_scale": env_args["agents"]}
    return settings


def _make_unknown_env_error(source: SourceConfig) -> FoxfleetError:
    return FoxfleetError(
        f"env: {get_task_name(source.tree)} is not built into foxfleet. Pass its MultiAgentEnv class as "
        "--env python:MODULE:FACTORY, which receives the env_args, or another task such as --env smax:3m"
    )


def _translate_env_override(source: SourceConfig, source_env: str, env: str) -> EnvSettings:
    get_module_name(env)
    if env.startswith("python:"):
        return env, _consume_env_args(source) | _translate_runner_args(source, env)
    if env.startswith(("pettingzoo:", "gymnasium:")) and source_env == "gymma":
        return env, _translate_gymma_args(source)
    if env.startswith("smac:") and source_env == "sc2":
        source.consume("env_args.map_name")
        return env, _translate_smac_args(source)
    env_args = {"reward": _select_battle_reward(source)} if source_env == "sc2" and env.startswith("smax:") else {}
    for key in source.list_unconsumed_env_args():
        source.unsupported[key] = f"it is an argument of {source_env}, not of {env}"
    return env, env_args


def _translate_runner_args(source: SourceConfig, env: str) -> dict[str, Any]:
    """Return the top-level keys that EPyMARL passes to an env's constructor, if the factory `env` accepts them."""
    keys = [key for key in ("common_reward", "reward_scalarisation") if key in source.values]
    module, _, factory_name = env.removeprefix("python:").partition(":")
    if not keys or not factory_name:
        return {}
    parameters = inspect.signature(load_factory(module, factory_name)).parameters
    has_kwargs = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    if "reward_scalarisation" in keys:
        source.unsupported["reward_scalarisation"] = f"{factory_name} has no such parameter"
    return source.map_keys({key: key for key in keys if has_kwargs or key in parameters})


def _consume_env_args(source: SourceConfig) -> dict[str, Any]:
    """Consume and return every remaining key of `env_args`."""
    return {key.removeprefix("env_args."): source.consume(key) for key in source.list_unconsumed_env_args()}


def _map_env_args(source: SourceConfig, **name_mapping: str) -> dict[str, Any]:
    return source.map_keys({f"env_args.{name}": target for name, target in name_mapping.items()})


def _ignore_env_args(source: SourceConfig, *names: str) -> None:
    source.ignore(*(f"env_args.{name}" for name in names))


def _require_task(source: SourceConfig, name: str) -> str:
    if not (task := source.consume(f"env_args.{name}")):
        raise FoxfleetError(f"env_args.{name} is not set; pass --with env_args.{name}=...")
    return str(task)


def _translate_starcraft(source: SourceConfig) -> EnvSettings:
    return f"smac:{_require_task(source, 'map_name')}", _translate_smac_args(source)


def _select_battle_reward(source: SourceConfig) -> str:
    """FoX's copy of SMAC rewards only deaths and victory when `reward_only_positive` is false, its default."""
    is_fox = source.values.get("learner") == "FOX_QMIX"
    if is_fox and not any(source.values.get(f"env_args.{name}") for name in ("reward_only_positive", "reward_sparse")):
        source.consume("env_args.reward_only_positive")
        source.notes.append("env_args.reward is sparse, as in FoX's copy of SMAC with reward_only_positive: False")
        return "sparse"
    source.notes.append("env_args.reward is dense, as in SMAC; set it to sparse for the reward of FoX's paper")
    return "dense"


def _translate_smac_args(source: SourceConfig) -> dict[str, Any]:
    _ignore_env_args(source, "replay_dir", "replay_prefix", "debug", "window_size_x", "window_size_y")
    reward = _select_battle_reward(source)
    option_names: tuple[str, ...] = _SMAC_OPTIONS
    if reward == "dense":
        option_names += ("reward_only_positive", *_SMAC_REWARD_DEFAULTS)
    options = _map_env_args(source, **{name: name for name in option_names})
    for key in source.list_unconsumed_env_args():
        source.unsupported[key] = "oxwhirl/smac's StarCraft2Env has no such argument"
    if reward == "sparse":
        for name, value in _SMAC_REWARD_DEFAULTS.items():
            source.check_supported(f"env_args.{name}", [value], f"the sparse reward uses {value!r}")
    source.check_supported("env_args.game_version", [None], "SC2PATH selects the version of StarCraft II")
    return {"reward": reward} | ({"options": options} if options else {})


def _translate_football_args(source: SourceConfig) -> dict[str, Any]:
    _ignore_env_args(source, "write_full_episode_dumps", "write_goal_dumps", "dump_freq", "logdir", "write_video")
    _ignore_env_args(source, "render", "dense_reward", "time_step")
    source.check_supported("env_args.stacked", [False], "observations are not stacked")
    source.check_supported("env_args.number_of_right_players_agent_controls", [0], "the opponents are scripted")
    return _map_env_args(source, n_agents="agents", num_agents="agents", time_limit="episode_limit")


def _translate_fox_football(source: SourceConfig) -> EnvSettings:
    source.consume("env_args.env_name")
    _ignore_env_args(source, "obs_dim", "representation")  # FoX builds its observations from the raw state.
    source.check_supported("env_args.rewards", ["scoring"], "the reward is 100 for a goal and -1 for any other end")
    return get_task_name(source.tree), _translate_football_args(source)


def _translate_pymarl2_football(source: SourceConfig) -> EnvSettings:
    source.check_supported("env_args.representation", ["simple115v2"], "simple115v2 is used instead")
    reward = "checkpoints" if "checkpoints" in str(source.values.get("env_args.rewards", "checkpoints")) else "scoring"
    source.check_supported("env_args.rewards", ["scoring", "scoring,checkpoints"], f"{reward} is used instead")
    source.notes.append(
        "learner.reward_scale reproduces PyMARL2's sum of the agents' rewards; reported returns are their mean"
    )
    source.notes.append("the state is smaller than PyMARL2's")
    env_args = {"observation": "simple115v2", "reward": reward, "end_in_own_half": False}
    defaults = {"agents": 4, "episode_limit": 200}
    return f"grf:{_require_task(source, 'map_name')}", env_args | defaults | _translate_football_args(source)


def _translate_stag_hunt(source: SourceConfig) -> EnvSettings:
    source.consume("env_args.map_name")
    for name, value in _STAG_HUNT_DEFAULTS.items():
        source.values.setdefault(f"env_args.{name}", value)
    for name, value in _STAG_HUNT_FIXED_ARGS.items():
        source.check_supported(f"env_args.{name}", [value], f"predator-prey implements {value!r}")
    for switch_name, names in _STAG_HUNT_CONDITIONAL_ARGS.items():
        source.ignore_unless_enabled(f"env_args.{switch_name}", *(f"env_args.{name}" for name in names))
    _ignore_env_args(source, "print_caught_prey", "print_frozen_agents")
    _ignore_env_args(source, "intersection_global_view", "intersection_unknown")  # Q-learning reads no intersections.
    if source.values["env_args.capture_action"]:
        _ignore_env_args(source, "capture_conditions", "prevent_cannibalism")
    if source.values.get("env_args.n_stags") == 0:
        raise FoxfleetError("env_args.n_stags is 0, and predator-prey implements only stags, not hares")
    env_args = _map_env_args(source, n_agents="predators", n_stags="prey", episode_limit="episode_limit")
    for name, target in (("world_shape", "size"), ("agent_obs", "sight")):
        if isinstance(sides := source.values.get(f"env_args.{name}"), list) and sides:
            source.check_supported(f"env_args.{name}", [[sides[0]] * 2], f"both sides are {sides[0]!r}")
            env_args[target] = sides[0]
    if "env_args.miscapture_punishment" not in source.values:
        env_args["punishment"] = source.values["env_args.reward_stag"]  # stag_hunt's default.
    elif isinstance(penalty := source.consume("env_args.miscapture_punishment"), int | float) and penalty <= 0:
        env_args["punishment"] = abs(penalty)
    else:
        raise FoxfleetError(f"env_args.miscapture_punishment must be a number that is at most 0, not {penalty!r}")
    return "predator-prey", env_args


def _translate_matrix_game(source: SourceConfig) -> EnvSettings:
    source.consume("env_args.map_name")
    source.notes.append("env_args.payoff is the matrix in PyMARL2's source code; edit it if yours differs")
    return "matrix", {"payoff": [[12, -0.1, -0.1], [-0.1, 0, 0], [-0.1, 0, 0]]}


def _translate_gymma(source: SourceConfig) -> EnvSettings:
    """EPyMARL's keys for PettingZoo are `pz:MODULE` and the older `pz-FAMILY-NAME-vN`. Others are Gymnasium IDs."""
    key = _require_task(source, "key")
    if key.startswith("pz:"):
        module = key.removeprefix("pz:")
    elif key.startswith("pz-"):
        family, _, name = key.removeprefix("pz-").partition("-")
        package = "mpe2" if family == "mpe" else f"pettingzoo.{family}"
        module = f"{package}.{name.replace('-', '_')}"
        module = _RENAMED_MPE_MODULES.get(module, module)
    elif ":" in key:
        return f"gymnasium:{key}", _translate_gymma_args(source)
    else:
        raise FoxfleetError(
            f"env_args.key: {key!r} does not name the module that registers it. Pass --with env_args.key=MODULE:{key}, "
            "or a MultiAgentEnv that wraps it as --env python:MODULE:FACTORY"
        )
    return f"pettingzoo:{module}", _translate_gymma_args(source)


def _translate_gymma_args(source: SourceConfig) -> dict[str, Any]:
    source.consume("env_args.key")
    if wrapper := source.consume("env_args.pretrained_wrapper"):
        raise FoxfleetError(
            f"env_args.pretrained_wrapper: foxfleet cannot run {wrapper!r}, and without it the opponents would be "
            "trained as part of the team. Pass EPyMARL's wrapper with PYTHONPATH=src and "
            "--env python:envs.gymma:GymmaWrapper"
        )
    env_args = _map_env_args(source, time_limit="truncate_at")
    return env_args | source.map_keys({"reward_scalarisation": "team_reward"}) | _consume_env_args(source)


_TRANSLATORS: dict[str, Callable[[SourceConfig], EnvSettings]] = {
    "sc2": _translate_starcraft,
    "gfootball": _translate_pymarl2_football,
    "stag_hunt": _translate_stag_hunt,
    "one_step_matrix_game": _translate_matrix_game,
    "gymma": _translate_gymma,
}
