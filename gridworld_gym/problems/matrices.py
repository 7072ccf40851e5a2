"""Reads an MDP from transition and reward matrices, as used by pymdptoolbox and QuantEcon."""

import reprlib
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array

from ..worlds.validation import WorldError
from .outcomes import SparseOutcomes


def is_single_matrix(T: Any) -> bool:
    """Return whether `T` is the transition matrix P[s, s′] of a Markov reward process."""
    try:
        if is_sparse(T) or isinstance(T, np.matrix):
            return bool(T.ndim == 2)
        return not isinstance(T, Mapping) and isinstance(T[0][0], Real)
    except LookupError, TypeError, NotImplementedError:  # T[0] may be sparse, and some formats do not support indexing.
        return False


def read_matrices(T: Any, R: Any, terminal_states: Collection[Any]) -> tuple[SparseOutcomes, set[int]]:
    """Return the outcomes, and the members of `terminal_states` that terminate on exit instead of on entry.

    Those are the states with a non-zero R[s], which is the reward for leaving s, as in Russell and Norvig.
    """
    has_actions = not is_single_matrix(T)
    try:
        if has_actions and is_sparse(T):
            T = [T[action] for action in range(T.shape[0])]
        matrices = [
            coo_array(matrix if is_sparse(matrix) else np.atleast_2d(np.asarray(matrix, float)))
            for matrix in (T if has_actions else [T])
        ]
        n_states = matrices[0].shape[0]
        n_actions = len(matrices)
        R = np.zeros(n_states) if R is None else R.toarray() if is_sparse(R) else R
        # pymdptoolbox stores its matrices in object arrays.
        R = list(R) if isinstance(R, np.ndarray) and R.dtype == object else R
        has_sparse_rewards = isinstance(R, list | tuple) and is_sparse(R[0])
        R = [matrix.tocsr() for matrix in R] if has_sparse_rewards else np.asarray(R, float)
    except (LookupError, TypeError, ValueError) as error:
        raise WorldError(f"transitions and rewards must be arrays of numbers: {error}.") from None
    if not has_actions and matrices[0].shape != (n_states, n_states):
        raise WorldError(f"transitions must be a square matrix P[s, s′], got shape {matrices[0].shape}.")
    if not n_states or any(matrix.shape != (n_states, n_states) for matrix in matrices):
        raise WorldError(
            f"transitions must be T[a, s, s′], with one square matrix per action, got {n_actions} matrices with "
            f"shapes {reprlib.repr([matrix.shape for matrix in matrices])}. "
            "For T[s, a, s′], pass T.transpose(1, 0, 2). For T[s, s′, a], pass T.transpose(2, 0, 1). "
            "For T[s′, s, a], pass T.transpose(2, 1, 0)."
        )
    shape = (len(R), *R[0].shape) if has_sparse_rewards else R.shape
    state_action_shape = (n_states, n_actions)
    transition_shape = (n_actions, n_states, n_states)
    exit_states: set[int] = set()
    if shape == (n_states,):
        exit_states = {state for state in range(n_states) if state in terminal_states and R[state] != 0}
        matrices = [_replace_rows_with_self_loops(matrix, sorted(exit_states)) for matrix in matrices]
        R = np.broadcast_to(R[:, None], state_action_shape)
        shape = state_action_shape
    if shape not in (state_action_shape, transition_shape):
        raise WorldError(
            f"rewards must be R[s] with shape ({n_states},), R[s, a] with shape {state_action_shape} "
            f"or R[a, s, s′] with shape {transition_shape}, got shape {shape}."
        )
    rewards = [
        R[T_a.row, a] if shape == state_action_shape else np.ravel(R[a][T_a.row, T_a.col])
        for a, T_a in enumerate(matrices)
    ]
    outcomes = SparseOutcomes(
        state_names=tuple(range(n_states)),
        action_names=tuple(range(n_actions)),
        legal=-np.inf != R if shape == state_action_shape else np.ones(state_action_shape, bool),
        pair_index=np.concatenate([T_a.row.astype(np.int64) * n_actions + a for a, T_a in enumerate(matrices)]),
        probability=np.concatenate([T_a.data for T_a in matrices], dtype=float),
        next_state=np.concatenate([T_a.col for T_a in matrices], dtype=np.int32),
        reward=np.concatenate(rewards, dtype=float),
        terminated=np.isin(np.concatenate([T_a.row for T_a in matrices]), list(exit_states)),
    )
    return outcomes, exit_states


def _replace_rows_with_self_loops(matrix: coo_array, states: list[int]) -> coo_array:
    if not states:
        return matrix
    is_kept = ~np.isin(matrix.row, states)
    coordinates = (np.append(matrix.row[is_kept], states), np.append(matrix.col[is_kept], states))
    return coo_array((np.append(matrix.data[is_kept], np.ones(len(states))), coordinates), shape=matrix.shape)


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocoo")
