"""Maps the identifiers in a submission to canonical names, so that arguments can be bound in any order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

from ..utils.parameters import accepts_positional_args, get_signature
from .verdict import InterfaceMismatchError

ALGORITHM_OPTIONS = ("visits", "traces", "sampling", "n", "lambda_", "planning_steps", "m")  # These have no aliases.
_ALIASES = {  # Aliases are lowercase, without underscores.
    "env": "env environment",
    "n_states": "nstates numstates ns statesize",
    "n_actions": "nactions numactions na actionsize",
    "gamma": "gamma discount discountfactor discountrate",
    "alpha": "alpha lr learningrate stepsize",
    "epsilon": "epsilon eps initialepsilon",
    "V": "v values valuetable vtable",
    "Q": "q qvalues qtable",
    "state": "state s obs observation",
    "action": "action a",
    "reward": "reward r",
    "next_state": "nextstate newstate snext nexts sprime s2 nextobs nextobservation",
    "next_action": "nextaction newaction anext nexta aprime a2",
    "terminated": "terminated done terminal isdone isterminal",
    "truncated": "truncated",
    "episode": "episode trajectory",
    "episodes": "episodes nepisodes numepisodes",
    "P": "p",
    "policy": "policy pi",
    "update": "update learn",
    "get_action": "getaction chooseaction selectaction",
    "tolerance": "theta tol tolerance threshold",
}
_CANONICAL_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
_CANONICAL_NAMES |= {name.replace("_", ""): name for name in (*ALGORITHM_OPTIONS, "behavior")}

Function = Callable[..., Any]


def get_canonical_name(name: str) -> str | None:
    return _CANONICAL_NAMES.get(name.lower().replace("_", ""))


def get_named_parameters(function: Function) -> list[Parameter]:
    """Return the parameters of `function`, excluding ``*args`` and ``**kwargs``."""
    parameters = get_signature(function).parameters.values()
    variadic_kinds = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [parameter for parameter in parameters if parameter.kind not in variadic_kinds]


def get_canonical_parameters(function: Function) -> list[str | None]:
    """Return the canonical name of each parameter of `function`, or None for an unrecognized one."""
    return [get_canonical_name(parameter.name) for parameter in get_named_parameters(function)]


def check_required_parameters(function: Function, available_names: Collection[str]) -> None:
    """Raise InterfaceMismatchError if a parameter without a default is not in `available_names`."""
    for parameter in get_named_parameters(function):
        if parameter.default is parameter.empty and get_canonical_name(parameter.name) not in available_names:
            raise InterfaceMismatchError(f"required parameter `{parameter.name}` is not recognized")


def matches_parameter_order(function: Function, order: Sequence[str]) -> bool:
    """Return whether `function` accepts the positional arguments `order`, with no conflicting parameter name."""
    name_pairs = zip(get_canonical_parameters(function), order, strict=False)
    names_match = all(actual in (None, expected) for actual, expected in name_pairs)
    return names_match and accepts_positional_args(function, len(order))


def call_by_name(function: Function, values: Mapping[str, Any], **extra_kwargs: Any) -> Any:
    """Call `function`, binding each parameter whose canonical name is a key of `values`."""
    args = []
    kwargs = {}
    for parameter in get_named_parameters(function):
        if (canonical_name := get_canonical_name(parameter.name) or "") in values:
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(values[canonical_name])
            else:
                kwargs[parameter.name] = values[canonical_name]
    return function(*args, **kwargs, **extra_kwargs)


def find_member(agent: Any, name: str) -> Any:
    """Return the attribute `name` of `agent`, else its only attribute that is an alias of `name`, else None."""
    matches = [name] if hasattr(agent, name) else [alias for alias in dir(agent) if get_canonical_name(alias) == name]
    return getattr(agent, matches[0]) if len(matches) == 1 else None


def get_table(agent: Any, name: str) -> Any:
    """Return the table `name` ("V" or "Q") of `agent`. An adapter may provide it as a function."""
    if (table := find_member(agent, name)) is None:
        raise InterfaceMismatchError(f"it has no attribute `{name}` for its value table")
    return table() if callable(table) else table
