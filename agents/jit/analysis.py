"""Static analysis of a run, without numba: the members that `Run.advance` uses, and their fingerprint."""

import dis
import enum
import hashlib
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..algorithms.compilable import Memory, get_methods
from ..algorithms.registry import is_built_in
from ..mdp.introspection import is_shadowed
from .array_memory import ArrayMemory
from .errors import NotCompilable, RuleNotCompilable

_NUMBA_SUPPORTED_PACKAGES = {"builtins", "math", "numpy", "numba", "operator"}  # numba reimplements their functions.

_OPERATOR_METHODS = {"__len__", "__getitem__", "__setitem__"}
_SUPPORTED_DTYPES = {np.dtype(code) for code in "?bBhHiIqQd"}  # Excludes float32, which numba rounds differently.
_TYPE_TAGS: dict[type, str] = {bool: "bool", int: "int", float: "float", type(None): "none"}
_TYPE_TAGS |= {np.bool_: "bool", np.int64: "int", np.float64: "float", np.random.Generator: "generator"}
_MISSING = object()

Slot = tuple[object, str]  # An object and an attribute name.

_GLOBAL_RNG_TYPES = (random.Random, np.random.RandomState)


def is_helper_function(value: object) -> bool:
    """Return whether `value` is a Python function that must be compiled together with its caller."""
    return isinstance(value, FunctionType) and str(value.__module__).split(".")[0] not in _NUMBA_SUPPORTED_PACKAGES


def is_built_in_function(function: FunctionType) -> bool:
    """Return whether `function` is defined in the `agents` package rather than in user code."""
    return str(function.__globals__.get("__package__")).partition(".")[0] == __name__.partition(".")[0]


def get_captured_variables(function: FunctionType) -> dict[str, Any]:
    """Return the globals and closure variables that `function` reads."""
    names = sorted(_find_operand_names(function.__code__, "LOAD_GLOBAL") & function.__globals__.keys())
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    global_values = {name: _resolve_import(function.__globals__[name]) for name in names}
    return global_values | {name: cell.cell_contents for name, cell in cells}


def _resolve_import(value: Any) -> Any:
    """Return the target of a ``lazy import``, for which a module's dict holds a proxy until its first use."""
    return value.resolve() if isinstance(value, LazyImportType) else value


def iter_call_graph(function: FunctionType, visited: set[FunctionType] | None = None) -> Iterator[FunctionType]:
    """Yield `function` and every helper function that it calls, directly or transitively."""
    visited = set() if visited is None else visited
    visited.add(function)
    yield function
    for value in get_captured_variables(function).values():
        if is_helper_function(value) and value not in visited:
            yield from iter_call_graph(value, visited)


def find_used_attributes(function: FunctionType) -> frozenset[str]:
    """Return the attribute names that `function` accesses on any object."""
    return _find_operand_names(function.__code__, "ATTR", "METHOD")


def find_assigned_attributes(function: FunctionType) -> frozenset[str]:
    return _find_operand_names(function.__code__, "STORE_ATTR")


@lru_cache(maxsize=1024)
def find_captured_attribute_lookups(code: CodeType) -> frozenset[tuple[str, str]]:
    """Return the (captured variable, attribute) pairs, which distinguish ``np.random`` from ``self.rng.random``."""
    instructions = (instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG")
    lookups = {
        (load.argval, successor.argval)
        for load, successor in itertools.pairwise(instructions)
        if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
    }
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(lookups).union(*map(find_captured_attribute_lookups, nested_code))


@lru_cache(maxsize=1024)
def _find_operand_names(code: CodeType, *opname_suffixes: str) -> frozenset[str]:
    """Return the operands of the instructions whose opname ends in one of `opname_suffixes`, in nested code too."""
    names = {
        instruction.argval for instruction in dis.get_instructions(code) if instruction.opname.endswith(opname_suffixes)
    }
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(names).union(*(_find_operand_names(nested, *opname_suffixes) for nested in nested_code))


class ArrayTypeSpec(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    is_contiguous: bool
    is_writeable: bool


@dataclass
class ObjectTypeSpec:
    """The fields, methods and properties of an object that the compiled loop uses."""

    cls: type
    fields: dict[str, ObjectTypeSpec | ArrayTypeSpec | str] = field(default_factory=dict)  # A str is a type tag.
    methods: dict[str, FunctionType] = field(default_factory=dict)
    properties: dict[str, FunctionType] = field(default_factory=dict)
    assigned_names: set[str] = field(default_factory=set)  # The attributes that compiled code may assign to.
    unsupported: dict[str, str] = field(default_factory=dict)  # Error messages for attributes of unsupported types.

    @property
    def is_built_in(self) -> bool:
        """Whether this class and the classes of all nested objects are built in."""
        nested_specs = [spec for spec in self.fields.values() if isinstance(spec, ObjectTypeSpec)]
        return is_built_in(self.cls) and all(spec.is_built_in for spec in nested_specs)

    def collect_slots(self, obj: object, memories: list[ArrayMemory]) -> list[Slot]:
        """Return the slot of every scalar, array and generator of `obj`, in a fixed order.

        For each `Memory`, append an `ArrayMemory` to `memories` and include its slots instead.
        """
        if type(obj) is not self.cls:
            raise NotCompilable(f"The loop was compiled for type {self.cls.__name__}, got {type(obj).__name__}.")
        slots = []
        for name, field_spec in self.fields.items():
            value = getattr(obj, name, _MISSING)
            if type(value) is Memory:
                memories.append(value := ArrayMemory(obj, name))
            if type(field_spec) is ObjectTypeSpec:
                slots += field_spec.collect_slots(value, memories)
            elif _infer_value_type(value) == field_spec:
                slots.append((obj, name))
            else:
                raise NotCompilable(
                    f"{self.cls.__name__}.{name} must keep the type that the loop was compiled for, {field_spec}, "
                    f"got {_infer_value_type(value) or type(value).__name__}."
                )
        return slots


def is_marked_compilable(cls: type) -> bool:
    return "_marked_methods" in vars(cls)


def infer_type_spec(
    obj: object, used_names: set[str], assigned_names: set[str], visited_ids: set[int]
) -> ObjectTypeSpec:
    """Return the type spec of `obj`, given the attribute names that its callers use and assign to.

    Bytecode does not identify the receiver of an attribute access, so a spec includes every used name that `obj` has.
    """
    cls = type(obj)
    if get_methods(cls).keys() & {"__getattr__", "__setattr__"}:
        raise NotCompilable(f"{cls.__name__} defines __getattr__ or __setattr__, which cannot be compiled.")
    spec = ObjectTypeSpec(cls, assigned_names=set(assigned_names))
    used_names = _add_methods(spec, obj, used_names | _OPERATOR_METHODS)

    for name in sorted(used_names - _OPERATOR_METHODS - spec.methods.keys() - spec.properties.keys()):
        value = getattr(obj, name, _MISSING)
        if value_type := _infer_value_type(value):
            spec.fields[name] = ArrayTypeSpec(*value_type) if isinstance(value_type, tuple) else value_type
        elif type(value) is Memory or is_marked_compilable(type(value)):
            if id(value) in visited_ids:
                raise NotCompilable(
                    f"{cls.__name__}.{name} is an alias of another attribute. "
                    f"Store each {type(value).__name__} in only one attribute."
                )
            visited_ids.add(id(value))
            nested = ArrayMemory(obj, name) if type(value) is Memory else value
            spec.fields[name] = infer_type_spec(nested, used_names, spec.assigned_names, visited_ids)
        elif value is not _MISSING:
            type_name = f"{value.dtype} array" if type(value) is np.ndarray else type(value).__name__
            spec.unsupported[name] = f"self.{name} has unsupported type {type_name}"
    return spec


def _add_methods(spec: ObjectTypeSpec, obj: object, used_names: set[str]) -> set[str]:
    """Add the methods in `used_names` and their callees to `spec`. Return `used_names` plus the names they use."""
    cls = spec.cls
    visited_names = set[str]()
    methods = get_methods(cls)
    marked_methods = vars(cls)["_marked_methods"]
    while pending_names := sorted((used_names - visited_names) & {*methods, *marked_methods}):
        for name in pending_names:
            method = methods.get(name)
            if method is None or method is not marked_methods.get(name) or is_shadowed(obj, name):
                raise NotCompilable(f"{cls.__name__}.{name} has been patched.")
            function: Any = method.fget if isinstance(method, property) else method
            function = getattr(function, "_compiled_as", function)
            (spec.properties if isinstance(method, property) else spec.methods)[name] = function
            for callee in iter_call_graph(function):
                used_names |= find_used_attributes(callee)
                spec.assigned_names |= find_assigned_attributes(callee)
        visited_names.update(pending_names)
    return used_names


def _infer_value_type(value: object) -> tuple[Any, ...] | str | None:
    """Return the type tag of `value`, the `ArrayTypeSpec` fields of an array, or None if the type is unsupported."""
    if type(value) is np.ndarray and value.dtype in _SUPPORTED_DTYPES and (flags := value.flags).aligned:
        return value.dtype, value.ndim, flags.c_contiguous, flags.writeable
    return None if type(value) is int and value.bit_length() > 63 else _TYPE_TAGS.get(type(value))


class Fingerprint:
    """A cache key, `digest`, that changes whenever the machine code of a compiled loop would.

    numba's cache detects edits to one file only, but an update rule also depends on helpers, constants and classes.
    `constant_arrays` are the arrays that the code reads as globals, which numba copies at compile time.
    """

    def __init__(self, spec: ObjectTypeSpec) -> None:
        self.constant_arrays: list[NDArray[Any]] = []
        self.digest = hashlib.sha256(repr(self._encode_spec(spec)).encode()).hexdigest()[:24]

    def _encode_spec(self, spec: ObjectTypeSpec) -> object:
        fields = [
            (name, self._encode_spec(field_spec) if isinstance(field_spec, ObjectTypeSpec) else field_spec)
            for name, field_spec in spec.fields.items()
        ]
        code = [(name, self._encode_value(method, ())) for name, method in {**spec.methods, **spec.properties}.items()]
        return spec.cls.__name__, fields, code, list(spec.properties), sorted(spec.assigned_names)

    def _encode_value(
        self, value: Any, ancestors: tuple[object, ...], attributes: frozenset[str] = frozenset()
    ) -> object:
        """Encode the parts of `value` that affect compiled code, in a form whose repr is the same in every process.

        `ancestors` is the reference path to `value`, and `attributes` are the names that the current function accesses.
        """
        if type(value).__module__.startswith("numba."):  # A function that the user has decorated with numba.
            if not hasattr(value, "__wrapped__"):
                raise RuleNotCompilable(
                    f"The update rule uses a numba {type(value).__name__} object, whose changes the cache cannot "
                    "detect. Use a Python function."
                )
            value = value.__wrapped__
        if any(value is ancestor for ancestor in ancestors):
            return "cycle"
        ancestors = (*ancestors, value)
        if _uses_global_rng(value):
            raise RuleNotCompilable(
                "The update rule uses the global random generator, which compiled code cannot access. Use self.rng."
            )
        if is_helper_function(value):
            used_names = find_used_attributes(value)
            captured = [
                (name, self._encode_value(variable, ancestors, used_names))
                for name, variable in get_captured_variables(value).items()
            ]
            defaults = (value.__defaults__, tuple((value.__kwdefaults__ or {}).items()))
            code = self._encode_value(value.__code__, ancestors)
            return code, self._encode_value(defaults, ancestors), captured, is_built_in_function(value)
        match value:
            case CodeType():
                constants = self._encode_value(value.co_consts, ancestors)
                return value.co_code, constants, value.co_names, value.co_varnames, value.co_exceptiontable
            case ModuleType() if value is np:
                return "numpy"
            case ModuleType():
                names = sorted(attributes & vars(value).keys())
                members = [(name, self._encode_value(getattr(value, name), ancestors, attributes)) for name in names]
                return value.__name__, members
            case tuple():
                return getattr(value, "_fields", None), [self._encode_value(item, ancestors) for item in value]
            case frozenset():
                return sorted(map(repr, value))
            case np.ndarray():
                self.constant_arrays.append(value)
                return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
            case np.generic():
                return value.dtype.str, value.tobytes()
            case enum.EnumType():
                return repr(value.__members__)
            case type() if hasattr(value, "_fields"):  # A NamedTuple class.
                field_defaults = tuple(getattr(value, "_field_defaults", {}).items())
                return value._fields, self._encode_value(field_defaults, ancestors)
            case FunctionType():
                return value.__module__, value.__qualname__
        return repr(value)


def _uses_global_rng(value: Any) -> bool:
    """Return whether `value` is or uses a global generator, which numba silently replaces with an unseeded one."""
    if is_helper_function(value):
        lookups = find_captured_attribute_lookups(value.__code__)
        return any(
            attribute == "random" and get_captured_variables(value).get(name) is np for name, attribute in lookups
        )
    return value is random or value is np.random or isinstance(getattr(value, "__self__", 0), _GLOBAL_RNG_TYPES)
