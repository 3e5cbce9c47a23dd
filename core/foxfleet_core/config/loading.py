"""Reading a config from YAML and `--set`, resolving it against the presets, and writing it back."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node

from foxfleet_core.config.algorithms import ALGORITHM_DEFAULTS
from foxfleet_core.config.presets import get_default_layers
from foxfleet_core.config.schema import GROUP_KEYS, Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.config.spelling import ARGUMENT_KEYS, KeyPath, interpret_node
from foxfleet_core.config.yaml_io import MAX_BYTES, MAX_DEPTH, format_yaml, parse_yaml
from foxfleet_core.errors import FoxfleetError

# Under `versions`. A run's config.yaml without it is from 0.1.0, which wrote strings such as `no` unquoted.
_FORMAT_KEY = "config_format"
# What runs did before these settings existed, where a family's default now differs.
_FIRST_FORMAT_SETTINGS = {
    "agent": {"encoder": "mlp", "dueling": False},
    "learner": {"normalize_returns": False, "skip_absent_agents": False, "bonus_discount": 0.0},
    "epsilon": {"hold_threshold": 0.0, "with_bonus": 0.0},
    "fox": {"anchor": False, "half_life": None, "feature_fraction": 0.0, "diagnostics": True},
}
# A resolved config lists every setting, except those added after it was written.
_MIN_RESOLVED_FRACTION = 0.6
# In each group, setting the first key unsets the default of the second.
_SUPERSEDED_DEFAULTS = (
    ("actor", "games", "max_games"),
    ("learner", "batch_episodes", "batch_steps"),
    ("learner", "batch_steps", "batch_episodes"),
)


def read_settings(path: Path) -> dict[str, Any]:
    """Return the settings in the YAML file `path`, with dotted keys expanded and without a run's `versions`."""
    values = _read_mapping(path)
    versions = values.pop("versions", None)
    try:
        settings = expand_dotted_keys(values)
    except FoxfleetError as error:
        raise FoxfleetError(f"{path}: {error}") from None
    is_first_format = isinstance(versions, dict) and _FORMAT_KEY not in versions
    return merge_settings(_FIRST_FORMAT_SETTINGS, settings) if is_first_format else settings


def read_versions(path: Path) -> dict[str, str]:
    """Return the software versions recorded in the run's config.yaml at `path`."""
    versions = _read_mapping(path).get("versions") or {}
    return {name: version for name, version in versions.items() if name != _FORMAT_KEY}


def _read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FoxfleetError(f"cannot read {path}: {error.strerror}") from None
    is_literal = False

    def visit(key_path: KeyPath, node: Node) -> None:
        nonlocal is_literal
        if not key_path:
            is_literal = _is_first_format(node)
        if not is_literal:
            interpret_node(key_path, node, source=f"{path}, line {node.start_mark.line + 1}")

    values = parse_yaml(content, str(path), visit)
    if not isinstance(values, dict):
        raise FoxfleetError(f"{path} must hold `key: value` lines, such as `env: switch4`")
    return values


def _is_first_format(root: Node) -> bool:
    """Return whether `root` is a run's config.yaml as 0.1.0 wrote it."""
    return isinstance(root, MappingNode) and any(
        key.value == "versions"
        and isinstance(versions, MappingNode)
        and all(name.value != _FORMAT_KEY for name, _ in versions.value)
        for key, versions in root.value
    )


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return `assignments`, strings of the form `key.path=value` with YAML values, as nested dictionaries."""
    return merge_settings(*map(_parse_assignment, assignments))


def _parse_assignment(assignment: str) -> dict[str, Any]:
    key, equals, text = (token.strip() for token in assignment.partition("="))
    if not equals or not key:
        raise FoxfleetError(f"--set takes key.path=value, not {assignment!r}")
    value_end = 0

    def visit(key_path: KeyPath, node: Node) -> None:
        nonlocal value_end
        value_end = max(value_end, node.end_mark.index)
        interpret_node((key, *key_path), node, source="--set", all_booleans=True)

    value = parse_yaml(text.encode(errors="surrogateescape"), f"--set {key}", visit)
    if "#" in text[value_end:]:
        raise FoxfleetError(f'--set: {key}: "#" starts a YAML comment in {text}; write "{text}" in quotes for a string')
    return expand_dotted_keys({key: value})


def expand_dotted_keys(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `settings` with top-level keys such as `fox.count_weight` expanded into nested dictionaries.

    Keys inside a value are not expanded: under `env_args` they are the user's data.
    """
    expanded: dict[str, Any] = {}
    for key, value in settings.items():
        path = str(key).split(".")
        if len(path) > MAX_DEPTH:
            raise FoxfleetError(f"the key {'.'.join(path[:3])}... is nested more than {MAX_DEPTH} levels deep")
        if path[0] in ARGUMENT_KEYS and (numbers := [name for name in path[2:] if re.fullmatch(r"-?\d+", name)]):
            raise FoxfleetError(
                f"{key}: {numbers[0]} is ambiguous in a dotted key; set the whole value, as a list, "
                f'as {{{numbers[0]}: ...}} for an integer key or as {{"{numbers[0]}": ...}} for a string key'
            )
        if value is None and key in (*GROUP_KEYS, *ARGUMENT_KEYS):  # A section whose lines are all commented out.
            value = {}
        for name in reversed(path):
            value = {name: value}
        _insert_values(expanded, value, ())
    return expanded


def _insert_values(target: dict[Any, Any], values: dict[Any, Any], path: KeyPath) -> None:
    """Add `values` to `target`, the dictionary at `path`. Reject a key that both set."""
    for key, value in values.items():
        if key not in target:
            target[key] = value
        elif isinstance(target[key], dict) and isinstance(value, dict):
            target[key] = dict(target[key])  # It may be the caller's, or shared through a YAML alias.
            _insert_values(target[key], value, (*path, str(key)))
        else:
            raise FoxfleetError(f"{'.'.join((*path, str(key)))} is set twice, with and without a dotted key; keep one")


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the nested dictionaries `layers` key by key. A later layer takes precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            previous = merged.get(key)
            merged[key] = (
                merge_settings(previous, value) if isinstance(previous, dict) and isinstance(value, dict) else value
            )
    return merged


def resolve_config(*layers: Mapping[str, Any]) -> Config:
    """Return the config that results from merging `layers` over the defaults of their `env` and `preset`."""
    settings = merge_settings(*layers)
    selected: dict[str, Any] = {
        key: settings[key] for key in ("env", "preset", "algorithm", "steps") if key in settings
    }
    selection = validate_settings(Config, selected)
    steps = selection.steps if "steps" in selected else None
    defaults = [
        *get_default_layers(selection.env, selection.preset, steps),
        ALGORITHM_DEFAULTS.get(selection.algorithm, {}),
    ]
    for group, key, unset_key in _SUPERSEDED_DEFAULTS:
        if isinstance(values := settings.get(group), dict) and values.get(key) is not None:
            defaults = [*defaults, {group: {unset_key: None}}]
    merged_defaults = merge_settings(*defaults)
    if "env_args" in settings and is_resolved(settings):  # A later release's defaults would change the run's task.
        merged_defaults.pop("env_args", None)
    return validate_settings(Config, merge_settings(merged_defaults, settings))


def is_resolved(settings: Mapping[str, Any]) -> bool:
    """Return whether `settings` are a run's whole config, as opposed to changes to the defaults."""
    listed = flatten_settings({key: value for key, value in settings.items() if key not in ARGUMENT_KEYS})
    return "preset" in settings and len(listed) >= _MIN_RESOLVED_FRACTION * len(flatten_settings(Config().model_dump()))


def format_config_yaml(config: Config, versions: Mapping[str, str]) -> str:
    """Return the text of a run's config.yaml: every value of `config`, then `versions`."""
    arguments = {key: getattr(config, key) for key in ARGUMENT_KEYS}
    text = format_yaml(config.model_dump(mode="json") | arguments | {"versions": {**versions, _FORMAT_KEY: 2}})
    parse_yaml(text.encode(), "the run's config.yaml")  # A file beyond the limits could never be read back.
    return text


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the nested dictionaries `values` as one, keyed by dotted paths that start with `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
