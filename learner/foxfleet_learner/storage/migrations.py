"""Bringing the contents of an older checkpoint file to the current format."""

from collections.abc import Callable
from typing import Any

from foxfleet_core.spec import MAX_EPISODE_STEPS


def migrate_checkpoint(values: dict[str, Any], format_version: int) -> None:
    """Update `values`, which were stored in `format_version`, in place."""
    for migrate in _MIGRATIONS[format_version - 1 :]:
        migrate(values)


def _migrate_from_format_1(values: dict[str, Any]) -> None:
    config = values["config"]
    values.get("journal", {}).pop("size", None)  # The length of metrics.jsonl, which the step counts imply.
    # The limit of a PettingZoo environment was recorded as 1,000 where it was unknown.
    if config["env"].startswith("pettingzoo:") and values["spec"]["episode_limit"] == 1000:
        values["spec"]["episode_limit"] = MAX_EPISODE_STEPS
    # With a user's bonus, the records in the replay snapshots start with formation keys that nothing reads.
    if config["explore"].startswith("python:"):
        has_all_resolutions = config["fox"]["decimals"] is None and config["fox"]["resolution"] is None
        values["reserved_words"] = 8 if has_all_resolutions else 1


_MIGRATIONS: list[Callable[[dict[str, Any]], None]] = [_migrate_from_format_1]
FORMAT = 1 + len(_MIGRATIONS)
