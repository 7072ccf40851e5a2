"""The measurements that an experiment records during a run: returns, table snapshots and regret."""

import math
from copy import copy
from typing import Self

import numpy as np

from ..utils.types import Floats, Ints
from .base import NON_FINITE_MESSAGE
from .compilable import compilable

UNLIMITED = 2**62


@compilable
class RegretAccumulator:
    """Sums regret: ``gaps[rows[k], state, action]`` for an action with k steps remaining. See `solvers/action_gaps.py`.

    The last element of `rows` also applies to all larger k. An empty `gaps` disables the accumulator.
    """

    def __init__(self, gaps: Floats, rows: Ints, gamma: float, horizon: int) -> None:
        self.gaps = gaps.view()
        self.rows = rows.view()
        self.gamma = gamma
        self.horizon = horizon
        self.gaps.flags.writeable = self.rows.flags.writeable = False
        self.is_enabled = len(gaps) > 0
        self.max_remaining = len(rows) - 1
        self.last_row = int(rows[-1]) if self.is_enabled else 0
        self.total = 0.0
        self.discount = 1.0

    def add(self, t: int, state: int, action: int) -> None:
        """Add the regret of step t of an episode: total ← total + γᵗ (V*(Sₜ) − Q*(Sₜ, Aₜ))."""
        self.discount = self.discount * self.gamma if t > 0 else 1.0
        remaining = self.horizon - t
        if remaining > 0:
            row = self.last_row if remaining >= self.max_remaining else self.rows[remaining]
            self.total += self.discount * float(self.gaps[row, state, action])

    def __deepcopy__(self, memo: object) -> Self:
        return copy(self)  # The tables are read-only, so copies can share them.


def make_disabled_accumulator() -> RegretAccumulator:
    return RegretAccumulator(np.empty((0, 0, 0)), np.empty(0, np.int64), 1.0, 0)


@compilable
class Checkpoints:
    """Records run statistics and a snapshot of a flat table, at each episode or step count in `schedule`.

    The arrays have one entry per checkpoint. The sums cover the episodes that ended since the previous checkpoint.
    """

    def __init__(
        self, schedule: Ints, counts_steps: bool, table: Floats, regret: RegretAccumulator | None = None
    ) -> None:
        self.schedule = schedule
        self.counts_steps = counts_steps
        self.table = table
        self.regret = regret or make_disabled_accumulator()
        n = len(schedule)
        self.snapshots = np.empty((n, len(table)))
        self.return_sums = np.empty(n)
        self.length_sums = np.empty(n)
        self.episode_counts = np.empty(n)
        self.unfinished_returns = np.empty(n)  # The partial return of the episode in progress.
        self.max_abs_rewards = np.empty(n)  # The maximum since the start of the run.
        self.regret_totals = np.empty(n)
        self.recorded_count = 0
        self.max_abs_reward = 0.0
        self.return_sum = 0.0
        self.length_sum = 0
        self.episode_count = 0

    @property
    def next_step(self) -> int:
        """The step count of the next checkpoint, or `UNLIMITED` if none remains or the schedule counts episodes."""
        if self.counts_steps and self.recorded_count < len(self.schedule):
            return int(self.schedule[self.recorded_count])
        return UNLIMITED

    def update_max_abs_reward(self, reward: float) -> None:
        self.max_abs_reward = abs(reward)
        if not math.isfinite(reward):
            raise FloatingPointError(NON_FINITE_MESSAGE)

    def record_episode(self, episodes: int, episode_return: float, length: int) -> None:
        if self.recorded_count < len(self.schedule):
            self.return_sum += episode_return
            self.length_sum += length
            self.episode_count += 1
            if not self.counts_steps and episodes == self.schedule[self.recorded_count]:
                self.record_checkpoint(0.0)

    def record_checkpoint(self, unfinished_return: float) -> None:
        i = self.recorded_count
        self.return_sums[i] = self.return_sum
        self.length_sums[i] = self.length_sum
        self.episode_counts[i] = self.episode_count
        self.unfinished_returns[i] = unfinished_return
        self.max_abs_rewards[i] = self.max_abs_reward
        self.regret_totals[i] = self.regret.total
        self.snapshot_agent()
        self.return_sum = 0.0
        self.length_sum = 0
        self.episode_count = 0
        self.recorded_count += 1

    def snapshot_agent(self) -> None:
        for i in range(len(self.table)):
            self.snapshots[self.recorded_count, i] = self.table[i]
