"""Rejects code that numba would compile with semantics that differ from Python's."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.analysis import compute_use_defs
from numba.core.compiler import run_frontend
from numba.core.errors import NumbaError

from .analysis import is_built_in_function

SCALAR_TYPES = (types.Number, types.Boolean, types.Optional)
_COMPARISON_OPERATORS = {
    operator.lt,
    operator.le,
    operator.eq,
    operator.ne,
    operator.ge,
    operator.gt,
    operator.is_,
    operator.is_not,
}
_LOGICAL_OPERATORS = {
    operator.and_,
    operator.or_,
    operator.xor,
    operator.iand,
    operator.ior,
    operator.ixor,
    operator.not_,
}
_DIVISION_OPERATORS = {operator.truediv, operator.itruediv}
_INCREMENT_OPERATORS = {operator.iadd, operator.isub}


def check_python_semantics(dispatcher: Any, signature: Any) -> None:
    """Raise `NumbaError` if a compiled method, or a helper function that it calls, would not behave as in Python."""
    type_annotation = dispatcher.overloads[signature].type_annotation
    for numba_type in set(type_annotation.typemap.values()):
        if isinstance(numba_type, types.Dispatcher) and hasattr(numba_type.dispatcher, "is_part_of_loop"):
            for helper_signature in numba_type.dispatcher.overloads:
                check_python_semantics(numba_type.dispatcher, helper_signature)
    typed_function = _TypedFunction(type_annotation)
    checks = [typed_function.find_assignment_errors()]
    if not is_built_in_function(dispatcher.py_func):
        checks += [_find_unbound_locals(dispatcher.py_func), typed_function.find_operation_errors()]
    for errors in checks:
        for message, location in errors:
            raise NumbaError(message, location)


def _find_unbound_locals(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield an error for each local that may be read before assignment: Python raises, but numba reads 0."""
    blocks = run_frontend(function).blocks
    reads, writes = compute_use_defs(blocks)  # `reads` has the variables that a block reads before writing them.
    for name in function.__code__.co_varnames:
        pending_labels = [min(blocks)]
        visited_labels = set()
        while pending_labels:
            label = pending_labels.pop()
            if name in reads[label]:
                yield f"{name} may be read before assignment; initialize it on every path", blocks[label].loc
            if name not in writes[label] and label not in visited_labels:
                visited_labels.add(label)
                pending_labels += blocks[label].terminator.get_targets()


class _TypedFunction:
    """A function in numba's intermediate representation, with the type of every variable."""

    def __init__(self, type_annotation: Any) -> None:
        self._types = type_annotation.typemap
        self._blocks = type_annotation.blocks.values()
        self._definitions: dict[str, list[Any]] = {}  # The expressions that are assigned to each variable.
        for block in self._blocks:
            for assignment in block.find_insts(ir.Assign):
                self._definitions.setdefault(assignment.target.name, []).append(assignment.value)

    def _get_type(self, variable: Any) -> Any:
        return types.unliteral(self._types[variable.name])

    def _get_definition(self, variable: Any) -> Any:
        """Return the expression that defines `variable`, or None if there is no unique definition."""
        definitions = self._definitions.get(variable.name, [])
        definition = definitions[0] if len(definitions) == 1 else None
        return self._get_definition(definition) if isinstance(definition, ir.Var) else definition

    def find_assignment_errors(self) -> Iterator[tuple[str, Any]]:
        for block in self._blocks:
            for store in block.find_insts(ir.SetAttr):
                if hasattr(self._get_type(store.target), "members") and (message := self._find_assignment_error(store)):
                    yield message, store.loc

    def _find_assignment_error(self, store: Any) -> str | None:
        proxy = self._get_type(store.target)
        new_type = self._get_type(store.value)
        index = proxy.members[store.attr]
        if not isinstance(index, int):
            return f"it assigns to self.{store.attr}, which is not a scalar field"
        old_type = proxy.value_types[index]
        expression = self._get_definition(store.value)
        if isinstance(old_type, types.Array) and _is_expression(expression, "inplace_binop"):
            lhs = self._get_definition(expression.lhs)
            if _is_expression(lhs, "getattr") and (lhs.attr, self._get_type(lhs.value)) == (store.attr, proxy):
                return None  # For example, self.z *= decay has already updated the array in place.
        if not isinstance(old_type, SCALAR_TYPES):
            return f"it rebinds self.{store.attr}; write self.{store.attr}[:] = ... to update it in place"
        if type(_get_element_type(old_type)) is not type(_get_element_type(new_type)) and not (
            new_type == types.none and isinstance(old_type, types.Optional)
        ):
            return f"self.{store.attr} has type {old_type} but is assigned {new_type}; use a single type"
        return None

    def find_operation_errors(self) -> Iterator[tuple[str, Any]]:
        for block in self._blocks:
            stored_values = [
                self._get_definition(store.value) for store in block.find_insts((ir.SetItem, ir.StaticSetItem))
            ]
            for assignment in block.find_insts(ir.Assign):
                if _get_element_type(self._get_type(assignment.target)) == types.float32:
                    yield "it uses float32, which would be rounded differently", assignment.loc
                expression = assignment.value
                if _is_expression(expression, "call"):
                    message = self._find_call_error(expression)
                elif _is_expression(expression, "unary", "binop", "inplace_binop"):
                    message = self._find_operator_error(
                        expression, is_stored=any(value is expression for value in stored_values)
                    )
                else:
                    message = None
                if message:
                    yield message, assignment.loc

    def _find_call_error(self, call: Any) -> str | None:
        function = getattr(self._get_type(call.func), "typing_key", None)
        if function is round and len(call.args) + len(call.kws) > 1:
            return "round(x, digits) rounds ties differently in compiled code; write round(x * 100) / 100"
        if isinstance(function, np.ufunc) and any(_is_narrow_integer(self._get_type(arg)) for arg in call.args):
            return (
                f"np.{function.__name__} receives integers narrower than 64 bits, which NumPy does not widen; use int64"
            )
        if isinstance(function, np.ufunc) and len(call.args) > function.nin:
            return f"np.{function.__name__} receives an output array, which may overlap its inputs; assign its result"
        return None

    def _find_operator_error(self, expression: Any, is_stored: bool) -> str | None:
        operation = expression.fn
        operands = [expression.value] if expression.op == "unary" else [expression.lhs, expression.rhs]
        operand_types = [self._get_type(operand) for operand in operands]
        if operation in _COMPARISON_OPERATORS or operation is operator.not_:
            return None
        if (
            all(isinstance(numba_type, types.Boolean) for numba_type in operand_types)
            and operation not in _LOGICAL_OPERATORS
        ):
            if operation is operator.invert:
                return "~ on a bool returns −1 or −2 in Python; use the not operator"
            return "it performs arithmetic on two bools, where NumPy's True + True is True; write int(a) + int(b)"
        if all(
            isinstance(_get_element_type(numba_type), types.Integer | types.Boolean) for numba_type in operand_types
        ):
            is_counter = operation in _INCREMENT_OPERATORS and (is_stored or isinstance(operand_types[0], types.Array))
            if any(map(_is_narrow_integer, operand_types)) and operation not in _DIVISION_OPERATORS and not is_counter:
                return "it uses integers narrower than 64 bits, which wrap around on overflow in NumPy; use int64"
            exponent = getattr(self._types[operands[-1].name], "literal_value", -1)
            if operation in (operator.pow, operator.ipow) and exponent < 0:
                return "an int to a negative power would be 0; make the base a float"
        is_in_place = expression.op == "inplace_binop" and isinstance(operand_types[0], types.Array)
        if is_in_place and isinstance(operand_types[1], types.Array) and self._can_overlap(*operands):
            return "an in-place operation has overlapping operands, which NumPy would copy first; add .copy()"
        return None

    def _can_overlap(self, lhs: Any, rhs: Any) -> bool:
        lhs_base, is_lhs_sliced = self._find_base_array(lhs)
        rhs_base, is_rhs_sliced = self._find_base_array(rhs)
        if "new" in (lhs_base, rhs_base):
            return False
        return None in (lhs_base, rhs_base) or (lhs_base == rhs_base and (is_lhs_sliced or is_rhs_sliced))

    def _find_base_array(self, variable: Any) -> tuple[object, bool]:
        """Return the base array of `variable` ("new" if newly allocated, None if unknown), and whether it is a slice.

        Two rows of the same array are either identical or disjoint, so a row does not count as a slice.
        """
        definition = self._get_definition(variable)
        if _is_expression(definition, "binop", "unary", "arrayexpr"):
            return "new", False
        if _is_expression(definition, "getattr") and hasattr(self._get_type(definition.value), "members"):
            return (self._get_type(definition.value), definition.attr), False
        if _is_expression(definition, "getitem", "static_getitem"):
            array, is_sliced = self._find_base_array(definition.value)
            index = definition.index if definition.op == "getitem" else definition.index_var
            return array, is_sliced or index is None or not isinstance(self._get_type(index), types.Integer)
        if _is_expression(definition, "call"):
            function = self._get_type(definition.func)
            key = getattr(function, "typing_key", None)
            if isinstance(key, np.ufunc) or key in (np.copy, np.zeros, np.ones, np.where) or "copy" in str(key):
                return "new", False
        return ("constant", False) if isinstance(definition, ir.Global | ir.FreeVar) else (None, True)


def _is_expression(expression: Any, *operations: str) -> bool:
    return isinstance(expression, ir.Expr) and expression.op in operations


def _get_element_type(numba_type: Any) -> Any:
    if isinstance(numba_type, types.Array):
        return numba_type.dtype
    return numba_type.type if isinstance(numba_type, types.Optional) else numba_type


def _is_narrow_integer(numba_type: Any) -> bool:
    return isinstance(_get_element_type(numba_type), types.Integer) and _get_element_type(numba_type) != types.int64
