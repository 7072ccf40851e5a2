"""Checks a dynamic programming submission: a function from a toy-text transition table `P` to V."""

import random
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from ..mdp.model import Model
from ..mdp.policies import as_policy
from ..mdp.tables import as_table
from ..solvers.evaluation import evaluate_policy
from ..solvers.optimal import compute_optimal_values
from ..solvers.textbook import (
    apply_bellman_expectation,
    apply_bellman_optimality,
    compute_action_values,
    iterate_sweeps,
)
from ..utils.types import Floats
from .known_errors import MAX_FROM_ZERO
from .signatures import (
    Function,
    call_by_name,
    check_required_parameters,
    get_canonical_parameters,
    matches_parameter_order,
)
from .verdict import TERMINATION_NOT_CHECKED, InterfaceMismatchError, Report, format_submission_traceback

PLANNING_ALGORITHMS = ("policy-evaluation", "value-iteration", "policy-iteration")

# The sizes of FrozenLake, which students often hard-code.
N_STATES = 16
N_ACTIONS = 4
TERMINAL_STATE = N_STATES - 1

VALUE_TOLERANCE = 0.01  # At γ = 0.9, a convergence threshold of 0.001 is just sufficient.
CONVERGENCE_THRESHOLD = 1e-6  # Passed as the submission's theta.
N_SWEEPS = 150  # Sufficient for convergence at γ = 0.9.

_OUTCOME_PROBABILITIES = [(0.6, 0.3, 0.1), (0.2, 0.5, 0.3), (0.1, 0.1, 0.8)]

_NOT_CONVERGED = "stopping before convergence: sweep until the maximum absolute change over all states is below 0.001"
_POLICY_NOT_STABLE = (
    "stopping before convergence, or an incorrect policy improvement step: V is the value of a suboptimal policy"
)
_SINGLE_OUTCOME_TEMPLATE = "only the {} outcome: sum over all the outcomes in P[s][a]"


@dataclass
class PlanningTestCase:
    """An MDP and the `policy` to evaluate. If `policy` is None, the expected result is V*."""

    description: str
    model: Model
    gamma: float
    policy: NDArray[Any] | None

    def __str__(self) -> str:
        return f"{self.description}, with gamma={self.gamma}"

    @cached_property
    def V(self) -> Floats:
        if self.policy is None:
            return compute_optimal_values(self.model, self.gamma)
        return evaluate_policy(self.model, as_policy(self.policy, self.model.layout), self.gamma)

    def make_env(self) -> Any:
        """Return an env stub that has only `P`, the spaces and their sizes."""
        env: Any = gym.Env()
        env.nS = N_STATES
        env.nA = N_ACTIONS
        env.observation_space = gym.spaces.Discrete(N_STATES)
        env.action_space = gym.spaces.Discrete(N_ACTIONS)
        model = self.model
        columns = model.probability, model.next_state, model.reward, model.terminated
        env.P = {
            s: {a: list(zip(*(column[s, a].tolist() for column in columns), strict=True)) for a in range(N_ACTIONS)}
            for s in range(N_STATES)
        }
        env.P[TERMINAL_STATE] = {a: [(1.0, TERMINAL_STATE, 0.0, True)] for a in range(N_ACTIONS)}
        return env


def generate_test_cases(with_policy: bool) -> Iterator[PlanningTestCase]:
    """Yield the test MDPs. The first is acyclic, so that even incorrect sweeps converge and can be diagnosed."""
    rng = random.Random(0)

    def sample_index(count: int) -> int:
        return int(rng.random() * count)

    for description, gamma, has_cycles, min_reward, n_outcomes in [
        ("an MDP without cycles", 0.9, False, -3, 3),
        ("an MDP with cycles", 0.9, True, 0, 3),
        ("an MDP with negative rewards", 0.8, True, -10, 3),
        ("a deterministic MDP", 0.9, False, -10, 1),
        ("a deterministic MDP with cycles", 0.8, True, -3, 1),
        ("a heavily discounted MDP", 0.3, False, 0, 1),  # Here γ changes the optimal action.
    ]:
        shape = (N_STATES, N_ACTIONS, n_outcomes)
        model = Model(np.empty(shape), np.empty(shape, int), np.empty(shape), np.empty(shape, bool))
        for s, a, k in np.ndindex(shape):
            next_state = sample_index(N_STATES) if has_cycles else min(TERMINAL_STATE, s + 1 + sample_index(3))
            model.probability[s, a, k] = _OUTCOME_PROBABILITIES[(s + a) % 3][k] if n_outcomes > 1 else 1.0
            model.next_state[s, a, k] = TERMINAL_STATE if s == TERMINAL_STATE else next_state
            model.reward[s, a, k] = 0 if s == TERMINAL_STATE else min_reward + sample_index(10)
            model.terminated[s, a, k] = TERMINAL_STATE in (s, next_state)
        for table in (model.probability, model.next_state, model.reward, model.terminated):
            table[::2, -1] = table[::2, 0]  # Two actions tie, so the optimal policy is not unique.
        policy = np.array([np.roll([0.5, 0.25, 0.25, 0.0], s) for s in range(N_STATES)])
        yield PlanningTestCase(description, model, gamma, policy if with_policy else None)


def get_required_parameters(like: str) -> list[str]:
    return ["P", "policy", "gamma"] if like == "policy-evaluation" else ["P", "gamma"]


def _can_call_positionally(submission: Function, like: str) -> bool:
    required = get_required_parameters(like)
    trailing_parameters = set(get_canonical_parameters(submission)[len(required) :])
    return matches_parameter_order(submission, required) and not trailing_parameters & {*required}


def verify_signature(submission: Function, like: str) -> None:
    """Raise InterfaceMismatchError if `submission` cannot be called with the arguments of the algorithm `like`."""
    if isinstance(submission, type):
        raise InterfaceMismatchError("expected a function, got a class")
    if not _can_call_positionally(submission, like):
        required = get_required_parameters(like)
        check_required_parameters(submission, [*required, "env", "n_states", "n_actions", "tolerance", "epsilon"])
        parameters = ["P" if name == "env" else name for name in get_canonical_parameters(submission)]
        if missing := [name for name in required if name not in parameters]:
            raise InterfaceMismatchError(
                f"parameter `{missing[0]}` is missing. Implement f({', '.join(required)}), which returns V"
            )


def check_planner(name: str, submission: Function, like: str) -> Report:
    unchecked = ["which algorithm it uses", "γ = 1", TERMINATION_NOT_CHECKED]
    for original_case in generate_test_cases(with_policy=like == "policy-evaluation"):
        try:
            case, result = _run_test_case(submission, like, original_case)
            if result is NotImplemented and case.model.n_outcomes > 1:  # The adapter supports only deterministic MDPs.
                unchecked[3:] = ["stochastic transitions, which its template does not support"]
                continue
            V, policies = _parse_result(result, case)
        except (Exception, SystemExit) as error:
            return Report.from_error(
                f"{name} could not be run on {original_case}.\n{format_submission_traceback(error)}"
            )
        if details := _describe_value_mismatch(V, case):
            return Report.from_failure(f"{name}, on {case}.\n{details}", diagnose_values(V, case, like))
        if policies and (details := _describe_policy_mismatch(policies[0], case)):
            mistake = "a policy that is not greedy with respect to V*"
            return Report.from_failure(f"{name}, on {case}.\n{details}", mistake)
    if not policies and case.policy is None:
        unchecked.append("the policy, since it returns none")
    if case is not original_case:
        unchecked.append("stochastic policies, since it accepts only one action per state")
    return Report.from_success(f"{name} is within {VALUE_TOLERANCE} of the exact values on every MDP", unchecked)


def _run_test_case(submission: Function, like: str, case: PlanningTestCase) -> tuple[PlanningTestCase, Any]:
    """Call `submission`, and return the test case that it accepted and its result.

    If it rejects a table of probabilities, retry with a deterministic policy, as an array and then as a function.
    """
    try:
        return case, _call_submission(submission, like, case, [] if case.policy is None else [case.policy.copy()])
    except (TypeError, LookupError, ValueError) as first_error:
        if case.policy is not None:
            actions = case.policy.argmax(axis=1)
            for policy in (actions.copy(), lambda state: int(actions[state])):
                with suppress(TypeError, LookupError, ValueError):
                    return replace(case, policy=actions), _call_submission(submission, like, case, [policy])
        raise first_error


def _call_submission(submission: Function, like: str, case: PlanningTestCase, policy_args: list[Any]) -> Any:
    """Call `submission` on `case`. `policy_args` contains the policy to evaluate, or is empty."""
    env = case.make_env()
    names = get_required_parameters(like)
    kwargs = dict(zip(names, [env.P, *policy_args, case.gamma], strict=True))
    args = [kwargs.pop(name) for name in names] if _can_call_positionally(submission, like) else []
    kwargs |= {"env": env, "n_states": N_STATES, "n_actions": N_ACTIONS}
    # Override the template's default threshold, which may be too large for VALUE_TOLERANCE and is not a student error.
    kwargs |= {"tolerance": CONVERGENCE_THRESHOLD, "epsilon": CONVERGENCE_THRESHOLD}
    return call_by_name(partial(submission, *args), kwargs)


def _parse_result(result: Any, case: PlanningTestCase) -> tuple[Floats, list[Any]]:
    """Extract V and any policies from `result`. They may be in either order, alongside Q or a sweep count."""
    items = list(result) if isinstance(result, tuple | list) and len(result) != N_STATES else [result]
    tables = {}
    for index, item in enumerate(items):
        with suppress(TypeError, ValueError):
            tables[index] = as_table("V", item, case.model.layout)
    if not tables:
        raise ValueError(
            f"The function must return V, with one value for each of the {N_STATES} states, got {result!r:.80}."
        )
    # V is the first table that does not consist of action indices.
    V_index = min(tables, key=lambda index: np.isin(tables[index], range(N_ACTIONS)).all())
    policies = [item for index, item in enumerate(items) if index != V_index and _is_policy_candidate(item, case)]
    return tables[V_index], policies if case.policy is None else []


def _is_policy_candidate(item: Any, case: PlanningTestCase) -> bool:
    """Return whether `item` may be a policy. An unfinished template returns None. A table with entries above 1 is Q."""
    with suppress(TypeError, ValueError):
        return bool(np.abs(as_table("Q", item, case.model.layout)).max() <= 1)
    return item is None or callable(item) or (isinstance(item, Sized) and len(item) in (N_STATES, N_STATES - 1))


def _to_policy_table(policy: Any, case: PlanningTestCase) -> Floats:
    """Convert `policy` to a table of probabilities, ignoring its entry for the terminal state."""
    if not callable(policy):
        rows = [policy[state] for state in range(TERMINAL_STATE)]
        policy = dict(enumerate([*rows, rows[0]])) if isinstance(policy, Mapping) else [*rows, rows[0]]
    return as_policy(policy, case.model.layout)


def _describe_value_mismatch(V: Floats, case: PlanningTestCase) -> str | None:
    incorrect_states = np.flatnonzero(~(abs(V - case.V) <= VALUE_TOLERANCE))
    if len(incorrect_states) == 0:
        return None
    state = incorrect_states[-1]  # The closest to the terminal state, whose value is the easiest to compute manually.
    lines = [
        f"V[{state}]: expected {case.V[state]:.6g}, got {V[state]:.6g}. {len(incorrect_states)} values are incorrect."
    ]
    lines += [f"  P[{state}][{action}] = {outcomes}" for action, outcomes in case.make_env().P[state].items()]
    if case.policy is not None:
        lines.append(f"  policy[{state}] = {case.policy[state].tolist()}")
    return "\n".join(lines)


def _describe_policy_mismatch(policy: Any, case: PlanningTestCase) -> str | None:
    try:
        pi = _to_policy_table(policy, case)
    except Exception as error:
        return f"V is correct, but the policy must specify an action or action probabilities for each state. {error}"
    Q = compute_action_values(case.V, case.model, case.gamma)
    is_suboptimal = (pi > 0) & (case.V[:, None] - 2 * VALUE_TOLERANCE > Q)
    if not is_suboptimal.any():
        return None
    state, action = np.argwhere(is_suboptimal)[0]
    return f"V is correct, but the policy selects action {action} in state {state}, where Q* is {Q[state].round(3)}."


def diagnose_values(V: Floats, case: PlanningTestCase, like: str) -> str | None:
    """Return the description of the known error that produces `V`, or None."""
    with np.errstate(all="ignore"):
        for mistake, incorrect_V in _generate_incorrect_values(case):
            if np.allclose(V, incorrect_V, rtol=1e-4, atol=VALUE_TOLERANCE):
                return mistake
        if like == "policy-iteration":
            Q = compute_action_values(V, case.model, case.gamma)
            if (abs(Q - V[:, None]).min(axis=1) < VALUE_TOLERANCE).all():
                return _POLICY_NOT_STABLE
    return None


def _generate_incorrect_values(case: PlanningTestCase) -> Iterator[tuple[str, Floats]]:
    """Yield the description of each known error, and the V that it produces on `case`."""
    model = case.model
    pi = as_policy(case.policy, case.model.layout)
    correct_backup = partial(np.max, axis=1) if case.policy is None else lambda Q: (pi * Q).sum(axis=1)

    def run_sweeps(
        model: Model = model, gamma: float = case.gamma, backup: Callable[..., Any] = correct_backup
    ) -> Floats:
        V = np.zeros(model.n_states)
        for _ in range(N_SWEEPS):
            V = backup(compute_action_values(V, model, gamma))
        return V

    def solve_with_weights(weights: Floats) -> Floats:
        return run_sweeps(replace(model, probability=weights * np.ones(model.probability.shape)))

    yield "no γ (gamma): the value of the next state must be discounted", run_sweeps(gamma=1.0)
    discounted_model = replace(model, reward=case.gamma * model.reward)
    yield "a misplaced γ: it multiplies only V(s′), not the reward", run_sweeps(discounted_model)
    for weights in (np.ones(model.n_outcomes), np.full(model.n_outcomes, 1 / model.n_outcomes)):
        yield "probabilities ignored: weight each outcome in P[s][a] by its probability", solve_with_weights(weights)
    for position, mask in zip(("first", "last"), np.eye(model.n_outcomes)[[0, -1]], strict=True):
        yield _SINGLE_OUTCOME_TEMPLATE.format(position), solve_with_weights(mask)
        yield _SINGLE_OUTCOME_TEMPLATE.format(position), solve_with_weights(mask * model.probability)
    if case.policy is None:
        for reduction in ("mean", "min"):
            incorrect_V = run_sweeps(backup=partial(getattr(np, reduction), axis=1))
            yield f"a {reduction} in place of the max: V*(s) is the maximum action value", incorrect_V
        yield MAX_FROM_ZERO, run_sweeps(backup=partial(np.max, axis=1, initial=0))
        iterate_values = partial(iterate_sweeps, lambda V, s: apply_bellman_optimality(V, model, case.gamma, s))
    else:
        for backup in (np.mean, np.sum, np.max):
            yield "the policy ignored: weight each action by π(a|s)", run_sweeps(backup=partial(backup, axis=1))
        iterate_values = partial(iterate_sweeps, lambda V, s: apply_bellman_expectation(V, model, case.gamma, pi, s))
    for in_place in (False, True):
        yield from ((_NOT_CONVERGED, V) for V in islice(iterate_values(model.n_states, in_place), N_SWEEPS))
