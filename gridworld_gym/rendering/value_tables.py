"""Validates user-supplied tables and reshapes them to the map for drawing.

`agents.mdp.tables` reads the same formats, but the env cannot import it. tests/project/test_contracts.py covers both.
"""

import reprlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..worlds.world import World

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
TableLike = ArrayLike | Mapping[Any, Any]


def read_state_values(world: World, V: TableLike) -> Floats:
    """Return `V` as a height × width array, with 0 in walls and terminal cells."""
    return _read_grid_table(world, V, "V", ())


def read_action_values(world: World, Q: TableLike) -> Floats:
    """Return `Q` as a height × width × actions array, with 0 in walls and terminal cells."""
    return _read_grid_table(world, Q, "Q", (len(world.actions),))


def compute_argmax_mask(Q: Floats) -> Bools:
    """Return a mask of the maxima along the last axis, within a relative tolerance of 1e-9."""
    max_values = Q.max(axis=-1, keepdims=True)
    return np.asarray(max_values - 1e-9 * np.abs(np.nan_to_num(max_values)) <= Q)


def find_most_probable_actions(world: World, policy: TableLike) -> Bools:
    """Return a height × width × actions mask of the most probable actions, in cells where the action has an effect."""
    n_actions = len(world.actions)
    action_has_effect = world.live & ~world.map_cells(lambda cell: cell.overrides_move)
    if not isinstance(policy, Mapping) and np.shape(policy) in [(world.grid.size,), world.shape]:
        actions = _read_grid_table(world, policy, "policy", ())
        if not np.isin(actions, range(n_actions)).all():
            raise ValueError(
                f"A deterministic policy must contain actions from 0 to {n_actions - 1}, "
                f"got {actions[~np.isin(actions, range(n_actions))][0]:g}."
            )
        policy = actions[..., None] == np.arange(n_actions)
    pi = _read_grid_table(world, policy, "policy", (n_actions,))
    if (is_invalid := action_has_effect & (~(abs(pi.sum(axis=-1) - 1) < 1e-6) | (pi < 0).any(axis=-1))).any():
        row, col = np.argwhere(is_invalid)[0]
        raise ValueError(
            f"policy probabilities must be non-negative and sum to 1, got {pi[row, col].tolist()} "
            f"at row {row}, column {col}."
        )
    return np.asarray(compute_argmax_mask(pi) & action_has_effect[..., None])


def _read_grid_table(world: World, table: TableLike, name: str, entry_shape: tuple[int, ...]) -> Floats:
    flat_shape = (world.grid.size, *entry_shape)
    grid_shape = (*world.shape, *entry_shape)
    if isinstance(table, Mapping):
        try:
            table = _convert_mapping(world, table, name, flat_shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Cannot read {name}: {str(error).rstrip('.')}.") from None
    values = np.array(table, float)
    if values.shape not in (flat_shape, grid_shape):
        raise ValueError(f"{name} must have shape {flat_shape} or {grid_shape}, got shape {values.shape}.")
    values = values.reshape(grid_shape)
    values[~world.live] = 0.0
    if np.isnan(values).any():
        row, col, *_ = np.argwhere(np.isnan(values))[0]
        raise ValueError(f"{name} must not contain NaN, got NaN at row {row}, column {col}.")
    return values


def _convert_mapping(world: World, table: Mapping[Any, Any], name: str, shape: tuple[int, ...]) -> Floats:
    """Convert a Saitoh-style dict to an array. Keys are state or (row, col), then action; or (state, action) for Q."""

    def parse_state(key: Any) -> int:
        return world.to_state(*(key if isinstance(key, tuple) and len(key) == 2 else world.to_cell(key)))

    def parse_action(key: Any) -> int:
        if key not in range(shape[-1]):
            raise ValueError(f"{name} actions must be integers from 0 to {shape[-1] - 1}, got {reprlib.repr(key)}.")
        return int(key)

    def parse_entry(entry: Any) -> Any:
        if isinstance(entry, Mapping):
            row = np.full(shape[-1], _get_default(entry, 0.0), float)
            row[list(map(parse_action, entry))] = list(entry.values())
            return row
        is_action_index = name == "policy" and np.size(entry) == 1 and (shape[-1] > 1 or entry != 1)
        return np.arange(shape[-1]) == parse_action(np.ravel(entry)[0].item()) if is_action_index else entry

    values = np.zeros(shape)
    values[...] = parse_entry(_get_default(table, {} if name == "policy" else 0.0))
    for key, entry in table.items():
        if name != "Q" or isinstance(entry, Mapping) or np.ndim(entry):
            values[parse_state(key)] = parse_entry(entry)
        elif isinstance(key, tuple) and len(key) == 2:
            values[parse_state(key[0]), parse_action(key[1])] = entry
        else:
            raise ValueError(f"key {reprlib.repr(key)} is not a (state, action) pair")
    return values


def _get_default(table: Mapping[Any, Any], fallback: object) -> Any:
    return table.default_factory() if isinstance(table, defaultdict) and table.default_factory else fallback


def tabulate_policy(world: World, policy: Any) -> TableLike | None:
    """Convert a model with `predict`, a function, or an object with `pi` or `Q` to a table. Return a table as is."""
    states = np.flatnonzero(world.live).tolist()
    if hasattr(policy, "predict"):
        return {state: policy.predict(state, deterministic=True)[0] for state in states}
    if callable(policy):
        return {state: policy(state) for state in states}
    if not hasattr(policy, "pi") and hasattr(policy, "Q"):
        Q = read_action_values(world, policy.Q)
        is_greedy = Q.max(axis=-1, keepdims=True) == Q
        return np.asarray(is_greedy / is_greedy.sum(axis=-1, keepdims=True))
    table: TableLike | None = getattr(policy, "pi", policy)
    return table
