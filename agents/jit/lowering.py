"""Compiles `Run.advance` and every method that it calls, with ``self`` typed as an `ObjectProxyType`.

All scalars, arrays and generators of a `Run`, its agent and its simulator are passed as one tuple, which is stored on
the stack. A proxy is a pointer to that tuple, and its type maps each attribute to a tuple index. After the methods
are inlined, LLVM keeps the scalars in registers, as in a manually fused loop.

numba has no type stubs, so its objects are annotated as `Any`.
"""

import operator
from types import CellType, FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
)

from ..algorithms.linear import FeatureRows
from .analysis import ArrayTypeSpec, ObjectTypeSpec, get_captured_variables, is_built_in_function, is_helper_function
from .array_memory import ArrayMemory
from .binding import EMPTY_BATCH, NEXT_RUN, REMAINING_STEPS, RUN_COUNT, Kernel
from .caching import get_cached_dispatcher
from .errors import NotCompilable, make_compilation_error
from .semantics import SCALAR_TYPES, check_python_semantics
from .simulator import Simulator

_NUMBA_TYPES_BY_TAG = {
    "bool": types.boolean,
    "int": types.int64,
    "float": types.float64,
    "none": types.Optional(types.float64),
    "generator": numba.typeof(np.random.default_rng(0)),
}
_CLASSES_WITH_BOUNDS_CHECKS = (Simulator, ArrayMemory, FeatureRows)


class ObjectProxyType(types.Type):
    """The numba type of an object. Each member is a tuple index, a nested proxy type or a `BoundMethodType`."""

    def __init__(self, name: str, spec: ObjectTypeSpec, members: dict[str, Any], value_types: list[Any]) -> None:
        self.spec = spec
        self.members = members
        self.value_types = value_types
        super().__init__(name)


class BoundMethodType(types.Callable):
    """The numba type of a method that is bound to a proxy."""

    def __init__(self, proxy: ObjectProxyType, attribute: str, dispatcher: Any) -> None:
        self.proxy = proxy
        self.attribute = attribute
        self.dispatcher = dispatcher
        super().__init__(f"{proxy.name}.{attribute}()")

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        args = (self.proxy, *map(types.unliteral, args))
        if isinstance(args[-1], types.Float):
            _check_accepts_float(self.proxy.spec, self.attribute)
        try:
            signature = types.Dispatcher(self.dispatcher).get_call_type(context, args, kws)
            check_python_semantics(self.dispatcher, signature.args)
        except NotCompilable:
            raise
        except Exception as error:  # numba also raises exceptions that are not NumbaError.
            raise make_compilation_error(f"{self.proxy.spec.cls.__name__}.{self.attribute}", error) from None
        return signature.as_method().replace(recvr=self)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> type:
        return BoundMethodType


def _check_accepts_float(spec: ObjectTypeSpec, method_name: str) -> None:
    """Raise `NotCompilable` if the method requires an integer as its last argument."""
    if spec.cls is Simulator and method_name == "step":
        raise NotCompilable("get_action must return an integer, got a float.")
    items = spec.fields.get("items")
    if spec.cls is ArrayMemory and isinstance(items, ArrayTypeSpec) and items.dtype.kind == "i":
        raise NotCompilable("Memory(int) requires integers, got a float, which would be truncated. Use Memory(float).")


@register_model(ObjectProxyType)
@register_model(BoundMethodType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, cgutils.voidptr_t)


@infer_getattr
class _ProxyAttributeTemplate(AttributeTemplate):
    key = ObjectProxyType

    def generic_resolve(self, proxy: ObjectProxyType, attribute: str) -> Any:
        if attribute not in proxy.members:
            missing_message = f"self.{attribute} does not exist; initialize it in __init__"
            raise numba.TypingError(proxy.spec.unsupported.get(attribute, missing_message))
        member = proxy.members[attribute]
        if attribute in proxy.spec.properties:
            return member.get_call_type(self.context, (), {}).return_type
        return proxy.value_types[member] if isinstance(member, int) else member


def _emit_field_pointer(context: Any, builder: Any, value_types: list[Any], pointer: Any, index: int) -> Any:
    tuple_type = context.get_value_type(types.Tuple.from_types(value_types))
    return cgutils.gep_inbounds(builder, builder.bitcast(pointer, tuple_type.as_pointer()), 0, index)


@lower_getattr_generic(ObjectProxyType)
def _lower_getattr(context: Any, builder: Any, proxy: ObjectProxyType, pointer: Any, attribute: str) -> Any:
    member = proxy.members[attribute]
    if attribute in proxy.spec.properties:
        signature = member.get_call_type(context.typing_context, (), {}).as_function()
        return _lower_method_call(context, builder, signature, [pointer])
    if not isinstance(member, int):
        return pointer
    value_type = proxy.value_types[member]
    value = builder.load(_emit_field_pointer(context, builder, proxy.value_types, pointer, member))
    if isinstance(value_type, types.Array | types.NumPyRandomGeneratorType):
        # Python holds a reference to these. A null meminfo disables reference counting, which would halve the speed.
        meminfo_index = context.data_model_manager[value_type].get_field_position("meminfo")
        value = builder.insert_value(value, value.type.elements[meminfo_index](None), meminfo_index)
    return value


@lower_setattr_generic(ObjectProxyType)
def _lower_setattr(context: Any, builder: Any, signature: Any, args: Any, attribute: str) -> None:
    proxy, value_type = signature.args
    # `semantics` rejects all other assignments, except in-place array updates, which need no store.
    if isinstance(value_type, SCALAR_TYPES) and isinstance(proxy.members[attribute], int):
        field_pointer = _emit_field_pointer(context, builder, proxy.value_types, args[0], proxy.members[attribute])
        builder.store(args[1], field_pointer)


@lower_builtin(BoundMethodType, BoundMethodType, types.VarArg(types.Any))
def _lower_method_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    method, *arg_types = signature.args
    compile_result = method.dispatcher.overloads[(method.proxy, *arg_types)]
    context.add_linking_libs([compile_result.library])
    return context.call_internal(builder, compile_result.fndesc, compile_result.signature, args)


def _make_proxy_constructor(root_type: ObjectProxyType, values_type: Any) -> Any:
    """Return an intrinsic that copies the value tuple to the stack and returns a proxy for it."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)

    return intrinsic(lambda context, values: (root_type(values_type), codegen))


def _make_output_reader(value_types: list[Any], output_indices: list[int]) -> Any:
    """Return an intrinsic that loads the tuple entries at `output_indices`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.load(_emit_field_pointer(context, builder, value_types, args[0], i)) for i in output_indices]
        return context.make_tuple(builder, signature.return_type, values)

    return_type = types.Tuple.from_types([value_types[i] for i in output_indices])
    return intrinsic(lambda context, proxy: (return_type(proxy), codegen))


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, byte_count: Any) -> Any:
    """Copy `byte_count` bytes from the address `source` to the address `target`, with memcpy."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), codegen


def _register_operator(operation: Any, implementation: Any) -> None:
    """Overload `operation` for proxies with `implementation`, which calls the corresponding special method."""

    def select_implementation(proxy: Any, *args: Any) -> Any:
        return implementation if isinstance(proxy, ObjectProxyType) else None

    overload(operation, jit_options={"forceinline": True}, strict=False)(select_implementation)


_register_operator(len, lambda proxy: proxy.__len__())
_register_operator(bool, lambda proxy: proxy.__len__() > 0)
_register_operator(operator.getitem, lambda proxy, i: proxy.__getitem__(i))
_register_operator(operator.setitem, lambda proxy, i, item: proxy.__setitem__(i, item))


def compile_loop(spec: ObjectTypeSpec, digest: str) -> Kernel:
    name = f"play_{digest}"
    layout = _ValueTupleLayout(name)
    root_type = layout.build_proxy_type(spec, name)
    values_type = types.Tuple.from_types(layout.value_types)
    # Inject the intrinsics as globals. As arguments or closure variables, they would cause disk cache misses.
    overrides = {
        "create_proxy": _make_proxy_constructor(root_type, values_type),
        "read_outputs": _make_output_reader(layout.value_types, layout.output_indices),
    }
    try:
        # `collect_slots` checks the types, so the kernel calls the entry point directly and bypasses numba's dispatch.
        signature = (values_type, types.int64, *map(numba.typeof, EMPTY_BATCH))
        dispatcher = get_cached_dispatcher(_copy_function(_run_kernel, name, overrides))
        return Kernel(dispatcher.compile(signature), layout.output_indices)
    except NotCompilable:
        raise
    except Exception as error:  # For example, numba's internal API has changed. The Python loop still works.
        raise NotCompilable(f"numba {numba.__version__} failed to compile the loop: {error!r}.") from error


def _run_kernel(values: Any, steps: int, input_copies: Any, output_copies: Any, batch_state: Any) -> Any:
    """Advance the run whose state is `values` by at most `steps` steps.

    For a `RunBatch`, execute consecutive runs that each start from `values`, with `input_copies` applied first and
    `output_copies` last. Stop at the first run that exceeds `steps`, or when the batch's step budget is exhausted.
    """
    while True:
        run = create_proxy(values)  # type: ignore[name-defined]  # noqa: F821
        is_batched = batch_state[NEXT_RUN] < batch_state[RUN_COUNT]
        for array_address, first_row_address, byte_count, row_stride in input_copies:
            copy_bytes(array_address, first_row_address + batch_state[NEXT_RUN] * row_stride, byte_count)
        if is_batched:
            run.begin_episode()
        run.advance(steps)
        if is_batched and run.is_done:
            for array_address, first_row_address, byte_count, row_stride in output_copies:
                copy_bytes(first_row_address + batch_state[NEXT_RUN] * row_stride, array_address, byte_count)
            batch_state[NEXT_RUN] += 1
            batch_state[REMAINING_STEPS] -= run.steps
            if batch_state[NEXT_RUN] < batch_state[RUN_COUNT] and batch_state[REMAINING_STEPS] > 0:
                continue
        return read_outputs(run)  # type: ignore[name-defined]  # noqa: F821


class _ValueTupleLayout:
    """Assigns a tuple index to each leaf field of a type spec, in the order of `ObjectTypeSpec.collect_slots`."""

    def __init__(self, loop_name: str) -> None:
        self._loop_name = loop_name
        self.value_types: list[Any] = []
        self.output_indices: list[int] = []  # The indices of the scalars that the loop may assign to.

    def build_proxy_type(self, spec: ObjectTypeSpec, name: str) -> ObjectProxyType:
        members: dict[str, Any] = {}
        for attribute, field_spec in spec.fields.items():
            if isinstance(field_spec, ObjectTypeSpec):
                members[attribute] = self.build_proxy_type(field_spec, f"{name}.{attribute}")
                continue
            members[attribute] = len(self.value_types)
            if attribute in spec.assigned_names and isinstance(field_spec, str) and field_spec != "generator":
                self.output_indices.append(len(self.value_types))
            self.value_types.append(_to_numba_type(field_spec))
        proxy = ObjectProxyType(name, spec, members, self.value_types)
        boundscheck = spec.cls not in _CLASSES_WITH_BOUNDS_CHECKS
        for attribute, function in {**spec.methods, **spec.properties}.items():
            dispatcher = _make_inline_dispatcher(function, self._loop_name, boundscheck)
            members[attribute] = BoundMethodType(proxy, attribute, dispatcher)
        return proxy


def _to_numba_type(field_spec: ArrayTypeSpec | str) -> Any:
    if isinstance(field_spec, str):
        return _NUMBA_TYPES_BY_TAG[field_spec]
    order = "C" if field_spec.is_contiguous else "A"
    return types.Array(numba.from_dtype(field_spec.dtype), field_spec.ndim, order, readonly=not field_spec.is_writeable)


def _make_inline_dispatcher(function: FunctionType, prefix: str, boundscheck: bool, *callers: FunctionType) -> Any:
    """Return a numba dispatcher that inlines `function` and, recursively, the helper functions that it calls."""
    if function in callers:
        raise make_compilation_error(function.__qualname__, "it is recursive")
    overrides = {
        name: _make_inline_dispatcher(value, prefix, boundscheck, *callers, function)
        if is_helper_function(value)
        else value
        for name, value in get_captured_variables(function).items()
    }
    clone = _copy_function(function, f"{prefix}_{function.__name__}", overrides)
    clone.__module__ = __name__  # The cache imports the module by name, which fails for a notebook's module.
    dispatcher = numba.njit(
        clone,
        forceinline=True,
        boundscheck=boundscheck,
        # Built-in functions never divide by zero, so they omit the check.
        error_model="numpy" if is_built_in_function(function) else "python",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    dispatcher.is_part_of_loop = True
    return dispatcher


def _copy_function(function: Any, name: str, overrides: dict[str, Any]) -> FunctionType:
    """Return a copy of `function` named `name`, with `overrides` applied to its globals and closure."""
    code = function.__code__
    closure = tuple(CellType(overrides[variable]) for variable in code.co_freevars)
    clone = FunctionType(code, {**function.__globals__, **overrides}, name, function.__defaults__, closure)
    clone.__qualname__ = name
    clone.__kwdefaults__ = function.__kwdefaults__
    return clone
