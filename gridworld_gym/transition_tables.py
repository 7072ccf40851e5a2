"""A finite Markov decision process as tables. The envs, `P` and the `agents` package all read these."""

import gc
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from .worlds.read_only import ReadOnlyDict, ReadOnlyList, make_read_only_view
from .worlds.validation import WorldError

MAX_OUTCOMES = 120_000_000  # states × actions × outcomes, at 13 bytes per outcome.
MAX_OUTCOMES_IN_P = 12_000_000  # About 250 bytes per outcome.

Transitions = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


class TransitionModel(TypedDict):
    """The arrays of `TransitionTables`."""

    probability: NDArray[np.float64]
    next_state: NDArray[np.int32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start_probability: NDArray[np.float64]
    legal: NotRequired[NDArray[np.bool_]]


def check_table_size(n_states: int, n_actions: int, n_outcomes: int, limit: int = MAX_OUTCOMES) -> None:
    if n_states * n_actions * n_outcomes > limit:
        raise WorldError(
            f"{n_states:,} states × {n_actions} actions × {n_outcomes} outcomes exceeds the limit of "
            f"{limit:,} table entries. Reduce the number of states, actions or sources of randomness."
        )


class TransitionTables:
    """The dynamics of a finite MDP, as arrays indexed by state s, action a and outcome k.

    Outcome k has `next_state[s, a, k]`, `reward[s, a, k]` and `terminated[s, a, k]`, and is sampled with
    `probability[s, a, k]`. In a grid world, all state-action pairs share one distribution, `probability[k]`.
    `legal[s, a]` is the action mask, or None if every action is legal.
    """

    def __init__(
        self,
        probability: NDArray[np.float64],
        next_state: NDArray[np.int32],
        reward: NDArray[np.float64],
        terminated: NDArray[np.bool_],
        start_probability: NDArray[np.float64],
        legal: NDArray[np.bool_] | None = None,
    ) -> None:
        self.probability = probability
        self.next_state = next_state
        self.reward = reward
        self.terminated = terminated
        self.start_probability = start_probability
        self.legal = None if legal is None or legal.all() else legal
        self.starts = np.flatnonzero(start_probability)
        # For inverse transform sampling: the sampled index is the number of thresholds <= a uniform sample.
        self.outcome_thresholds = np.cumsum(probability, axis=-1)[..., :-1]
        self.start_thresholds = np.cumsum(start_probability[self.starts])[:-1]

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return self. The tables are immutable, so copies of an env share them, with `outcomes` and `thresholds`."""
        memo.update({id(cache): cache for cache in (self.outcomes, self.thresholds)})
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Exclude the cached properties, which are recomputed on demand.
        return {name: value for name, value in vars(self).items() if not hasattr(TransitionTables, name)}

    @cached_property
    def outcomes(self) -> list[tuple[int, float, bool]] | _LazyOutcomes:
        """The outcomes by flat index, as Python scalars, which are much faster to read than NumPy scalars."""
        lazy_outcomes = _LazyOutcomes(self.next_state, self.reward, self.terminated)
        size = self.next_state.size
        return lazy_outcomes if size > 10_000 else [lazy_outcomes[flat_index] for flat_index in range(size)]

    @cached_property
    def thresholds(self) -> list[list[float]] | _LazyRows:
        """The rows of `outcome_thresholds` as Python lists. Empty if the transitions are deterministic."""
        if self.outcome_thresholds.size == 0:
            return []
        rows = self.outcome_thresholds.reshape(-1, self.outcome_thresholds.shape[-1])
        return _LazyRows(rows) if rows.size > 10_000 else rows.tolist()

    @cached_property
    def P(self) -> Transitions:
        """`P[s][a]` lists (probability, next state, reward, terminated), as in FrozenLake."""
        if self.next_state.size > MAX_OUTCOMES_IN_P:
            raise WorldError(
                f"P is limited to {MAX_OUTCOMES_IN_P:,} outcomes, got {self.next_state.size:,}. "
                "Use transition_model() instead."
            )
        _, n_actions, n_outcomes = shape = self.next_state.shape
        probability = np.broadcast_to(self.probability if n_outcomes > 1 else 1.0, shape)
        columns = (array.ravel().tolist() for array in (probability, self.next_state, self.reward, self.terminated))
        with _disable_gc():
            rows = list(map(ReadOnlyList, _iter_batches(zip(*columns, strict=True), n_outcomes)))
            # Sorting by (next state, reward) makes duplicate outcomes adjacent.
            sorted_outcomes = np.sort(self.next_state + 1j * self.reward, axis=-1)
            for i in np.flatnonzero((sorted_outcomes[..., 1:] == sorted_outcomes[..., :-1]).any(axis=-1)).tolist():
                rows[i] = _merge_duplicate_outcomes(rows[i])
            actions_by_state: Iterable[Any] = map(enumerate, _iter_batches(rows, n_actions))
            if self.legal is not None:
                actions_by_state = map(compress, actions_by_state, self.legal.tolist(), strict=True)
            return ReadOnlyDict(enumerate(map(ReadOnlyDict, actions_by_state)))

    def transition_model(self) -> TransitionModel:
        model = TransitionModel(
            probability=make_read_only_view(self.probability),
            next_state=make_read_only_view(self.next_state),
            reward=make_read_only_view(self.reward),
            terminated=make_read_only_view(self.terminated),
            start_probability=make_read_only_view(self.start_probability),
        )
        return model if self.legal is None else model | {"legal": make_read_only_view(self.legal)}


class _LazyOutcomes:
    """Reads outcomes directly from the arrays, for tables whose outcome list would use too much memory."""

    def __init__(self, *arrays: NDArray[Any]) -> None:
        self._arrays = arrays
        self._next_state, self._reward, self._terminated = (array.ravel().data for array in arrays)

    def __getitem__(self, flat_index: int) -> Any:
        return self._next_state[flat_index], self._reward[flat_index], self._terminated[flat_index]

    def __reduce__(self) -> tuple[type, tuple[NDArray[Any], ...]]:
        return type(self), self._arrays  # A memoryview cannot be pickled.


class _LazyRows(dict[int, list[float]]):
    def __init__(self, rows: NDArray[np.float64]) -> None:
        self._rows = rows
        self[0] = rows[0].tolist()

    def __missing__(self, row: int) -> list[float]:
        return self.setdefault(row, self._rows[row].tolist())


def _iter_batches(items: Iterable[Any], size: int) -> Iterator[tuple[Any, ...]]:
    return zip(*[iter(items)] * size, strict=True)


def _merge_duplicate_outcomes(outcomes: list[Any]) -> ReadOnlyList:
    probabilities = defaultdict(list)
    for outcome in outcomes:
        probabilities[outcome[1:]].append(outcome[0])
    return ReadOnlyList(
        [(math.fsum(p) if len(probabilities) > 1 else 1.0, *outcome) for outcome, p in probabilities.items()]
    )


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable garbage collection. Allocating millions of lists would trigger many collections that free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
