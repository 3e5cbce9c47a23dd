"""Loading a PyMARL config, and tracking which of its keys are imported, unsupported or ignored."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from foxfleet_core.config.loading import merge_settings, parse_assignments
from foxfleet_core.config.spelling import KeyPath
from foxfleet_core.config.yaml_io import MAX_BYTES, parse_yaml
from foxfleet_core.errors import FoxfleetError

# The values that default.yaml has in PyMARL, PyMARL2, EPyMARL and FoX alike.
_FALLBACK_DEFAULTS = {"batch_size_run": 1, "gamma": 0.99, "batch_size": 32, "lr": 0.0005, "grad_norm_clip": 10}
_PYYAML_BOOLEANS = ("yes", "Yes", "YES", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF")


class SourceConfig:
    """A PyMARL config. Every key starts in `unsupported`, so a key that no translator consumes is reported.

    `values` maps each top-level key and each `env_args.NAME` to its value; deeper mappings stay intact.
    """

    def __init__(self, tree: Mapping[str, Any], notes: Sequence[str] = ()) -> None:
        env_args = tree.get("env_args") or {}
        if not isinstance(env_args, dict):
            raise FoxfleetError(f"env_args must be a mapping, not {env_args!r}")
        self.tree, self.notes = tree, list(notes)
        self.values = {str(key): value for key, value in tree.items() if key != "env_args"}
        self.values |= {f"env_args.{key}": value for key, value in env_args.items()}
        self.unsupported = dict.fromkeys(self.values, "foxfleet has no such setting")
        self.ignored: list[str] = []

    def consume(self, key: str, default: Any = None) -> Any:
        """Mark `key` as imported and return its value, or `default` if it is absent."""
        self.unsupported.pop(key, None)
        return self.values.get(key, default)

    def consume_positive(self, key: str, default: float | None = None) -> float:
        """Like `consume`, but raise FoxfleetError unless the value of `key` is a finite positive number."""
        value = self.consume(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 2**-53 < value < 2**53:
            raise FoxfleetError(
                f"{key} must be a positive number, not {value!r}" if key in self.values else f"{key} is not set"
            )
        return value

    def map_keys(self, key_mapping: Mapping[str, str]) -> dict[str, Any]:
        """Consume the keys of `key_mapping` that are present, and return their values under the mapped keys."""
        return {target: self.consume(key) for key, target in key_mapping.items() if key in self.values}

    def check_supported(self, key: str, supported_values: Sequence[Any], reason: str) -> None:
        """Consume `key` if its value is in `supported_values`; otherwise report it with `reason`."""
        if key in self.values and self.consume(key) not in supported_values:
            self.unsupported[key] = reason

    def ignore(self, *keys: str) -> None:
        """Report the unconsumed `keys` as having no effect on learning in the source project."""
        self.ignored += [key for key in keys if self.unsupported.pop(key, None)]

    def ignore_unless_enabled(self, switch_key: str, *keys: str) -> None:
        """Ignore `keys`, which the source project reads only when `switch_key` is true or non-zero."""
        if not self.values.get(switch_key):
            self.ignore(*keys)

    def list_unconsumed_env_args(self) -> list[str]:
        return [key for key in self.unsupported if key.startswith("env_args.")]

    def format_report(self) -> str:
        lines = ["Not imported:" if self.unsupported else "Every key that affects learning was imported."]
        lines += [f"  {key} = {self.values[key]!r}: {reason}" for key, reason in self.unsupported.items()]
        if self.ignored:
            lines += ["Ignored (no effect on learning):"]
            lines += textwrap.wrap(", ".join(self.ignored), 110, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def read_source_config(
    algorithm_path: Path, env_path: Path, *, defaults_path: Path | None, overrides: Sequence[str]
) -> SourceConfig:
    """Merge in PyMARL's order: `defaults_path`, `env_path`, `algorithm_path`, then the `KEY=VALUE` `overrides`."""
    algorithm_layer, env_layer = _read_yaml(algorithm_path), _read_yaml(env_path)
    if "env" not in env_layer:
        raise FoxfleetError(f"{env_path} has no `env` key; name the algorithm's file first, then the environment's")
    adjacent_path = algorithm_path.resolve().parent.parent / "default.yaml"
    if defaults_path or adjacent_path.is_file():
        defaults, notes = _read_yaml(defaults_path or adjacent_path), []
    else:
        defaults = _FALLBACK_DEFAULTS
        notes = ["no default.yaml was found, so PyMARL's defaults are assumed; pass --defaults to name the file"]
    # sacred parses the values after `with` as Python literals, where null is spelled None.
    override_layer = parse_assignments(re.sub(r"^([^=]*)=None$", r"\1=null", override) for override in overrides)
    return SourceConfig(merge_settings(defaults, env_layer, algorithm_layer, override_layer), notes)


def _apply_pyyaml_rules(_: KeyPath, node: Node) -> None:
    """Modify `node` where PyYAML, which PyMARL uses, differs from YAML 1.2."""
    if isinstance(node, MappingNode):  # The last of two equal keys wins. Several of PyMARL2's files repeat a key.
        node.value = list({str(key.value): (key, value) for key, value in node.value}.values())
    elif isinstance(node, ScalarNode) and not node.style:
        if node.value in _PYYAML_BOOLEANS:
            node.tag = "tag:yaml.org,2002:bool"
        node.value = re.sub(r"^([-+]?)0([0-7]+)$", r"\g<1>0o\2", node.value)  # A leading zero means octal.


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FoxfleetError(f"cannot read {path}: {error.strerror}") from None
    values = parse_yaml(content, str(path), _apply_pyyaml_rules)
    if not isinstance(values, dict) or not isinstance(values.get("env_args", {}), dict):
        raise FoxfleetError(f"{path} must hold `key: value` lines, with the keys of env_args indented beneath it")
    return values
