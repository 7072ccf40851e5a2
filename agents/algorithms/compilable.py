"""The API for JIT-compilable update rules: the `compilable` decorator, and `Memory` as a replacement for lists."""

import reprlib
from collections.abc import Callable
from types import FunctionType


def compilable[Class: type](cls: Class) -> Class:
    """Allow `train` to JIT-compile this class's methods. Decorate each subclass too; see docs/compiling.md.

    Compiled code can read scalar attributes, and assign values of the same type to them. It can modify float64, int64
    and boolean arrays in place, and narrower integer arrays as counters. It can read global constants, including
    arrays, but not the agent's own arrays through a global. `__init__` is never compiled, and must create every
    attribute that the class body does not define.

    Constructs whose semantics differ in numba are rejected: a possibly unbound variable, ``a[1:] += a[:-1]``,
    arithmetic on two bools, ``~`` on a bool, ``round(x, digits)``, and an int raised to a possibly negative power.
    If one step of your rule costs far more than a TD(0) step, override `work_per_step`.

    Args:
        cls: the class to mark as compilable.

    Returns:
        The same class.
    """
    cls._marked_methods = get_methods(cls)  # type: ignore[attr-defined]
    return cls


def mark_jit_substitute[Function: Callable[..., object]](
    replacement: Callable[..., object],
) -> Callable[[Function], Function]:
    """Return a decorator that makes the compiled loop call `replacement` instead of the decorated method."""

    def decorate(method: Function) -> Function:
        method._compiled_as = replacement  # type: ignore[attr-defined]
        return method

    return decorate


def get_methods(cls: type) -> dict[str, FunctionType | property]:
    """Return the methods and properties of `cls` by name, including inherited ones."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, FunctionType | property)}


class Memory[Number: (int, float)](list[Number]):
    """A list of ints or floats that compiled update rules can also use: ``Memory(int)``, ``Memory(float)``.

    Args:
        kind: the element type, `int` or `float`.

    Raises:
        ValueError: if `item_type` is neither `int` nor `float`.
    """

    def __init__(self, kind: type[Number]) -> None:
        if kind not in (int, float):
            raise ValueError(f"kind must be int or float, got {reprlib.repr(kind)}.")
        self.item_type: type = kind
        self.reserve_per_step = 0  # Extra capacity, for a rule that appends many items in a single step.
