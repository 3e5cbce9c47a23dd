"""Values that YAML or pydantic would read differently from what their author probably meant."""

import itertools
import re

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from foxfleet_core.errors import FoxfleetError

type KeyPath = tuple[str, ...]

PLUGIN_KEYS = {
    "env": "env_args",
    "algorithm": "algorithm_args",
    "mixer": "mixer_args",
    "explore": "explore_args",
    "agent.encoder": "encoder_args",
}
"""Each setting that can name code, and the setting that holds its arguments."""
ARGUMENT_KEYS = tuple(PLUGIN_KEYS.values())
"""The settings that have no schema, so that a value's spelling alone determines its type."""
FLOAT_TAG = "tag:yaml.org,2002:float"

_BOOLEAN = re.compile(r"yes|no", re.IGNORECASE)
_ONE_SEPARATOR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([., '\u2019\xa0\u202f])\d{3}(\1\d{3})*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
# Strings in YAML 1.2 that look like another type, each with the spelling of that type.
_LOOKALIKES = {
    re.compile(r"on", re.IGNORECASE): "true",
    re.compile(r"off", re.IGNORECASE): "false",
    re.compile(r"None"): "null",
    re.compile(r"\+?inf(inity)?", re.IGNORECASE): ".inf",
    re.compile(r"-inf(inity)?", re.IGNORECASE): "-.inf",
    re.compile(r"nan", re.IGNORECASE): ".nan",
    re.compile(r"\([-+\d., ]*,[-+\d. ]*\)"): "a list in square brackets",
    re.compile(r"[-+]?0,\d+"): "a number with a decimal point",
    re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+\.000|([ '\u2019\xa0\u202f]\d{3})+)"): (
        "a number without thousands separators"
    ),
}
_MAX_LOOKALIKE_LENGTH = 100


class DottedNumber(float):
    """A float written like `250.000` or `1.500`. Whether that is ambiguous depends on the setting that receives it."""

    PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}\.\d\d0")

    def __str__(self) -> str:
        return f"{self:.3f}"


def remove_separators(text: str) -> str:
    """Return the number `text` without thousands separators. Raise ValueError if one may be a decimal mark."""
    if _ONE_SEPARATOR.fullmatch(text):
        raise ValueError(_describe_separator(text))
    if grouped := _GROUPED_DIGITS.fullmatch(text):
        return text.replace(grouped[1], "")
    if _DECIMAL_COMMA.fullmatch(text):
        raise ValueError(f"{text} has a comma; write {text.replace(',', '.')} for a decimal fraction")
    return text


def _describe_separator(text: str) -> str:
    decimal = f"{float(text.replace(',', '.')):g}"
    if _ONE_SEPARATOR.fullmatch(decimal):
        decimal += "0"
    return (
        f"{text} is ambiguous, because {text[-4]!r} may be a thousands separator or a decimal mark; "
        f"write {text[:-4]}{text[-3:]} or {decimal}"
    )


def needs_quotes(text: str) -> bool:
    """Return whether the string `text`, if unquoted, would be reinterpreted or rejected by `interpret_node`."""
    return bool(_BOOLEAN.fullmatch(text) or _find_alternative(text))


def _find_alternative(text: str) -> str | None:
    if len(text) > _MAX_LOOKALIKE_LENGTH:
        return None
    return next((spelling for pattern, spelling in _LOOKALIKES.items() if pattern.fullmatch(text)), None)


def interpret_node(path: KeyPath, node: Node, *, source: str, all_booleans: bool = False) -> None:
    """Reject the hand-written YAML `node` at `path` in `source` if it is ambiguous. Read `yes` and `no` as booleans.

    Settings with a schema convert those words themselves, so they stay strings there unless `all_booleans` is set.
    """
    try:
        if isinstance(node, ScalarNode):
            if _is_implicit(node):
                _interpret_scalar(path, node, all_booleans=all_booleans)
        elif isinstance(node, MappingNode | SequenceNode) and node.flow_style:
            _validate_commas(node)
    except ValueError as error:
        raise FoxfleetError(f"{source}: {'.'.join(path)}: {error}") from None


def _is_implicit(node: Node) -> bool:
    """Return whether `node` is a scalar with neither quotes nor a tag. Either would lengthen its span."""
    if not isinstance(node, ScalarNode) or node.style:
        return False
    anchor_length = len(node.anchor) + 2 if node.anchor else 0
    return bool(node.end_mark.index - node.start_mark.index < anchor_length + len(node.value) + len("!!str"))


def _interpret_scalar(path: KeyPath, node: ScalarNode, *, all_booleans: bool) -> None:
    text = node.value
    is_argument = any(name in ARGUMENT_KEYS for key in path for name in key.split(".", 3))
    if (is_argument or all_booleans) and _BOOLEAN.fullmatch(text):
        node.tag = "tag:yaml.org,2002:bool"
    elif is_argument and (alternative := _find_alternative(text)):
        raise ValueError(f'{text} is ambiguous; write {alternative}, or "{text}" in quotes for a string')
    elif is_argument and DottedNumber.PATTERN.fullmatch(text) and text.endswith(".000"):
        raise ValueError(_describe_separator(text))


def _validate_commas(node: Node) -> None:
    """Reject a flow collection in which YAML splits a number at its comma, or finds no value after a colon."""
    if isinstance(node, MappingNode):
        for key, value in node.value:
            if _is_implicit(key) and _is_implicit(value) and not value.value and not str(node.tag).endswith(":set"):
                if key.value.isdecimal():
                    raise ValueError(f"the comma before {key.value} ends a value; write numbers without commas")
                if ":" in key.value:
                    raise ValueError(f"{key.value} is read as a key with no value; put a space after the colon")
    elif isinstance(node, SequenceNode):
        pairs = [
            (left, right, right.start_mark.index - left.end_mark.index)
            for left, right in itertools.pairwise(node.value)
        ]
        has_spaces = any(gap > 1 for _, _, gap in pairs)
        for left, right, gap in pairs:
            if gap == 1 and _is_implicit(left) and _is_implicit(right):
                text = f"{left.value},{right.value}"
                if _ONE_SEPARATOR.fullmatch(text) and (has_spaces or right.value.startswith("0")):
                    raise ValueError(
                        f"{text} is ambiguous in a list; write {left.value}{right.value} for one number, "
                        f"or put a space after the comma for two"
                    )
