"""Iterative solvers that stop on an error bound, for rapidly mixing problems.

On such problems Gaussian elimination causes fill-in, and takes cubic time. But the change per sweep converges rapidly
to the dominant eigenvector, so the remaining sweeps can be summed as a geometric series.
"""

import math

import numpy as np
lazy from scipy.sparse import csr_array

from ..mdp.model import Model
from ..utils.types import Floats

MIXING_SEARCH_DEPTH = 20
MAX_SERIES_TERMS = 20_000
MAX_POLICY_ITERATIONS = 200
INITIAL_SWEEPS_PER_POLICY = 8
MAX_SWEEPS_PER_POLICY = 256
RATIO_ROUNDING_ERROR = 2e-15  # With γ near 1, this limits the achievable accuracy.
MAX_ROUNDING_RTOL = 1e-9  # The tolerance is never relaxed beyond this to allow for rounding error.


def is_rapidly_mixing(transitions: csr_array) -> bool:
    """Return whether a breadth-first search frontier grows far faster than it could on a two-dimensional grid.

    `transitions` has one or more rows per state, and one column per state.
    """
    n_states = transitions.shape[1]
    row_starts = transitions.indptr[:: transitions.shape[0] // n_states]
    is_visited = np.zeros(n_states, bool)
    frontier = np.arange(1, 8, 2) * n_states // 8
    for _ in range(MIXING_SEARCH_DEPTH):
        is_visited[frontier] = True
        successors = np.unique(
            np.concatenate([[], *(transitions.indices[row_starts[s] : row_starts[s + 1]] for s in frontier)])
        )
        frontier = successors.astype(int)[~is_visited[successors.astype(int)]]
        if len(frontier) > 4 * math.isqrt(n_states) + 16 * MIXING_SEARCH_DEPTH:
            return True
    return False


def sum_neumann_series(P: csr_array, rewards: Floats, rtol: float) -> Floats | None:
    """Return V = r + P r + P² r + …, or None if it does not converge. Each sign of reward is summed separately."""
    positive, negative = (_sum_nonnegative_series(P, np.maximum(sign * rewards, 0.0), rtol) for sign in (1, -1))
    return None if positive is None or negative is None else positive - negative


def _sum_nonnegative_series(P: csr_array, term: Floats, rtol: float) -> Floats | None:
    """Sum the Neumann series of a nonnegative `term`, or return None if it does not converge.

    The range of the elementwise ratios of consecutive terms contains all later ratios (Collatz and Wielandt). So in
    each state the remainder lies between two geometric series.
    """
    V = term.copy()
    max_row_sum = (P @ np.ones(len(term))).max()
    for sweep in range(MAX_SERIES_TERMS):
        if not term.any():
            return V
        previous_term = term
        term = P @ term
        V += term
        if sweep % 4 < 3:  # The convergence test costs about as much as a sweep.
            continue
        ratios = term / previous_term  # NaN where both are 0
        min_ratio = np.fmin.reduce(ratios)
        max_ratio = np.fmax.reduce(ratios)
        if max_ratio < 1:
            lower_bound = V + term * (min_ratio / (1 - min_ratio))
            upper_bound = V + term * (max_ratio / (1 - max_ratio))
            rounding_rtol = min(RATIO_ROUNDING_ERROR / (1 - max_ratio), MAX_ROUNDING_RTOL)
            if (upper_bound - lower_bound <= max(rtol, rounding_rtol) * lower_bound).all():
                return np.asarray((lower_bound + upper_bound) / 2)
        # In a periodic chain the ratios never converge. Then stop once the remainder is negligible in every state.
        is_support_stable = not ((term > 0) & (term == V)).any()
        if is_support_stable and (
            term.max() * max_row_sum < rtol * (1 - max_row_sum) * V.min(where=V > 0, initial=np.inf)
        ):
            return V
    return None


def run_modified_policy_iteration(model: Model, gamma: float, tolerance: float) -> Floats | None:
    """Return V* for γ < 1, or None if the error bounds do not guarantee `tolerance` in every state.

    After a greedy sweep, V* − V lies between the minimum and the maximum change, times γ / (1 − γ) (MacQueen).
    """
    r = model.expected_reward
    P = model.lookahead_matrix
    states = np.arange(model.n_states)
    can_terminate = model.can_terminate.any()
    is_nonterminal = ~model.absorbing
    V = np.zeros(model.n_states)
    bound_factor = gamma / (1 - gamma)
    greedy_pairs = states
    sweep_count = INITIAL_SWEEPS_PER_POLICY
    for _ in range(MAX_POLICY_ITERATIONS):
        Q = model.compute_expected_next(gamma * V)
        Q += r
        previous_pairs = greedy_pairs
        greedy_pairs = Q.argmax(axis=1) + states * model.n_actions
        # With termination the bounds tighten slowly, and evaluation sweeps are cheaper than greedy sweeps.
        if can_terminate and (greedy_pairs != previous_pairs).mean() < 0.01:
            sweep_count = min(2 * sweep_count, MAX_SWEEPS_PER_POLICY)
        previous_V = V
        V = Q.ravel()[greedy_pairs]
        change = V - previous_V
        min_change = min(change.min(), 0) if can_terminate else change.min()
        max_change = max(change.max(), 0) if can_terminate else change.max()
        r_greedy = r.ravel()[greedy_pairs]
        P_greedy = P[greedy_pairs] * gamma
        midpoint = V + is_nonterminal * (bound_factor * (min_change + max_change) / 2)
        error_bound = bound_factor * (max_change - min_change) / 2
        if error_bound <= tolerance * (max_abs_value := np.abs(midpoint).max()):
            magnitude = np.abs(r_greedy) + P_greedy @ np.abs(midpoint)  # of the terms that sum to each value
            if error_bound <= tolerance * magnitude.min(where=is_nonterminal, initial=np.inf):
                return np.asarray(midpoint)
        if not max_change - min_change > 1e-15 * max_abs_value:  # The remaining span is rounding error.
            return None
        for _ in range(sweep_count):
            V = P_greedy @ V
            V += r_greedy
    return None
