"""The model of a finite Markov decision process, as arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array

from ..utils.types import Bools, Floats, Ints
from .tables import TableLayout

CANCELLATION_RTOL = 1e-14  # A sum below this fraction of the magnitude of its terms is rounding error.

StateSelector = int | slice
ALL_STATES = slice(None)
NO_LAYOUT = TableLayout(0, 0)


class NoModelError(ValueError):
    """Raised when the env has no model, or its model does not describe its dynamics.

    A model does not describe an env under a wrapper that may change transitions, a subclass that overrides `step`, or
    Taxi with `fickle_passenger`. Nor does it under an observation wrapper that is stochastic, is stateful, or overrides
    `step` or `reset`. The observations of any other observation wrapper are obtained by setting ``env.unwrapped.s`` to
    each state, with running statistics frozen, and are verified by a random rollout of up to 2,000 steps.
    """


class TransitionModel(TypedDict):
    """The return type of an env's `transition_model` method. Each action has several outcomes, of which one is sampled.

    Attributes:
        next_state: the next state of each outcome, states × actions × outcomes.
        reward: the reward of each outcome, with the same shape.
        terminated: whether each outcome terminates the episode, with the same shape.
        probability: the probability of each outcome, broadcastable to that shape.
        start_probability: optional. The initial state distribution, with one entry per state.
        legal: optional. The action mask, states × actions.
    """

    next_state: ArrayLike
    reward: ArrayLike
    terminated: ArrayLike
    probability: ArrayLike
    start_probability: NotRequired[ArrayLike]
    legal: NotRequired[ArrayLike]


@dataclass
class Model:
    """The transition model of a finite MDP. The first four arrays are states × actions × outcomes.

    An illegal action has the outcomes of the first legal action of its state. It therefore affects neither optimal
    values nor reachability, and `layout.legal` has to be applied only to the results.
    """

    probability: Floats
    next_state: Ints
    reward: Floats
    terminated: Bools
    start_probability: Floats | None = None
    layout: TableLayout = field(default_factory=lambda: NO_LAYOUT)

    def __post_init__(self) -> None:
        self.n_states, self.n_actions, self.n_outcomes = self.next_state.shape
        # Grid worlds broadcast one outcome distribution over all states and actions.
        self.has_shared_probabilities = self.probability.strides[:2] == (0, 0)
        is_broadcast = self.next_state.strides[:2] == self.terminated.strides[:2] == (0, 0)
        lists_all_states = is_broadcast and np.array_equal(self.next_state[0, 0], np.arange(self.n_states))
        self.is_dense = lists_all_states and not self.terminated[0, 0].any() and not self.has_shared_probabilities
        if self.layout is NO_LAYOUT:
            self.layout = TableLayout(self.n_states, self.n_actions)

    @property
    def start(self) -> Floats:
        """The initial state distribution. Raises NoModelError if the env defines none."""
        if self.start_probability is None:
            raise NoModelError("env has no initial state distribution. Define its initial_state_distrib attribute.")
        return self.start_probability

    def compute_start_value(self, V: Floats) -> float:
        """Return the expectation of `V` under the initial state distribution."""
        is_initial = self.start > 0
        return float(self.start[is_initial] @ V[is_initial])

    def compute_expectation(self, per_outcome: Floats | Bools) -> Floats:
        """Return the expectation of `per_outcome` over outcomes, states × actions."""
        if per_outcome.strides[2] == 0 or (per_outcome.strides[:2] == (0, 0) and not per_outcome[0, 0].any()):
            return per_outcome[:, :, 0].astype(float)  # All outcomes have the same value.
        if self.has_shared_probabilities:
            rows = per_outcome.reshape(-1, self.n_outcomes).astype(float, copy=False)
            return np.reshape(np.einsum("ik,k->i", rows, self.probability[0, 0]), per_outcome.shape[:2])
        mean: Floats = np.einsum("sak,sak->sa", self.probability, per_outcome)
        return mean

    @cached_property
    def expected_reward(self) -> Floats:
        """r(s, a). Rewards that cancel, such as zero-mean noise, yield exactly 0, which matters in a cycle at γ = 1."""
        mean = self.compute_expectation(self.reward)
        max_reward = self.reward.max() if self.reward.strides[2] else 0.0
        near_zero = (mean != 0) & (np.abs(mean) < CANCELLATION_RTOL * max_reward)
        expected_magnitude = (self.probability[near_zero] * np.abs(self.reward[near_zero])).sum(axis=1)
        mean[near_zero] *= np.abs(mean[near_zero]) > CANCELLATION_RTOL * expected_magnitude
        return mean

    def compute_expected_next(self, V: Floats, states: StateSelector = ALL_STATES) -> Floats:
        """Return Σ p(s′|s, a) V(s′) for each action, in all states or in one. V(s′) is 0 after termination."""
        if states == ALL_STATES:
            matrix = self.lookahead_matrix if not self.is_dense or np.isfinite(V).all() else self.transition_matrix
            return np.reshape(matrix @ V, (self.n_states, self.n_actions))
        return np.asarray((self.continuation_probability[states] * V[self.next_state[states]]).sum(axis=-1))

    @cached_property
    def termination_probability(self) -> Floats:
        return self.compute_expectation(self.terminated)

    @cached_property
    def can_terminate(self) -> Bools:
        return self.termination_probability > 0

    @cached_property
    def has_reward(self) -> Bools:
        return np.asarray(self.expected_reward != 0)

    @cached_property
    def absorbing(self) -> Bools:
        """The states where every action is a terminating zero-reward self-loop, such as walls and FrozenLake holes."""
        absorbing = np.zeros(self.n_states, bool)
        s = np.flatnonzero(self.can_terminate[:, 0])
        is_terminal_self_loop = (self.next_state[s] == s[:, None, None]) & self.terminated[s] & (self.reward[s] == 0)
        absorbing[s] = (is_terminal_self_loop | (self.probability[s] == 0)).all(axis=(1, 2))
        return absorbing

    @cached_property
    def continuation_probability(self) -> Floats:
        """The probability of each non-terminating outcome, and 0 for each terminating one."""
        return self.probability * ~self.terminated

    @cached_property
    def transition_matrix(self) -> csr_array:
        """`continuation_probability` as a sparse matrix, (states × actions) × next states."""
        return build_sparse_rows(self.continuation_probability, self.next_state, self.n_states)

    @cached_property
    def lookahead_matrix(self) -> Any:
        """`transition_matrix`, as a dense array if the model is dense. Multiply it only by finite values."""
        return self.probability.reshape(-1, self.n_states) if self.is_dense else self.transition_matrix

    def compute_policy_matrix(self, pi: Floats | Bools) -> csr_array:
        """Return the transition matrix under the policy `pi`, states × next states."""
        weights = _build_csr_view(pi.astype(float, copy=False), np.arange(pi.size, dtype=np.int32), pi.size)
        matrix: csr_array = weights @ _build_csr_view(self.continuation_probability, self.next_state, self.n_states)
        return matrix  # A sparse product stores no explicit zeros.


def build_sparse_rows(values: Floats, columns: Ints, n_columns: int) -> csr_array:
    """Return a CSR matrix whose rows are the last axis of `values`. It stores no zeros, so each entry is an edge."""
    matrix = _build_csr_view(values, columns, n_columns).copy()
    matrix.eliminate_zeros()
    return matrix


def _build_csr_view(values: Floats, columns: Ints, n_columns: int) -> csr_array:
    """Return the matrix of `build_sparse_rows` with explicit zeros, which avoids copying the arrays."""
    # SciPy's graph searches need 32-bit indices.
    row_starts = np.arange(0, values.size + 1, values.shape[-1], dtype=np.int32)
    return csr_array(
        (values.ravel(), columns.astype(np.int32, copy=False).ravel(), row_starts), (len(row_starts) - 1, n_columns)
    )
