"""Reads an MDP with arbitrary state and action names from a transition dict or a transition function."""

import json
import reprlib
import sys
from array import array
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..transition_tables import check_table_size
from ..worlds.validation import WorldError
from .outcomes import MAX_OUTCOMES, Array, SparseOutcomes

Outcome = tuple[float, Any, float, bool]  # (probability, next state, reward, terminated)
OutcomesByAction = Mapping[Any, Iterable[Outcome]]

# Limits on the search, because a transition function may define an infinite state space.
MAX_SEARCH_STATES = 500_000
MAX_SEARCH_OUTCOMES = 5_000_000
MAX_STATE_NAME_BYTES = 200_000_000


def read_transition_function(
    get_transitions: Callable[[Any], OutcomesByAction],
    initial_states: Iterable[Hashable],
    terminal_states: Collection[Any],
) -> SparseOutcomes:
    """Enumerate the reachable states by breadth-first search.

    `get_transitions` is never called for a state that only terminating transitions reach.
    """
    reader = _TransitionReader()
    queue = list(initial_states)
    name_bytes = 0
    discovered_states = {*queue, *terminal_states}
    for state in queue:
        reader.register_state(state)
    for state in queue:  # The queue grows during iteration.
        try:
            actions = get_transitions(state)
        except Exception as error:
            error.add_note(f"Raised by the transitions function for state {reprlib.repr(state)}.")
            raise
        for next_state in reader.read_state(state, actions):
            if next_state not in discovered_states:
                discovered_states.add(next_state)
                queue.append(next_state)
                name_bytes += _measure_size(next_state)
        if (
            len(reader.state_indices) > MAX_SEARCH_STATES
            or len(reader.rewards) > MAX_SEARCH_OUTCOMES
            or name_bytes > MAX_STATE_NAME_BYTES
        ):
            raise WorldError(
                f"transitions: the state space may be infinite. A function is limited to {MAX_SEARCH_STATES:,} states, "
                f"{MAX_SEARCH_OUTCOMES:,} outcomes and {MAX_STATE_NAME_BYTES // 10**6} MB of state names, and this one "
                f"exceeded a limit after {len(reader.state_indices):,} states. Bound the state variables."
            )
    return reader.build_outcomes()


def _measure_size(name: object) -> int:
    """Return the bytes of a state name, including the containers nested in it."""
    size = 0
    pending = [name]
    while pending:
        part = pending.pop()
        size += sys.getsizeof(part)
        if isinstance(part, tuple | frozenset):
            pending += [item for item in part if isinstance(item, tuple | frozenset | str | bytes)]
    return size


def read_transition_dict(P: Any, terminal_states: Collection[Any]) -> SparseOutcomes:
    """Read the outcomes of `P`. A list is treated as a dict keyed by its indices."""
    P = _to_mapping(P)
    reader = _TransitionReader()
    if not isinstance(P, Mapping):
        raise WorldError(f"transitions must be a dict, a function or matrices, got {reprlib.repr(P)}.")
    for state in P:
        reader.register_state(state)
    for state, actions in P.items():
        for next_state in reader.read_state(state, {} if state in terminal_states else actions):
            if next_state not in P and next_state not in terminal_states:
                raise _make_unknown_state_error(state, next_state)
    # A terminating transition may lead to an unlisted name, but an unlisted integer is more likely an error.
    for name in list(reader.state_indices)[len(P) :]:
        if isinstance(name, Integral) and name not in terminal_states:
            raise _make_unknown_state_error(None, name)
    return reader.build_outcomes()


def _make_unknown_state_error(state: object, next_state: object) -> WorldError:
    location = "" if state is None else f"state {state!r}: "
    return WorldError(
        f"{location}next state {next_state!r} is not a key of transitions. If it is terminal, map it to {{}}."
    )


def _to_mapping(container: Any) -> Mapping[Any, Any]:
    return dict(enumerate(container)) if isinstance(container, Sequence | np.ndarray) else container


class _TransitionReader:
    """Accumulates outcomes, and indexes states and actions in order of appearance."""

    def __init__(self) -> None:
        self.state_indices: dict[Hashable, int] = {}
        self.action_indices: dict[Hashable, int] = {}
        self.pairs: list[tuple[int, int, int]] = []  # (state index, action index, outcome count)
        self.probabilities = array("d")
        self.rewards = array("d")
        self.next_states = array("q")
        self.terminated = array("b")

    def register_state(self, state: Hashable) -> int:
        return self.state_indices.setdefault(state, len(self.state_indices))

    def read_state(self, state: Hashable, actions: Any) -> list[Hashable]:
        """Record the outcomes of `state`, and return the successors of its non-terminating transitions."""
        successors = []
        current_action = None
        try:
            for action, outcomes in _to_mapping(actions).items():
                current_action = action
                first_outcome_index = len(self.rewards)
                # A generator may be infinite.
                for probability, next_state, reward, terminated in islice(outcomes, MAX_SEARCH_OUTCOMES + 1):
                    if terminated not in (False, True):
                        raise ValueError(f"terminated must be True or False, got {reprlib.repr(terminated)}")
                    if probability != 0:
                        self.probabilities.append(probability)
                        self.next_states.append(self.state_indices.setdefault(next_state, len(self.state_indices)))
                        self.rewards.append(reward)
                        self.terminated.append(bool(terminated))
                        if not terminated:
                            successors.append(next_state)
                action_index = self.action_indices.setdefault(action, len(self.action_indices))
                self.pairs.append((self.state_indices[state], action_index, len(self.rewards) - first_outcome_index))
        except (AttributeError, TypeError, ValueError) as error:
            location = f"state {state!r}" + ("" if current_action is None else f", action {current_action!r}")
            raise WorldError(
                f"{location}: {error}. Unless it is a matrix, transitions must map each state to "
                "{action: [(probability, next state, reward, terminated), ...]}, or to {} if it is terminal."
            ) from None
        return successors

    def build_outcomes(self) -> SparseOutcomes:
        if not self.pairs:
            raise WorldError("transitions must have at least one state with an action.")
        state_names, state_ranks = _sort_names(self.state_indices)
        action_names, action_ranks = _sort_names(self.action_indices)
        states, actions, outcome_counts = np.array(self.pairs).T
        pair_indices = state_ranks[states] * len(action_names) + action_ranks[actions]
        check_table_size(len(state_names), len(action_names), outcome_counts.max(), MAX_OUTCOMES)
        legal = np.zeros((len(state_names), len(action_names)), bool)
        legal.flat[pair_indices] = True
        return SparseOutcomes(
            state_names,
            action_names,
            legal,
            pair_indices.repeat(outcome_counts),
            np.array(self.probabilities),
            state_ranks.astype(np.int32)[self.next_states],
            np.array(self.rewards),
            np.array(self.terminated, bool),
        )


def parse_json_key(name: Any) -> Any:
    """Return the number or boolean that JSON serializes as the key `name`, or else `name` itself."""
    if isinstance(name, str):
        if name.removeprefix("-").isdecimal():
            return int(name)
        with suppress(ValueError):
            if isinstance(value := json.loads(name), float | bool) and json.dumps(value) == name and name != "NaN":
                return value
    return name


def _sort_names(indices: Mapping[Any, int]) -> tuple[tuple[Hashable, ...], Array]:
    """Return the names, with the numeric ones sorted first, and an array that maps each old index to its new index."""
    # "2" sorts as 2, so that the order is unchanged after JSON serializes the keys as strings.
    sort_keys = {name: float(value) for name in indices if isinstance(value := parse_json_key(name), Real)}
    names = (*sorted(sort_keys, key=sort_keys.__getitem__), *(name for name in indices if name not in sort_keys))
    return names, np.argsort([indices[name] for name in names])
