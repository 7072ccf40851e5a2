"""Prediction with linear function approximation: v̂(s, w) = wᵀ x(s). Sutton and Barto, chapters 9, 11 and 12.

Monte Carlo converges to the least-squares fit of v_π. The others converge to the TD fixed point, whose error is larger.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array

from ..mdp.tables import as_features, as_weights
from ..utils.parameters import with_arguments
from ..utils.types import Env, Floats
from ..utils.validation import check_unit_interval
from .base import NON_FINITE_MESSAGE, Backup, make_read_only
from .buffers import EpisodeBuffer, Traces
from .compilable import compilable, mark_jit_substitute
from .fixed_policy import BehaviorPolicyAgent, FixedPolicyAgent

MAX_LSTD_FEATURES = 4_000


@compilable
class FeatureRows:
    """A feature matrix in CSR format: x(s) is the slice ``starts[s]:starts[s + 1]`` of `columns` and `values`."""

    def __init__(self, features: csr_array) -> None:
        self.n_states, self.n_features = features.shape
        # Unsigned indices let compiled code skip the negative-index check.
        self.starts = features.indptr.astype(np.uint64)
        self.columns = features.indices.astype(np.uint32)
        self.values = features.data.copy()
        for array in (self.starts, self.columns, self.values):
            array.flags.writeable = False

    def dot(self, state: int, w: Floats) -> float:
        """Return wᵀ x(s)."""
        total = 0.0
        columns, values = self.columns, self.values
        for i in self.get_row_range(state, len(w)):
            total += w[columns[i]] * values[i]
        return total

    def add_to(self, w: Floats, step: float, state: int) -> None:
        """Update `w` in place: w ← w + step × x(s)."""
        if not math.isfinite(step):
            raise FloatingPointError(NON_FINITE_MESSAGE)
        columns, values = self.columns, self.values
        for i in self.get_row_range(state, len(w)):
            w[columns[i]] += step * values[i]

    def get_row_range(self, state: int, n_weights: int) -> range:
        """Return the index range of x(s). This is the only bounds check that compiled code performs in this class."""
        if n_weights != self.n_features or not 0 <= state < self.n_states:
            raise IndexError("len(w) must equal the number of features, and state must be in [0, n_states).")
        return range(self.starts[state], self.starts[state + 1])


@with_arguments
class LinearAgent(FixedPolicyAgent):
    """Estimates the values of `pi` as ``features @ w``. Update rules read the feature vectors from `x`.

    Args:
        features: a states × d array or SciPy sparse matrix. `agents.features` provides common choices.
    """

    features: Any

    estimates = "v_pi"
    _behavior_defaults_to_pi = True

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self._matrix = as_features(self.features, self.n_states)
        self._features = self._matrix if hasattr(self.features, "tocsr") else self._matrix.toarray()
        self.x = FeatureRows(self._matrix)

    def _assign_features(self, features: Any) -> None:
        if hasattr(self, "x"):
            raise AttributeError("features is read-only, since the weights depend on it. Create a new agent instead.")
        self._features = features

    @property
    def V(self) -> Floats:
        """The estimated value of each state. It is read-only, since it is computed from `w`."""
        return make_read_only(np.asarray(self._matrix @ self.w))  # type: ignore[attr-defined]

    @property
    def parameters(self) -> Floats:
        """A flat array of the learned parameters that determine `V`. Experiments take snapshots of it."""
        return self.w  # type: ignore[attr-defined,no-any-return]

    def compute_values(self, snapshots: Floats) -> Floats:
        """Compute the state values for snapshots of `parameters`.

        Args:
            snapshots: one snapshot per row.

        Returns:
            A snapshots × states array.
        """
        return np.asarray((self._matrix @ snapshots.T).T)

    def set_up_traces(self) -> None:
        """Create the eligibility traces `z`, with one component per feature."""
        self.z = Traces(self.x.n_features)
        self.z.entries.reserve_per_step = self.z.values.reserve_per_step = self.x.n_features

    def add_to_traces(self, state: int) -> None:
        """Add a feature vector to the traces: z ← z + x(s).

        Args:
            state: the state s.
        """
        x = self.x
        for i in x.get_row_range(state, x.n_features):
            self.z.increase(int(np.int64(x.columns[i])), x.values[i])

    def work_per_step(self) -> int:
        return 3 + self._matrix.nnz // self.n_states // 2


# Defined outside the class body, where it would be treated as the argument's default value.
LinearAgent.features = property(lambda self: self._features, LinearAgent._assign_features)


@with_arguments
class GradientAgent(LinearAgent):
    """Base class of agents that update the weights `w` by stochastic gradient or semi-gradient steps.

    Args:
        alpha: the step size α. With k active binary features per state, 0.1 / k reduces the error by 10% per update.
        initial_weights: a scalar, or one weight per feature.
    """

    alpha: float = 0.01
    initial_weights: ArrayLike = 0.0

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.alpha = check_unit_interval("alpha", self.alpha, allow_zero=False)
        self.w = as_weights("initial_weights", self.initial_weights, self.x.n_features)

    @mark_jit_substitute(lambda self, state, old, target: None)  # An agent with a watcher is never compiled.
    def report_move(self, state: int, old: float, target: float) -> None:
        """Report a change in v̂(state, w) to the `watcher`, if one is set.

        Args:
            state: the state that was updated.
            old: its estimate before the update.
            target: the update target.
        """
        if self.watcher is not None:
            self.report_update(state, old, target, self.x.dot(state, self.w))


@compilable
@with_arguments
class LinearMcAgent(GradientAgent):
    """Gradient Monte Carlo: w ← w + α [Gₜ − v̂(Sₜ, w)] x(Sₜ). Sutton and Barto, section 9.3."""

    learns_by = Backup("return", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.episode = EpisodeBuffer()

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        episode = self.episode
        x, w = self.x, self.w
        episode.append(state, action, reward)
        if terminated or truncated:
            episode.compute_returns(self.gamma, 0.0 if terminated else x.dot(next_state, w))
            for t in range(len(episode)):
                S, G = episode.states[t], episode.returns[t]
                V = x.dot(S, w)
                x.add_to(w, self.alpha * (G - V), S)
                self.report_move(S, V, G)
            self.forget_episode()

    def forget_episode(self) -> None:
        self.episode.clear()


@compilable
@with_arguments
class LinearTdAgent(BehaviorPolicyAgent, GradientAgent):
    """Semi-gradient TD(λ): z ← ρ (γ λ z + x(S)), w ← w + α δ z. Sutton and Barto, sections 9.3, 11.1, 12.2 and 12.9.

    On-policy, ρ is 1. Off-policy, the weights can diverge.

    Raises:
        ValueError: if an argument is invalid, or `behavior` does not cover `policy`.

    Args:
        lambda_: the trace decay parameter λ. 0 is TD(0), and 1 approximates Monte Carlo.
        behavior: the behavior policy b. None means `policy`.
    """

    lambda_: float = 0.0

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.lambda_ = check_unit_interval("lambda_", self.lambda_)
        self.set_up_traces()

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        x, w, z = self.x, self.w, self.z
        rho = self.rho[state, action]
        V = x.dot(state, w)
        next_V = 0.0 if terminated else x.dot(next_state, w)
        delta = reward + self.gamma * next_V - V
        if self.lambda_ == 0:  # z reduces to ρ x(S).
            x.add_to(w, self.alpha * rho * delta, state)
        else:
            self.add_to_traces(state)
            z.decay(rho)
            z.add_to(w, self.alpha * delta)
            z.decay(0.0 if terminated or truncated else self.gamma * self.lambda_)
        self.report_move(state, V, V + rho * delta)

    def forget_episode(self) -> None:
        self.z.clear()


@compilable
@with_arguments
class TdcAgent(BehaviorPolicyAgent, GradientAgent):
    """TD with gradient correction (TDC), which also converges off-policy. Sutton and Barto, section 11.7.

    w ← w + α ρ (δ x − γ x′ xᵀv), and v ← v + β ρ (δ − xᵀv) x. The secondary weights `v` estimate the expected δ.

    Raises:
        ValueError: if an argument is invalid, or `behavior` does not cover `policy`.

    Args:
        beta: the step size β of v. It should be much larger than α.
        behavior: the behavior policy b. None means `policy`.
    """

    beta: float = 0.1

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.beta = check_unit_interval("beta", self.beta)
        self.v = np.zeros(self.x.n_features)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        x, w, v = self.x, self.w, self.v
        rho = self.rho[state, action]
        V = x.dot(state, w)
        next_V = 0.0 if terminated else x.dot(next_state, w)
        delta = reward + self.gamma * next_V - V
        expected_delta = x.dot(state, v)
        x.add_to(w, self.alpha * rho * delta, state)
        if not terminated:
            x.add_to(w, -self.alpha * rho * self.gamma * expected_delta, next_state)
        x.add_to(v, self.beta * rho * (delta - expected_delta), state)
        self.report_move(state, V, V + rho * delta)


@compilable
@with_arguments
class LstdAgent(LinearAgent):
    """Least-squares TD(λ): A ← A + z (x − γ x′)ᵀ, b ← b + R z, and w solves A w = b. Sutton and Barto, section 9.8.

    `w` and `V` are computed on access, and are read-only. The weights of features that were never active are 0.

    Raises:
        ValueError: if an argument is invalid, or `features` has more than 4,000 columns.

    Args:
        lambda_: the trace decay parameter λ. With 0, z is x(S).
    """

    lambda_: float = 0.0

    learns_by = Backup("least-squares", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.lambda_ = check_unit_interval("lambda_", self.lambda_)
        d = self.x.n_features
        if d > MAX_LSTD_FEATURES:
            raise ValueError(
                f"features must have at most {MAX_LSTD_FEATURES:,} columns, got {d:,}. LSTD stores a d × d matrix."
            )
        self.A_and_b = np.zeros((d + 1, d))  # b is the last row.
        self.set_up_traces()

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        x, z = self.x, self.z
        A, b = self.A_and_b[:-1], self.A_and_b[-1]
        self.add_to_traces(state)
        z.add_to(b, reward)
        for k in range(len(z.entries)):  # Only the rows of A with a nonzero trace change.
            x.add_to(A[z.entries[k]], z.values[k], state)
            if not terminated:
                x.add_to(A[z.entries[k]], -self.gamma * z.values[k], next_state)
        z.decay(0.0 if terminated or truncated else self.gamma * self.lambda_)

    def forget_episode(self) -> None:
        self.z.clear()

    @property
    def w(self) -> Floats:
        """The weights that solve A w = b. They are read-only."""
        return make_read_only(self._solve_weights(self.parameters))

    @property
    def parameters(self) -> Floats:
        return self.A_and_b.reshape(-1)

    def compute_values(self, snapshots: Floats) -> Floats:
        return super().compute_values(np.array([self._solve_weights(snapshot) for snapshot in snapshots]))

    def _solve_weights(self, parameters: Floats) -> Floats:
        A_and_b = parameters.reshape(self.A_and_b.shape)
        return solve_least_squares(A_and_b[:-1], A_and_b[-1])

    def work_per_step(self) -> int:
        return super().work_per_step() * (1 + self._matrix.nnz // self.n_states + (10 if self.lambda_ > 0 else 0))


def solve_least_squares(A: Floats, b: Floats) -> Floats:
    """Solve A w = b, even for linearly dependent features. Diagonal scaling removes the effect of feature scales."""
    scale = np.sqrt(np.abs(A.diagonal()))
    scale[scale == 0] = 1.0
    return np.asarray(np.linalg.lstsq(A / scale / scale[:, None], b / scale, rcond=1e-12)[0] / scale)
