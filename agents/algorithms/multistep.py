"""Multistep methods: n-step returns (Sutton and Barto, chapter 7) and eligibility traces (chapter 12)."""

from ..utils.parameters import with_arguments
from ..utils.types import Env
from ..utils.validation import check_integer, check_unit_interval
from .base import Backup
from .buffers import EpisodeBuffer, Traces
from .compilable import compilable
from .control import SarsaAgent
from .prediction import PredictionAgent


@compilable
@with_arguments
class NStepTdAgent(PredictionAgent):
    """n-step TD: the target is Rₜ₊₁ + γ Rₜ₊₂ + … + γⁿ V(Sₜ₊ₙ). Sutton and Barto, section 7.1.

    Args:
        n: the number of rewards in the target before it bootstraps from V.
    """

    n: int

    learns_by = Backup("n-step", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.n = check_integer("n", self.n)
        self.recent = EpisodeBuffer()

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        recent = self.recent
        recent.append(state, action, reward)
        done = terminated or truncated
        if done or len(recent) >= self.n:
            recent.compute_returns(self.gamma, 0.0 if terminated else self.V[next_state])
            for t in range(len(recent) if done else 1):  # The final returns have fewer than n rewards.
                self.learn(self.V, recent.states[t], recent.returns[t])
            if done:
                recent.clear()
            else:
                recent.drop_oldest()

    def forget_episode(self) -> None:
        self.recent.clear()

    def work_per_step(self) -> int:
        return 2 + min(self.n, 100) // 16


@compilable
@with_arguments
class TdLambdaAgent(PredictionAgent):
    """TD(λ): z(S) ← z(S) + 1, V ← V + α δ z, z ← γ λ z. Sutton and Barto, section 12.2.

    Args:
        lambda_: the trace decay parameter λ. 0 is TD(0), and 1 approximates Monte Carlo.
        traces: a visit adds 1 to an "accumulating" trace, and sets a "replacing" trace to 1.
    """

    lambda_: float
    traces: str = "accumulating"

    learns_by = Backup("traces", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.lambda_ = check_unit_interval("lambda_", self.lambda_)
        self.z = Traces(self.n_states, self.traces)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        old_V = self.V[state]
        next_V = 0.0 if terminated else self.V[next_state]
        delta = reward + self.gamma * next_V - old_V
        self.z.visit(state)
        if self.alpha is None:
            self.N[state] += 1
            self.z.average_into(self.V, delta, self.N, self.alpha_power)
        else:
            self.z.add_to(self.V, self.alpha * delta)
        self.report_update(state, old_V, old_V + delta, self.V[state])
        self.z.decay(self.gamma * self.lambda_)
        if terminated or truncated:
            self.forget_episode()

    def forget_episode(self) -> None:
        self.z.clear()

    def work_per_step(self) -> int:
        return 4


@compilable
@with_arguments
class TrueOnlineTdAgent(PredictionAgent):
    """True online TD(λ), which is equivalent to the online λ-return algorithm. Sutton and Barto, section 12.5.

    Args:
        alpha: the step size α.
        lambda_: the trace decay parameter λ. 0 is TD(0), and 1 approximates Monte Carlo.
    """

    lambda_: float

    learns_by = Backup("lambda-return", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.alpha: float = check_unit_interval("alpha", self.alpha, allow_zero=False)  # Undefined for α = 1/N.
        self.lambda_ = check_unit_interval("lambda_", self.lambda_)
        self.z = Traces(self.n_states)
        self.V_old = 0.0  # V(S) before the previous update.

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        V = self.V[state]
        next_V = 0.0 if terminated else self.V[next_state]
        delta = reward + self.gamma * next_V - V
        self.z.increase(state, 1 - self.alpha * self.z[state])  # The dutch trace.
        self.z.add_to(self.V, self.alpha * (delta + V - self.V_old))
        self.V[state] -= self.alpha * (V - self.V_old)
        self.report_update(state, V, V + delta, self.V[state])
        self.z.decay(self.gamma * self.lambda_)
        self.V_old = next_V
        if terminated or truncated:
            self.forget_episode()

    def forget_episode(self) -> None:
        self.z.clear()
        self.V_old = 0.0

    def work_per_step(self) -> int:
        return 4


@compilable
@with_arguments
class NStepSarsaAgent(SarsaAgent):
    """n-step SARSA: the target is Rₜ₊₁ + γ Rₜ₊₂ + … + γⁿ Q(Sₜ₊ₙ, Aₜ₊ₙ). Sutton and Barto, section 7.2.

    Args:
        n: the number of rewards in the target before it bootstraps from Q.
    """

    n: int

    learns_by = Backup("n-step", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.n = check_integer("n", self.n)
        self.recent = EpisodeBuffer()

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        recent = self.recent
        recent.append(state, action, reward)
        next_Q = 0.0 if terminated else self.Q[next_state, self.choose_next_action(next_state)]
        done = terminated or truncated
        if done or len(recent) >= self.n:
            recent.compute_returns(self.gamma, next_Q)
            for t in range(len(recent) if done else 1):  # The final returns have fewer than n rewards.
                self.learn(self.Q, (recent.states[t], recent.actions[t]), recent.returns[t])
            recent.drop_oldest()
        if done:
            self.forget_episode()

    def forget_episode(self) -> None:
        self.forget_next_action()
        self.recent.clear()

    def work_per_step(self) -> int:
        return 3 + min(self.n, 100) // 16


@compilable
@with_arguments
class SarsaLambdaAgent(SarsaAgent):
    """SARSA(λ): z(S, A) ← z(S, A) + 1, Q ← Q + α δ z, z ← γ λ z. Sutton and Barto, section 12.7.

    Args:
        lambda_: the trace decay parameter λ. 0 is SARSA, and 1 approximates Monte Carlo.
        traces: a visit adds 1 to an "accumulating" trace, and sets a "replacing" trace to 1.
    """

    lambda_: float
    traces: str = "accumulating"

    learns_by = Backup("traces", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.lambda_ = check_unit_interval("lambda_", self.lambda_)
        self.z = Traces(self.Q.size, self.traces)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        old_Q = self.Q[state, action]
        next_Q = 0.0 if terminated else self.Q[next_state, self.choose_next_action(next_state)]
        delta = reward + self.gamma * next_Q - old_Q
        self.z.visit(state * self.n_actions + action)  # The index of (S, A) in Q.flat.
        if self.alpha is None:
            self.N[state, action] += 1
            self.z.average_into(self.Q.flat, delta, self.N.flat, self.alpha_power)
        else:
            self.z.add_to(self.Q.flat, self.alpha * delta)
        self.report_update((state, action), old_Q, old_Q + delta, self.Q[state, action])
        self.z.decay(self.gamma * self.lambda_)
        if terminated or truncated:
            self.forget_episode()

    def forget_episode(self) -> None:
        self.forget_next_action()
        self.z.clear()

    def work_per_step(self) -> int:
        return 6
