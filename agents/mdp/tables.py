"""The shape, names and action mask of an agent's tables, and the readers of value tables and feature matrices."""

import reprlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array, issparse

from ..utils.types import Bools, Floats

TableLike = ArrayLike | Mapping[Any, Any]

MAX_LISTED_STATES = 12  # In one error message.


@dataclass(frozen=True)
class TableAxis:
    """Maps between the names and the indices along one axis of a table, such as its states or its actions."""

    label: str
    size: int
    names: Sequence[Hashable] | None = None

    def get_index(self, key: Any) -> int:
        """Return the index of the name `key`. If no name is an integer, `key` may also be an index."""
        is_name = not isinstance(key, Integral) or self._has_integers or key in self._indices
        if self.names is not None and (is_name or str(key) in self._indices):  # 1 must not be an index beside "1".
            if key not in self._indices:
                raise ValueError(
                    f"key {reprlib.repr(key)} is not among the {self.label}s "
                    f"{self.format_name(0)} to {self.format_name(self.size - 1)}"
                )
            return self._indices[key]
        if not isinstance(key, int | Integral) or not 0 <= int(key) < self.size:
            raise ValueError(f"key {reprlib.repr(key)} is not among the {self.label}s 0 to {self.size - 1}")
        return int(key)

    def format_name(self, index: Any) -> str:
        """Return the repr of the name at `index`, or of `index` if there are no names."""
        name = int(index) if self.names is None else self.names[index]
        return repr(tuple(name) if isinstance(name, tuple) else name)

    @cached_property
    def _indices(self) -> dict[Hashable, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    @cached_property
    def _has_integers(self) -> bool:
        return any(isinstance(name, int | np.integer) for name in self.names or ())


@dataclass(frozen=True)
class TableLayout:
    """The shape, action mask and names of a table. `map_shape` is set if the states are a grid's cells, row-major."""

    n_states: int
    n_actions: int
    map_shape: tuple[int, int] | None = None
    legal: Bools | None = None  # The action mask, states × actions, or None if every action is legal.
    state_names: Sequence[Hashable] | None = None
    action_names: Sequence[Hashable] | None = None
    is_terminal: Bools | None = None  # The states that the env declares terminal. A policy dict may omit them.
    provides_action_masks: bool = False  # Whether the env has an `action_masks` method that returns rows of `legal`.

    @cached_property
    def state_axis(self) -> TableAxis:
        return TableAxis("state", self.n_states, self.state_names)

    @cached_property
    def action_axis(self) -> TableAxis:
        return TableAxis("action", self.n_actions, self.action_names)

    def get_state_index(self, key: object) -> int:
        """Return the state index for a dict key, which is a name, an index or a (row, col) pair."""
        if isinstance(key, tuple) and len(key) == 2 and self.map_shape:
            height, width = self.map_shape
            return TableAxis("row", height).get_index(key[0]) * width + TableAxis("column", width).get_index(key[1])
        return self.state_axis.get_index(key)

    def drop_names(self) -> Self:
        """Return the layout without names, for reading an agent's dicts, which are always keyed by index."""
        return replace(self, state_names=None, action_names=None)

    def get_action_masks(self) -> Bools:
        return np.broadcast_to(True if self.legal is None else self.legal, (self.n_states, self.n_actions))

    def apply_mask(self, Q: Floats) -> Floats:
        """Return `Q` with −∞ for illegal actions."""
        return Q if self.legal is None else np.where(self.legal, Q, -np.inf)

    def format_states(self, states: Bools) -> str:
        """Format the states in the boolean mask `states` for an error message."""
        indices = np.flatnonzero(states)
        names = [
            str(divmod(state, self.map_shape[1])) if self.map_shape else self.state_axis.format_name(state)
            for state in indices[:MAX_LISTED_STATES].tolist()
        ]
        noun = "cell" if self.map_shape else "state"
        if len(indices) > 1:
            noun += "s"
        suffix = f" and {len(indices) - MAX_LISTED_STATES:,} more" if len(indices) > MAX_LISTED_STATES else ""
        return f"{noun} {', '.join(names)}{suffix}"


def as_table(name: str, table: TableLike, layout: TableLayout, missing: float = 0.0) -> Floats:
    """Convert the table called `name`, "V" or "Q", to an array with one row per state.

    `table` is flat, grid-shaped, or a dict keyed by state or by (row, col). For Q, a dict is nested by action, or is
    keyed by (state, action). An absent entry is `missing`, or a `defaultdict`'s default. Q is −∞ for illegal actions.
    """
    row_shape = (layout.n_actions,) if name == "Q" else ()
    shape = (layout.n_states, *row_shape)
    if isinstance(table, Mapping):
        try:
            table = _read_table_dict(table, layout, shape, missing)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Cannot read {name}: {error}.") from None
    values = np.asarray(table, float)
    if values.shape != shape and not (layout.map_shape and values.shape == (*layout.map_shape, *row_shape)):
        raise ValueError(f"{name} must have shape {shape} for this env, got shape {values.shape}.")
    return layout.apply_mask(values.reshape(shape)) if name == "Q" else values.reshape(shape)


def _read_table_dict(table: Mapping[Any, Any], layout: TableLayout, shape: tuple[int, ...], missing: float) -> Floats:
    values = np.zeros(shape)
    default = _get_default(table, missing)
    values[...] = as_action_row(default, layout, missing) if len(shape) == 2 else default
    for key, value in table.items():
        if len(shape) == 1:
            values[layout.get_state_index(key)] = value
        elif isinstance(value, Mapping) or np.ndim(value):
            values[layout.get_state_index(key)] = as_action_row(value, layout, missing)
        elif isinstance(key, tuple) and len(key) == 2:
            values[layout.get_state_index(key[0]), layout.action_axis.get_index(key[1])] = value
        else:
            raise ValueError(f"the key of a scalar entry must be a (state, action) pair, got {reprlib.repr(key)}")
    return values


def as_action_row(row: Any, layout: TableLayout, missing: float = 0.0) -> Floats:
    """Convert a dict keyed by action, or a sequence, to an array with one entry per action."""
    if not isinstance(row, Mapping):
        return np.asarray(row, float)
    values = np.full(layout.n_actions, _get_default(row, missing), float)
    for action, value in row.items():
        values[layout.action_axis.get_index(action)] = value
    return values


def _get_default(table: Mapping[Any, Any], missing: float) -> Any:
    return table.default_factory() if isinstance(table, defaultdict) and table.default_factory else missing


def as_features(features: Any, n_states: int) -> csr_array:
    """Validate `features`, an array or a SciPy sparse matrix, and return a copy in CSR format."""
    try:
        array: Any = features if issparse(features) else np.asarray(features, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"features must be a matrix of numbers: {error}.") from None
    if array.ndim != 2 or array.shape[0] != n_states or array.shape[1] == 0:
        raise ValueError(
            f"features must be a matrix with a row for each of the {n_states:,} states and at least one column, "
            f"got shape {array.shape}."
        )
    matrix: Any = csr_array(array, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        state = matrix.indptr.searchsorted(np.isfinite(matrix.data).argmin(), "right") - 1
        raise ValueError(f"features must be finite, got NaN or infinity in the row of state {state}.")
    return matrix  # type: ignore[no-any-return]


def as_weights(name: str, weights: Any, n_features: int) -> Floats:
    """Validate `weights`, a scalar or one value per feature, and return a new weight vector."""
    w = np.asarray(weights)
    if w.dtype.kind not in "iuf" or w.shape not in ((), (n_features,)) or not np.isfinite(w).all():
        raise ValueError(
            f"{name} must be {n_features} finite numbers, one for each feature, got {reprlib.repr(weights)}."
        )
    return np.full(n_features, w, float)
