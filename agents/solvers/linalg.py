"""Linear solvers for the Bellman equation of a policy, V = r + γ P V.

Values decay as γ to the power of the distance, so one map can contain values of 1 and of 1e-100. Each method therefore
bounds the componentwise relative error, and not just the error relative to the largest value.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array, csr_array
lazy from scipy.sparse.linalg import bicgstab, splu

from ..utils.types import Floats
from .iterative import is_rapidly_mixing, sum_neumann_series

MAX_DENSE_STATES = 300  # Up to this size, a dense solve takes less time than importing SciPy.
DEFAULT_RTOL = 1e-9
MACHINE_EPSILON = float(np.finfo(float).eps)
MAX_TRANSITIONS = 8_000_000  # For sparse elimination, whose memory grows faster than the number of nonzero entries.
MAX_REDUCTION_COST = 200_000_000  # Nonzero matrix entries, summed over all rounds of state reduction.


class IllConditionedError(ValueError):
    """Raised if the mean episode length is too large for every available method."""

    def __init__(self) -> None:
        super().__init__(
            "The Bellman system is ill-conditioned: the policy's episodes are too long on average to compute its "
            "values. Use a smaller gamma."
        )


@dataclass
class BellmanSystem:
    """The Bellman equations of a policy. Discounting is treated as termination with probability 1 − γ.

    `transitions` is γ P without its diagonal, dense or sparse. The self-loop probability is the remainder after
    `transitions` and `termination_probability`. Leaving it implicit avoids catastrophic cancellation in 1 − γ P(s, s).
    """

    transitions: Any
    termination_probability: Floats
    rewards: Floats

    @cached_property
    def exit_probability(self) -> Floats:
        """1 minus the self-loop probability."""
        return self.termination_probability + np.ravel(self.transitions.sum(axis=1))

    @cached_property
    def matrix(self) -> Any:
        """I − γ P"""
        if isinstance(self.transitions, np.ndarray):
            return np.diag(self.exit_probability) - self.transitions
        return build_diagonal(self.exit_probability) - self.transitions

    def compute_residual(self, V: Floats) -> Floats:
        """Return r + γ P V − V. Summing differences of values preserves precision where values are nearly equal."""
        entries = coo_array(self.transitions)
        expected_change = np.bincount(entries.row, entries.data * (V[entries.col] - V[entries.row]), len(V))
        return self.rewards - self.termination_probability * V + expected_change


def remove_diagonal(matrix: Any) -> Any:
    """Return a copy of `matrix` whose diagonal is 0."""
    diagonal = matrix.diagonal()
    return matrix - (np.diag(diagonal) if isinstance(matrix, np.ndarray) else build_diagonal(diagonal))


def build_diagonal(values: Floats) -> csr_array:
    indices = np.arange(len(values) + 1, dtype=np.int32)
    return csr_array((values, indices[:-1], indices), shape=(len(values), len(values)))


def check_no_overflow(V: Floats) -> Floats:
    if not np.isfinite(V).all():
        raise ValueError("The values overflow float64. Use smaller rewards, or a smaller gamma.")
    return V


def solve_bellman_system(system: BellmanSystem, rtol: float = DEFAULT_RTOL, try_bicgstab: bool = False) -> Floats:
    """Return V, from the first applicable method that can guarantee `rtol`."""
    if not system.rewards.any():
        return np.zeros(len(system.rewards))
    with np.errstate(all="ignore"):
        V = _solve_by_bicgstab(system, rtol) if try_bicgstab else None
        if V is None and len(system.rewards) > MAX_DENSE_STATES and is_rapidly_mixing(system.transitions):
            jump_matrix = build_diagonal(1 / system.exit_probability) @ system.transitions
            # Two more digits cost only a few more terms.
            V = sum_neumann_series(jump_matrix, system.rewards / system.exit_probability, rtol / 100)
        if V is None:
            V = _solve_by_elimination(system, rtol)
        if V is None:
            V = _solve_by_state_reduction(system)
        return check_no_overflow(V + 0.0)  # Adding 0 converts −0 to 0.


def _solve_by_bicgstab(system: BellmanSystem, rtol: float) -> Floats | None:
    """Return V or None. The error is the value function of the residuals, so they must be within `rtol` of each r."""
    scale = np.abs(system.rewards).max()
    rewards = system.rewards / scale
    has_successor = np.diff(system.transitions.indptr) > 0
    max_residual = rtol * np.abs(rewards[has_successor]).min(initial=1.0)
    if max_residual < 100 * MACHINE_EPSILON:
        return None
    V = np.zeros(len(rewards))
    # SciPy stops on the 2-norm of the residual, which is usually far above its largest entry.
    # BiCGSTAB can also break down, and then usually recovers when restarted from the last iterate.
    for atol_factor in (20, 1, 1):
        V, exit_code = bicgstab(
            system.matrix, rewards, x0=V, rtol=0, atol=atol_factor * max_residual, maxiter=2 * math.isqrt(len(V))
        )
        V = np.where(has_successor, V, rewards / system.exit_probability)
        if np.abs(rewards - system.matrix @ V).max() <= max_residual:
            return np.asarray(V * scale)
        if exit_code > 0:  # maxiter was reached
            break
    return None


def _solve_by_elimination(system: BellmanSystem, rtol: float) -> Floats | None:
    """Return V or None. Rounding error grows with the episode length, and iterative refinement removes it."""
    with suppress(np.linalg.LinAlgError, RuntimeError):  # The matrix is numerically singular.
        apply_inverse = factorize_matrix(system.matrix)
        V, transitions_per_episode = apply_inverse(np.column_stack([system.rewards, system.exit_probability])).T
        error = error_factor = MACHINE_EPSILON * transitions_per_episode.max()
        if transitions_per_episode.min() > 0 and error_factor < 0.01:
            while error > rtol:
                V = V + apply_inverse(system.compute_residual(V))
                error *= 10 * error_factor
            return np.asarray(V)
    return None


def factorize_matrix(matrix: Any) -> Callable[[Floats], Floats]:
    """Return a function that applies the inverse of a diagonally dominant `matrix`.

    Such a matrix needs no pivoting, which would mix large values into small ones.
    """
    if not isinstance(matrix, np.ndarray) and matrix.nnz > matrix.shape[0] ** 2 / 8:
        matrix = matrix.toarray()
    if isinstance(matrix, np.ndarray):
        inverse = np.linalg.inv(matrix.T).T  # LAPACK's partial pivoting swaps no rows of the transpose.
        return lambda rhs: inverse @ rhs
    if (transition_count := matrix.nnz - matrix.shape[0]) > MAX_TRANSITIONS:
        raise ValueError(
            f"policy has transitions between {transition_count:,} pairs of states, which exceeds the exact solvers' "
            f"limit of {MAX_TRANSITIONS:,}. Use a smaller map."
        )
    # Use a fill-reducing ordering, and no relaxed supernodes, whose zero padding is slower on grids.
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, panel_size=1, options=options).solve


def _solve_by_state_reduction(system: BellmanSystem) -> Floats:
    """Return V, by eliminating states and linking their predecessors to their successors.

    This is the algorithm of Grassmann, Taksar and Heyman. It is slow, but it never subtracts probabilities, so it stays
    accurate for any episode length.
    """
    system = BellmanSystem(csr_array(system.transitions), system.termination_probability, system.rewards)
    rounds = []
    cost = 0
    while len(system.rewards):
        cost += system.transitions.nnz
        if cost > MAX_REDUCTION_COST or not system.exit_probability.all():
            raise IllConditionedError
        eliminated = _find_independent_set(system.transitions)
        remaining = ~eliminated
        exit_probability = system.exit_probability[eliminated]
        outgoing = build_diagonal(1 / exit_probability) @ system.transitions[eliminated][:, remaining]
        termination_probability = system.termination_probability[eliminated] / exit_probability
        rewards = system.rewards[eliminated] / exit_probability
        rounds.append((eliminated, outgoing, rewards))
        incoming = system.transitions[remaining][:, eliminated]
        system = BellmanSystem(
            remove_diagonal(system.transitions[remaining][:, remaining] + incoming @ outgoing),
            system.termination_probability[remaining] + incoming @ termination_probability,
            system.rewards[remaining] + incoming @ rewards,
        )
    V = np.zeros(0)
    for eliminated, outgoing, rewards in reversed(rounds):
        remaining_V = V
        V = np.empty(len(eliminated))
        V[~eliminated] = remaining_V
        V[eliminated] = rewards + outgoing @ remaining_V
    return V


def _find_independent_set(transitions: csr_array) -> Any:
    """Return a mask of pairwise non-adjacent states: those with a lower degree than all their neighbors."""
    adjacency = (transitions + transitions.T).tocsr()
    n_states = len(adjacency.indptr) - 1
    # The degree, plus a random fraction that breaks ties.
    rank = np.diff(adjacency.indptr) + np.random.default_rng(0).permutation(n_states) / n_states
    state, neighbor = adjacency.nonzero()
    return np.bincount(state[rank[neighbor] < rank[state]], minlength=n_states) == 0
