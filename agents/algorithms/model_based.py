"""Model-based control: Dyna-Q, prioritized sweeping and R-max learn a model of the env, and plan with it."""

import math

import numpy as np

from ..mdp.description import describe_env
from ..mdp.spaces import MAX_TABLE_SIZE
from ..utils.parameters import with_arguments
from ..utils.types import Env
from ..utils.validation import check_finite, check_integer, check_non_negative
from .base import NON_FINITE_MESSAGE, Backup
from .buffers import LearnedModel, Predecessors, PriorityQueue
from .compilable import compilable
from .control import ControlAgent, QLearningAgent

PLANNING_RTOL = 1e-6  # Value iteration stops when no relative change exceeds this tolerance.
MAX_SWEEPS = 100_000  # Enough for convergence up to γ = 0.9999.
MAX_UNDISCOUNTED_SWEEPS = 2_000  # At γ = 1, value iteration may not converge if the model has a cycle.


@compilable
@with_arguments
class DynaQAgent(QLearningAgent):
    """Dyna-Q: Q-learning that also replays transitions from a learned model. Sutton and Barto, sections 8.2 and 8.3.

    Planning samples uniformly from the visited state-action pairs. The model stores only the last outcome of each, so
    it suits deterministic envs. With a `bonus`, untried actions in visited states are modeled as self-transitions with
    reward 0.

    Args:
        planning_steps: the number of simulated transitions per real transition.
        bonus: the exploration bonus κ of Dyna-Q+. Planning adds κ √τ to the reward of an action last taken τ steps ago.
    """

    planning_steps: int
    bonus: float = 0.0

    learns_by = Backup("planned", "any")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.planning_steps = check_integer("planning_steps", self.planning_steps, minimum=0)
        self.bonus = check_non_negative("bonus", self.bonus)
        self.model = LearnedModel(self.n_states, self.n_actions)
        self._step_count = 0
        self._last_visit_step = np.zeros(self.Q.shape, np.int64)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        self.back_up(state, action, reward, next_state, terminated)
        self.model.remember(state, action, reward, next_state, terminated)
        if self.bonus > 0:
            self._record_visit(state, action)
        for _ in range(self.planning_steps):
            s, a, r, s2, done = self.model.sample(self.rng)
            if self.bonus > 0:
                r += self.bonus * math.sqrt(self._step_count - self._last_visit_step[s, a])
            self.back_up(s, a, r, s2, done)

    def _record_visit(self, state: int, action: int) -> None:
        """Record the visit time for Dyna-Q+, and model the state's untried legal actions as zero-reward self-loops."""
        self._step_count += 1
        self._last_visit_step[state, action] = self._step_count
        for a in range(self.n_actions):
            if self.model.row_of[state, a] < 0 and self.Q[state, a] > -math.inf:
                self.model.remember(state, a, 0.0, state, False)

    def work_per_step(self) -> int:
        return 2 * (1 + self.planning_steps)


@compilable
@with_arguments
class PrioritizedSweepingAgent(QLearningAgent):
    """Prioritized sweeping: replays stored transitions in order of absolute TD error, propagating changes backward.

    Sutton and Barto, section 8.4. As in their algorithm, real transitions also go through the priority queue.

    Args:
        planning_steps: the maximum number of transitions popped from the queue per real transition.
        threshold: θ. A transition is queued only if its absolute TD error exceeds this.
    """

    planning_steps: int
    threshold: float = 1e-4

    learns_by = Backup("planned", "any")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.planning_steps = check_integer("planning_steps", self.planning_steps)
        self.threshold = check_non_negative("threshold", self.threshold)
        self.model = LearnedModel(self.n_states, self.n_actions)
        self.predecessors = Predecessors(self.n_states, self.Q.size)
        self.queue = PriorityQueue(self.Q.size)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        if not math.isfinite(reward):
            raise FloatingPointError(NON_FINITE_MESSAGE)
        self.model.remember(state, action, reward, next_state, terminated)
        self.predecessors.link(self.model.row_of[state, action], next_state)
        self._enqueue_transition(self.model.row_of[state, action])
        for _ in range(self.planning_steps):
            if len(self.queue) == 0:
                break
            s, a, r, s2, done = self.model.recall(self.queue.pop())
            self.back_up(s, a, r, s2, done)
            row = self.predecessors.head[s]
            while row >= 0:  # Iterate over the stored transitions into s.
                self._enqueue_transition(row)
                row = self.predecessors.next_row[row]

    def _enqueue_transition(self, row: int) -> None:
        s, a, r, s2, done = self.model.recall(row)
        priority = abs(r + self.gamma * (0.0 if done else self.best_value(s2)) - self.Q[s, a])
        if priority > self.threshold:
            self.queue.push(row, priority)

    def work_per_step(self) -> int:
        return 4 * (1 + self.planning_steps)


@compilable
@with_arguments
class RMaxAgent(ControlAgent):
    """R-max: plans in a model that gives unknown actions the maximum reward. Brafman and Tennenholtz, 2002.

    It solves the whole model whenever a state becomes known, so it suits problems of up to a few thousand states.
    Q is derived from the model, so planning overwrites any table that you assign.

    Raises:
        ValueError: if an argument is invalid, `initial_value` is nonzero, or the model would exceed the size limit.

    Args:
        m: the number of samples after which a state-action pair is known. These samples are its model from then on.
        r_max: the assumed reward per step of an unknown action, whose value is r_max / (1 − γ). At γ = 1 the horizon is
            the env's episode step limit, or else its number of states. A larger observed reward replaces r_max.
        alpha: the step size of Q toward the model's action values.
        initial_value: must be 0, since Q is initialized from `r_max`.
    """

    m: int = 10
    r_max: float = 1.0
    alpha = 1.0
    epsilon = 0.0

    learns_by = Backup("planned", "any")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.m = check_integer("m", self.m)
        self.r_max = check_finite("r_max", self.r_max)
        if np.asarray(self.initial_value).any():
            raise ValueError(
                "initial_value must be 0, since R-max initializes Q to r_max / (1 − γ). Pass r_max instead."
            )
        if self.Q.size * self.m > MAX_TABLE_SIZE:
            raise ValueError(
                f"m={self.m} times {self.Q.size:,} state-action pairs exceeds the limit of {MAX_TABLE_SIZE:,} "
                "stored transitions. Reduce m."
            )
        self.horizon = 1 / (1 - self.gamma) if self.gamma < 1 else float(describe_env(env).step_limit or self.n_states)
        self.Q += self.get_unknown_value()

        self.sample_counts = np.zeros(self.Q.shape, np.int64)
        self.rewards = np.zeros((*self.Q.shape, self.m))
        self.next_states = np.zeros((*self.Q.shape, self.m), np.int64)  # −1 marks a terminal transition.
        self.known_states = np.zeros(self.n_states, np.int64)
        self.n_known = 0
        self.planned_V = np.full(self.n_states, self.get_unknown_value())

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        if not math.isfinite(reward):
            raise FloatingPointError(NON_FINITE_MESSAGE)
        must_plan = reward > self.r_max
        n = self.sample_counts[state, action]
        self.r_max = max(self.r_max, reward)
        if n < self.m:
            self.rewards[state, action, n] = reward
            self.next_states[state, action, n] = -1 if terminated else next_state
            self.sample_counts[state, action] += 1
            if self._is_known(state):  # Until now, an unknown action kept V(state) at its upper bound.
                self.known_states[self.n_known] = state
                self.n_known += 1
                must_plan = True
        if must_plan:
            self.plan()
        self.learn(self.Q, (state, action), self.compute_model_value(state, action))

    def get_unknown_value(self) -> float:
        """Return the optimistic value of an unknown state-action pair.

        Returns:
            `r_max` times the effective horizon, or `r_max` itself if it is negative.
        """
        return max(self.r_max, self.r_max * self.horizon)  # If r_max < 0, immediate termination is optimal.

    def compute_model_value(self, state: int, action: int) -> float:
        """Return an action value under the learned model.

        Args:
            state: the state S.
            action: the action A.

        Returns:
            The mean of R + γ V(S′) over the pair's `m` samples, or `get_unknown_value()` if it has fewer.
        """
        if self.sample_counts[state, action] < self.m:
            return self.get_unknown_value()
        total = 0.0
        for n in range(self.m):
            next_state = self.next_states[state, action, n]
            next_V = self.planned_V[next_state] if next_state >= 0 else 0.0
            total += self.rewards[state, action, n] + self.gamma * next_V
        return total / self.m

    def plan(self) -> None:
        """Run value iteration on the model, and update `Q`.

        Known states restart from 0, since at γ = 1 a cycle would preserve any initial value.
        """
        for state in range(self.n_states):
            self.planned_V[state] = 0.0 if self._is_known(state) else self.get_unknown_value()
        for _ in range(MAX_SWEEPS if self.gamma < 1 else MAX_UNDISCOUNTED_SWEEPS):
            if not self._sweep_known_states():
                break
        for state in range(self.n_states):
            for action in range(self.n_actions):
                if self.Q[state, action] > -math.inf and self.Q[state, action] != self.compute_model_value(
                    state, action
                ):
                    self.learn(self.Q, (state, action), self.compute_model_value(state, action))

    def _sweep_known_states(self) -> bool:
        """Sweep once, and return whether a value changed. The newest states, nearest the unknown ones, go first."""
        # A change of δ bounds the remaining error by δ / (1 − γ).
        rtol = min(PLANNING_RTOL, 1e-3 * (1 - self.gamma)) if self.gamma < 1 else PLANNING_RTOL
        has_changed = False
        for i in range(self.n_known - 1, -1, -1):
            state = self.known_states[i]
            max_Q = -math.inf
            for action in range(self.n_actions):
                if self.Q[state, action] > -math.inf:
                    max_Q = max(max_Q, self.compute_model_value(state, action))
            has_changed = has_changed or abs(max_Q - self.planned_V[state]) > rtol * abs(max_Q)
            self.planned_V[state] = max_Q
        return has_changed

    def _is_known(self, state: int) -> bool:
        for action in range(self.n_actions):
            if self.sample_counts[state, action] < self.m and self.Q[state, action] > -math.inf:
                return False
        return True

    def work_per_step(self) -> int:
        return 6
