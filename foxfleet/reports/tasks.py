"""Assigning runs to tasks. A task is an environment together with the arguments that change it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from foxfleet.reports.results import RunResult

Arguments = dict[str, Any]

# Arguments that select the task by name, or control only logging, rendering and process supervision.
_SACRED_NON_TASK_ARGUMENTS = {
    *("map_name", "key", "env_name", "debug", "render", "logdir", "dump_freq"),
    *("write_video", "write_goal_dumps", "write_full_episode_dumps", "replay_dir", "replay_prefix"),
}
_SMAC_NON_TASK_ARGUMENTS = {"step_timeout", "launch_timeout", "window_size_x", "window_size_y"}
# PyMARL's forks each choose the observation and state features, as part of their method.
_SMAC_FEATURE_PREFIXES = ("obs_", "state_")
# PyMARL's configs list these defaults of StarCraft2Env and foxfleet's omit them. `reward` is foxfleet's own.
_SMAC_DEFAULTS: Arguments = {
    "reward": "sparse",
    "difficulty": "7",
    "step_mul": 8,
    "move_amount": 2,
    "reward_death_value": 10,
    "reward_win": 200,
    "reward_defeat": 0,
    "reward_negative_scale": 0.5,
    "reward_scale_rate": 20,
    "game_version": None,
    **dict.fromkeys(("reward_only_positive", "reward_scale"), True),
    **dict.fromkeys(("reward_sparse", "continuing_episode", "heuristic_ai", "heuristic_rest"), False),
}


def split_into_tasks(runs: Sequence[RunResult]) -> dict[str, list[RunResult]]:
    """Return `runs` by task name: the environment, then any arguments in which its runs differ, in parentheses."""
    runs_by_env, runs_by_task = defaultdict(list), defaultdict(list)
    for run in runs:
        runs_by_env[run.env].append(run)
    for env, env_runs in runs_by_env.items():
        for run, arguments in _compute_distinguishing_arguments(env, env_runs):
            suffix = ", ".join(f"{key}={format_setting(value)}" for key, value in sorted(arguments.items()))
            runs_by_task[f"{env} ({suffix})" if suffix else env].append(run)
    return dict(sorted(runs_by_task.items()))


def format_setting(value: Any) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def _compute_distinguishing_arguments(env: str, runs: list[RunResult]) -> list[tuple[RunResult, Arguments]]:
    """Pair each of `runs`, all of `env`, with those of its task arguments that some other run does not share."""
    pairs = [(run, _get_task_arguments(run)) for run in runs]
    if not env.startswith("smac:"):
        # The two trainers name their arguments differently, so each is compared only with itself.
        foxfleet_pairs = [pair for pair in pairs if not pair[0].from_sacred]
        sacred_pairs = [pair for pair in pairs if pair[0].from_sacred]
        return _drop_shared_arguments(foxfleet_pairs) + _drop_shared_arguments(sacred_pairs)
    pairs = [(run, _normalize_smac_arguments(arguments)) for run, arguments in pairs]
    # PyMARL uses the dense reward. Without a foxfleet run that does, it joins the default reward, for win rates.
    if any(arguments.get("reward") == "dense" for _, arguments in pairs):
        pairs = [(run, arguments | {"reward": "dense"} if run.from_sacred else arguments) for run, arguments in pairs]
    return _drop_shared_arguments(pairs)


def _get_task_arguments(run: RunResult) -> Arguments:
    arguments = {
        key.removeprefix("env_args."): value for key, value in run.settings.items() if key.startswith("env_args.")
    }
    if not run.from_sacred:
        return arguments
    # EPyMARL's return is the sum or the mean of the agents' returns.
    if run.settings.get("reward_scalarisation") == "mean" and run.settings.get("common_reward") is not False:
        arguments["reward_scalarisation"] = "mean"
    return {key: value for key, value in arguments.items() if key not in _SACRED_NON_TASK_ARGUMENTS}


def _normalize_smac_arguments(arguments: Mapping[str, Any]) -> Arguments:
    """Return those `arguments` that change a SMAC task from its default, under StarCraft2Env's names."""
    renamed = {key.removeprefix("options."): value for key, value in arguments.items()}
    return {
        key: value
        for key, value in renamed.items()
        if key not in _SMAC_NON_TASK_ARGUMENTS | _SACRED_NON_TASK_ARGUMENTS
        and not key.startswith(_SMAC_FEATURE_PREFIXES)
        and _SMAC_DEFAULTS.get(key) not in (value, str(value))
    }


def _drop_shared_arguments(pairs: list[tuple[RunResult, Arguments]]) -> list[tuple[RunResult, Arguments]]:
    keys = {key for _, arguments in pairs for key in arguments}
    differing_keys = {key for key in keys if len({format_setting(arguments.get(key)) for _, arguments in pairs}) > 1}
    return [(run, {key: arguments[key] for key in differing_keys & arguments.keys()}) for run, arguments in pairs]
