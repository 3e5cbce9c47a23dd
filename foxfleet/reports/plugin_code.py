"""Runs whose settings are equal but whose plug-ins' source code is not."""

from collections import defaultdict
from collections.abc import Sequence

from foxfleet.reports.alignment import format_paths
from foxfleet.reports.results import PLUGIN_DIGEST, RunGroup, RunResult
from foxfleet.reports.tasks import format_setting


def describe_code_differences(groups: Sequence[RunGroup]) -> list[str]:
    """Return a note for each set of runs that differ only in plug-in code, whether `groups` pool them or not."""
    groups_by_settings = defaultdict(list)
    for group in groups:
        settings = {key: value for key, value in group.settings.items() if key != PLUGIN_DIGEST}
        groups_by_settings[group.task, group.runs[0].label, format_setting(settings)].append(group)
    notes = []
    for similar_groups in groups_by_settings.values():
        runs_by_digest = defaultdict(list)
        for run in (run for group in similar_groups for run in group.runs):
            runs_by_digest[run.plugin_digest].append(run)
        if len(runs_by_digest) == 1:
            continue
        versions = "; ".join(f"{_format_version(runs[0])} in {format_paths(runs)}" for runs in runs_by_digest.values())
        if len(similar_groups) == 1:
            notes.append(f"{similar_groups[0]} pools runs whose plug-in code differs: {versions}.")
        else:
            notes.append(
                f"{similar_groups[0].task}: runs with equal settings are separate methods, because their plug-in code "
                f"differs: {versions}. --ignore {PLUGIN_DIGEST} pools them."
            )
    return notes


def _format_version(run: RunResult) -> str:
    commit = f" (commit {run.plugin_commit})" if run.plugin_commit else ""
    return f"{run.plugin_digest or 'unrecorded'}{commit}"
