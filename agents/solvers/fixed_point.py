"""The fixed point of linear TD(λ). Sutton and Barto, sections 9.4, 11.4 and 12.2.

Let X be the feature matrix, D the diagonal matrix of the behavior policy's state distribution μ, and P and r the target
policy's transition matrix and expected rewards. The weights w solve A w = b, where

    A = Xᵀ D (I − γ λ P)⁻¹ (I − γ P) X        b = Xᵀ D (I − γ λ P)⁻¹ r
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import block_array, csr_array
lazy from scipy.sparse.linalg import splu

from ..algorithms.linear import LinearMcAgent, LinearTdAgent, solve_least_squares
from ..mdp.description import EnvDescription, EnvLike, describe_env
from ..mdp.graph import can_reach, find_reachable_states, has_any_action
from ..mdp.model import Model
from ..mdp.policies import PolicyLike
from ..mdp.tables import as_features, as_weights
from ..utils.types import Floats
from ..utils.validation import check_unit_interval
from .linalg import build_diagonal, factorize_matrix
from .statistics import compute_state_distribution

MAX_DENSE_FEATURES = 200  # Up to this many features, A is solved as a dense matrix.
# Singular values of the features below this fraction of the largest are treated as 0.
RANK_RTOL = 1e-12
RANK_RTOL_FLOAT32 = 1e-6
RIDGE_PENALTY = 1e-11
REFINEMENT_ITERATIONS = 12

MIN_TRUNCATION_PROBABILITY = 1e-5  # A step limit that truncates a smaller fraction of episodes is ignored.
MAX_STEP_LIMIT = 100_000  # A larger step limit is ignored too.
MAX_TRACE_COST = 2e9  # Multiplications, to propagate the expected eligibility traces through an episode.


def td_fixed_point(
    env: EnvLike,
    features: Any,
    *,
    gamma: float,
    policy: PolicyLike = None,
    behavior: PolicyLike = None,
    lambda_: float = 0.0,
) -> Floats:
    """Return the weights at which the expected update of linear TD(λ) is 0.

    Args:
        env: An env with a transition model and an initial state distribution.
        features: A dense or sparse matrix of shape (n_states, n_features).
        gamma: The discount factor, in [0, 1].
        policy: The target policy. None is the uniform random policy.
        behavior: The behavior policy, which determines the state distribution μ. None means `policy`.
        lambda_: The trace decay, in [0, 1]. With λ = 1 the result is the least-squares fit of v_π under μ.

    Returns:
        An array of shape (n_features,). If the features are linearly dependent, it is one of many weight vectors that
        give the same values.

    Raises:
        NoModelError: If `env` has no transition model or no initial state distribution.
        ValueError: If an argument is invalid, `behavior` does not cover `policy`, or `gamma` is 1 and `policy` may
            never terminate.
    """
    problem = _build_problem(describe_env(env), features, gamma, policy, behavior)
    return problem.solve_fixed_point(check_unit_interval("lambda_", lambda_))


def projected_bellman_error(
    w: ArrayLike,
    env: EnvLike,
    features: Any,
    *,
    gamma: float,
    policy: PolicyLike = None,
    behavior: PolicyLike = None,
) -> float:
    """Return the root mean square, under μ, of the Bellman error projected onto the span of the features.

    Args:
        w: The weights, one per feature.
        env: An env with a transition model and an initial state distribution.
        features: A dense or sparse matrix of shape (n_states, n_features).
        gamma: The discount factor, in [0, 1].
        policy: The target policy. None is the uniform random policy.
        behavior: The behavior policy, which determines the state distribution μ. None means `policy`.

    Returns:
        The square root of the mean squared projected Bellman error. It is 0 at the fixed point of TD(0).

    Raises:
        NoModelError: If `env` has no transition model or no initial state distribution.
        ValueError: If an argument is invalid, or `behavior` does not cover `policy`.
    """
    problem = _build_problem(describe_env(env), features, gamma, policy, behavior)
    V = problem.X @ as_weights("w", w, problem.X.shape[1])
    problem, _ = problem.orthonormalize_features()
    X = problem.X
    D = build_diagonal(problem.mu)
    bellman_error = problem.r + problem.gamma * (problem.P @ V) - V
    projected_error = X @ problem.solve_system(X.T @ D @ X, X.T @ D @ bellman_error)
    return float(np.hypot.reduce(np.sqrt(problem.mu) * projected_error, initial=0.0))


def _build_problem(
    description: EnvDescription, features: Any, gamma: float, policy: PolicyLike, behavior: PolicyLike
) -> LinearProblem:
    pi = description.read_policy(policy)
    b = pi if behavior is None else description.read_policy(behavior)
    return LinearProblem.from_model(description.model, features, gamma, pi, b)


@dataclass
class LinearProblem:
    """A linear prediction problem, restricted to the states that the behavior policy can reach. X and P are sparse."""

    X: Any
    P: Any
    r: Floats
    mu: Floats
    gamma: float
    always_terminates: bool

    @classmethod
    def from_model(cls, model: Model, features: Any, gamma: float, pi: Floats, b: Floats) -> Self:
        X = as_features(features, model.n_states)
        reachable = find_reachable_states(model, b)
        if (uncovered := reachable & has_any_action((pi > 0) & (b == 0))).any():
            raise ValueError(
                f"behavior does not cover the policy in {model.layout.format_states(uncovered)}: it must give a "
                "nonzero probability to every action that policy can take."
            )
        P = model.compute_policy_matrix(pi)
        r = np.einsum("sa,sa->s", pi, model.expected_reward)
        always_terminates = bool(can_reach(has_any_action((pi > 0) & model.can_terminate), P)[reachable].all())
        mu = compute_state_distribution(model, b)
        return cls(
            X[reachable],
            P[reachable][:, reachable],
            r[reachable],
            mu[reachable],
            check_unit_interval("gamma", gamma),
            always_terminates,
        )

    def solve_fixed_point(self, lambda_: float) -> Floats:
        if self.gamma == 1 and not self.always_terminates:
            raise ValueError("With gamma=1 there is no fixed point, since policy may never terminate. Use gamma < 1.")
        if lambda_ == 0 or self.X.shape[1] <= MAX_DENSE_FEATURES:
            problem, basis_change = self.orthonormalize_features()
            return np.asarray(basis_change @ problem.solve_system(*problem.build_system(lambda_)))
        # The inverse would make A dense, so add the unknowns u = (I − γ λ P)⁻¹ (r − (I − γ P) X w), with Xᵀ D u = 0.
        identity = build_diagonal(np.ones(len(self.r)))
        n_features = self.X.shape[1]
        blocks = [
            [None, -self.X.T @ build_diagonal(self.mu)],
            [self.feature_differences, identity - self.gamma * lambda_ * self.P],
        ]
        return self.solve_system(block_array(blocks), np.append(np.zeros(n_features), self.r))[:n_features]

    def orthonormalize_features(self) -> tuple[Self, Any]:
        """Return an equivalent problem, and the matrix that maps its weights to those of the original features.

        Xᵀ D X has the squared condition number of X, which is large for nearly dependent features such as high powers
        of the state. So dense features are made orthonormal under μ. Sparse or numerous features are left unchanged.
        """
        n_states, n_features = self.X.shape
        if n_features > MAX_DENSE_FEATURES or 2 * self.X.nnz < n_states * n_features:
            return self, build_diagonal(np.ones(n_features))
        X = self.X.toarray()
        R = np.linalg.qr(np.sqrt(self.mu)[:, None] * X, mode="r")
        column_norms = np.where(R.any(axis=0), np.linalg.norm(R, axis=0), 1)
        _, singular_values, singular_vectors = np.linalg.svd(R / column_norms, full_matrices=False)
        with np.errstate(over="ignore"):  # A feature may overflow float32.
            rtol = RANK_RTOL_FLOAT32 if np.array_equal(X, X.astype(np.float32)) else RANK_RTOL
        is_significant = singular_values > rtol * singular_values[0]
        basis_change = (singular_vectors[is_significant] / singular_values[is_significant, None] / column_norms).T
        return replace(self, X=csr_array(X @ basis_change)), basis_change

    def build_system(self, lambda_: float) -> tuple[Any, Floats]:
        """Return A and b."""
        XD = self.X.T @ build_diagonal(self.mu)
        if lambda_ == 0:
            return XD @ self.feature_differences, XD @ self.r
        apply_inverse = factorize_matrix(build_diagonal(np.ones(len(self.r))) - self.gamma * lambda_ * self.P)
        differences = self.feature_differences.tocsc()
        columns = [XD @ apply_inverse(differences[:, i : i + 16].toarray()) for i in range(0, self.X.shape[1], 16)]
        return np.hstack(columns), XD @ apply_inverse(self.r)

    @property
    def feature_differences(self) -> Any:
        """(I − γ P) X"""
        return self.X - self.gamma * (self.P @ self.X)

    def solve_system(self, matrix: Any, rhs: Floats) -> Floats:
        """Solve a system whose leading unknowns are the weights. Linearly dependent features make `matrix` singular."""
        if isinstance(matrix, np.ndarray) or len(rhs) <= MAX_DENSE_FEATURES:
            return solve_least_squares(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), rhs)
        # A small ridge term makes the matrix nonsingular, and iterative refinement removes its bias. Each feature is
        # scaled to a mean square of 1 under μ.
        mean_square = self.X.multiply(self.X).T @ self.mu
        scale = np.ones(len(rhs))
        ridge = np.zeros(len(rhs))
        is_active = mean_square > 1e-300
        scale[: len(mean_square)] = np.where(is_active, mean_square, 1) ** -0.5
        ridge[: len(mean_square)] = np.where(is_active, RIDGE_PENALTY, 1)
        matrix = (build_diagonal(scale) @ matrix @ build_diagonal(scale)).tocsc()
        rhs = scale * rhs
        apply_inverse = splu((matrix + build_diagonal(ridge)).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.001).solve
        solution = np.zeros(len(rhs))
        for _ in range(REFINEMENT_ITERATIONS):
            solution += apply_inverse(rhs - matrix @ solution)
        return scale * solution


def compute_limit_values(agent: Any, model: Model, step_limit: int | None) -> Floats | None:
    """Return the asymptotic V as α → 0: infinite if the expected weights diverge, and None if it is undetermined."""
    lambda_ = 1.0 if isinstance(agent, LinearMcAgent) else getattr(agent, "lambda_", 0.0)
    problem = LinearProblem.from_model(model, agent.features, agent.gamma, agent.pi, agent.behavior)
    reachable = find_reachable_states(model, agent.behavior)
    fits_dense_solver = problem.X.shape[1] <= MAX_DENSE_FEATURES
    P_transposed = model.compute_policy_matrix(agent.behavior)[reachable][:, reachable].T
    initial_distribution = model.start[reachable]
    system = None
    if step_limit and (visits := _compute_truncated_visits(P_transposed, initial_distribution, step_limit)) is not None:
        if not visits.all():  # The values of states beyond the step limit depend on the initial weights.
            return None
        problem = replace(problem, mu=visits / visits.sum())
        if lambda_ > 0:
            if not fits_dense_solver or step_limit * P_transposed.nnz * problem.X.shape[1] > MAX_TRACE_COST:
                return None
            system = _build_truncated_system(problem, lambda_, P_transposed, initial_distribution, step_limit)
    is_off_policy = not np.array_equal(agent.pi, agent.behavior)
    if is_off_policy and isinstance(agent, LinearTdAgent):
        if not fits_dense_solver:  # The eigenvalue test for convergence would be too expensive.
            return None
        A = (system or problem.build_system(lambda_))[0]
        eigenvalues = np.linalg.eigvals(A if isinstance(A, np.ndarray) else A.toarray())
        # The expected update is α (b − A w), so w diverges if an eigenvalue has a negative real part.
        if eigenvalues.real.min() < -1e-9 * np.abs(eigenvalues).max():
            return np.full(model.n_states, np.inf)
    w = problem.solve_system(*system) if system else problem.solve_fixed_point(lambda_)
    return np.asarray(agent.features @ w)


def _compute_truncated_visits(P_transposed: Any, initial_distribution: Floats, step_limit: int) -> Floats | None:
    """Return the expected visit counts within `step_limit` steps, or None if the step limit can be ignored."""
    visits = np.zeros(len(initial_distribution))
    distribution = initial_distribution
    for _ in range(min(step_limit, MAX_STEP_LIMIT)):
        visits = visits + distribution
        distribution = P_transposed @ distribution
        if distribution.sum() < MIN_TRUNCATION_PROBABILITY:
            return None
    return visits if step_limit <= MAX_STEP_LIMIT else None


def _build_truncated_system(
    problem: LinearProblem, lambda_: float, P_transposed: Any, initial_distribution: Floats, step_limit: int
) -> tuple[Floats, ...]:
    """Return A and b, from the expected eligibility trace in each state at each step of a truncated episode."""
    distribution = initial_distribution
    z = np.zeros(problem.X.shape)
    trace_sum = np.zeros(problem.X.shape)
    for _ in range(step_limit):
        z = problem.gamma * lambda_ * (problem.P.T @ z) + build_diagonal(distribution) @ problem.X
        trace_sum = trace_sum + z
        distribution = P_transposed @ distribution
    return trace_sum.T @ problem.feature_differences, trace_sum.T @ problem.r
