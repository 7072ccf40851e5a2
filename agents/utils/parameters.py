"""Queries the parameters of callables, and generates constructors that list inherited parameters too."""

import inspect
import re
import textwrap
from annotationlib import Format, get_annotations
from collections.abc import Callable
from copy import copy
from dataclasses import field
from inspect import Parameter
from typing import Any, dataclass_transform

import numpy as np

REQUIRED = Parameter.empty


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_arguments[Class: type](cls: Class) -> Class:
    """Turn the annotated attributes of an agent class into keyword arguments, after those of its base classes.

    Document them in an ``Args:`` section at the end of the class docstring. The entries of the base classes are merged
    into that section, so `help` lists every argument.

    Args:
        cls: the agent class. An attribute's value is its default, and one without a value is a required argument.

    Returns:
        `cls`, modified in place. It receives a generated constructor unless it defines `__init__`.

    Raises:
        TypeError: if a method has the same name as an inherited argument.
    """
    annotations = get_annotations(cls, format=Format.FORWARDREF)
    names = [name for name, annotation in annotations.items() if "ClassVar" not in str(annotation)]
    cls._own_arguments = dict.fromkeys(names, REQUIRED) | vars(cls).get("_own_arguments", {})  # type: ignore[attr-defined]
    _extract_defaults(cls, names)
    defaults = get_parameter_defaults(cls)

    def __init__(self: Any, env: Any, **arguments: Any) -> None:
        super(cls, self).__init__(env, **arguments)  # type: ignore[arg-type]

    if "__init__" not in vars(cls):
        positional = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", "env")]
        keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
        __init__.__signature__ = inspect.Signature(positional + keywords)  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[misc]

    argument_docs = {name: text for base in reversed(cls.__mro__) for name, text in _parse_argument_docs(base).items()}
    args_section = "".join(argument_docs.get(name, "") for name in ["env", *defaults])
    cls.__doc__ = f"{_split_docstring(cls)[0]}\n\nArgs:\n{textwrap.indent(args_section, '    ')}"
    return cls


def restore_properties(cls: type) -> None:
    """Convert class attributes that shadow an inherited property argument to defaults, which exposes the property."""
    inherited = {
        name: getattr(super(cls, cls), name, None) for name in vars(cls).keys() & get_parameter_defaults(cls).keys()
    }
    _extract_defaults(cls, [name for name, member in inherited.items() if isinstance(member, property)])


def _extract_defaults(cls: Any, names: list[str]) -> None:
    defaults = {name: vars(cls)[name] for name in names if name in vars(cls)}
    defaults = {name: value for name, value in defaults.items() if not isinstance(value, property)}
    cls._own_arguments = vars(cls).get("_own_arguments", {}) | defaults
    for name in defaults:
        delattr(cls, name)


def get_parameter_defaults(cls: type) -> dict[str, Any]:
    """Return the default of each keyword argument. A subclass overrides a default with a class attribute."""
    defaults: dict[str, Any] = {}
    for members in map(vars, reversed(cls.__mro__)):
        defaults |= members.get("_own_arguments", {})
        for name in defaults.keys() & members.keys():
            if inspect.isfunction(members[name]):
                raise TypeError(f"{cls.__name__} has both a method and an argument named {name}. Rename the method.")
            if not isinstance(members[name], property):
                defaults[name] = members[name]
    return defaults


def store_arguments(agent: object, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Set each argument as an attribute of `agent`, and return all arguments, including the defaults."""
    defaults = get_parameter_defaults(type(agent))
    constructor = f"{type(agent).__name__}()"
    if unknown_names := kwargs.keys() - defaults.keys():
        raise TypeError(
            f"{constructor} got an unexpected keyword argument {min(unknown_names)!r}. "
            f"It accepts {', '.join(defaults)}."
        )
    for name, value in (defaults | kwargs).items():
        if value is REQUIRED:
            raise TypeError(f"{constructor} is missing the required keyword argument {name!r}.")
        is_mutable_default = name not in kwargs and isinstance(value, list | dict | set | np.ndarray)
        setattr(agent, name, copy(value) if is_mutable_default else value)
    return defaults | kwargs


def _split_docstring(cls: type) -> tuple[str, str]:
    summary, _, arguments = inspect.cleandoc(cls.__doc__ or "").partition("\n\nArgs:\n")
    return summary, textwrap.dedent(arguments) + "\n"


def _parse_argument_docs(cls: type) -> dict[str, str]:
    _, args_section = _split_docstring(cls)
    return {match[1]: match[0] for match in re.finditer(r"^(\w+): .*\n(?: .*\n)*", args_section, re.MULTILINE)}


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature of `function`, whose annotations may use names that are undefined at runtime."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def has_parameter(function: Callable[..., object], keyword: str) -> bool:
    return keyword in get_signature(function).parameters


def accepts_keyword(function: Callable[..., object], keyword: str) -> bool:
    """Return whether `function` accepts `keyword`, as a named parameter or through ``**kwargs``."""
    parameters = get_signature(function).parameters
    return keyword in parameters or any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())


def accepts_positional_args(function: Callable[..., object], argument_count: int) -> bool:
    """Return whether `function` can be called with `argument_count` positional arguments."""
    try:
        get_signature(function).bind(*range(argument_count))
    except TypeError:
        return False
    return True
