"""Parsing of agent specs, such as ``td``, ``mc:visits=first`` and ``n-step:n=2,4:alpha=0.1,0.2``."""

import inspect
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agents import METHODS
from agents.algorithms import Method

from ..worlds.validation import make_unknown_name_error

PREDICTION_AGENTS = [name for name, method in METHODS.items() if not method.is_control]
CONTROL_AGENTS = [name for name, method in METHODS.items() if method.is_control]
_RESERVED_PARAMETERS = ("env", "gamma", "policy", "behavior", "seed")


@dataclass(frozen=True)
class AgentSpec:
    name: str
    options: dict[str, Any] = field(default_factory=dict)
    explicit_options: dict[str, Any] = field(default_factory=dict, compare=False)  # Excludes the method's defaults.

    @property
    def method(self) -> Method:
        return METHODS[self.name]

    @property
    def label(self) -> str:
        return " ".join([self.name, *self._format_options()])

    @property
    def title(self) -> str:
        return ", ".join([self.method.title, *self._format_options()])

    def _format_options(self) -> list[str]:
        return [f"{key.rstrip('_')}={value}" for key, value in self.options.items()]

    def make_factory(self, **defaults: Any) -> partial[Any]:
        """Return an agent factory with the spec's options and the non-None `defaults` that the class accepts."""
        parameters = inspect.signature(self.method.agent_class).parameters
        kwargs = {key: value for key, value in defaults.items() if value is not None and key in parameters}
        return partial(self.method.agent_class, **(kwargs | self.options))


def parse_specs(text: str, allowed_names: Collection[str]) -> list[AgentSpec]:
    """Return a spec for each combination of option values in `text`. Commas also separate agents and options."""
    specs: list[AgentSpec] = []
    for segment in re.split(rf",(?=(?:{'|'.join(allowed_names)})(?:[,:]|$))", text.lower().replace(" ", "")):
        names_text, _, options_text = segment.partition(":")
        for name in names_text.replace("_", "-").split(","):
            if name in METHODS and name not in allowed_names:
                raise ValueError(
                    f"This command does not support agent {name!r}. Use one of: {', '.join(allowed_names)}."
                )
            if name not in allowed_names:
                raise make_unknown_name_error("agent", name, allowed_names)
            options = dict(
                _parse_option(name, option_text)
                for option_text in re.split(r":|,(?=[\w-]+=)", options_text)
                if option_text
            )
            defaults = METHODS[name].defaults if name in METHODS else {}
            for values in itertools.product(*options.values()):
                explicit_options = dict(zip(options, values, strict=True))
                spec = AgentSpec(name, {**defaults, **explicit_options}, explicit_options)
                if spec not in specs:
                    specs.append(spec)
    return specs


def parse_spec(text: str, allowed_names: Collection[str]) -> AgentSpec:
    spec, *extra_specs = parse_specs(text, allowed_names)
    if extra_specs:
        raise ValueError(f"This command accepts one agent, got {1 + len(extra_specs)} in {text!r}.")
    return spec


def _parse_option(agent_name: str, text: str) -> tuple[str, list[object]]:
    if agent_name not in METHODS:
        raise ValueError(f"Agent {agent_name!r} accepts no options, got {text!r}.")
    key, _, values = text.partition("=")
    parameters = inspect.signature(METHODS[agent_name].agent_class).parameters
    parameter_by_option = {name.rstrip("_"): name for name in parameters if name not in _RESERVED_PARAMETERS}
    if (normalized_key := key.replace("-", "_").rstrip("_")) not in parameter_by_option:
        raise make_unknown_name_error(f"option of {agent_name}", key, parameter_by_option)
    if not values:
        raise ValueError(f"Option {agent_name}:{key} requires a value, as in td:alpha=0.05,0.1.")
    return parameter_by_option[normalized_key], [_parse_value(value) for value in values.split(",")]


def _parse_value(text: str) -> object:
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            pass
    return {"none": None, "1/n": None, "true": True, "false": False}.get(text, text)
