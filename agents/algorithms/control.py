"""Control: agents that improve their policy by acting ε-greedily with respect to their action values Q."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..mdp.policies import greedy
from ..utils.parameters import accepts_positional_args, get_signature, with_arguments
from ..utils.types import Env, Floats
from ..utils.validation import check_boolean, check_choice, check_unit_interval
from .base import Backup, TabularAgent, make_read_only
from .buffers import EpisodeBuffer, FirstVisitTracker
from .compilable import compilable, mark_jit_substitute
from .sampling import ActionSets, sample_greedy_action


@with_arguments
class ControlAgent(TabularAgent):
    """Base class of control agents, which are ε-greedy in `Q`, their estimate of Q*.

    A subclass defines `update`, and α and ε then decay automatically. Q is −∞ for illegal actions, which excludes them
    from every max.

    Raises:
        ValueError: if an argument is out of range, or the decay settings are inconsistent.

    Args:
        epsilon: the exploration rate ε: the probability of a uniformly random action instead of a greedy one.
        alpha_decay: the factor that multiplies α after each episode.
        epsilon_decay: the factor that multiplies ε after each episode.
        min_alpha: the lower bound on α.
        min_epsilon: the lower bound on ε.
    """

    alpha: float | None = 0.1
    epsilon: float = 0.1
    alpha_decay: float = 1.0
    epsilon_decay: float = 1.0
    min_alpha: float = 0.0
    min_epsilon: float = 0.0

    estimates = "q_star"
    _table_name = "Q"

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self._check_schedules()
        self._is_updating = False
        self.Q = self._layout.apply_mask(self.new_table(self.n_states, self.n_actions))
        self.action_sets = ActionSets(self.n_actions, self._layout.legal)

    @property
    def V(self) -> Floats:
        """The maximum action value of each state. It is read-only, since it is computed from `Q`."""
        return make_read_only(self.Q.max(axis=1))

    @property
    def pi(self) -> Floats:
        """The greedy policy, without exploration. Tied actions have equal probability."""
        return greedy(self.Q, tie=0)

    def get_action(self, state: int) -> int:
        return self.epsilon_greedy(state)

    def epsilon_greedy(self, state: int) -> int:
        """Sample an action from the ε-greedy policy.

        Args:
            state: the state S.

        Returns:
            A random legal action with probability ε, and otherwise a greedy action, with ties broken at random.
        """
        if self.rng.random() < self.epsilon:
            return self.action_sets.sample(state, self.rng)
        return sample_greedy_action(self.Q[state], self.rng)

    def best_value(self, state: int) -> float:
        """Return the value of a state under the greedy policy.

        Args:
            state: the state S.

        Returns:
            maxₐ Q(S, a).
        """
        max_Q: float = self.Q[state, 0]
        for action in range(1, self.n_actions):
            max_Q = max(max_Q, self.Q[state, action])
        return max_Q

    def expected_value(self, state: int) -> float:
        """Return the value of a state under the ε-greedy policy π.

        Args:
            state: the state S.

        Returns:
            Σₐ π(a|S) Q(S, a).
        """
        total = 0.0
        for action in range(self.n_actions):
            value = self.Q[state, action]
            total += value if value != -math.inf else 0.0
        return self.epsilon * total / self.action_sets.count(state) + (1 - self.epsilon) * self.best_value(state)

    def greedy_probability(self, state: int, action: int) -> float:
        """Return the probability of an action under the greedy policy π.

        Args:
            state: the state S.
            action: the action A.

        Returns:
            π(A|S): 1/k if A is one of k tied greedy actions, and otherwise 0.
        """
        max_Q = self.best_value(state)
        tie_count = 0
        for a in range(self.n_actions):
            tie_count += self.Q[state, a] == max_Q
        return 1 / tie_count if self.Q[state, action] == max_Q else 0.0

    def action_probability(self, state: int, action: int) -> float:
        """Return the probability of an action under the ε-greedy behavior policy b.

        Args:
            state: the state S.
            action: a legal action A.

        Returns:
            b(A|S).
        """
        n_legal = self.action_sets.count(state)
        return self.epsilon / n_legal + (1 - self.epsilon) * self.greedy_probability(state, action)

    def work_per_step(self) -> int:
        return 2

    def _has_update_counts(self, table: Floats) -> bool:
        return table is self.Q

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        is_inherited = "update" not in vars(cls) and hasattr(cls.update, "_compiled_as")
        # Only the full signature, with `terminated` and `truncated`, reports the end of an episode.
        if not is_inherited and accepts_positional_args(cls.update, 7):
            cls.update = wrap_with_decay(cls.update, cls)  # type: ignore[method-assign]
            cls._decay_owner = cls  # type: ignore[attr-defined]

    def _apply_decay(self, old_epsilon: float, old_alpha: float | None) -> None:
        """Decay ε and α, skipping either one if `update` has already changed it."""
        if self.epsilon == old_epsilon:
            self.epsilon = max(self.min_epsilon, self.epsilon * self.epsilon_decay)
        if self.alpha is not None and self.alpha == old_alpha:
            self.alpha = max(self.min_alpha, self.alpha * self.alpha_decay)

    def _check_schedules(self) -> None:
        for name in ("epsilon", "min_alpha", "min_epsilon", "alpha_decay", "epsilon_decay"):
            setattr(self, name, check_unit_interval(name, getattr(self, name), allow_zero=not name.endswith("decay")))
        if self.alpha is None and (self.alpha_decay < 1 or self.min_alpha > 0):
            raise ValueError(
                f"alpha=None is the step size 1/N, which already decays, got alpha_decay={self.alpha_decay} and "
                f"min_alpha={self.min_alpha}. Omit alpha_decay and min_alpha."
            )
        if self.min_alpha > (self.alpha or 0.0) or self.min_epsilon > self.epsilon:
            raise ValueError(
                f"min_alpha={self.min_alpha} and min_epsilon={self.min_epsilon} are lower bounds, and must not exceed "
                f"alpha={self.alpha} and epsilon={self.epsilon}."
            )
        if min(self.alpha_decay, self.epsilon_decay) < 1 and not hasattr(self.update, "_compiled_as"):
            raise ValueError(
                f"alpha_decay={self.alpha_decay} and epsilon_decay={self.epsilon_decay} apply after each episode, but "
                f"episode ends cannot be detected from {type(self).__name__}.update. Define it in the class body, "
                "with the parameters "
                "(state, action, reward, next_state, terminated, truncated)."
            )


def wrap_with_decay(rule: Callable[..., Any], cls: type) -> Callable[..., Any]:
    """Wrap `rule`, the `update` method of `cls`, so that α and ε decay at the end of each episode.

    Only external calls trigger the decay: a call through `super()` or a recursive call may be a simulated transition.
    """
    signature = get_signature(rule)

    def is_episode_end(*args: Any, **kwargs: Any) -> bool:
        """Read the two flags from a call with keywords or defaults. `rule` may use other names for them."""
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return any([*bound.args[5:7], kwargs.get("terminated"), kwargs.get("truncated")])

    def update_when_compiled(self: Any, s: int, a: int, r: float, s2: int, terminated: bool, truncated: bool) -> None:
        epsilon, alpha = self.epsilon, self.alpha
        rule(self, s, a, r, s2, terminated, truncated)
        if terminated or truncated:
            self._apply_decay(epsilon, alpha)

    @mark_jit_substitute(update_when_compiled)  # Compiled code has no super(), recursion or keyword arguments.
    @functools.wraps(rule)
    def update(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_updating or self._decay_owner is not cls:
            return rule(self, *args, **kwargs)
        epsilon, alpha = self.epsilon, self.alpha
        self._is_updating = True
        try:
            result = rule(self, *args, **kwargs)
        finally:
            self._is_updating = False
        done = (args[4] or args[5]) if len(args) >= 6 else is_episode_end(self, *args, **kwargs)
        if done:
            self._apply_decay(epsilon, alpha)
        return result

    return update


@compilable
@with_arguments
class SarsaAgent(ControlAgent):
    """SARSA: the target is R + γ Q(S′, A′). Sutton and Barto, section 6.4.

    `update` selects A′, and the next `get_action` returns that same action.
    """

    learns_by = Backup("one-step", "any")
    _next_state = _next_action = -1

    def get_action(self, state: int) -> int:
        is_cached = state == self._next_state
        self._next_state = -1
        return self._next_action if is_cached else self.epsilon_greedy(state)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        next_Q = 0.0 if terminated else self.Q[next_state, self.choose_next_action(next_state)]
        self.learn(self.Q, (state, action), reward + self.gamma * next_Q)
        if terminated or truncated:
            self.forget_episode()

    def choose_next_action(self, next_state: int) -> int:
        """Select the next action ε-greedily, and cache it for the next `get_action`.

        Args:
            next_state: the next state S′.

        Returns:
            The next action A′.
        """
        self._next_action = self.epsilon_greedy(next_state)
        self._next_state = next_state
        return self._next_action

    def forget_next_action(self) -> None:
        """Discard the cached next action."""
        self._next_state = -1

    def forget_episode(self) -> None:
        self.forget_next_action()


@compilable
@with_arguments
class ExpectedSarsaAgent(ControlAgent):
    """Expected SARSA: the target is R + γ Σₐ π(a|S′) Q(S′, a). Sutton and Barto, section 6.6."""

    learns_by = Backup("one-step", "any")

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        next_Q = 0.0 if terminated else self.expected_value(next_state)
        self.learn(self.Q, (state, action), reward + self.gamma * next_Q)


@compilable
@with_arguments
class QLearningAgent(ControlAgent):
    """Q-learning: the target is R + γ maxₐ Q(S′, a). Sutton and Barto, section 6.5."""

    learns_by = Backup("one-step", "any")

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        self.back_up(state, action, reward, next_state, terminated)

    def back_up(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        """Apply the Q-learning update to one real or simulated transition.

        Args:
            state: the state S.
            action: the action A.
            reward: the reward R.
            next_state: the next state S′.
            terminated: whether S′ is terminal.

        Raises:
            FloatingPointError: if the target is NaN or infinite.
        """
        next_Q = 0.0 if terminated else self.best_value(next_state)
        self.learn(self.Q, (state, action), reward + self.gamma * next_Q)


@compilable
@with_arguments
class DoubleQAgent(ControlAgent):
    """Double Q-learning: one table selects the next action, the other evaluates it. Sutton and Barto, section 6.7.

    The agent acts on `Q`, the mean of the two tables in `pair`. Values that you write to `Q` are copied to both.
    """

    learns_by = Backup("one-step", "any")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.pair = self._layout.apply_mask(self.new_table(2, self.n_states, self.n_actions))
        self._last_mean = self.Q.copy()

    def _has_update_counts(self, table: Floats) -> bool:
        return table is self.pair

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        pair = self.pair
        self._copy_edit_to_pair(state, action)
        i = int(self.rng.random() * 2)
        next_Q = 0.0
        if not terminated:
            for next_action in range(self.n_actions):
                self._copy_edit_to_pair(next_state, next_action)
            greedy_action = sample_greedy_action(pair[i, next_state], self.rng)
            next_Q = pair[1 - i, next_state, greedy_action]
        self.learn(pair, (i, state, action), reward + self.gamma * next_Q)
        self.Q[state, action] = self._last_mean[state, action] = (pair[0, state, action] + pair[1, state, action]) / 2

    def _copy_edit_to_pair(self, s: int, a: int) -> None:
        """Copy Q(s, a) to both tables if it differs from the last stored mean, which indicates a user edit."""
        if self.Q[s, a] != self._last_mean[s, a]:
            self.pair[0, s, a] = self.pair[1, s, a] = self._last_mean[s, a] = self.Q[s, a]


@compilable
@with_arguments
class McControlAgent(ControlAgent):
    """On-policy Monte Carlo control: the target is Gₜ. Sutton and Barto, sections 5.3 and 5.4.

    Args:
        visits: update on "every" visit to a state-action pair, or only on the "first" visit in each episode.
        exploring_starts: select each episode's first action at random. The env samples the initial state,
            so create it with ``start="anywhere"``. With ``epsilon=0`` this is Monte Carlo ES.
    """

    visits: str = "every"
    exploring_starts: bool = False

    learns_by = Backup("return", "own")

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.first_visit_only = check_choice("visits", self.visits, "every", "first") == "first"
        self.exploring_starts = check_boolean("exploring_starts", self.exploring_starts)
        self.episode = EpisodeBuffer()
        self.first_visits = FirstVisitTracker(self.Q.size)

    def get_action(self, state: int) -> int:
        if self.exploring_starts and len(self.episode) == 0:
            return self.action_sets.sample(state, self.rng)
        return self.epsilon_greedy(state)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        episode = self.episode
        episode.append(state, action, reward)
        if terminated or truncated:
            episode.compute_returns(self.gamma, 0.0 if terminated else self.expected_value(next_state))
            for t in range(len(episode)):
                s, a = episode.states[t], episode.actions[t]
                if not self.first_visit_only or self.first_visits.record_visit(s * self.n_actions + a):
                    self.learn(self.Q, (s, a), episode.returns[t])
            self.forget_episode()

    def forget_episode(self) -> None:
        self.episode.clear()
        self.first_visits.clear()
