"""The values of `env_args` and the other `*_args` settings, which reach the user's code unchanged.

A config travels as JSON. A value that JSON cannot represent travels as a string: `YAML_PREFIX`, then the value as YAML.
"""

import math
import reprlib
from datetime import date, datetime
from pathlib import PosixPath
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, PlainSerializer

from foxfleet_core.config.spelling import DottedNumber
from foxfleet_core.config.yaml_io import SizeCounter, format_yaml, parse_yaml
from foxfleet_core.errors import FoxfleetError

YAML_PREFIX = "!yaml "
_SCALAR_TYPES = (type(None), bool, int, float, str, bytes, date, datetime, PosixPath)
_MAX_INTEGER_BITS = 4096


def _decode_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    decoded: dict[str, Any] = _decode_value(arguments, "", 1, SizeCounter())
    return decoded


def _decode_value(value: Any, location: str, depth: int, counter: SizeCounter) -> Any:
    """Return a validated copy of `value` with its encoded strings decoded. `location` is its argument's name."""
    if isinstance(value, np.bool_ | np.number | np.str_):
        value = value.item()
    elif isinstance(value, DottedNumber):
        value = float(value)
    value_type = type(value)
    counter.add_value(depth, len(value) if value_type in (str, bytes) else 0)
    if value_type is dict:
        return {
            _decode_key(key, location, depth + 1, counter): _decode_value(item, location or key, depth + 1, counter)
            for key, item in value.items()
        }
    if value_type in (list, tuple, set):
        decode = _decode_key if value_type is set else _decode_value
        return value_type(decode(item, location, depth + 1, counter) for item in value)
    if value_type not in _SCALAR_TYPES:
        raise ValueError(
            f"{location} holds {reprlib.repr(value)}, of type {value_type.__name__}, which cannot be stored or sent to "
            f"another process; use None, bool, int, float, str, bytes, date, datetime, Path, list, tuple, set or dict"
        )
    if value_type is int and value.bit_length() > _MAX_INTEGER_BITS:
        raise ValueError(f"{location} holds an integer of more than {_MAX_INTEGER_BITS} bits")
    if value_type in (str, PosixPath):
        content = str(value).encode()  # Rejects lone surrogates, which JSON cannot carry.
        if value_type is str and value.startswith(YAML_PREFIX):
            try:
                value = parse_yaml(content.removeprefix(YAML_PREFIX.encode()), location)
            except FoxfleetError as error:
                raise ValueError(str(error)) from None
            return _decode_value(value, location, depth + 1, counter)
    return value


def _decode_key(key: Any, location: str, depth: int, counter: SizeCounter) -> Any:
    decoded = _decode_value(key, location, depth, counter)
    try:
        hash(decoded)
    except TypeError:
        raise ValueError(f"{location} has the key {reprlib.repr(key)}, which is not hashable once decoded") from None
    return decoded


def _encode_value(value: Any) -> Any:
    """Return `value` as plain JSON data, encoding only the parts that JSON would change."""
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _encode_value(item) for key, item in value.items()}
    if type(value) is list:
        return [_encode_value(item) for item in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return YAML_PREFIX + format_yaml(value, inline=True)


Arguments = Annotated[
    dict[str, Any], AfterValidator(_decode_arguments), PlainSerializer(_encode_value, when_used="json")
]
