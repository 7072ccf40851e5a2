"""The ground truth for an agent's value table, and error metrics against it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from ..algorithms.base import Estimate
from ..algorithms.prediction import PredictionAgent
from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import find_reachable_states
from ..mdp.model import Model, NoModelError
from ..mdp.policies import PolicyLike, as_policy
from ..mdp.tables import TableLayout, TableLike, as_table
from ..utils.types import Bools, Floats
from ..utils.validation import check_choice, check_unit_interval
from .evaluation import evaluate_policy
from .optimal import compute_optimal_values
from .textbook import compute_action_values


def reference_values(agent: object, env: EnvLike) -> Floats:
    """Return the values that the agent's table should converge to: v_π, q_π or Q*, as its `estimates` declares.

    Without `estimates`, a `Q` is assumed to estimate Q* (q_π in a `PredictionAgent`), and a `V` to estimate v_π. The
    policy π is the agent's `pi`, or the uniform random policy if it has none.

    Args:
        agent: An object with `gamma`, and a table `V` or `Q`.
        env: An env with a transition model.

    Returns:
        An array of shape (n_states,) for v_π, and (n_states, n_actions) otherwise.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If `agent` lacks `gamma` or its table, or the exact values cannot be computed.
    """
    return Reference.of(agent, env).values


def rms_error(
    V: TableLike, env: EnvLike, *, gamma: float, policy: PolicyLike = None, weights: TableLike | None = None
) -> float:
    """Return the root mean square of V − v_π.

    Args:
        V: The estimated state values, in any form that `value_table` accepts.
        env: An env with a transition model.
        gamma: The discount factor, in [0, 1].
        policy: The policy π. None is the uniform random policy.
        weights: A nonnegative weight per state, such as the result of `state_distribution`. None gives equal weight to
            the non-terminal states that `policy` can reach.

    Returns:
        The weighted root mean square error.

    Raises:
        NoModelError: If `env` has no transition model.
        ValueError: If an argument is invalid, or `V` or v_π is not finite in a state with nonzero weight.
    """
    description = describe_env(env)
    reference = Reference.solve(
        "v_pi", description.model, description.read_policy(policy), check_unit_interval("gamma", gamma)
    )
    return reference.apply_weights(weights).rms_error(V)


def what_it_estimates(agent: object) -> Estimate:
    """Return the name of the value function that `agent` estimates.

    Args:
        agent: An object with a table `V` or `Q`.

    Returns:
        `agent.estimates`, if that is a string. Otherwise "q_pi" for a `PredictionAgent` with a `Q`, "q_star" for any
        other agent with a `Q`, and "v_pi" for the rest.

    Raises:
        ValueError: If `agent.estimates` is another string, or `agent` lacks the corresponding table.
    """
    declared: Any = getattr(agent, "estimates", None)
    if isinstance(declared, str):
        check_choice("estimates", declared, "v_pi", "q_pi", "q_star")
    elif hasattr(agent, "Q"):
        declared = "q_pi" if isinstance(agent, PredictionAgent) else "q_star"
    else:
        declared = "v_pi"
    table_name = "V" if declared == "v_pi" else "Q"
    if not hasattr(agent, table_name):
        raise ValueError(
            f"agent of type {type(agent).__name__} has no table {table_name} to compare with the exact {declared}. "
            "Store state values as self.V, or action values as self.Q."
        )
    estimate: Estimate = declared
    return estimate


@dataclass(frozen=True)
class Reference:
    """The exact `values` for a table. Build it once with `Reference.of`, and compare many estimates with it.

    Errors include only the entries that an agent can learn. For v_π and q_π, those are the states and actions that π
    can reach. For Q*, they are the states that any policy can reach, and the error is that of maxₐ Q(s, a).

    Attributes:
        estimates: The value function: "v_pi", "q_pi" or "q_star".
        values: The exact values, of shape (n_states,) for v_π, and (n_states, n_actions) otherwise.
    """

    estimates: Estimate
    values: Floats
    error_mask: Bools  # The mask of the entries that errors include.
    layout: TableLayout
    error_scale: Floats | float = 1.0  # The scale factor of each included error. Its mean square is 1.

    @classmethod
    def of(cls, agent: object, env: EnvLike) -> Self:
        """Compute the reference for the table of `agent`, with the agent's own `gamma` and policy.

        Args:
            agent: An object with `gamma`, and a table `V` or `Q`.
            env: An env with a transition model.

        Returns:
            The reference for the value function that `what_it_estimates(agent)` names.

        Raises:
            NoModelError: If `env` has no transition model.
            ValueError: If `agent` lacks `gamma` or its table, or the exact values cannot be computed.
        """
        if not hasattr(agent, "gamma"):
            raise ValueError(
                f"agent of type {type(agent).__name__} has no attribute gamma. Store its discount factor as self.gamma."
            )
        estimates = what_it_estimates(agent)
        pi = None if estimates == "q_star" else getattr(agent, "pi", None)
        model = describe_env(env).model
        pi = as_policy(pi, model.layout.drop_names())  # An agent's own policy uses indices, not names.
        reference = cls.solve(estimates, model, pi, check_unit_interval("gamma", agent.gamma))
        return replace(reference, layout=reference.layout.drop_names())

    @classmethod
    def solve(cls, estimates: Estimate, model: Model, pi: Floats, gamma: float) -> Self:
        """Compute a reference from an extracted model.

        Args:
            estimates: The value function: "v_pi", "q_pi" or "q_star".
            model: The transition model.
            pi: The policy, of shape (n_states, n_actions). It is ignored for "q_star".
            gamma: The discount factor.

        Returns:
            The reference, with equal weight on every reachable entry.

        Raises:
            ValueError: If a reachable state's value is not finite, or the problem exceeds the solver's limits.
        """
        is_optimal = estimates == "q_star"
        V = compute_optimal_values(model, gamma) if is_optimal else evaluate_policy(model, pi, gamma)
        if model.start_probability is None:
            reachable = _find_nonterminal_states(model)
        else:
            reachable = find_reachable_states(model, None if is_optimal else pi)
        if estimates == "v_pi":
            return cls(estimates, V, reachable, model.layout)
        error_mask = reachable[:, None] & (pi > 0) if estimates == "q_pi" else reachable
        return cls(estimates, compute_action_values(V, model, gamma), error_mask, model.layout)

    def apply_weights(self, weights: TableLike | None) -> Self:
        """Return a reference whose `rms_error` is weighted by state.

        Args:
            weights: A nonnegative weight per state, or None. For q_π, a state's weight is divided equally among the
                actions that π takes.

        Returns:
            A weighted copy, or this reference if `weights` is None.

        Raises:
            ValueError: If `weights` is invalid, or is positive in a state whose exact value is not finite.
        """
        if weights is None:
            return self
        try:
            weight_table = as_table("V", weights, self.layout)
        except (TypeError, ValueError) as error:
            raise ValueError(f"weights must have one number per state, in the same format as V. {error}") from None
        if not (np.isfinite(weight_table).all() and weight_table.min() >= 0 and weight_table.any()):
            raise ValueError(
                "weights must be finite, nonnegative and not all 0, got values in "
                f"[{weight_table.min():g}, {weight_table.max():g}]."
            )
        if self.error_mask.ndim == 2:
            weight_table = (weight_table / np.maximum(self.error_mask.sum(axis=1), 1))[:, None] * self.error_mask
        error_mask = weight_table > 0
        error_scale = np.sqrt(weight_table[error_mask] / weight_table[error_mask].mean())
        reference = replace(self, error_mask=error_mask, error_scale=error_scale)
        if not np.isfinite(reference.select_compared(self.values)).all():
            raise ValueError("weights must be 0 in every state whose exact value is unknown or not finite.")
        return reference

    @property
    def table_name(self) -> Literal["V", "Q"]:
        """The name of the agent attribute that holds the estimate."""
        return "V" if self.estimates == "v_pi" else "Q"

    def select_compared(self, tables: Floats) -> Floats:
        """Return the entries of `tables` that errors include. For Q*, those are the maxima over actions.

        Args:
            tables: A table with the shape of `values`, or a stack of them along leading axes.

        Returns:
            An array with the same leading axes, and a last axis over the included entries.
        """
        return np.asarray((tables.max(axis=-1) if self.estimates == "q_star" else tables)[..., self.error_mask])

    def errors(self, table: TableLike) -> Floats:
        """Return the estimate minus the exact value, for each entry.

        Args:
            table: The estimated V or Q, in any form that `value_table` accepts.

        Returns:
            An array of shape (n_states, n_actions) for q_π, and (n_states,) otherwise. Excluded entries are 0.

        Raises:
            ValueError: If `table` does not match the env's states and actions.
        """
        estimate = self.select_compared(as_table(self.table_name, table, self.layout))
        errors = np.zeros(self.error_mask.shape)
        errors[self.error_mask] = estimate - self.select_compared(self.values)
        return errors

    def rms_error(self, table: TableLike) -> float:
        """Return the root mean square error of `table`.

        Args:
            table: The estimated V or Q, in any form that `value_table` accepts.

        Returns:
            The root mean square of `errors(table)` over the included entries, with any weights applied.

        Raises:
            ValueError: If `table` does not match the env's states and actions, or an included entry is not finite.
        """
        errors = self.errors(table)
        if not (is_finite := np.isfinite(errors).reshape(self.layout.n_states, -1).all(axis=1)).all():
            raise ValueError(f"{self.table_name} is not finite in {self.layout.format_states(np.asarray(~is_finite))}.")
        return float(
            np.hypot.reduce(self.error_scale * errors[self.error_mask], initial=0.0) / np.sqrt(self.error_mask.sum())
        )


def _find_nonterminal_states(model: Model) -> Bools:
    """Return the non-terminal states of a model that has no initial state distribution, if they are unambiguous."""
    is_possible = model.probability > 0
    is_final = np.isin(np.arange(model.n_states), model.next_state[is_possible & model.terminated])
    is_intermediate = np.isin(np.arange(model.n_states), model.next_state[is_possible & ~model.terminated])
    is_ambiguous = is_final & ~is_intermediate & ~model.absorbing
    if is_ambiguous.any() and model.n_states > 1:
        raise NoModelError(
            f"Only terminating transitions enter {model.layout.format_states(is_ambiguous)}, which may be terminal or "
            "initial. Errors exclude terminal states, so define initial_state_distrib in the env."
        )
    return ~model.absorbing
