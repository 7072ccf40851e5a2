"""Exact statistics of a policy: its on-policy state distribution, and the variance of its targets."""

from dataclasses import replace

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components

from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import can_reach, find_reachable_states, find_recurrent_states, has_any_action
from ..mdp.model import Model
from ..mdp.policies import PolicyLike
from ..utils.types import Floats
from ..utils.validation import check_integer, check_unit_interval
from .evaluation import evaluate_policy, require_solvable_size, solve_policy_values
from .iterative import is_rapidly_mixing, sum_neumann_series
from .linalg import IllConditionedError, build_diagonal, check_no_overflow, factorize_matrix


def state_distribution(env: EnvLike, *, policy: PolicyLike = None) -> Floats:
    """Return the on-policy state distribution μ. Sutton and Barto, section 9.2.

    If the policy may never terminate, μ is the long-run distribution. The step limit is ignored.

    Args:
        env: An env with a transition model and an initial state distribution.
        policy: The policy, in any form that `policy_table` accepts. None is the uniform random policy.

    Returns:
        The fraction of steps spent in each state, as an array of shape (n_states,).

    Raises:
        NoModelError: If `env` has no transition model or no initial state distribution.
        ValueError: If `policy` is invalid, or the problem exceeds the solver's limits.
    """
    description = describe_env(env)
    return compute_state_distribution(description.model, description.read_policy(policy))


def compute_state_distribution(model: Model, pi: Floats) -> Floats:
    require_solvable_size(model)
    reachable = find_reachable_states(model, pi)
    P = model.compute_policy_matrix(pi * reachable[:, None])
    is_recurrent = find_recurrent_states(
        P, candidates=reachable & ~can_reach(has_any_action((pi > 0) & model.can_terminate), P)
    )
    # In a recurrent class, count only the step that enters it.
    visits = _compute_expected_visits(build_diagonal((~is_recurrent).astype(float)) @ P, model.start)
    if is_recurrent.any():
        # The stationary distribution of a recurrent class is proportional to the visits during one excursion from its
        # first state back to that state.
        labels = connected_components(P, connection="strong")[1]
        is_first = is_recurrent & np.isin(np.arange(len(labels)), np.unique(labels, return_index=True)[1])
        excursion_visits = _compute_expected_visits(
            P @ build_diagonal((~is_first).astype(float)), is_first.astype(float)
        )
        entry_probability = np.bincount(labels, visits * is_recurrent)[labels]
        excursion_length = np.bincount(labels, excursion_visits * is_recurrent)[labels]
        visits = np.divide(
            entry_probability * excursion_visits, excursion_length, out=np.zeros(len(labels)), where=is_recurrent
        )
    return np.asarray(visits / visits.sum())


def _compute_expected_visits(P: csr_array, initial_distribution: Floats) -> Floats:
    """Solve η = initial_distribution + Pᵀ η."""
    if is_rapidly_mixing(P):
        with np.errstate(all="ignore"):
            if (visits := sum_neumann_series(P.T.tocsr(), initial_distribution, rtol=1e-11)) is not None:
                return visits
    try:
        apply_inverse = factorize_matrix((build_diagonal(np.ones(len(initial_distribution))) - P).T.tocsr())
        visits = apply_inverse(initial_distribution)
    except np.linalg.LinAlgError, RuntimeError:
        raise IllConditionedError from None
    if not 0 < np.abs(visits).sum() < 1e12:
        raise IllConditionedError
    return np.maximum(visits, 0.0)


def target_variance(env: EnvLike, *, gamma: float, policy: PolicyLike = None, n: int | None = None) -> Floats:
    """Return the variance of the n-step target in each state, at V = v_π.

    The target is V(S) plus the discounted sum of n TD errors δ. At V = v_π those have mean 0 and are uncorrelated,
    so their variances add: σ²ₙ = E[δ²] + γ² P σ²ₙ₋₁.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        policy: The policy, in any form that `policy_table` accepts. None is the uniform random policy.
        n: The number of steps before bootstrapping. 1 is the TD(0) target, and None is the Monte Carlo return.

    Returns:
        An array of shape (n_states,). It is ∞ in an unreachable state whose value is not finite.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, a reachable state's value is not finite, or the problem exceeds the
            solver's limits.
    """
    gamma = check_unit_interval("gamma", gamma)
    n = None if n is None else check_integer("n", n)
    description = describe_env(env)
    model = description.model
    pi = description.read_policy(policy)
    V = evaluate_policy(model, pi, gamma)
    is_non_finite = ~np.isfinite(V)
    V[is_non_finite] = pi[is_non_finite] = 0.0

    delta = model.reward + gamma * np.where(model.terminated, 0.0, V[model.next_state]) - V[:, None, None]
    with np.errstate(over="ignore"):
        squared_error_model = replace(model, reward=check_no_overflow(delta**2))
    if n is None:
        variance = solve_policy_values(squared_error_model, pi, gamma**2)
    else:
        one_step_variance = (pi * squared_error_model.expected_reward).sum(axis=1)
        P = model.compute_policy_matrix(pi)
        variance = np.zeros(model.n_states)
        for _ in range(n):
            previous_variance = variance
            variance = one_step_variance + gamma**2 * (P @ variance)
            if np.array_equal(variance, previous_variance):  # The recursion has reached its fixed point.
                break
    return np.where(is_non_finite, np.inf, variance)
