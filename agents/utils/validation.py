"""Validates scalar arguments, and converts them to Python scalars.

The env cannot import this, and has `worlds.validation`. tests/project/test_contracts.py covers both.
"""

import math
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_finite(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):  # An integer may be too large for a float.
            if math.isfinite(value):
                return float(value)
    raise ValueError(f"{name} must be a finite number, got {reprlib.repr(value)}.")


def check_unit_interval(name: str, value: Any, *, allow_zero: bool = True) -> float:
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)  # `float` first: `Real` is slow.
    if not (is_number and 0 <= value <= 1 and (allow_zero or value > 0)):
        interval = "[0, 1]" if allow_zero else "(0, 1]"
        raise ValueError(f"{name} must be a number in {interval}, got {reprlib.repr(value)}.")
    return float(value)


def check_integer(name: str, value: object, *, minimum: int = 1) -> int:
    value = value[()] if isinstance(value, np.ndarray) else value  # Unwrap a 0-d array.
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer >= {minimum}, got {reprlib.repr(value)}.")
    return int(value)


def check_non_negative(name: str, value: object) -> float:
    if check_finite(name, value) < 0:
        raise ValueError(f"{name} must be non-negative, got {reprlib.repr(value)}.")
    return check_finite(name, value)


def check_boolean(name: str, value: Any) -> bool:
    if (isinstance(value, np.ndarray) and value.ndim > 0) or value not in (True, False):
        raise ValueError(f"{name} must be True or False, got {reprlib.repr(value)}.")
    return bool(value)


def check_choice(name: str, value: object, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {reprlib.repr(value)}.")
    return value


def check_seed(value: object) -> int | None:
    return None if value is None else check_integer("seed", value, minimum=0)


def check_agent_factories(agents: object) -> dict[str, Callable[..., Any]]:
    if not isinstance(agents, Mapping) or not agents or not all(map(callable, agents.values())):
        raise ValueError(
            f"agents must be a non-empty mapping from labels to agent factories, got {reprlib.repr(agents)}. "
            'For example, pass {"SARSA": partial(SarsaAgent, alpha=0.1)}.'
        )
    factories = {str(label): factory for label, factory in agents.items()}
    if len(factories) < len(agents):
        raise ValueError(
            f"The labels in agents must be distinct as strings, got {reprlib.repr(list(agents))}. "
            "Use a unique label for each agent."
        )
    return factories
