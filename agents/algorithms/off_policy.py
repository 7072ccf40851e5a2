"""Off-policy learning: agents that follow a behavior policy b, and learn about a target policy π.

Importance sampling corrects for the difference, by the ratio ρ = π(A|S) / b(A|S).
"""

import math

from ..utils.parameters import with_arguments
from ..utils.types import Env, Floats
from ..utils.validation import check_choice
from .base import NON_FINITE_MESSAGE, Backup, Entry, TabularAgent
from .buffers import EpisodeBuffer
from .compilable import Memory, compilable
from .control import ControlAgent, SarsaAgent
from .fixed_policy import BehaviorPolicyAgent
from .prediction import PredictionAgent


@with_arguments
class OffPolicyAgent(BehaviorPolicyAgent, PredictionAgent):
    """Base class of agents that estimate the values `V` of `pi` while following `behavior`.

    A subclass defines `update`. ``rho[state, action]`` is the importance sampling ratio ρ.

    Raises:
        ValueError: if an argument is invalid, or `behavior` does not cover `policy`.
    """


def _check_alpha_power(agent: TabularAgent, is_weighted: bool) -> None:
    if is_weighted and agent.alpha_power != 1:
        raise ValueError(
            "alpha_power must be 1 for weighted importance sampling, which normalizes by the sum of the weights, "
            f"got {agent.alpha_power}."
        )


def update_weighted_average(agent: TabularAgent, table: Floats, entry: Entry, target: float, weight: float) -> None:
    """Update a weighted average of targets: C ← C + W, estimate ← estimate + W/C [target − estimate].

    The agent's `N` holds C. With a constant α, earlier weights decay by the factor 1 − α per update.
    """
    if not math.isfinite(target * weight):
        raise FloatingPointError(NON_FINITE_MESSAGE)
    C = agent.N[entry] = weight + agent.N[entry] * (1.0 if agent.alpha is None else 1 - agent.alpha)
    estimate = table[entry]
    table[entry] = estimate + weight / C * (target - estimate)
    agent.report_update(entry, estimate, target, table[entry])


@compilable
@with_arguments
class OffPolicyTdAgent(OffPolicyAgent):
    """Off-policy TD(0): V(S) ← V(S) + α ρ δ. Sutton and Barto, section 7.3, with n = 1."""

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        next_V = 0.0 if terminated else self.V[next_state]
        delta = reward + self.gamma * next_V - self.V[state]
        self.learn(self.V, state, self.V[state] + self.rho[state, action] * delta)


@compilable
@with_arguments
class OffPolicyMcAgent(OffPolicyAgent):
    """Off-policy, every-visit Monte Carlo. Gₜ has the weight W = ρₜ ρₜ₊₁ … Sutton and Barto, sections 5.5 and 5.6.

    With weighted sampling and a constant `alpha`, earlier weights decay by the factor 1 − α per update.

    Raises:
        ValueError: if an argument is invalid, `behavior` does not cover `policy`, or `alpha_power` is not 1 with
            weighted sampling.

    Args:
        sampling: "weighted" importance sampling estimates Σ W G / Σ W. "ordinary" estimates Σ W G / N,
            which is unbiased but has much higher variance.
    """

    alpha: float | None = None
    sampling: str = "weighted"

    learns_by = Backup("return", "weighs")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.is_weighted = check_choice("sampling", self.sampling, "weighted", "ordinary") == "weighted"
        _check_alpha_power(self, self.is_weighted)
        self.ratios = Memory(float)  # ρₜ at the time that Aₜ was selected.
        self.episode = EpisodeBuffer()

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        episode = self.episode
        episode.append(state, action, reward)
        self.ratios.append(self.rho[state, action])
        if terminated or truncated:
            episode.compute_returns(self.gamma, 0.0 if terminated else self.V[next_state])
            W = 1.0
            for t in range(len(episode) - 1, -1, -1):
                W *= self.ratios[t]
                if not self.is_weighted:
                    self.learn(self.V, episode.states[t], W * episode.returns[t])
                elif W > 0:
                    update_weighted_average(self, self.V, episode.states[t], episode.returns[t], W)
            self.forget_episode()

    def forget_episode(self) -> None:
        self.episode.clear()
        self.ratios.clear()


@compilable
@with_arguments
class OffPolicySarsaAgent(SarsaAgent):
    """Off-policy SARSA: Q(S, A) ← Q(S, A) + α ρ δ, with π greedy and b ε-greedy. Sutton and Barto, section 7.3.

    ρ is the ratio for the next action A′. Q(S, A) is conditioned on A, so A itself needs no correction.
    """

    learns_by = Backup("one-step", "weighs")
    latest_rho = 1.0  # Displayed by `watch`.

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        next_Q = 0.0
        rho = 1.0
        if not terminated:
            next_action = self.choose_next_action(next_state)
            next_Q = self.Q[next_state, next_action]
            rho = self.greedy_probability(next_state, next_action) / self.action_probability(next_state, next_action)
        delta = reward + self.gamma * next_Q - self.Q[state, action]
        self.latest_rho = rho
        self.learn(self.Q, (state, action), self.Q[state, action] + rho * delta)
        if terminated or truncated:
            self.forget_episode()


@compilable
@with_arguments
class OffPolicyMcControlAgent(ControlAgent):
    """Off-policy Monte Carlo control, by weighted importance sampling. Sutton and Barto, section 5.7.

    π is greedy and b ε-greedy. Gₜ has the weight W = ρₜ₊₁ ρₜ₊₂ …, so only the greedy tail of an episode contributes.

    Raises:
        ValueError: if an argument is invalid, or `alpha_power` is not 1.
    """

    alpha: float | None = None

    learns_by = Backup("return", "weighs")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.episode = EpisodeBuffer()
        _check_alpha_power(self, is_weighted=True)
        self.probabilities = Memory(float)  # b(Aₜ|Sₜ) at the time that Aₜ was selected.

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        episode = self.episode
        episode.append(state, action, reward)
        self.probabilities.append(self.action_probability(state, action))
        if terminated or truncated:
            episode.compute_returns(self.gamma, 0.0 if terminated else self.best_value(next_state))
            W = 1.0
            for t in range(len(episode) - 1, -1, -1):
                s, a = episode.states[t], episode.actions[t]
                update_weighted_average(self, self.Q, (s, a), episode.returns[t], W)
                if self.greedy_probability(s, a) == 0 or self.probabilities[t] == 0:
                    break
                W *= self.greedy_probability(s, a) / self.probabilities[t]
            self.forget_episode()

    def forget_episode(self) -> None:
        self.episode.clear()
        self.probabilities.clear()
