"""The base class of every group of settings, and validation whose errors name the key."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from foxfleet_core.config.spelling import DottedNumber, remove_separators
from foxfleet_core.config.suggestions import suggest_key
from foxfleet_core.errors import FoxfleetError

_MAX_REPORTED_ERRORS = 20


class Settings(BaseModel):
    """Immutable, and rejects unknown keys. A field's docstring is its description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator("*", mode="before")
    @classmethod
    def _parse_number(cls, value: Any, info: ValidationInfo) -> Any:
        """In numeric fields, reject what pydantic would misread: it converts both `true` and `1.000` to 1."""
        if not isinstance(value, bool | str | DottedNumber):
            return value
        name = str(info.field_name)
        types = _list_union_members(cls.model_fields[name].annotation)
        if not all(member in (int, float, type(None)) for member in types):
            return value
        if isinstance(value, bool):
            raise ValueError(f"expected a number, not the boolean {str(value).lower()}")
        # Only counts and durations are large enough for a dot to be a thousands separator.
        if float in types and not name.endswith("seconds") and str(value).count(".") == 1:
            return value
        return remove_separators(str(value).strip())


def _list_union_members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _list_union_members(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for argument in get_args(annotation) for member in _list_union_members(argument)]
    return [annotation]


def validate_settings[S: Settings](model: type[S], values: Mapping[str, Any], *, prefix: str = "") -> S:
    """Build `model` from `values`, or raise a FoxfleetError with one line per error. `prefix` precedes each key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[:_MAX_REPORTED_ERRORS]
        raise FoxfleetError("\n".join(_format_error(model, detail, prefix) for detail in details)) from None


def list_setting_keys(model: type[BaseModel]) -> list[str]:
    """Return the dotted keys of the settings and groups of `model`."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in list_setting_keys(field.annotation)]
    return keys


def _format_error(model: type[BaseModel], detail: ErrorDetails, prefix: str) -> str:
    path = [str(name) for name in detail["loc"]]
    key = prefix + ".".join(path)
    if detail["type"] == "extra_forbidden":
        return f"{key}: no such setting; {suggest_key('.'.join(path), list_setting_keys(model))}"
    message = detail["msg"].removeprefix("Value error, ")
    if not path:
        return message
    if detail["type"] in ("value_error", "missing"):
        return f"{key}: {message}"
    return f"{key}: {message[0].lower()}{message[1:]}, not {reprlib.repr(detail['input'])}"
