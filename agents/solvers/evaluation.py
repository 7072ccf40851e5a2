"""Exact policy evaluation."""

from typing import Any

import numpy as np

from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import can_reach, find_reachable_states, find_recurrent_states, has_any_action, sort_breadth_first
from ..mdp.model import Model, build_sparse_rows
from ..mdp.policies import PolicyLike, as_policy
from ..utils.progress import Progress
from ..utils.types import Bools, Floats
from ..utils.validation import check_integer, check_unit_interval
from . import linalg
from .horizon import evaluate_finite_horizon, evaluate_nonstationary_policy, get_nonstationary_policy
from .linalg import BellmanSystem, IllConditionedError, remove_diagonal, solve_bellman_system

MAX_OUTCOMES = 16_000_000  # states × actions × outcomes

MAX_BATCH_OUTCOMES = 500_000  # `evaluate_policies` splits a batch with more outcomes than this.


def exact_values(env: EnvLike, *, gamma: float, policy: PolicyLike = None, horizon: int | None = None) -> Floats:
    """Return v_π for every state, by solving the Bellman equation as a linear system. The step limit is ignored.

    Each value has a relative error of at most 10⁻⁹. Where positive and negative rewards cancel, the error is relative
    to their magnitudes. Values decay as γ to the power of the distance, so one map can contain both 1 and 10⁻¹⁰⁰. On
    rapidly mixing problems Gaussian elimination would take cubic time, so the solver iterates until its error bounds
    guarantee the same accuracy.

    If the mean episode length exceeds about 10¹³ steps, a slower method is used, which rejects large open maps.
    Gymnasium's CliffWalking and Taxi do not make their terminal states absorbing: such a state gets the value of acting
    from it, and is excluded from all error metrics.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        policy: The policy to evaluate, in any form that `policy_table` accepts, or a result of `backward_induction`.
            None is the uniform random policy.
        horizon: The number of remaining steps. None means an infinite horizon, or for a result of
            `backward_induction` its own horizon.

    Returns:
        An array of shape (n_states,). At γ = 1, an unreachable state may have the value −∞, +∞ or, if it leads to
        cycles with both positive and negative rewards, NaN.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, a reachable state's value is not finite, or the problem exceeds the
            solver's limits.
    """
    gamma = check_unit_interval("gamma", gamma)
    description = describe_env(env)
    if (step_policies := get_nonstationary_policy(policy, horizon)) is not None:
        model = description.model
        return evaluate_nonstationary_policy(model, (as_policy(pi, model.layout) for pi in step_policies[::-1]), gamma)
    pi = description.read_policy(policy)
    if horizon is not None:
        return evaluate_finite_horizon(description.model, pi, gamma, check_integer("horizon", horizon))
    return evaluate_policy(description.model, pi, gamma)


def evaluate_policy(model: Model, pi: Floats, gamma: float) -> Floats:
    """Return v_π. Raise ValueError if it is not finite in a state that `pi` reaches."""
    with Progress():
        V = solve_policy_values(model, pi, gamma)
    if not np.isfinite(V).all():
        require_finite(model, ~np.isfinite(V) & find_reachable_states(model, pi))
    return V


def require_solvable_size(model: Model) -> None:
    if model.next_state.size > MAX_OUTCOMES:
        raise ValueError(
            f"env has {model.n_states:,} states × {model.n_actions} actions × {model.n_outcomes} outcomes, which "
            f"exceeds the exact solvers' limit of {MAX_OUTCOMES:,}. Use a smaller env."
        )


def require_finite(model: Model, is_non_finite: Bools) -> None:
    if is_non_finite.any():
        raise ValueError(
            f"With gamma=1 the value of policy is not finite: from {model.layout.format_states(is_non_finite)} "
            "episodes may never terminate, and nonzero rewards keep accumulating. Use gamma < 1, a horizon, or a "
            "policy that reaches a terminal state."
        )


def solve_policy_values(model: Model, pi: Floats, gamma: float, always_sparse: bool = False) -> Floats:
    """Return v_π, which at γ = 1 may be non-finite. A state whose row of `pi` is all zero gets the value 0.

    `always_sparse` forces sparse elimination. It can be slower, but its rounding is independent of the number of BLAS
    threads.
    """
    require_solvable_size(model)
    if gamma < 1:
        return _solve_finite_values(model, pi, gamma, always_sparse)
    recurrent_V, is_recurrent = compute_recurrent_values(model, pi)
    return recurrent_V + _solve_finite_values(
        model, pi * (~is_recurrent & (recurrent_V == 0))[:, None], gamma, always_sparse
    )


def compute_recurrent_values(model: Model, pi: Floats) -> tuple[Floats, Bools]:
    """Return the contribution of non-terminating recurrent classes to each value at γ = 1, and a mask of their states.

    Zero rewards contribute 0, negative rewards −∞, and positive rewards +∞. With both signs the sum is undefined: NaN.
    """
    support = pi > 0
    P = model.compute_policy_matrix(pi)
    never_terminates = ~can_reach(has_any_action(support & model.can_terminate) | ~has_any_action(support), P)
    V = np.zeros(model.n_states)
    if not never_terminates.any():
        return V, never_terminates
    is_recurrent = find_recurrent_states(P, candidates=never_terminates)
    reaches_positive, reaches_negative = (
        can_reach(is_recurrent & has_any_action(support & (sign * model.expected_reward > 0)), P) for sign in (1, -1)
    )
    V[reaches_positive] = np.inf
    V[reaches_negative] = -np.inf
    V[reaches_positive & reaches_negative] = np.nan
    return V, is_recurrent


def _solve_finite_values(model: Model, pi: Floats, gamma: float, always_sparse: bool) -> Floats:
    n = model.n_states
    if n <= linalg.MAX_DENSE_STATES and not always_sparse:
        P: Any = np.zeros((n, n))
        np.add.at(P, (np.arange(n)[:, None, None], model.next_state), pi[:, :, None] * model.continuation_probability)
    else:
        P = model.compute_policy_matrix(pi)
    P *= gamma
    system = BellmanSystem(
        transitions=remove_diagonal(P),
        termination_probability=np.where(
            has_any_action(pi > 0), 1 - gamma + gamma * np.einsum("sa,sa->s", pi, model.termination_probability), 1.0
        ),
        rewards=np.einsum("sa,sa->s", pi, model.expected_reward),
    )
    # On a grid, elimination costs about as much as √n BiCGSTAB iterations. A near-uniform policy needs about
    # 12 / √(1 − γ) iterations, and a near-deterministic one needs far more.
    prefers_bicgstab = n > linalg.MAX_DENSE_STATES and n * (1 - gamma) > 12**2 and np.einsum("sa,sa", pi, pi) < 0.6 * n
    return solve_bellman_system(system, try_bicgstab=prefers_bicgstab and not always_sparse)


def evaluate_policies(model: Model, policies: Floats, gamma: float, horizon: int | None = None) -> Floats:
    """Return the expected return of each policy in `policies`, or NaN where its episodes are too long to compute it.

    One copy of the MDP per policy is solved as a single block-diagonal system. That avoids the setup cost of many small
    systems, and each copy needs only the states that its policy can reach.

    At γ = 1, V* must be finite. A cycle with nonzero rewards then has a negative mean reward, and the value −∞.
    """
    if len(policies) == 1 or len(policies) * model.next_state.size <= MAX_BATCH_OUTCOMES:
        try:
            values = _evaluate_policy_batch(model, policies, gamma, horizon)
            return np.where(np.isfinite(values), values, -np.inf)
        except IllConditionedError:
            if len(policies) == 1:
                return np.array([np.nan])
    return np.concatenate([evaluate_policies(model, batch, gamma, horizon) for batch in np.array_split(policies, 2)])


def _evaluate_policy_batch(model: Model, policies: Floats, gamma: float, horizon: int | None = None) -> Floats:
    # State s of the MDP for policy i has the index i × model.n_states + s.
    n_states = len(policies) * model.n_states
    offsets = np.arange(0, n_states, model.n_states, dtype=np.int32)
    next_state = (model.next_state + offsets[:, None, None, None]).reshape(n_states, model.n_actions, -1)
    initial_states = np.flatnonzero(model.start)
    batch_initial_states = offsets[:, None] + initial_states

    P = build_sparse_rows(
        (policies[..., None] * model.continuation_probability).reshape(n_states, -1), next_state, n_states
    )
    reachable = sort_breadth_first(batch_initial_states.ravel(), P)
    compact_index = np.zeros(n_states, np.int32)
    compact_index[reachable] = np.arange(len(reachable))

    s = reachable % model.n_states
    batch_model = Model(
        model.probability[s], compact_index[next_state[reachable]], model.reward[s], model.terminated[s]
    )
    pi = policies.reshape(n_states, -1)[reachable]
    V = (
        evaluate_finite_horizon(batch_model, pi, gamma, horizon)
        if horizon
        else solve_policy_values(batch_model, pi, gamma, always_sparse=True)
    )
    with np.errstate(invalid="ignore"):
        return np.asarray((V[compact_index[batch_initial_states]] * model.start[initial_states]).sum(axis=1))
