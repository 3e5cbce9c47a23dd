"""The names of tasks, methods and metrics: renaming them, and their short forms in figures and paper tables."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from foxfleet.reports.results import METRIC_TITLES, RunGroup
from foxfleet_core.errors import FoxfleetError, format_suggestion

# The family and module of an imported env or plug-in, and the section of a setting's key.
_QUALIFIER = re.compile(
    r"\b(python|gymnasium|pettingzoo):([\w.]+:|([\w.]+\.)?)|(?<![^ (])([A-Za-z_]\w*\.)+(?=[A-Za-z_]\w*=)"
)


def parse_renames(assignments: Sequence[str], groups: Sequence[RunGroup], metrics: Collection[str]) -> dict[str, str]:
    """Return the new name by current name for `assignments`, each `OLD=NEW`, in their order.

    OLD is a task or method of `groups`, in full or short form, or one of `metrics`. Either side may contain `=`.
    """
    name_by_alias = {label: name for name, label in shorten_names(groups).items()}
    name_by_alias |= {METRIC_TITLES[metric]: metric for metric in metrics if metric in METRIC_TITLES}
    name_by_alias |= {name: name for name in (*name_by_alias.values(), *metrics)}
    renames = {}
    for assignment in assignments:
        if "=" not in assignment:
            raise FoxfleetError(f"--rename takes OLD=NEW, not {assignment!r}")
        splits = [
            (assignment[: match.start()].strip(), assignment[match.end() :]) for match in re.finditer("=", assignment)
        ]
        old, new = next((split for split in reversed(splits) if split[0] in name_by_alias), splits[-1])
        if old not in name_by_alias:
            suggestion = format_suggestion(old, list(name_by_alias))
            raise FoxfleetError(f"--rename: the report has no task, method or metric {old!r}; {suggestion}")
        if not new.strip():
            raise FoxfleetError(f"--rename: the new name of {old!r} is empty")
        renames[name_by_alias[old]] = " ".join(new.split())
    return renames


def rename_groups(groups: Sequence[RunGroup], renames: Mapping[str, str]) -> list[RunGroup]:
    """Return `groups` with `renames` applied. Renamed tasks, and renamed methods, take the order of `renames`."""
    tasks = _order_names((group.task for group in groups), renames)
    names = _order_names((group.name for group in groups), renames)
    if any(name in renames for name in names):
        groups = sorted(groups, key=lambda group: names.index(group.name))
    renamed = [
        replace(group, task=renames.get(group.task, group.task), name=renames.get(group.name, group.name))
        for group in sorted(groups, key=lambda group: tasks.index(group.task))
    ]
    for counts in (Counter(renames.get(task, task) for task in tasks), Counter(map(str, renamed))):
        if duplicates := [name for name, count in counts.items() if count > 1]:
            raise FoxfleetError(f"--rename gives two tasks or methods the name {duplicates[0]!r}; --ignore pools runs")
    return renamed


def _order_names(names: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    """Return the distinct `names`, with those in `renames` permuted among their positions into its order."""
    distinct_names = list(dict.fromkeys(names))
    renamed_names = (name for name in renames if name in distinct_names)
    return [next(renamed_names) if name in renames else name for name in distinct_names]


def shorten_names(groups: Sequence[RunGroup], verbatim_names: Collection[str] = ()) -> dict[str, str]:
    """Return a short label by task and method name. Users' labels, `verbatim_names` and ambiguous names stay whole."""
    labels = {}
    for group in groups:
        user_label = group.runs[0].label or ""
        for name, prefix in ((group.task, ""), (group.name, user_label)):
            labels[name] = name if name in verbatim_names else prefix + _QUALIFIER.sub("", name.removeprefix(prefix))
    counts = Counter(labels.values())
    return {name: label if label and counts[label] == 1 else name for name, label in labels.items()}
