"""Safe YAML within size limits, extended with the tags `!tuple` and `!path`."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from foxfleet_core.config.spelling import FLOAT_TAG, DottedNumber, KeyPath, needs_quotes
from foxfleet_core.errors import FoxfleetError

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 32


class SizeCounter:
    """Enforces the limits on one tree of values. A value that is referenced twice counts twice."""

    def __init__(self) -> None:
        self.value_count = self._character_count = 0

    def add_value(self, depth: int, character_count: int = 0) -> None:
        """Count one value or key at nesting level `depth`. Raise ValueError if a limit is exceeded."""
        self.value_count += 1
        self._character_count += character_count
        if depth > MAX_DEPTH:
            raise ValueError(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")
        if self.value_count > MAX_VALUES:
            raise ValueError(f"expands to more than {MAX_VALUES:,} values")
        if self._character_count > MAX_BYTES:
            raise ValueError(f"expands to more than {MAX_BYTES:,} characters")


class _LimitError(Exception):
    """A SizeCounter's error, distinguished from the parser's own ValueErrors."""


def _count_node(counter: SizeCounter, depth: int, character_count: int = 0) -> None:
    try:
        counter.add_value(depth, character_count)
    except ValueError as error:
        raise _LimitError(error) from None


class _BoundedComposer(Composer):
    """Stops parsing at the first node that exceeds a limit."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._counter, self._nesting = SizeCounter(), 0
        self.warn_double_anchors = False

    def compose_node(self, parent: Any, index: Any) -> Any:
        _count_node(self._counter, self._nesting)
        self._nesting += 1
        node = super().compose_node(parent, index)
        self._nesting -= 1
        return node


class _Constructor(SafeConstructor):
    def construct_float(self, node: ScalarNode) -> float:
        return (
            DottedNumber(node.value) if DottedNumber.PATTERN.fullmatch(node.value) else self.construct_yaml_float(node)
        )


_Constructor.add_constructor(FLOAT_TAG, _Constructor.construct_float)
_Constructor.add_constructor("!tuple", lambda self, node: tuple(self.construct_sequence(node, deep=True)))
_Constructor.add_constructor("!path", lambda self, node: Path(self.construct_scalar(node)))


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        is_plain = re.fullmatch(r"[\w/][\w./:+-]*", text) and not needs_quotes(text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')

    def represent_sorted_set(self, items: set[Any]) -> Any:
        """Sorted, because the iteration order of a set differs between processes."""
        return self.represent_mapping("tag:yaml.org,2002:set", dict.fromkeys(sorted(items, key=repr)))


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(set, _Representer.represent_sorted_set)
_Representer.add_representer(tuple, lambda self, items: self.represent_sequence("!tuple", items, flow_style=True))
_Representer.add_representer(PosixPath, lambda self, path: self.represent_scalar("!path", str(path), style='"'))
_Representer.add_representer(DottedNumber, lambda self, number: self.represent_float(float(number)))


def parse_yaml(content: bytes, source: str, visit: Callable[[KeyPath, Node], None] | None = None) -> Any:
    """Return the value of the YAML 1.2 document `content`. `source` names it in errors.

    `visit` is called with the key path of each value node, parents first, and may modify or reject the node.
    """
    if len(content) > MAX_BYTES:
        raise FoxfleetError(f"{source} is larger than 1 MiB, the limit for a config")
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Constructor = _BoundedComposer, _Constructor
    try:
        root = yaml.compose(io.BytesIO(content))
        if root is None:
            return None
        # Expanding the aliases first bounds the work of everything that later reads the value.
        nodes = list(_walk_nodes(root, (), 0, SizeCounter()))
        if visit:
            for path, node in nodes:
                visit(path, node)
        return yaml.constructor.construct_document(root)
    except _LimitError as error:
        raise FoxfleetError(f"{source} {error}") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:  # ruamel.yaml raises all of these.
        reason = str(error).replace('in "<file>", ', "at ").partition("\n\nTo suppress")[0]
        raise FoxfleetError(f"{source} is not valid YAML: {reason[:1000]}") from None


def _walk_nodes(node: Node, path: KeyPath, depth: int, counter: SizeCounter) -> Iterator[tuple[KeyPath, Node]]:
    """Yield each value node under `node` with its key path. Keys are counted but not yielded."""
    _count_node(counter, depth, len(node.value) if isinstance(node, ScalarNode) else 0)
    yield path, node
    if isinstance(node, SequenceNode):
        for item in node.value:
            yield from _walk_nodes(item, path, depth + 1, counter)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            list(_walk_nodes(key, path, depth + 1, counter))
            yield from _walk_nodes(
                value, (*path, key.value if isinstance(key, ScalarNode) else "?"), depth + 1, counter
            )


def format_yaml(value: Any, *, inline: bool = False) -> str:
    """Return YAML that reads back as `value`, with keys in their given order. `inline` selects one-line flow style."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, inline, MAX_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(value, text)
    return text.getvalue().removesuffix("...\n").strip() if inline else text.getvalue()
