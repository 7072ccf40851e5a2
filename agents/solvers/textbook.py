"""Dynamic programming as in Sutton and Barto, chapter 4, one sweep or one policy at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import find_reachable_states, find_zero_reward_end_components
from ..mdp.model import ALL_STATES, Model, StateSelector
from ..mdp.policies import PolicyLike, greedy
from ..mdp.spaces import MAX_TABLE_SIZE
from ..mdp.tables import TableLike, as_table
from ..utils.types import Floats
from ..utils.validation import check_integer, check_unit_interval
from .evaluation import compute_recurrent_values, evaluate_policy, require_finite
from .linalg import check_no_overflow


@dataclass(frozen=True, repr=False)
class Solution:
    """A policy with its state values and action values.

    In a result of `backward_induction`, the three arrays have the time step t as an additional leading axis.

    Actions tie if the relative difference of their values is below 10⁻¹². At γ = 1 with no step reward, moving into a
    wall ties with moving toward the goal, but never terminates. So the fast solvers keep only the tied actions that
    lead most directly to termination, and ``pi.argmax(axis=1)`` is optimal too.

    Attributes:
        V: The state values, of shape (n_states,).
        Q: The action values, of shape (n_states, n_actions).
        pi: The action probabilities, of shape (n_states, n_actions).
        start_value: The expected return of an episode, or None if the env has no initial state distribution.
    """

    V: Floats
    Q: Floats
    pi: Floats
    start_value: float | None = None

    @classmethod
    def from_model(cls, model: Model, V: Floats, Q: Floats, pi: Floats) -> Self:
        """Build a solution, computing `start_value` from the model's initial state distribution.

        Args:
            model: The transition model.
            V: The state values.
            Q: The action values.
            pi: The action probabilities.

        Returns:
            The solution.
        """
        return cls(
            V, Q, pi, None if model.start_probability is None else model.compute_start_value(V[0] if V.ndim == 2 else V)
        )

    def __repr__(self) -> str:
        start_text = "" if self.start_value is None else f", start value {self.start_value:.6g}"
        V = self.V
        pi = self.pi
        step_text = ""
        if V.ndim == 2:
            step_text = f" at the first of {len(V):,} steps"
            V = V[0]
            pi = pi[0]
        values, actions = (
            np.array2string(array, max_line_width=200, precision=3, threshold=12) for array in (V, pi.argmax(axis=1))
        )
        shape_text = f"{len(pi):,} states and {pi.shape[1]} actions"
        return f"Solution for {shape_text}{start_text}\nV{step_text}: {values}\nargmax of pi{step_text}: {actions}"


def action_values(V: TableLike, env: EnvLike, *, gamma: float, states: StateSelector = ALL_STATES) -> Floats:
    """Return the one-step lookahead Q(s, a) = r(s, a) + γ Σ p(s′|s, a) V(s′).

    Args:
        V: The state values, in any form that `value_table` accepts.
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        states: The index of one state. The default is all states.

    Returns:
        An array of shape (n_states, n_actions), or (n_actions,) for one state. Illegal actions have the value −∞.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If `V` or `gamma` is invalid.
    """
    model = describe_env(env).model
    gamma = check_unit_interval("gamma", gamma)
    return compute_action_values(as_table("V", V, model.layout), model, gamma, states)


def compute_action_values(V: Floats, model: Model, gamma: float, states: StateSelector = ALL_STATES) -> Floats:
    """Return Q(s, a) = r(s, a) + γ Σ p(s′|s, a) V(s′)."""
    with np.errstate(over="ignore"):
        Q = model.expected_reward[states] + gamma * model.compute_expected_next(V, states)
    return Q if model.layout.legal is None else np.where(model.layout.legal[states], Q, -np.inf)


def apply_bellman_expectation(
    V: Floats, model: Model, gamma: float, pi: Floats, s: StateSelector = ALL_STATES
) -> Floats:
    """Return the backup V(s) ← Σₐ π(a|s) Q(s, a)."""
    Q = compute_action_values(V, model, gamma, s)
    return np.asarray((pi[s] * np.where(pi[s] > 0, Q, 0.0)).sum(axis=-1))  # Q is −∞ for an illegal action.


def apply_bellman_optimality(V: Floats, model: Model, gamma: float, s: StateSelector = ALL_STATES) -> Floats:
    """Return the backup V(s) ← maxₐ Q(s, a)."""
    return np.asarray(compute_action_values(V, model, gamma, s).max(axis=-1))


def evaluation_sweeps(
    env: EnvLike, *, gamma: float, policy: PolicyLike = None, in_place: bool = False
) -> Iterator[Floats]:
    """Run iterative policy evaluation from V = 0. Sutton and Barto, section 4.1.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        policy: The policy to evaluate. None is the uniform random policy.
        in_place: Whether each update uses the values already updated in the same sweep.

    Returns:
        An infinite iterator over V after each sweep.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, or a reachable state's value is not finite.
    """
    description = describe_env(env)
    model = description.model
    pi = description.read_policy(policy)
    gamma = check_unit_interval("gamma", gamma)
    if gamma == 1:
        require_finite(model, (compute_recurrent_values(model, pi)[0] != 0) & find_reachable_states(model, pi))
    return iterate_sweeps(lambda V, s: apply_bellman_expectation(V, model, gamma, pi, s), model.n_states, in_place)


def value_iteration_sweeps(env: EnvLike, *, gamma: float, in_place: bool = False) -> Iterator[Floats]:
    """Run value iteration from V = 0. Sutton and Barto, section 4.4.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        in_place: Whether each update uses the values already updated in the same sweep.

    Returns:
        An infinite iterator over V after each sweep.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If `gamma` is invalid, or, during iteration, the values overflow.
    """
    model = describe_env(env).model
    gamma = check_unit_interval("gamma", gamma)
    return iterate_sweeps(lambda V, s: apply_bellman_optimality(V, model, gamma, s), model.n_states, in_place)


def iterate_sweeps(
    operator: Callable[[Floats, StateSelector], Floats], n_states: int, in_place: bool
) -> Iterator[Floats]:
    V = np.zeros(n_states)
    while True:
        if in_place:
            for s in range(n_states):  # Later states in the sweep use the updated values.
                V[s] = operator(V, s)
        else:
            V = operator(V, ALL_STATES)
        yield check_no_overflow(V).copy()


def backward_induction(env: EnvLike, *, gamma: float, horizon: int) -> Solution:
    """Compute the optimal values and policy for episodes that are truncated after `horizon` steps.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        horizon: The number of steps, at least 1.

    Returns:
        A `Solution` in which `V[t]`, `Q[t]` and `pi[t]` are those of step t, when horizon − t steps remain.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, Q would exceed the table size limit, or the values overflow.
    """
    model = describe_env(env).model
    gamma = check_unit_interval("gamma", gamma)
    horizon = check_integer("horizon", horizon)
    if horizon * model.n_states * model.n_actions > MAX_TABLE_SIZE:
        raise ValueError(
            f"horizon={horizon} times the size of Q exceeds the limit of {MAX_TABLE_SIZE:,} entries. Use a shorter "
            "horizon. score(policy, env, horizon=) returns the optimal value without storing a Q per step."
        )
    V = np.zeros((horizon + 1, model.n_states))
    Q = np.empty((horizon, model.n_states, model.n_actions))
    for t in reversed(range(horizon)):
        Q[t] = compute_action_values(V[t + 1], model, gamma)
        V[t] = check_no_overflow(Q[t].max(axis=1))
    return Solution.from_model(model, V[:horizon], Q, np.array([greedy(Q_t) for Q_t in Q]))


def policy_iteration_steps(env: EnvLike, *, gamma: float, policy: PolicyLike = None) -> Iterator[Solution]:
    """Run policy iteration, with one greedy improvement per policy. Sutton and Barto, section 4.3.

    Args:
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        policy: The initial policy. None is the uniform random policy.

    Returns:
        An iterator over a `Solution` for each policy, from `policy` to the first stable one.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, or, during iteration, a reachable state's value is not finite.
    """
    description = describe_env(env)
    model = description.model
    initial_policy = description.read_policy(policy)
    gamma = check_unit_interval("gamma", gamma)

    def iterate_policies() -> Iterator[Solution]:
        pi = initial_policy
        while True:
            V = evaluate_policy(model, pi, gamma)
            Q = compute_action_values(V, model, gamma)
            yield Solution.from_model(model, V, Q, pi)
            Q = _clip_zero_reward_cycles(Q, model) if gamma == 1 else Q
            if _is_greedy(pi, Q):
                return
            pi = greedy(Q)

    return iterate_policies()


def _is_greedy(pi: Floats, Q: Floats) -> bool:
    """Return whether `pi` takes only greedy actions, with a wider tie tolerance so that rounding cannot decide."""
    return bool(greedy(Q, tie=1e-11)[pi > 0].all())


def _clip_zero_reward_cycles(Q: Floats, model: Model) -> Floats:
    """Clip Q to at least 0 on zero-reward cycles. At γ = 1 they have value 0, which one-step lookahead cannot find."""
    _, stays_in_component = find_zero_reward_end_components(model)
    Q = np.where(np.isnan(Q), -np.inf, Q)
    return np.where(stays_in_component & model.layout.get_action_masks(), np.maximum(Q, 0.0), Q)
