"""Fast solvers for V*, Q* and an optimal policy. `textbook` has the unoptimized versions of the same algorithms.

A policy that is greedy with respect to V* need not achieve it: at γ = 1, moving into a wall can have zero reward, and
never terminates. So ties are broken in favor of the actions that lead most directly to termination.
"""

from dataclasses import replace

import numpy as np

from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import can_reach, find_reachable_states, find_shortest_path_actions, has_any_action
from ..mdp.model import Model
from ..mdp.policies import TIE_RTOL, make_uniform_policy
from ..utils.progress import Progress
from ..utils.types import Bools, Floats, Ints
from ..utils.validation import check_unit_interval
from .evaluation import require_solvable_size, solve_policy_values
from .horizon import get_last_iterate, iterate_optimal_values
from .improvement import IMPROVEMENT_RTOL, NonFiniteValueError, PolicyImprover, QuotientMdp
from .iterative import is_rapidly_mixing, run_modified_policy_iteration
from .linalg import MAX_DENSE_STATES, IllConditionedError, check_no_overflow
from .textbook import Solution, compute_action_values

EXACT_STATE_THRESHOLD = 2_000  # Up to this many states, an exact evaluation has negligible cost.
MAX_INITIAL_SWEEPS = 400  # Switch to policy iteration if value iteration has not converged by then.
SWEEPS_PER_EVALUATION = 60  # More sweeps would rarely save an exact evaluation.
CONVERGENCE_RTOL = 1e-11  # A new policy with a smaller relative change in every value differs only in near ties.

UNDISCOUNTED_THRESHOLD = 1 - 1e-4  # A larger γ is treated as nearly undiscounted.
SUBOPTIMALITY_RTOL = 1e-8  # The maximum loss from tie-breaking, relative to each state's value.


def value_iteration(env: EnvLike, *, gamma: float, tolerance: float = 1e-6) -> Solution:
    """Compute V* and an optimal policy by value iteration.

    The sweeps are in place, and increase V from a lower bound. If the env is small, γ is 1 or convergence is slow,
    `policy_iteration` completes the solution exactly. For the textbook version, see `value_iteration_sweeps`.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        tolerance: The maximum error relative to each state's value, in (0, 1].

    Returns:
        A `Solution` with V*, Q* and an optimal policy.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, V* is not finite in a reachable state, or the problem exceeds the
            solver's limits.
    """
    return _solve_mdp(
        describe_env(env).model,
        check_unit_interval("gamma", gamma),
        check_unit_interval("tolerance", tolerance, allow_zero=False),
    )


def policy_iteration(env: EnvLike, *, gamma: float) -> Solution:
    """Compute V* and an optimal policy exactly, by policy iteration.

    Each policy is evaluated by a linear solve and improved by value iteration sweeps, until it is stable, or no value
    has a relative change above 10⁻¹¹. The policy is invariant to positive scaling of the rewards. For the textbook
    version, with one greedy step per policy, see `policy_iteration_steps`.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].

    Returns:
        A `Solution` with V*, Q* and an optimal policy. At γ = 1, an unreachable state whose rewards accumulate without
        bound has the value −∞ if none of them is positive, and NaN otherwise.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If `gamma` is invalid, V* is not finite in a reachable state, or the problem exceeds the solver's
            limits.
    """
    return _solve_mdp(describe_env(env).model, check_unit_interval("gamma", gamma), tolerance=0.0)


def compute_optimal_values(model: Model, gamma: float, horizon: int | None = None) -> Floats:
    """Return V*, without computing Q* or a policy."""
    if horizon is not None:
        return get_last_iterate(iterate_optimal_values(model, gamma, horizon))
    if (V := _try_modified_policy_iteration(model, gamma, tolerance=CONVERGENCE_RTOL)) is not None:
        return V
    V, non_finite_V, _, _ = _solve_finite_states(model, gamma, tolerance=1e-9)
    return V + non_finite_V


def _solve_mdp(model: Model, gamma: float, tolerance: float) -> Solution:
    with Progress():
        if (V := _try_modified_policy_iteration(model, gamma, tolerance)) is not None:
            Q = compute_action_values(V, model, gamma)
            return Solution.from_model(model, V, Q, extract_discounted_policy(model, gamma, V, Q))
        V, non_finite_V, mdp, policy_pairs = _solve_finite_states(model, gamma, tolerance)
        Q = compute_action_values(V, mdp.model, gamma)
        pi = extract_optimal_policy(mdp, V, Q, policy_pairs)
    if non_finite_V.any():
        V += non_finite_V
        Q = compute_action_values(V, model, gamma)
    return Solution.from_model(model, V, Q, pi)


def _try_modified_policy_iteration(model: Model, gamma: float, tolerance: float) -> Floats | None:
    """Return V* by the fast path for large, discounted, rapidly mixing problems, or None if it does not apply."""
    require_solvable_size(model)
    if gamma > UNDISCOUNTED_THRESHOLD or model.n_states <= MAX_DENSE_STATES or model.layout.map_shape:
        return None
    if not (model.is_dense or is_rapidly_mixing(model.transition_matrix)):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        rtol = max(tolerance * (model.n_states > EXACT_STATE_THRESHOLD), TIE_RTOL)
        return run_modified_policy_iteration(model, gamma, rtol)


def _solve_finite_states(model: Model, gamma: float, tolerance: float) -> tuple[Floats, Floats, QuotientMdp, Ints]:
    """Solve the MDP without its unreachable states of non-finite value. The second array returned has their values."""
    non_finite_V = np.zeros(model.n_states)
    while True:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                mdp = QuotientMdp(model, gamma)
                V, policy_pairs = _solve_quotient_mdp(mdp, tolerance)
            return V[mdp.component], non_finite_V, mdp, policy_pairs[mdp.component]
        except NonFiniteValueError as error:
            reachable = error.states & find_reachable_states(model)
            if reachable.any():
                raise ValueError(
                    f"With gamma=1 the optimal value is not finite: from {model.layout.format_states(reachable)} "
                    f"{error}. Use gamma < 1, or a horizon, as in agents.backward_induction."
                ) from None
            excluded = can_reach(error.states, model.compute_policy_matrix(np.ones(model.can_terminate.shape)))
            non_finite_V[excluded] = np.where(error.states & error.is_negative_infinity, -np.inf, np.nan)[excluded]
            model = replace(
                model,
                terminated=model.terminated | excluded[:, None, None],
                reward=model.reward * ~excluded[:, None, None],
            )


def _solve_quotient_mdp(mdp: QuotientMdp, tolerance: float) -> tuple[Floats, Ints]:
    """Return V* and a deterministic policy that achieves it."""
    model = mdp.model
    gamma = mdp.gamma
    if gamma < 1 and tolerance > 0:
        # The policy that maximizes the immediate reward has a value of at least min(0, minₛ maxₐ r(s, a)) / (1 − γ).
        policy_pairs = mdp.get_pair_indices(model.expected_reward.argmax(axis=1))
        lower_bound = min(0.0, model.expected_reward.ravel()[policy_pairs].min()) / (1 - gamma)
        improver = PolicyImprover(mdp, check_no_overflow(np.full(model.n_states, lower_bound)), policy_pairs)
        # Neglected increases of V accumulate along the path to a reward, and over the effective horizon 1 / (1 − γ).
        sweep_rtol = tolerance * (1 - gamma) / model.n_states
        has_converged = improver.run_sweeps(MAX_INITIAL_SWEEPS, max(sweep_rtol, IMPROVEMENT_RTOL))
        if has_converged and model.n_states > EXACT_STATE_THRESHOLD and tolerance * (1 - gamma) > IMPROVEMENT_RTOL:
            return check_no_overflow(improver.V), policy_pairs
    else:
        policy_pairs = mdp.find_proper_policy()
        improver = PolicyImprover(mdp, np.full(model.n_states, -np.inf), policy_pairs)

    previous_V = np.full(model.n_states, -np.inf)
    while True:
        evaluated_pairs = policy_pairs.copy()
        V = mdp.evaluate_policy(policy_pairs)
        if (np.abs(V - previous_V) <= CONVERGENCE_RTOL * np.abs(V)).all():
            return V, policy_pairs
        np.maximum(improver.V, V, out=improver.V)
        improver.run_sweeps(SWEEPS_PER_EVALUATION)
        if np.array_equal(policy_pairs, evaluated_pairs):
            return V, policy_pairs
        previous_V = V


def extract_discounted_policy(model: Model, gamma: float, V: Floats, Q: Floats) -> Floats:
    """Return an optimal policy that is uniform over tied actions. `gamma` must not exceed `UNDISCOUNTED_THRESHOLD`."""
    is_greedy, _ = _find_greedy_actions(model, gamma, V, Q)
    if is_greedy.sum() == model.n_states:
        return is_greedy.astype(float)
    return _break_ties_toward_termination(is_greedy, np.zeros_like(is_greedy), model, V)


def _find_greedy_actions(model: Model, gamma: float, V: Floats, Q: Floats) -> tuple[Bools, Floats]:
    """Return a mask of the greedy actions, and the magnitude of the terms of each Q, which scales rounding error."""
    magnitude = np.abs(model.expected_reward) + gamma * model.compute_expected_next(np.abs(V))
    threshold = np.take_along_axis(Q - TIE_RTOL * magnitude, Q.argmax(axis=1)[:, None], axis=1)
    return Q + TIE_RTOL * magnitude >= threshold, magnitude


def extract_optimal_policy(mdp: QuotientMdp, V: Floats, Q: Floats, policy_pairs: Ints) -> Floats:
    """Return an optimal policy for any γ. The fallback is `policy_pairs`, the solver's final policy."""
    model = mdp.model
    gamma = mdp.gamma
    is_greedy, magnitude = _find_greedy_actions(model, gamma, V, Q)
    pi = _break_ties_toward_termination(is_greedy, mdp.stays_in_component, model, V)

    # Over very long episodes, even action gaps as small as rounding error accumulate to a significant loss.
    if gamma > UNDISCOUNTED_THRESHOLD and model.n_outcomes > 1:
        argmax_pi = np.eye(model.n_actions)[pi.argmax(axis=1)]
        if not all(_is_policy_optimal(policy, mdp, V, magnitude.max(axis=1)) for policy in (argmax_pi, pi)):
            is_selected = policy_pairs[:, None] == np.arange(Q.size).reshape(Q.shape)
            return _break_ties_toward_termination(is_selected, mdp.stays_in_component, model, V)
    return pi


def _is_policy_optimal(pi: Floats, mdp: QuotientMdp, V: Floats, magnitude: Floats) -> bool:
    try:
        return bool((V - solve_policy_values(mdp.model, pi, mdp.gamma) <= SUBOPTIMALITY_RTOL * magnitude).all())
    except IllConditionedError:
        return False


def _break_ties_toward_termination(is_greedy: Bools, stays_in_component: Bools, model: Model, V: Floats) -> Floats:
    """Return the policy that is uniform over the greedy actions on shortest paths to an exit.

    In order of preference, an exit is termination with a positive reward, any termination, or a zero-reward end
    component in which staying is optimal.
    """
    allowed = is_greedy | stays_in_component
    terminates_with_reward = model.compute_expectation(model.terminated & (model.reward > 0)) > 0
    is_optimal_stay = stays_in_component & (V <= 0)[:, None]
    actions = allowed
    is_unresolved = ~model.absorbing
    for exits in (terminates_with_reward, model.can_terminate, is_optimal_stay):
        if (exits & allowed)[is_unresolved].any():
            if exits is is_optimal_stay:
                allowed = np.where(has_any_action(is_optimal_stay)[:, None], is_optimal_stay, allowed)
            path_actions, has_no_path = find_shortest_path_actions(exits, allowed, model)
            actions = np.where(is_unresolved[:, None], path_actions, actions)
            is_unresolved &= has_no_path
    # In the model, an illegal action duplicates the state's first legal action.
    if (action_mask := model.layout.legal) is not None:
        actions[np.arange(len(action_mask)), action_mask.argmax(axis=1)] |= has_any_action(actions & ~action_mask)
        actions &= action_mask
    return make_uniform_policy(actions)
