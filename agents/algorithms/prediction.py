"""Prediction, or policy evaluation: agents that follow a fixed policy π and estimate its state values V.

Only terminal states have value 0. A truncated episode would have continued,
so every agent here, including Monte Carlo, bootstraps from V of its final state.
"""

from contextlib import suppress
from functools import cached_property

from ..utils.parameters import with_arguments
from ..utils.types import Env, Floats
from ..utils.validation import check_choice
from .base import Backup, Estimate, TabularAgent
from .buffers import EpisodeBuffer, FirstVisitTracker
from .compilable import compilable
from .fixed_policy import FixedPolicyAgent


@with_arguments
class PredictionAgent(FixedPolicyAgent, TabularAgent):
    """Base class of prediction agents, which estimate the values `V` of the policy `pi`. A subclass defines `update`.

    A subclass may instead compute `V` in a property. One that has a `Q` attribute estimates q_π.

    Raises:
        ValueError: if an argument is out of range, or `policy` is not a valid policy for `env`.
    """

    alpha: float | None = 0.01

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        V = self.new_table(self.n_states)
        with suppress(AttributeError):  # A subclass may define `V` as a read-only property.
            self.V = V

    @cached_property
    def estimates(self) -> Estimate:  # type: ignore[override]
        """The value function that is estimated: "q_pi" if the agent has a `Q` attribute, and otherwise "v_pi"."""
        return "q_pi" if hasattr(self, "Q") else "v_pi"

    def _has_update_counts(self, table: Floats) -> bool:
        return table is self.V


@compilable
@with_arguments
class TdAgent(PredictionAgent):
    """TD(0): V(S) ← V(S) + α [R + γ V(S′) − V(S)]. Sutton and Barto, section 6.1."""

    learns_by = Backup("one-step", "own")

    def eval(self, state: int, reward: float, next_state: int, done: bool) -> None:
        """Apply the TD(0) update to one transition, with the signature that Saitoh uses.

        Args:
            state: the state S.
            reward: the reward R.
            next_state: the next state S′.
            done: whether S′ is terminal.

        Raises:
            FloatingPointError: if the target is NaN or infinite.
        """
        next_V = 0.0 if done else self.V[next_state]
        target = reward + self.gamma * next_V
        self.learn(self.V, state, target)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        self.eval(state, reward, next_state, terminated)


@compilable
@with_arguments
class McAgent(PredictionAgent):
    """Monte Carlo: V(Sₜ) ← V(Sₜ) + α [Gₜ − V(Sₜ)], at the end of each episode. Sutton and Barto, section 5.1.

    Args:
        visits: update on "every" visit to a state, or only on the "first" visit in each episode.
    """

    alpha: float | None = None
    visits: str = "every"

    learns_by = Backup("return", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.first_visit_only = check_choice("visits", self.visits, "every", "first") == "first"
        self.episode = EpisodeBuffer()
        self.first_visits = FirstVisitTracker(self.n_states)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        episode = self.episode
        episode.append(state, action, reward)
        if terminated or truncated:
            episode.compute_returns(self.gamma, 0.0 if terminated else self.V[next_state])
            for t in range(len(episode)):
                if not self.first_visit_only or self.first_visits.record_visit(episode.states[t]):
                    self.learn(self.V, episode.states[t], episode.returns[t])
            self.forget_episode()

    def forget_episode(self) -> None:
        self.episode.clear()
        self.first_visits.clear()
