"""Expanding a sweep file into its runs."""

import hashlib
import itertools
import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from foxfleet_actor.envs import get_module_name
from foxfleet_core.config.loading import expand_dotted_keys, flatten_settings, merge_settings, resolve_config
from foxfleet_core.config.overrides import apply_overrides
from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import list_setting_keys
from foxfleet_core.config.suggestions import suggest_key
from foxfleet_core.errors import FoxfleetError

logger = logging.getLogger(__name__)

MAX_RUNS = 10_000
MAX_TOTAL_VALUES = 5_000_000
"""The limit on the number of runs times the values that the sweep sets in each."""
UNPREFIXED_KEYS = ("env", "mixer", "explore", "preset")
"""Settings whose value is shown without its key in names and labels."""
_SWEEP_KEYS = ["seeds", "grid", "variants"]
_MAX_NAME_LENGTH = 120


@dataclass(frozen=True)
class PlannedRun:
    group: str
    """The directory name shared by the runs that differ only in their seed."""
    config: Config
    settings: Mapping[str, Any]
    """The nested settings that the sweep sets. The rest of `config` is defaults."""
    variant: str | None = None

    @property
    def name(self) -> str:
        return f"{self.group}/seed-{self.config.seed}"


def plan_runs(sweep: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> list[PlannedRun]:
    """Return the validated runs of `sweep`, with `overrides` applied to each.

    Seeds vary slowest, so an interrupted sweep has covered each group equally.
    """
    base, overrides = expand_dotted_keys(sweep), overrides or {}
    shared = merge_settings(base, overrides)
    seeds, grid, variants = (
        _parse_seeds(shared),
        _parse_grid(shared.get("grid", {})),
        _parse_variants(shared.get("variants")),
    )
    shared = _remove_sweep_keys(shared)
    _validate_keys(shared, grid, variants, overrides)
    _validate_size(len(seeds), shared, grid, variants)
    base, overrides = (_remove_sweep_keys(layer) for layer in (base, overrides))
    runs = []
    for seed, variant, *values in itertools.product(seeds, variants, *grid.values()):
        point = dict(zip(grid, values, strict=True))
        group = _format_group_name(variant, point)
        try:
            layers = (overrides, variants[variant], expand_dotted_keys(point), {"seed": seed})
            settings = apply_overrides(base, *layers, quiet=seed != seeds[0])
            config = resolve_config(settings)
            get_module_name(config.env)
        except FoxfleetError as error:
            raise FoxfleetError(f"{group}: {error}" if point or variant else str(error)) from None
        runs.append(PlannedRun(group, config, settings, variant))
    _validate_unique_names(runs)
    _warn_of_equal_groups(runs[: len(runs) // len(seeds)])
    return runs


def _remove_sweep_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _SWEEP_KEYS}


def _validate_size(
    seed_count: int, shared: Mapping[str, Any], grid: Mapping[str, list[Any]], variants: Mapping[str | None, Any]
) -> None:
    """Reject a sweep that exceeds MAX_RUNS or MAX_TOTAL_VALUES, before any of its configs is built."""
    run_count = seed_count * len(variants) * math.prod(len(values) for values in grid.values())
    if run_count > MAX_RUNS:
        count_text = f"{run_count:,}" if run_count <= 10**18 else "more than 10^18"
        raise FoxfleetError(f"this sweep has {count_text} runs; the limit is {MAX_RUNS:,}")
    axes = [list(variants.values()), *grid.values()]
    total = run_count * _count_values(shared) + sum(run_count // len(axis) * _count_values(axis) for axis in axes)
    if total > MAX_TOTAL_VALUES:
        raise FoxfleetError(
            f"this sweep sets {total:,} values over its {run_count:,} runs; the limit is {MAX_TOTAL_VALUES:,}. "
            f"Split it, or pass large data as the path of a file"
        )


def _count_values(value: object) -> int:
    """Return the number of values in `value`, counting a string once more for each 100 characters."""
    if isinstance(value, dict):
        return _count_values([*value, *value.values()])
    if isinstance(value, list | tuple | set):
        return 1 + sum(map(_count_values, value))
    return 1 + (len(value) // 100 if isinstance(value, str | bytes) else 0)


def _parse_seeds(sweep: Mapping[str, Any]) -> list[Any]:
    if "seed" in sweep and "seeds" in sweep:
        raise FoxfleetError("seed and seeds are both set; keep seeds, as a count or as a list such as [7, 8, 9]")
    seeds = sweep.get("seeds", [sweep.get("seed", 0)])
    if re.fullmatch(r"\d{1,9}", str(seeds)) and 1 <= int(seeds) <= MAX_RUNS:
        return list(range(int(seeds)))
    if not isinstance(seeds, list) or not seeds:
        raise FoxfleetError(f"seeds: give a count from 1 to {MAX_RUNS:,}, or a list such as [7, 8, 9], not {seeds!r}")
    return seeds


def _parse_grid(grid: object) -> dict[str, list[Any]]:
    if not isinstance(grid, dict):
        raise FoxfleetError("grid must hold lines such as `mixer: [qmix, qscan]`")
    expand_dotted_keys(grid)  # Rejects an axis that is given both dotted and nested.
    axes = flatten_settings(grid)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise FoxfleetError(f"grid.{key}: give a list of values in brackets, such as [a, b], not {values!r}")
    return axes


def _parse_variants(variants: object) -> dict[str | None, dict[str, Any]]:
    if variants is None:
        return {None: {}}
    if not (isinstance(variants, dict) and variants and all(isinstance(v, dict | None) for v in variants.values())):
        raise FoxfleetError("variants must hold names with their settings, such as `no count: {fox.count_weight: 0}`")
    return {str(name): expand_dotted_keys(settings or {}) for name, settings in variants.items()}


def _validate_keys(
    shared: Mapping[str, Any],
    grid: Mapping[str, list[Any]],
    variants: Mapping[str | None, Mapping[str, Any]],
    overrides: Mapping[str, Any],
) -> None:
    """Reject keys that are unknown, misplaced, or set by more than one of `grid`, `variants` and `overrides`."""
    for key, value in flatten_settings(shared).items():
        top_level_key = key.partition(".")[0]
        if top_level_key not in Config.model_fields:
            suggestion = suggest_key(top_level_key, [*_SWEEP_KEYS, *list_setting_keys(Config)])
            raise FoxfleetError(f"{top_level_key}: no such setting; {suggestion}")
        if isinstance(value, list) and not top_level_key.endswith("_args"):
            location = "as `seeds`" if key == "seed" else "under `grid`"
            raise FoxfleetError(f"{key}: a list of values to try goes {location}")
    varied = {key for settings in variants.values() for key in flatten_settings(settings)}
    if {"seed", "seeds"} & (varied | set(grid)):
        raise FoxfleetError("seeds go at the top of the file, as `seeds: 5` or `seeds: [7, 8, 9]`")
    if conflicts := varied & set(grid):
        raise FoxfleetError(f"{min(conflicts)} is set both by the grid and by a variant; keep one")
    if conflicts := (varied | set(grid)) & set(flatten_settings(overrides)):
        raise FoxfleetError(f"{min(conflicts)} is varied by the sweep, so it cannot also be set for every run")


def _format_group_name(variant: str | None, point: Mapping[str, Any]) -> str:
    """Return the directory name for `variant` and the grid `point`.

    It depends on no other group, so adding values to a sweep does not move its finished runs.
    """
    parts = [] if variant is None else [variant]
    for key, value in point.items():
        text = value if isinstance(value, str) else json.dumps(value, default=_format_non_json, skipkeys=True)
        parts.append(text if key in UNPREFIXED_KEYS else f"{key}={text}")
    name = "_".join(re.sub(r"[^\w.=+-]+", "-", part).strip("-.") for part in parts) or "base"
    if len(name.encode()) > _MAX_NAME_LENGTH:
        prefix = name.encode()[: _MAX_NAME_LENGTH - 9].decode(errors="ignore")
        return f"{prefix}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name


def _format_non_json(value: object) -> str:
    """Sets are sorted, because their iteration order differs between processes."""
    return str(sorted(value, key=repr) if isinstance(value, set) else value)


def _warn_of_equal_groups(runs: list[PlannedRun]) -> None:
    """`runs` have one seed. An ablation of a part that is off by default would otherwise pass for a result."""
    groups_by_config: dict[str, str] = {}
    for run in runs:
        if (group := groups_by_config.setdefault(repr(run.config), run.group)) != run.group:
            logger.warning("%s and %s have equal settings, including their defaults", group, run.group)


def _validate_unique_names(runs: list[PlannedRun]) -> None:
    seen = set()
    for run in runs:
        if run.name.casefold() in seen:  # Some file systems ignore case.
            raise FoxfleetError(
                f"two runs would share the directory {run.name}; remove the repeated seed, value or name"
            )
        seen.add(run.name.casefold())
