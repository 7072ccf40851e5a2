"""Action sampling. ``int(rng.random() * n)`` is used throughout, since it is much faster than ``rng.integers``."""

import numpy as np

from ..utils.types import Bools, Floats
from .compilable import compilable


@compilable
class ActionSampler:
    """Samples actions from a policy in constant time, by Walker's alias method.

    Each state has one equiprobable column per action. A column yields its own action
    with probability `acceptance`, and otherwise its `alias`.
    """

    def __init__(self, pi: Floats) -> None:
        self.n_actions = pi.shape[1]
        self.is_uniform = bool((pi == pi[0, 0]).all())
        mass = pi[: 0 if self.is_uniform else None] * self.n_actions
        self.acceptance = np.ones(mass.shape)
        self.alias = np.zeros(mass.shape, np.int64)
        states = np.arange(len(mass))
        for _ in range(0 if self.is_uniform else self.n_actions - 1):
            # Fill the column with the least mass from the action with the most. NaN marks completed columns.
            small = np.nanargmin(mass, axis=1)
            self.acceptance[states, small] = mass[states, small]
            mass[states, small] = np.nan
            large = np.nanargmax(mass, axis=1)
            self.alias[states, small] = large
            mass[states, large] -= 1 - self.acceptance[states, small]

    def sample(self, state: int, rng: np.random.Generator) -> int:
        position = rng.random() * self.n_actions
        column = int(position)
        if self.is_uniform or position - column < self.acceptance[state, column]:
            return column
        return int(self.alias[state, column])


def sample_greedy_action(values: Floats, rng: np.random.Generator) -> int:
    """Return the argmax of `values`, with ties broken uniformly at random."""
    best_action = 0
    max_value = values[0]
    tie_count = 1
    for action in range(1, len(values)):
        value = values[action]
        if value > max_value:
            best_action = action
            max_value = value
            tie_count = 1
        elif value == max_value:
            tie_count += 1
    if tie_count > 1:
        skip_count = int(rng.random() * tie_count)
        for action in range(len(values)):
            if values[action] == max_value:
                best_action = action if skip_count == 0 else best_action
                skip_count -= 1
    return best_action


@compilable
class ActionSets:
    """The legal actions A(s) of each state. If `action_mask` is None, all actions are legal."""

    def __init__(self, n_actions: int, action_mask: Bools | None) -> None:
        self.n_actions = n_actions
        self.is_unmasked = action_mask is None
        mask = np.empty((0, 0), bool) if action_mask is None else action_mask
        self.legal_counts = mask.sum(axis=1, dtype=np.int64)
        self.legal_actions = np.ascontiguousarray((~mask).argsort(axis=1, kind="stable"))  # Legal actions first.
        self.legal_counts.flags.writeable = self.legal_actions.flags.writeable = False

    def count(self, state: int) -> int:
        return self.n_actions if self.is_unmasked else int(self.legal_counts[state])

    def sample(self, state: int, rng: np.random.Generator) -> int:
        if self.is_unmasked:
            return int(rng.random() * self.n_actions)
        return int(self.legal_actions[state, int(rng.random() * self.legal_counts[state])])
