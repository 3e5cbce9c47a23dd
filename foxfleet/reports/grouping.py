"""Grouping the runs of each task into methods, and naming each method by the settings that distinguish it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from foxfleet.reports.results import RunGroup, RunResult
from foxfleet.reports.tasks import format_setting, split_into_tasks
from foxfleet.sweeps.plan import UNPREFIXED_KEYS
from foxfleet_core.config.algorithms import ALGORITHM_DEFAULTS, PPO_ALGORITHMS
from foxfleet_core.errors import FoxfleetError, format_suggestion

_PRIMARY_KEYS = ("algorithm", "explore")
_DEFAULT_ALGORITHM = "q-learning"
_ALGORITHMS_WITHOUT_MIXER = ("iql", *PPO_ALGORITHMS)
_MIXER_SECTIONS = ("mixer", "mixer_args", "mixing")


def group_runs(runs: Sequence[RunResult], ignore: Sequence[str]) -> list[RunGroup]:
    """Group `runs` by task, label and all settings except those under `ignore`. Names are unique within a task."""
    groups_by_task = {}
    for task, task_runs in split_into_tasks([*map(_remove_unused_mixer, _remove_settings(runs, ignore))]).items():
        groups: dict[tuple[str, str], RunGroup] = {}
        for run in sorted(task_runs, key=lambda run: (run.from_sacred, run.seed or 0)):
            new_group = RunGroup(task, run.label or "", run.settings, [])
            groups.setdefault((new_group.name, format_setting(run.settings)), new_group).runs.append(run)
        groups_by_task[task] = list(groups.values())
    unlabelled = [group for groups in groups_by_task.values() for group in groups if not group.name]
    differing_keys = find_differing_keys(unlabelled)
    # A default name starts with the learner and the exploration method: whichever varies, or both if neither does.
    varying_keys = {"algorithm" if key == "mixer" else key for key in differing_keys}
    name_keys = [key for key in _PRIMARY_KEYS if key in varying_keys] or _PRIMARY_KEYS
    return [group for task_groups in groups_by_task.values() for group in _name_groups(task_groups, name_keys)]


def find_differing_keys(groups: Sequence[RunGroup]) -> list[str]:
    """Return the keys whose values differ among `groups`, in config order, so `preset` precedes what it sets."""
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return [key for key in keys if len({format_setting(group.settings.get(key)) for group in groups}) > 1]


def _remove_settings(runs: Sequence[RunResult], prefixes: Sequence[str]) -> list[RunResult]:
    """Return `runs` without the settings under `prefixes`, each of which must match a setting."""
    known_keys = {key for run in runs for key in run.settings}
    removed_keys: set[str] = set()
    for prefix in prefixes:
        matches = {key for key in known_keys if f"{key}.".startswith(f"{prefix}.")}
        if not matches:
            raise FoxfleetError(
                f"--ignore {prefix}: no run has this setting; {format_suggestion(prefix, sorted(known_keys))}"
            )
        removed_keys |= matches
    return [
        replace(run, settings={key: value for key, value in run.settings.items() if key not in removed_keys})
        for run in runs
    ]


def _remove_unused_mixer(run: RunResult) -> RunResult:
    if run.settings.get("algorithm") not in _ALGORITHMS_WITHOUT_MIXER:
        return run
    settings = {key: value for key, value in run.settings.items() if key.partition(".")[0] not in _MIXER_SECTIONS}
    return replace(run, settings=settings)


def _name_groups(groups: list[RunGroup], name_keys: Sequence[str]) -> Iterator[RunGroup]:
    """Yield one task's `groups` with unique names, which start with the label or the values of `name_keys`."""
    groups_by_base_name = defaultdict(list)
    for group in groups:
        groups_by_base_name[group.name or _format_base_name(group, name_keys)].append(group)
    for base_name, conflicting_groups in groups_by_base_name.items():
        for name_parts, group in _disambiguate_groups(conflicting_groups):
            yield replace(group, name=", ".join(filter(None, [base_name, *name_parts])) or "all")


def _format_base_name(group: RunGroup, name_keys: Sequence[str]) -> str:
    """Q-learning is named by its mixer, and a baseline's name implies its default exploration method."""
    algorithm = group.settings.get("algorithm", _DEFAULT_ALGORITHM)
    keys = ["mixer" if key == "algorithm" and algorithm == _DEFAULT_ALGORITHM else key for key in name_keys]
    if "algorithm" in keys and group.settings.get("explore") == ALGORITHM_DEFAULTS.get(algorithm, {}).get("explore"):
        keys = ["algorithm"]
    return ", ".join(_format_name_part(key, group) for key in keys if key in group.settings)


def _disambiguate_groups(groups: list[RunGroup]) -> Iterator[tuple[list[str], RunGroup]]:
    """Yield each of `groups` with the name parts that identify it, by splitting on the first differing key."""
    keys = sorted(find_differing_keys(groups), key=lambda key: any(key not in group.settings for group in groups))
    if not keys:
        # Several groups remain only if distinct values format identically, as 7 and "7" do.
        yield from (([f"#{index + 1}"] if len(groups) > 1 else [], group) for index, group in enumerate(groups))
        return
    partitions = defaultdict(list)
    for group in sorted(groups, key=lambda group: _get_sort_key(group.settings.get(keys[0]))):
        partitions[_format_name_part(keys[0], group)].append(group)
    for name_part, partition in partitions.items():
        yield from (([name_part, *name_parts], group) for name_parts, group in _disambiguate_groups(partition))


def _get_sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (-float("inf"), format_setting(value))


def _format_name_part(key: str, group: RunGroup) -> str:
    value = format_setting(group.settings.get(key))
    if (key, value) == ("explore", "none"):
        return "no bonus"
    return value if key in ("algorithm", *UNPREFIXED_KEYS) else f"{key.removeprefix('env_args.')}={value}"
