"""The sparse MDP representation that every input format is read into, and its conversion to transition tables."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..transition_tables import TransitionTables, check_table_size
from ..worlds.validation import WorldError

MAX_OUTCOMES = 16_000_000  # Lower than a grid world's limit, because each outcome also stores its probability.
SUM_TOLERANCE = 1e-6

Array = NDArray[Any]


@dataclass
class SparseOutcomes:
    """An MDP in coordinate format. The last five arrays have one element per outcome, and use indices, not names."""

    state_names: tuple[Hashable, ...]
    action_names: tuple[Hashable, ...]
    legal: NDArray[np.bool_]  # Shape (n_states, n_actions).
    pair_index: Array  # state * n_actions + action
    probability: Array
    next_state: Array
    reward: Array
    terminated: Array

    def build_tables(self, is_terminal: NDArray[np.bool_], start_probability: NDArray[np.float64]) -> TransitionTables:
        """Validate the outcomes and convert them to dense tables.

        As in FrozenLake, every action in a terminal state is legal, and is a terminating self-loop.
        """
        n_states, n_actions = self.legal.shape
        is_used = self.legal & ~is_terminal[:, None]
        terminal_pairs = np.flatnonzero(is_terminal.repeat(n_actions))
        used_outcomes = np.flatnonzero(is_used.ravel()[self.pair_index] & (self.probability != 0))
        columns = (self.pair_index, self.probability, self.next_state, self.reward, self.terminated)
        self_loop_columns = np.broadcast_arrays(terminal_pairs, 1.0, terminal_pairs // n_actions, 0.0, True)
        pair_index, probability, next_state, reward, terminated = (
            np.concatenate([column[used_outcomes], self_loop_column], dtype=column.dtype, casting="unsafe")
            for column, self_loop_column in zip(columns, self_loop_columns, strict=True)
        )
        totals = np.bincount(pair_index, probability, self.legal.size)
        self._reject_pairs(pair_index[~(probability > 0)], "a probability is negative or NaN")
        if len(invalid_pairs := np.flatnonzero(is_used.ravel() & ~(abs(totals - 1) < SUM_TOLERANCE))):
            self._reject_pairs(invalid_pairs, f"the probabilities must sum to 1, got {totals[invalid_pairs[0]]:.8g}")
        self._reject_pairs(pair_index[~np.isfinite(reward)], "a reward is not finite")

        # An illegal action copies the outcomes of a legal one, so that solvers need no special case.
        legal = self.legal | is_terminal[:, None]
        source_action = np.where(legal, np.arange(n_actions), legal.argmax(axis=1)[:, None])
        row = (source_action + n_actions * np.arange(n_states)[:, None])[..., None]
        # Rows are padded to equal length by repeating their last outcome with probability 0.
        counts = np.bincount(pair_index, minlength=legal.size)
        check_table_size(n_states, n_actions, int(counts.max()), MAX_OUTCOMES)
        k = np.arange(counts.max())
        indices = pair_index.argsort(kind="stable")[(counts.cumsum() - counts)[row] + np.minimum(k, counts[row] - 1)]
        next_states = next_state[indices]
        return TransitionTables(
            probability[indices] / totals[row] * (k < counts[row]),
            _broadcast_if_repeated(next_states),
            _broadcast_if_repeated(reward[indices]),
            _broadcast_if_repeated(terminated[indices] | is_terminal[next_states]),
            start_probability,
            legal,
        )

    def _reject_pairs(self, pair_indices: Array, message: str) -> None:
        """Raise WorldError for the first state-action pair in `pair_indices`, if there is one."""
        if len(pair_indices):
            state, action = divmod(int(pair_indices.min()), len(self.action_names))
            raise WorldError(f"state {self.state_names[state]!r}, action {self.action_names[action]!r}: {message}.")


def _broadcast_if_repeated(table: Array) -> Array:
    """Return a broadcast view if all rows are equal or each row is constant. Solvers exploit its zero strides."""
    for base_slice in (table[:1, :1], table[:, :, :1]):
        if table[-1, -1, -1] == base_slice[-1, -1, -1] and (table == base_slice).all():
            return np.broadcast_to(base_slice.copy(), table.shape)
    return table
