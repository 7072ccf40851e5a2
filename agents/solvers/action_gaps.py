"""Action gaps V*(s) − Q*(s, a), for each number of remaining steps.

The discounted gaps of an episode sum to V*(S₀) minus its return, up to zero-mean noise. The sum telescopes for any
intermediate values. So if the tables for all steps would exceed `MAX_GAP_ENTRIES`, adjacent steps share one value
function. That leaves the mean of the sum exact, and in a deterministic env it leaves the sum itself unchanged.
"""

import secrets
from functools import cached_property
from typing import Any

import numpy as np

from ..algorithms.checkpoints import UNLIMITED, RegretAccumulator
from ..mdp.model import Model
from ..utils.types import Floats, Ints
from .horizon import iterate_optimal_values
from .optimal import compute_optimal_values

MAX_GAP_ENTRIES = 32_000_000  # steps × states × actions

_worker_cache: dict[int, ActionGaps] = {}


class ActionGaps:
    """The action gap tables of a model, computed on first use. With `horizon=None`, all steps have the same gaps."""

    def __init__(self, model: Model, gamma: float, horizon: int | None) -> None:
        self.model = model
        self._gamma = gamma
        self._horizon = horizon
        self._cache_key = secrets.randbits(64)

    def create_accumulator(self) -> RegretAccumulator:
        return RegretAccumulator(*self._tables, self._gamma, min(self._horizon or UNLIMITED, UNLIMITED))

    @cached_property
    def _tables(self) -> tuple[Floats, Ints]:
        model = self.model
        gamma = self._gamma
        snapshot_indices: Ints
        if self._horizon is None:
            snapshots = [compute_optimal_values(model, gamma)]
            snapshot_indices = np.zeros(2, np.int64)
        else:
            snapshots, snapshot_indices = self._compute_value_snapshots(self._horizon)
        # A step needs the snapshots before and after it. Steps with the same pair of snapshots share a row.
        pairs, rows = np.unique(snapshot_indices[1:] * len(snapshots) + snapshot_indices[:-1], return_inverse=True)
        gaps = np.empty((len(pairs), model.n_states, model.n_actions))
        for row, (current_index, next_index) in enumerate(zip(*np.divmod(pairs, len(snapshots)), strict=True)):
            Q = model.expected_reward + gamma * model.compute_expected_next(snapshots[next_index])
            with np.errstate(invalid="ignore"):  # At γ = 1, an unreachable state may have a non-finite value.
                gaps[row] = (Q.max(axis=1) if self._horizon is None else snapshots[current_index])[:, None] - Q
        return gaps, np.append(0, rows).astype(np.int64)

    def _compute_value_snapshots(self, horizon: int) -> tuple[list[Floats], Ints]:
        """Return snapshots of V*, and the snapshot index for each number of remaining steps. The last is exact."""
        table_size = self.model.n_states * self.model.n_actions
        snapshots = [np.zeros(self.model.n_states)]
        stride = 1
        step_count = 0
        for step_count, V in enumerate(iterate_optimal_values(self.model, self._gamma, horizon), start=1):
            if step_count % stride == 0:
                snapshots.append(V)
                # A snapshot that several steps share needs two rows of gaps.
                if len(snapshots) > max(2, MAX_GAP_ENTRIES // table_size // min(stride, 2)):
                    snapshots = snapshots[::2]
                    stride = 2 * stride
        final_indices = [len(snapshots)] * (2 if step_count < horizon else 1)
        return [*snapshots, V], np.append(np.arange(step_count) // stride, final_indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_action_gaps, (self._cache_key, self.model, self._gamma, self._horizon)


def _restore_action_gaps(cache_key: int, model: Model, gamma: float, horizon: int | None) -> ActionGaps:
    """Return the cached instance. The tables are too large to pickle, so a worker builds them once per experiment."""
    if (gaps := _worker_cache.get(cache_key)) is None:
        _worker_cache.clear()
        gaps = _worker_cache[cache_key] = ActionGaps(model, gamma, horizon)
    return gaps
