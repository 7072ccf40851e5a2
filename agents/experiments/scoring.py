"""`score`: the exact expected return of a policy, computed from the model without sampling."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import can_reach, find_reachable_states, has_any_action
from ..mdp.model import Model
from ..mdp.policies import PolicyLike, as_policy
from ..solvers.evaluation import evaluate_policies, require_finite, solve_policy_values
from ..solvers.horizon import evaluate_finite_horizon, evaluate_nonstationary_policy, get_nonstationary_policy
from ..solvers.optimal import compute_optimal_values
from ..utils.types import Floats
from ..utils.validation import check_integer, check_unit_interval

SCORE_RTOL = 1e-9  # the relative tolerance below which two values are treated as equal


@dataclass(frozen=True)
class Score:
    """The exact score of a policy, as returned by `score`.

    Values are expected discounted returns from the initial state distribution, within the horizon if there is one.

    Attributes:
        value: The value of the policy.
        optimal_value: The value of an optimal policy.
        regret: ``optimal_value - value``.
        finish_probability: The probability of terminating within `step_limit` steps, or eventually if that is None.
        loops: Whether the policy can reach a state from which it never terminates.
        step_limit: The horizon if there is one, and otherwise the env's step limit, or None.
    """

    value: float
    optimal_value: float
    regret: float
    finish_probability: float
    loops: bool
    step_limit: int | None

    def __str__(self) -> str:
        limit_text = "" if self.step_limit is None else f" within {self.step_limit:,} steps"
        regret = self.regret if self.regret > SCORE_RTOL * abs(self.optimal_value) else 0
        return (
            f"value {self.value:.6g}, optimal {self.optimal_value:.6g}, regret {regret:.3g}; "
            f"terminates{limit_text} with probability {self.finish_probability:.4g}"
            + ("; the policy loops without terminating from some reachable states" if self.loops else "")
        )


def score(policy: PolicyLike, env: EnvLike, *, gamma: float, horizon: int | None = None) -> Score:
    """Compute the exact value and regret of a policy.

    The policy observes each state through the env's observation wrappers, as it did in training.

    Args:
        policy: An agent, a table, a function of the observation, or a model with `predict`. None is the uniform
            random policy.
        env: An env with a model.
        gamma: The discount factor.
        horizon: The number of steps that count toward the return, or None for all steps. A result of
            `backward_induction` supplies its own horizon.

    Returns:
        The value, optimal value, regret and termination probability. The value is −∞ if `gamma` is 1 and the policy
        can loop indefinitely with negative reward.

    Raises:
        NoModelError: If `env` has no model, or a wrapper invalidates it.
        ValueError: If `policy`, `gamma` or `horizon` is invalid, or a value is not finite, except as described above.
    """
    gamma = check_unit_interval("gamma", gamma)
    description = describe_env(env)
    horizon = None if horizon is None else check_integer("horizon", horizon)
    if (policy_by_step := get_nonstationary_policy(policy, horizon)) is not None:
        return _score_nonstationary_policy(policy_by_step, description.model, gamma)
    model = description.state_model
    step_limit = horizon or description.step_limit
    optimal_value = model.compute_start_value(compute_optimal_values(model, gamma, horizon))
    pi = description.read_state_policy(policy, model.layout, find_reachable_states(model))
    is_reachable = find_reachable_states(model, pi)
    pi *= is_reachable[:, None]

    V = evaluate_finite_horizon(model, pi, gamma, horizon) if horizon else solve_policy_values(model, pi, gamma)
    value = model.compute_start_value(V)
    if value != -math.inf:  # −∞ is the valid score of a non-terminating policy with negative rewards
        require_finite(model, ~np.isfinite(V))
    can_terminate = can_reach(has_any_action((pi > 0) & model.can_terminate), model.compute_policy_matrix(pi))
    termination_probability = _compute_termination_probability(model, pi * can_terminate[:, None], step_limit)
    optimal_value = max(optimal_value, value)  # they can differ by rounding
    return Score(
        value,
        optimal_value,
        optimal_value - value,
        termination_probability,
        bool((is_reachable & ~can_terminate).any()),
        step_limit,
    )


def _score_nonstationary_policy(policy_by_step: Floats, model: Model, gamma: float) -> Score:
    def compute_start_value(model: Model, gamma: float) -> float:
        return model.compute_start_value(
            evaluate_nonstationary_policy(model, (as_policy(pi, model.layout) for pi in policy_by_step[::-1]), gamma)
        )

    value = compute_start_value(model, gamma)
    termination_probability = min(compute_start_value(_make_termination_reward_model(model), 1.0), 1.0)
    optimal_value = max(model.compute_start_value(compute_optimal_values(model, gamma, len(policy_by_step))), value)
    return Score(value, optimal_value, optimal_value - value, termination_probability, False, len(policy_by_step))


def _make_termination_reward_model(model: Model) -> Model:
    return replace(model, reward=model.terminated.astype(float))


def _compute_termination_probability(model: Model, pi: Floats, step_limit: int | None) -> float:
    if step_limit is None:
        return min(model.compute_start_value(solve_policy_values(_make_termination_reward_model(model), pi, 1.0)), 1.0)
    one_step_probability = (pi * model.termination_probability).sum(axis=1)
    transposed_transitions = model.compute_policy_matrix(pi).T
    distribution = model.start  # the state distribution, restricted to episodes that have not terminated
    total_probability = 0.0
    for _ in range(step_limit):
        total_probability += float(distribution @ one_step_probability)
        distribution = transposed_transitions @ distribution
        if distribution.sum() < 1e-16:
            break
    return min(total_probability, 1.0)


class PolicyScorer:
    """Compute the exact regrets of the successive policies of a run."""

    def __init__(self, model: Model, gamma: float, horizon: int | None) -> None:
        self.model = model
        self._gamma = gamma
        self._horizon = horizon
        self._optimal_value = model.compute_start_value(compute_optimal_values(model, gamma, horizon))

    def compute_regrets(self, policies: Floats) -> Floats:
        """Return a regret per policy (checkpoints × states × actions). Consecutive duplicates are solved once."""
        is_new = np.append(True, (policies[1:] != policies[:-1]).any(axis=(1, 2)))
        regrets = self._optimal_value - evaluate_policies(self.model, policies[is_new], self._gamma, self._horizon)
        regrets[regrets <= SCORE_RTOL * abs(self._optimal_value)] = 0.0
        return np.asarray(regrets[is_new.cumsum() - 1])
