"""The data structures of the algorithms: episode buffers, eligibility traces, learned models and a priority queue."""

import math

import numpy as np

from ..utils.types import Floats
from ..utils.validation import check_choice
from .base import NON_FINITE_MESSAGE, compute_step_size
from .compilable import Memory, compilable

type FlatTable = Floats | np.flatiter[Floats]  # V or Q.flat

TRACE_THRESHOLD = 1e-12

StoredTransition = tuple[int, int, float, int, bool]  # state, action, reward, next state, terminated


@compilable
class EpisodeBuffer:
    """Stores a trajectory: `states[t]` is Sₜ, `actions[t]` Aₜ, `rewards[t]` Rₜ₊₁, and `returns[t]` Gₜ once computed."""

    def __init__(self) -> None:
        self.states = Memory(int)
        self.actions = Memory(int)
        self.rewards = Memory(float)
        self.returns = Memory(float)

    def __len__(self) -> int:
        return len(self.states)

    def append(self, state: int, action: int, reward: float) -> None:
        self.states.append(state)
        self.actions.append(action)
        self.rewards.append(reward)
        self.returns.append(0.0)

    def compute_returns(self, gamma: float, last_value: float) -> None:
        """Compute Gₜ = Rₜ₊₁ + γ Gₜ₊₁ backward, bootstrapping from `last_value`, the value of the final state."""
        G = last_value
        for t in range(len(self.rewards) - 1, -1, -1):
            G = self.rewards[t] + gamma * G
            self.returns[t] = G

    def drop_oldest(self) -> None:
        self.states.pop(0)
        self.actions.pop(0)
        self.rewards.pop(0)
        self.returns.pop(0)

    def clear(self) -> None:
        self.states.clear()
        self.actions.clear()
        self.rewards.clear()
        self.returns.clear()


@compilable
class FirstVisitTracker:
    """Detects the first visit to each table entry within an episode."""

    def __init__(self, size: int) -> None:
        self.episode_id = 1
        self.last_visit_episode = np.zeros(size, np.int64)

    def record_visit(self, entry: int) -> bool:
        """Record a visit to `entry`, and return whether it is the first in this episode."""
        is_first = self.last_visit_episode[entry] != self.episode_id
        self.last_visit_episode[entry] = self.episode_id
        return bool(is_first)

    def clear(self) -> None:
        self.episode_id += 1


@compilable
class Traces:
    """The eligibility trace vector z, with one component per table entry. Read one with ``z[entry]``.

    Storage is sparse: traces that decay below 10⁻¹² are dropped, so the cost per step is independent of the table size.

    Args:
        size: the number of table entries.
        kind: "accumulating" or "replacing".

    Raises:
        ValueError: if `kind` is any other value.
    """

    def __init__(self, size: int, kind: str = "accumulating") -> None:
        self.is_replacing = check_choice("traces", kind, "accumulating", "replacing") == "replacing"
        self.entries = Memory(int)
        self.values = Memory(float)
        self.position = np.full(size, -1, np.int64)  # Each entry's index in `entries` and `values`, or −1.

    def __getitem__(self, entry: int) -> float:
        return 0.0 if self.position[entry] < 0 else self.values[self.position[entry]]

    def visit(self, entry: int) -> None:
        """Record a visit: z(entry) ← z(entry) + 1, or z(entry) ← 1 for replacing traces.

        Args:
            entry: the index into the flat table.
        """
        self.increase(entry, 1.0)
        if self.is_replacing:
            self.values[self.position[entry]] = 1.0

    def increase(self, entry: int, amount: float) -> None:
        """Increase one trace: z(entry) ← z(entry) + amount.

        Args:
            entry: the index into the flat table.
            amount: the increment.
        """
        if self.position[entry] < 0:
            self.position[entry] = len(self.entries)
            self.entries.append(entry)
            self.values.append(amount)
        else:
            self.values[self.position[entry]] += amount

    def add_to(self, table: FlatTable, step: float) -> None:
        """Add the scaled traces to a table: table ← table + step × z.

        Args:
            table: the flat table to update in place, such as `V` or ``Q.flat``.
            step: the scale factor, typically α δ.

        Raises:
            FloatingPointError: if `step` is NaN or infinite.
        """
        if not math.isfinite(step):
            raise FloatingPointError(NON_FINITE_MESSAGE)
        entries, values = self.entries, self.values
        for i in range(len(entries)):
            table[entries[i]] += step * values[i]

    def average_into(self, table: FlatTable, delta: float, N: FlatTable, power: float = 1.0) -> None:
        """Update a table with per-entry step sizes: table ← table + δ z / N ** power.

        Args:
            table: the flat table to update in place.
            delta: the TD error δ.
            N: the visit count of each entry.
            power: the exponent of `N`.

        Raises:
            FloatingPointError: if `delta` is NaN or infinite.
        """
        if not math.isfinite(delta):
            raise FloatingPointError(NON_FINITE_MESSAGE)
        entries, values = self.entries, self.values
        for i in range(len(entries)):
            table[entries[i]] += compute_step_size(N[entries[i]], power) * delta * values[i]

    def decay(self, factor: float) -> None:
        """Scale all traces: z ← factor × z.

        Args:
            factor: the decay factor, typically γ λ.
        """
        values = self.values
        for i in range(len(values) - 1, -1, -1):
            values[i] *= factor
            if values[i] < TRACE_THRESHOLD and values[i] > -TRACE_THRESHOLD:
                self._remove_trace(i)

    def clear(self) -> None:
        """Reset all traces: z ← 0."""
        while len(self.entries) > 0:
            self.position[self.entries.pop()] = -1
        self.values.clear()

    def _remove_trace(self, i: int) -> None:
        """Remove the trace at index `i` by overwriting it with the last one."""
        self.position[self.entries[-1]] = i
        self.position[self.entries[i]] = -1
        self.entries[i] = self.entries[-1]
        self.values[i] = self.values[-1]
        self.entries.pop()
        self.values.pop()


@compilable
class LearnedModel:
    """A model for deterministic envs, which stores the most recent outcome of each state-action pair.

    Args:
        n_states: the number of states.
        n_actions: the number of actions.
    """

    def __init__(self, n_states: int, n_actions: int) -> None:
        self.row_of = np.full((n_states, n_actions), -1, np.int64)  # Rows are assigned in order of first visit.
        self.steps = np.zeros((n_states * n_actions, 4), np.int64)  # state, action, next state, terminated
        self.rewards = np.zeros(n_states * n_actions)
        self.n_tried = 0

    def remember(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        """Store a transition, replacing any earlier outcome of the same state-action pair.

        Args:
            state: the state S.
            action: the action A.
            reward: the reward R.
            next_state: the next state S′.
            terminated: whether S′ is terminal.
        """
        if self.row_of[state, action] < 0:
            self.row_of[state, action] = self.n_tried
            self.n_tried += 1
        row = self.row_of[state, action]
        steps = self.steps
        steps[row, 0], steps[row, 1], steps[row, 2], steps[row, 3] = state, action, next_state, terminated
        self.rewards[row] = reward

    def recall(self, row: int) -> StoredTransition:
        """Look up a stored transition.

        Args:
            row: its index, ``row_of[state, action]``.

        Returns:
            The tuple (state, action, reward, next_state, terminated).
        """
        steps = self.steps
        return steps[row, 0], steps[row, 1], self.rewards[row], steps[row, 2], steps[row, 3] == 1

    def sample(self, rng: np.random.Generator) -> StoredTransition:
        """Sample a transition uniformly from the stored state-action pairs.

        Args:
            rng: the random generator.

        Returns:
            The tuple (state, action, reward, next_state, terminated).
        """
        return self.recall(int(rng.random() * self.n_tried))


@compilable
class Predecessors:
    """For each state, a linked list of the `LearnedModel` rows that transition to it.

    A list starts at ``head[state]``, continues through ``next_row[row]``, and ends at −1.
    """

    def __init__(self, n_states: int, n_rows: int) -> None:
        self.head = np.full(n_states, -1, np.int64)
        self.next_row = np.full(n_rows, -1, np.int64)
        self.next_states = np.full(n_rows, -1, np.int64)

    def link(self, row: int, next_state: int) -> None:
        if self.next_states[row] == next_state:
            return
        if self.next_states[row] >= 0:  # The row had a different next state.
            self._unlink(row, self.next_states[row])
        self.next_row[row] = self.head[next_state]
        self.head[next_state] = row
        self.next_states[row] = next_state

    def _unlink(self, row: int, state: int) -> None:
        if self.head[state] == row:
            self.head[state] = self.next_row[row]
            return
        previous = self.head[state]
        while self.next_row[previous] != row:
            previous = self.next_row[previous]
        self.next_row[previous] = self.next_row[row]


@compilable
class PriorityQueue:
    """An indexed max-heap of integers in [0, size). Pushing a queued item again keeps the higher of its priorities.

    The children of heap index i are at 2i + 1 and 2i + 2.
    """

    def __init__(self, size: int) -> None:
        self.heap = np.zeros(size, np.int64)
        self.position = np.full(size, -1, np.int64)  # Each item's index in `heap`, or −1.
        self.priority = np.zeros(size)
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def push(self, item: int, priority: float) -> None:
        i = self.position[item]
        if i < 0:
            i = self.length
            self.length += 1
        elif priority <= self.priority[item]:
            return
        self.priority[item] = priority
        while i > 0 and self.priority[self.heap[(i - 1) // 2]] < priority:
            self._store_item(self.heap[(i - 1) // 2], i)
            i = (i - 1) // 2
        self._store_item(item, i)

    def pop(self) -> int:
        """Remove and return the item with the highest priority."""
        root = self.heap[0]
        last = self.heap[self.length - 1]
        self.length -= 1
        i = 0
        child = 1
        while child < self.length:
            if child + 1 < self.length and self.priority[self.heap[child + 1]] > self.priority[self.heap[child]]:
                child += 1
            if self.priority[self.heap[child]] <= self.priority[last]:
                break
            self._store_item(self.heap[child], i)
            i = child
            child = 2 * child + 1
        self._store_item(last, i)
        self.position[root] = -1
        return int(root)

    def _store_item(self, item: int, i: int) -> None:
        self.heap[i] = item
        self.position[item] = i
