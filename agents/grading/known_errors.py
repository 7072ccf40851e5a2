"""The update rules that `check` compares a submission with: the correct variants, and common student errors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from ..algorithms.base import Entry
from ..algorithms.control import ExpectedSarsaAgent, QLearningAgent, SarsaAgent
from ..algorithms.registry import Method
from ..utils.types import Floats
from .scenario import ScriptedStep

StepTransform = Callable[[ScriptedStep, float], ScriptedStep]  # (step, γ) -> step
UpdateFormula = Callable[[float, float, float, float], float]  # (old estimate, target, α, γ) -> new estimate


@dataclass(frozen=True)
class CandidateRule:
    """An update rule that a submission may implement. `mistake` is None for a correct rule.

    `options` override the agent's arguments, and `transform_step` simulates an error by modifying each input step.
    """

    agent_class: type
    mistake: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    transform_step: StepTransform = lambda step, gamma: step
    resamples_next_action: bool = False  # Whether SARSA's A′ may differ from the action executed next.


class ForcedActionMixin:
    """Makes an agent use `forced_action` as A′ instead of sampling it."""

    forced_action = 0

    def epsilon_greedy(self, state: int) -> int:
        return self.forced_action


class _ArgmaxTieBreakingMixin:
    def greedy_probability(self: Any, state: int, action: int) -> float:
        return float(action == self.Q[state].argmax())


class _WeightedTargetMixin:
    """Updates by α (ρ × target − estimate) instead of α ρ δ. Both have the same expectation."""

    def update(self: Any, state: int, action: int, *args: Any) -> None:
        table, entry = (self.Q, (state, action)) if hasattr(self, "Q") else (self.V, state)
        old_value = table[entry]
        super().update(state, action, *args)  # type: ignore[misc]
        rho = self.latest_rho if hasattr(self, "Q") else self.rho[state, action]
        table[entry] += self.alpha * (rho - 1) * old_value


def _apply_mixin(mixin: type, agent_class: type) -> type:
    return type(agent_class.__name__, (mixin, agent_class), {})


class _RepeatedActionSarsaAgent(ForcedActionMixin, SarsaAgent):
    def update(self, state: int, action: int, *args: Any) -> None:
        self.forced_action = action
        super().update(state, action, *args)


def _replace_update_formula(formula: UpdateFormula, agent_class: type) -> type:
    """Return a subclass of `agent_class` that uses `formula` instead of old + α (target − old)."""

    def learn(self: Any, table: Floats, entry: Entry, target: float) -> None:
        self.N[entry] += 1
        table[entry] = formula(table[entry], target, self.alpha or 1 / self.N[entry], self.gamma)

    return type("IncorrectFormulaAgent", (agent_class,), {"learn": learn})


class _ZeroFinalStateMixin:
    def update(self: Any, *step: Any) -> None:
        if ScriptedStep(*step).terminated:
            getattr(self, "Q", self.V)[ScriptedStep(*step).next_state] = 0
        super().update(*step)  # type: ignore[misc]


class _MaxFromZeroAgent(QLearningAgent):
    def best_value(self, state: int) -> float:
        return max(0.0, super().best_value(state))


def _make_mc_variant(
    agent_class: type,
    visits: str,  # "every", "first" or "last".
    backward: bool = False,
    return_function: Callable[[list[float], float], list[float]] | None = None,  # (rewards, γ) -> returns
    clears_buffer: bool = True,
    drops_truncated: bool = False,
) -> type:
    """Return a Monte Carlo subclass of `agent_class`, parameterized by the details in which submissions differ."""

    def update(
        self: Any, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        episode = self.episode
        is_control = hasattr(self, "Q")
        episode.append(state, action, reward)
        if not (terminated or truncated):
            return
        next_value = self.expected_value(next_state) if is_control else self.V[next_state]
        episode.compute_returns(self.gamma, 0.0 if terminated else next_value)
        returns = return_function(episode.rewards, self.gamma) if return_function else episode.returns
        entries = list(zip(episode.states, episode.actions, strict=True)) if is_control else episode.states
        first_visits = {entry: t for t, entry in reversed(list(enumerate(entries)))}.values()
        last_visits = {entry: t for t, entry in enumerate(entries)}.values()
        if terminated or not drops_truncated:
            time_steps = {"every": range(len(entries)), "first": first_visits, "last": last_visits}[visits]
            for t in sorted(time_steps, reverse=backward):
                self.learn(self.Q if is_control else self.V, entries[t], returns[t])
        if clears_buffer:
            episode.clear()

    return type(agent_class.__name__, (agent_class,), {"update": update})


# Each description has the form "error: correction". The table of `check_folder` shows the part before the colon.
MAX_INSTEAD_OF_NEXT_ACTION = (
    "max in place of the next action: SARSA's target is R + γ Q(S′, A′), whereas Q-learning's uses the max"
)
WRONG_STATE = "updating the wrong state: update the estimate of the current state S, not of the next state S′"
OFF_POLICY_NEXT_ACTION = "a next action that is not sampled from the policy: select A′ ε-greedily in S′"
NOT_EPSILON_GREEDY = "actions that are not ε-greedy: act at random if random() < ε, and otherwise take the argmax of Q"
STALE_ACTION = "reusing A′ after the episode has ended: the next episode starts in a different state, so discard A′"
SHARED_TABLE = "a table shared by all instances: create it in __init__, not in the class body or as a default argument"
RESAMPLED_NEXT_ACTION = "updating with one next action and then taking another: store A′, and take it in the next step"
BOUNDED_EPISODE_BUFFER = (
    "an episode buffer of limited length: the first steps of a long episode must also be updated with their returns"
)
_MISPLACED_GAMMA = "a misplaced γ: it multiplies only the future value, not the immediate reward or the old estimate"
_ZEROED_FINAL_STATE = (
    "zeroing the table at the final state: an episode can terminate in a state that is non-terminal in other "
    "episodes, as in Blackjack, so use 0 in the target without modifying that state's entry"
)
_FORWARD_RETURNS = (
    "returns accumulated forward: G sums the rewards that follow a state, so iterate backward with G ← R + γ G"
)
MAX_FROM_ZERO = "a max initialized to 0: if all action values are negative, their maximum is negative too"
SINGLE_ACTION_INSTEAD_OF_MAX = "one action's value in place of the max: the target is R + γ maxₐ Q(S′, a)"
_BOOTSTRAP_PAST_TERMINAL = (
    "bootstrapping past a terminal state: if terminated, the value of S′ is 0. Sutton and Barto's pseudocode relies "
    "on V(terminal) = 0 or Q(terminal) = 0, which fails if the table has nonzero initial values, or if an episode can "
    "terminate in a state that is non-terminal in other episodes, as in Blackjack"
)

_INCORRECT_FORMULAS: dict[str, UpdateFormula] = {
    _MISPLACED_GAMMA: lambda old, target, alpha, gamma: old + alpha * (target - gamma * old),
    "+= α * target: the increment is α (target − estimate), so subtract the old estimate": (
        lambda old, target, alpha, gamma: old + alpha * target
    ),
    "= in place of +=: add the increment α (target − estimate) to the old estimate": (
        lambda old, target, alpha, gamma: alpha * (target - old)
    ),
    "a missing α: scale the error by the step size, with += α (target − estimate)": (
        lambda old, target, alpha, gamma: target
    ),
    "a table of integers, which rounds every update toward zero: use a float table, such as np.zeros(n)": (
        lambda old, target, alpha, gamma: math.trunc(old + alpha * (target - old))
    ),
}

ForcedActionSarsaAgent = _apply_mixin(ForcedActionMixin, SarsaAgent)
# Any single A′ is valid for SARSA, but always selecting it by the same deterministic rule is not.
DETERMINISTIC_NEXT_ACTION_RULES = [
    CandidateRule(QLearningAgent, MAX_INSTEAD_OF_NEXT_ACTION),
    CandidateRule(_RepeatedActionSarsaAgent, "the current action in place of the next action: select a new A′ in S′"),
]
_ERRORS_BY_ALGORITHM = {
    "sarsa": [
        *DETERMINISTIC_NEXT_ACTION_RULES,
        CandidateRule(ExpectedSarsaAgent, "the mean over actions in place of the next action, which is Expected SARSA"),
    ],
    "q-learning": [
        CandidateRule(_MaxFromZeroAgent, MAX_FROM_ZERO),
        CandidateRule(ForcedActionSarsaAgent, SINGLE_ACTION_INSTEAD_OF_MAX),
    ],
    "expected-sarsa": [
        CandidateRule(QLearningAgent, "max in place of the mean: weight each action value by its ε-greedy probability")
    ],
}


def generate_candidate_rules(method: Method, visits: str = "every") -> Iterator[CandidateRule]:
    """Yield the correct rules for `method`, followed by the known errors.

    Textbooks differ on tie-breaking, on the term that ρ multiplies and on Monte Carlo's update order, so all of those
    variants are correct.
    """
    reference_class = (
        _apply_mixin(ForcedActionMixin, method.agent_class) if method.chooses_next_action else method.agent_class
    )
    correct_rules = [CandidateRule(reference_class)]
    has_visits = method.name in ("mc", "mc-control")
    if has_visits:
        correct_rules.append(CandidateRule(_make_mc_variant(reference_class, visits, backward=True)))
    if method.name in ("off-policy-sarsa", "off-policy-mc-control"):
        correct_rules.append(CandidateRule(_apply_mixin(_ArgmaxTieBreakingMixin, reference_class)))
    if method.agent_class.learns_by == ("one-step", "weighs"):
        correct_rules += [CandidateRule(_apply_mixin(_WeightedTargetMixin, rule.agent_class)) for rule in correct_rules]
    yield from correct_rules
    for rule in correct_rules:
        yield from _generate_input_errors(rule, method)
        for mistake, formula in _INCORRECT_FORMULAS.items():
            yield CandidateRule(_replace_update_formula(formula, rule.agent_class), mistake)
        for mistake, overrides in _generate_mc_errors(visits) if has_visits else ():
            defaults: dict[str, Any] = {"visits": visits, "backward": rule is correct_rules[1]}
            yield CandidateRule(_make_mc_variant(reference_class, **defaults | overrides), mistake)
    if not method.is_monte_carlo:
        yield CandidateRule(_apply_mixin(_ZeroFinalStateMixin, reference_class), _ZEROED_FINAL_STATE)
    if method.chooses_next_action:
        yield CandidateRule(reference_class, RESAMPLED_NEXT_ACTION, resamples_next_action=True)
    yield from _ERRORS_BY_ALGORITHM.get(method.name, [])


def _generate_input_errors(rule: CandidateRule, method: Method) -> Iterator[CandidateRule]:
    """Yield the errors that are equivalent to running `rule` on modified steps or with a different γ."""

    def make_rule(mistake: str, transform_step: StepTransform, **options: Any) -> CandidateRule:
        return replace(rule, mistake=mistake, transform_step=transform_step, options=options)

    yield make_rule(
        _BOOTSTRAP_PAST_TERMINAL, lambda step, _: step._replace(terminated=False, truncated=step.ends_episode)
    )
    yield make_rule(
        "treating truncation as termination: a truncated episode has not reached a terminal state, "
        "so bootstrap from S′",
        lambda step, _: step._replace(terminated=step.ends_episode),
    )
    yield make_rule(
        "bootstrapping past a terminal state when truncated is also true: terminated takes precedence",
        lambda step, _: step._replace(terminated=step.terminated and not step.truncated),
    )
    yield make_rule("a missing γ (gamma): future rewards must be discounted", lambda step, _: step, gamma=1.0)
    yield make_rule(_MISPLACED_GAMMA, lambda step, gamma: step._replace(reward=gamma * step.reward))
    yield make_rule(_MISPLACED_GAMMA, lambda step, gamma: step._replace(reward=gamma * step.reward), gamma=1.0)
    yield make_rule(
        "ignoring truncation: it also ends the episode, and the target bootstraps from S′",
        lambda step, _: step._replace(truncated=False),
    )
    for constant in (0.9, 0.95, 0.99):
        yield make_rule(f"a γ hard-coded as {constant}: use the gamma parameter", lambda step, _: step, gamma=constant)
    yield make_rule(
        "S in place of S′: the target bootstraps from the next state",
        lambda step, _: step._replace(next_state=step.state),
    )
    if not method.is_monte_carlo:
        yield make_rule(
            "an inverted termination flag: bootstrap only if the episode has not terminated",
            lambda step, _: step._replace(terminated=not step.terminated),
        )
    yield make_rule(WRONG_STATE, lambda step, _: step._replace(state=step.next_state))


def _generate_mc_errors(visits: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each Monte Carlo error's description, and its arguments for `_make_mc_variant`."""

    def discount_rewards(rewards: list[float], gamma: float) -> list[float]:
        return [gamma**t * reward for t, reward in enumerate(rewards)]

    corrections = {"first": "update a state only at its first visit", "every": "update a state at every visit"}
    for wrong_visits in sorted({"first", "every", "last"} - {visits}):
        yield f"{wrong_visits}-visit in place of {visits}-visit: {corrections[visits]}", {"visits": wrong_visits}
    yield (
        _FORWARD_RETURNS,
        {"return_function": lambda rewards, gamma: list(accumulate(rewards, lambda G, r: gamma * G + r))},
    )
    yield (
        _FORWARD_RETURNS,
        {"return_function": lambda rewards, gamma: list(accumulate(discount_rewards(rewards, gamma)))},
    )
    yield (
        "a misplaced γ: discount from each state's own time step, not from the start of the episode",
        {"return_function": lambda rewards, gamma: list(accumulate(discount_rewards(rewards, gamma)[::-1]))[::-1]},
    )
    yield "an episode buffer that is never cleared: clear it when the episode ends", {"clears_buffer": False}
    yield "dropping truncated episodes: bootstrap from V(S′) and learn from them", {"drops_truncated": True}
