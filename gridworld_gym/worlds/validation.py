"""Validators for the values that describe a world. Each error is a `WorldError` that names the field."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from numbers import Integral, Real
from typing import Any
lazy from difflib import get_close_matches

import numpy as np


class WorldError(ValueError):
    """A map, a world description or an MDP definition is invalid. The message names the field or the position."""


class AmbiguousMapError(WorldError):
    """The spaces in a map can be parsed either as floor cells or as separators."""

    def __init__(self, rows_with_floor: list[str], rows_without_spaces: list[str]) -> None:
        super().__init__(rows_with_floor, rows_without_spaces)
        self.rows_without_spaces = rows_without_spaces

    def __str__(self) -> str:
        with_floor, without_spaces = (reprlib.repr(rows) for rows in self.args)
        return (
            f"the map is ambiguous: it is {with_floor} if spaces are floor cells, or {without_spaces} if they are "
            "separators. Pass one of these forms."
        )


def make_unknown_name_error(category: str, name: object, valid_names: Iterable[str]) -> WorldError:
    """Return the error for an unknown `name`, with the closest of `valid_names` as a suggestion."""
    choices = list(valid_names)
    truncated_name = str(name)[:60]
    matches = get_close_matches(truncated_name.lower(), choices, n=1)
    hint = f"Did you mean {matches[0]!r}? " if matches else ""
    return WorldError(f"unknown {category} {truncated_name!r}. {hint}Choose from: {', '.join(choices)}.")


class UnknownKeywordError(WorldError, TypeError):
    """An unexpected keyword argument. TorchRL probes with its own keywords, and expects Python's TypeError message."""


def check_field_names(values: Mapping[Any, Any], cls: type, error_prefix: str = "") -> dict[str, Any]:
    """Return `values` with lowercase keys. Raise WorldError unless they are distinct fields of the dataclass `cls`."""
    field_names = [field.name for field in fields(cls)]
    normalized_values = {}
    for name, value in values.items():
        if (field_name := str(name).lower()) not in field_names:
            raise WorldError(f"{error_prefix}{make_unknown_name_error('field', name, field_names)}")
        if field_name in normalized_values:
            raise WorldError(f"{error_prefix}the field {field_name} is specified twice.")
        normalized_values[field_name] = value
    return normalized_values


def is_integer(value: object) -> bool:
    value = value[()] if isinstance(value, np.ndarray) else value
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_list_like(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def check_finite(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):  # An integer may exceed the float range.
            if math.isfinite(value):
                return float(value)
    raise WorldError(f"{name} must be a finite number, got {reprlib.repr(value)}.")


def check_unit_interval(name: str, value: Any) -> float:
    if not 0 <= check_finite(name, value) <= 1:
        raise WorldError(f"{name} must be in [0, 1], got {reprlib.repr(value)}.")
    return float(value)


def check_integer(name: str, value: Any, minimum: int) -> int:
    if not is_integer(value) or value < minimum:
        raise WorldError(f"{name} must be an integer >= {minimum}, got {reprlib.repr(value)}.")
    return int(value)


def check_boolean(name: str, value: object) -> bool:
    if is_list_like(value) or value not in (True, False):
        raise WorldError(f"{name} must be a boolean, got {reprlib.repr(value)}.")
    return bool(value)


def check_choice(name: str, value: object, choices: list[str]) -> str:
    for candidate in choices:
        if str(value).lower() == candidate.lower():
            return candidate
    raise make_unknown_name_error(name, value, choices)
