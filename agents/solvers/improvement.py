"""Policy improvement by value iteration sweeps, which propagate an increase in V much further than one greedy step.

V starts at or below the policy's values, and increases monotonically. A state changes its action only if its value
increases by more than rounding error. So ties cannot make the policy cycle, and its values remain at least V.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from ..jit.dispatch import select_kernel
from ..mdp.graph import (
    can_reach,
    find_shortest_path_actions,
    find_zero_reward_end_components,
    has_any_action,
    sort_breadth_first,
)
from ..mdp.model import Model, build_sparse_rows
from ..utils.types import Bools, Floats, Ints
from .linalg import BellmanSystem, solve_bellman_system

STAY_IN_COMPONENT = -1
EVALUATION_RTOL = 1e-15

IMPROVEMENT_RTOL = 1e-14  # A smaller relative increase of a state's value may be rounding error.
COST_PER_OUTCOME = 2  # A full solve in Python costs about this many TD(0) steps per outcome of the model.
OUTCOME_THRESHOLD = 16  # With more outcomes per action, a sweep costs more and propagates further, so fewer are run.
REVERSE_SWEEP_PERIOD = 16  # One sweep per period runs in reverse order, to propagate increases in that direction.


class NonFiniteValueError(ValueError):
    """Raised at γ = 1 if V* is not finite in `states`. It is −∞ there if `is_negative_infinity`."""

    def __init__(self, cause: str, states: Bools, is_negative_infinity: bool) -> None:
        super().__init__(cause)
        self.states = states
        self.is_negative_infinity = is_negative_infinity


class QuotientMdp:
    """An MDP in which each zero-reward end component is collapsed into one state, and self-loops are eliminated.

    The state-action pair ``state × n_actions + action`` repeats that action until the agent leaves the state's
    component. Its value is ``reward[pair] + Σ weight[pair] × V[successor[pair]]``. A deterministic policy is an array
    `policy_pairs` with one pair per component. Both it and V are indexed by the component's first state.

    At γ = 1, moving into a wall can tie with terminating, and a greedy policy might then never terminate. So states
    that are strongly connected by zero-reward transitions form one component. It either selects one action that exits,
    or stays indefinitely, which has the value 0. For γ < 1 every component is a single state.
    """

    def __init__(self, model: Model, gamma: float) -> None:
        self.model = model
        self.gamma = gamma
        self.component: Ints = np.arange(model.n_states)
        self.stays_in_component: Bools = np.zeros((model.n_states, model.n_actions), bool)
        if gamma == 1:
            self.component, self.stays_in_component = find_zero_reward_end_components(model)
            successor = self.component.astype(np.uint32)[model.next_state]
        else:
            successor = model.next_state.astype(np.uint32)
        weight = model.probability * (~model.terminated & (successor != self.component[:, None, None]))
        weight *= gamma
        termination_probability = 1 - gamma + gamma * model.termination_probability
        exit_probability = termination_probability + np.einsum("sak->sa", weight)

        never_exits = exit_probability == 0
        self._reject_positive_cycles(has_any_action(never_exits & (model.expected_reward > 0)))
        exit_probability[never_exits] = 1.0
        weight /= exit_probability[:, :, None]
        self.successor: Ints = successor.reshape(-1, model.n_outcomes)
        self.weight: Floats = weight.reshape(-1, model.n_outcomes)
        self.termination_probability = (termination_probability / exit_probability).ravel()
        self.reward = np.where(never_exits, -np.inf, model.expected_reward / exit_probability).ravel()

    @cached_property
    def matrix(self) -> csr_array:
        """The weights as a sparse matrix, state-action pairs × states."""
        return build_sparse_rows(self.weight, self.successor, self.model.n_states)

    def find_proper_policy(self) -> Ints:
        """Return an initial policy with finite values, which reaches termination or a zero-reward end component."""
        model = self.model
        actions, has_no_path = find_shortest_path_actions(
            model.can_terminate | self.stays_in_component, np.ones_like(self.stays_in_component), model
        )
        if self.gamma == 1 and has_no_path.any():
            cause = "episodes never terminate under any policy, and nonzero rewards keep accumulating"
            is_negative_infinity = bool((model.expected_reward[has_no_path] <= 0).all())
            raise NonFiniteValueError(cause, has_no_path, is_negative_infinity)
        return np.where(
            has_any_action(self.stays_in_component), STAY_IN_COMPONENT, self.get_pair_indices(actions.argmax(axis=1))
        )

    def get_pair_indices(self, actions: Ints) -> Ints:
        """Return the index of the state-action pair for each state's entry of `actions`."""
        return np.asarray(np.arange(self.model.n_states) * self.model.n_actions + actions)

    def evaluate_policy(self, policy_pairs: Ints) -> Floats:
        has_action = policy_pairs != STAY_IN_COMPONENT
        system = BellmanSystem(
            transitions=build_sparse_rows(
                self.weight[policy_pairs] * has_action[:, None], self.successor[policy_pairs], len(policy_pairs)
            ),
            termination_probability=np.where(has_action, self.termination_probability[policy_pairs], 1.0),
            rewards=np.where(has_action, self.reward[policy_pairs], 0.0),
        )
        if self.gamma == 1:  # The policy only improves, so any non-terminating cycle in it has a positive reward.
            self._reject_positive_cycles(~can_reach(system.termination_probability > 0, system.transitions))
        return solve_bellman_system(system, EVALUATION_RTOL)

    def _reject_positive_cycles(self, states: Bools) -> None:
        if states.any():
            raise NonFiniteValueError("an agent can accumulate unbounded reward", states, is_negative_infinity=False)


class PolicyImprover:
    """Runs value iteration sweeps that update `V` and `policy_pairs` in place."""

    def __init__(self, mdp: QuotientMdp, V: Floats, policy_pairs: Ints) -> None:
        self.mdp = mdp
        self.V = V
        self.policy_pairs = policy_pairs
        example_arguments = (*self._build_sweep_arguments(np.zeros(0, np.int64)), False)
        self._compiled_sweep = select_kernel(sweep_in_place, COST_PER_OUTCOME * mdp.weight.size, *example_arguments)

    def run_sweeps(self, max_sweeps: int, rtol: float = IMPROVEMENT_RTOL) -> bool:
        """Sweep until no relative increase exceeds `rtol`. Return whether that happened within the sweep limit."""
        previous_V = self.V.copy()
        if self._sweep_synchronously() <= rtol:
            return True
        arguments = self._build_sweep_arguments(self._compute_sweep_order(np.flatnonzero(previous_V < self.V)))
        for i in range(math.ceil(max_sweeps * min(1, OUTCOME_THRESHOLD / self.mdp.model.n_outcomes))):
            reverse = i % REVERSE_SWEEP_PERIOD == 1
            if self._compiled_sweep:
                increase = self._compiled_sweep(*arguments, reverse)
            elif i < 2:  # Python loops are slow, but one in-place sweep in each direction propagates across a maze.
                views: list[Any] = [*(array.data for array in arguments), reverse]
                increase = sweep_in_place(*views)  # Memoryviews return Python scalars, which are faster than NumPy's.
            else:
                increase = self._sweep_synchronously()
            if increase <= rtol:
                return True
        return False

    def _compute_sweep_order(self, improved: Ints) -> Ints:
        """Order the states by reverse breadth-first search from the highest-valued `improved` states, then from all."""
        best_states = improved[
            self.V[improved] >= self.V[improved].max() - IMPROVEMENT_RTOL * abs(self.V[improved].max())
        ]
        order = []
        is_pending = ~self.mdp.model.absorbing
        for sources in (best_states, improved):
            if is_pending.any():
                ancestors = sort_breadth_first(sources, self._predecessors)
                order.append(ancestors[is_pending[ancestors]])
                is_pending[ancestors] = False
        return np.concatenate([*order, np.flatnonzero(is_pending)]).astype(np.int64)

    @cached_property
    def _predecessors(self) -> csr_array:
        model = self.mdp.model
        return build_sparse_rows(
            model.continuation_probability.reshape(model.n_states, -1), model.next_state, model.n_states
        ).T.tocsr()

    def _build_sweep_arguments(self, order: Ints) -> tuple[Any, ...]:
        """Return the arrays for `sweep_in_place`. The tables are copied in `order`, for sequential memory access."""
        mdp = self.mdp
        shape = mdp.model.next_state.shape
        tables = (mdp.reward.reshape(shape[:2]), mdp.weight.reshape(shape), mdp.successor.reshape(shape))
        return self.V, self.policy_pairs, order, mdp.component[order], *(table.take(order, axis=0) for table in tables)

    def _sweep_synchronously(self) -> float:
        """Run one synchronous sweep in NumPy, and return the largest relative increase."""
        mdp = self.mdp
        V = self.V
        n_actions = mdp.model.n_actions
        Q = mdp.reward + mdp.matrix @ V
        advantage = Q - V[mdp.component].repeat(n_actions)
        improving_pairs = np.flatnonzero(advantage > 0)
        with np.errstate(divide="ignore"):
            relative_increase = advantage[improving_pairs] / (
                np.abs(Q[improving_pairs]) + np.abs(mdp.reward[improving_pairs])
            )
        improving_pairs = improving_pairs[relative_increase > IMPROVEMENT_RTOL]
        states = mdp.component[improving_pairs // n_actions]
        np.maximum.at(V, states, Q[improving_pairs])
        is_greedy = Q[improving_pairs] == V[states]
        self.policy_pairs[states[is_greedy]] = improving_pairs[is_greedy]
        return float(relative_increase.max(initial=0.0))


def sweep_in_place(
    V: Floats,
    policy_pairs: Ints,
    order: Ints,
    component: Ints,
    reward: Floats,
    weight: Floats,
    successor: Ints,
    reverse: bool,
) -> float:
    """Run one Gauss-Seidel sweep, and return the largest relative increase of a state's value."""
    n_states, n_actions, n_outcomes = weight.shape
    max_relative_increase = 0.0
    for position in range(n_states):
        i = n_states - 1 - position if reverse else position
        best_value = -np.inf
        best_action = 0
        for action in range(n_actions):
            q = reward[i, action]
            for k in range(n_outcomes):
                q += weight[i, action, k] * V[successor[i, action, k]]
            if q > best_value:
                best_value = q
                best_action = action
        state = component[i]
        increase = best_value - V[state]
        magnitude = abs(best_value) + abs(reward[i, best_action])
        if increase > IMPROVEMENT_RTOL * magnitude:
            V[state] = best_value
            policy_pairs[state] = order[i] * n_actions + best_action
            if increase > max_relative_increase * magnitude:
                max_relative_increase = increase / magnitude if magnitude > 0 else 1.0
    return max_relative_increase
