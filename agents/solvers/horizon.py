"""Finite-horizon values, computed in memory that is independent of the horizon."""

import reprlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..mdp.model import Model
from ..utils.types import Floats
from .linalg import check_no_overflow

MAX_SWEEPS = 1_000_000  # A longer horizon is allowed if the values converge within this many sweeps.
CONVERGENCE_RTOL = 1e-15  # A smaller relative change is rounding error.


def get_nonstationary_policy(policy: object, horizon: int | None) -> Floats | None:
    """Return the `pi` of a result of `backward_induction`, or None for any other policy."""
    pi = getattr(policy, "pi", None)
    if not isinstance(pi, np.ndarray) or np.ndim(getattr(policy, "Q", 0)) != 3 or pi.ndim != 3:
        return None
    if horizon not in (None, len(pi)):
        raise ValueError(
            f"horizon must be None or {len(pi)}, since policy was solved for a horizon of {len(pi):,} steps, "
            f"got {reprlib.repr(horizon)}."
        )
    return pi


def evaluate_nonstationary_policy(model: Model, reversed_policies: Iterable[Floats], gamma: float) -> Floats:
    """Return the values of following one policy per step. `reversed_policies` starts with that of the last step."""
    V = np.zeros(model.n_states)
    for pi in reversed_policies:
        V = np.einsum("sa,sa->s", pi, model.expected_reward + gamma * model.compute_expected_next(V))
    return check_no_overflow(V)


def evaluate_finite_horizon(model: Model, pi: Floats, gamma: float, horizon: int) -> Floats:
    """Return v_π with `horizon` remaining steps."""
    r = np.einsum("sa,sa->s", pi, model.expected_reward)
    P = gamma * model.compute_policy_matrix(pi)
    return get_last_iterate(_iterate_until_converged(lambda V: r + P @ V, model.n_states, horizon))


def iterate_optimal_values(model: Model, gamma: float, horizon: int) -> Iterator[Floats]:
    """Yield V* with 1, 2, … remaining steps, up to `horizon` or until it converges."""
    return _iterate_until_converged(
        lambda V: compute_row_maxima(model.expected_reward + gamma * model.compute_expected_next(V)),
        model.n_states,
        horizon,
    )


def compute_row_maxima(Q: Floats) -> Floats:
    """Return ``Q.max(axis=1)``, many times faster than that call if the rows are short."""
    return np.asarray(np.ascontiguousarray(Q.T).max(axis=0) if Q.shape[1] < 32 else Q.max(axis=1))


def get_last_iterate(iterates: Iterable[Floats]) -> Floats:
    return deque(iterates, maxlen=1)[0]


def _iterate_until_converged(operator: Callable[[Floats], Floats], n_states: int, horizon: int) -> Iterator[Floats]:
    V = np.zeros(n_states)
    for sweep_count in range(1, horizon + 1):
        previous_V = V
        with np.errstate(over="ignore", invalid="ignore"):
            V = operator(V)
        should_check = sweep_count % 8 == 0 or sweep_count == horizon
        yield check_no_overflow(V) if should_check else V
        if should_check and (np.abs(V - previous_V) <= CONVERGENCE_RTOL * np.abs(V)).all():
            return
        if sweep_count == MAX_SWEEPS < horizon:
            raise ValueError(
                f"horizon={horizon} exceeds the limit of {MAX_SWEEPS:,} sweeps, and the values have not converged by "
                "then. Use a shorter horizon."
            )
