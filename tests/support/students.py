"""Sample student submissions. Setting the class attribute `bug` injects one error."""

import random
from collections import defaultdict, deque
from itertools import islice

import numpy as np


class Td:
    bug = None

    def __init__(self, env, gamma, alpha):
        self.V = defaultdict(float)
        self.gamma = gamma
        self.alpha = alpha

    def update(self, s, a, r, s2, terminated, truncated):
        V = self.V
        gamma = self.gamma
        done = {"past terminal": False, "truncation": terminated or truncated}.get(self.bug, terminated)
        if self.bug == "zeroing" and terminated:
            V[s2] = 0
        next_value = 0 if done else V[s2]
        td_error = {
            "no gamma": r + next_value - V[s],
            "gamma on all": gamma * (r + next_value) - V[s],
            "gamma on reward": gamma * r + next_value - V[s],
            "gamma on difference": r + gamma * (next_value - V[s]),
            "small scale error": 1.0002 * (r + gamma * next_value - V[s]),
            "sign": V[s] - r - gamma * next_value,
        }.get(self.bug, r + gamma * next_value - V[s])
        V[s2 if self.bug == "wrong state" else s] += self.alpha * td_error


class TdInFloat32:
    def __init__(self, env, *, gamma, alpha=0.1, **kwargs):
        self.V = np.ones(env.observation_space.n, np.float32)
        self.discount = gamma
        self.step_size = alpha

    def update(self, state, action, reward, next_state, terminated, truncated):
        self.V = self.V.copy()
        self.V[state] = (1 - self.step_size) * self.V[state] + self.step_size * (
            reward + self.discount * self.V[next_state] * (1 - terminated)
        )


class BookMc:
    """Every-visit Monte Carlo that iterates backward, with a constant α or the sample average."""

    bug = None
    first_visit = False

    def __init__(self, env, gamma, alpha=None):
        self.V = [0.0] * env.observation_space.n
        self.counts = defaultdict(int)
        self.episode = []
        self.gamma = gamma
        self.alpha = alpha

    def update(self, s, a, r, s2, terminated, truncated):
        self.episode.append((s, r))
        if not (terminated or truncated):
            return
        done = {"past terminal": False, "truncation": True}.get(self.bug, terminated)
        G = 0 if done else self.V[s2]
        visited_states = set()
        for t in range(len(self.episode))[:: 1 if self.bug == "forward returns" else -1]:
            state, reward = self.episode[t]
            G = reward + (1 if self.bug == "no gamma" else self.gamma) * G
            is_revisit = any(state == earlier_state for earlier_state, _ in islice(self.episode, t))
            if not (state in visited_states if self.bug == "last visit" else self.first_visit and is_revisit):
                self.counts[state] += 1
                self.V[state] += (self.alpha or 1 / self.counts[state]) * (G - self.V[state])
            visited_states.add(state)
        if self.bug != "never cleared":
            self.episode = []


class FirstVisitMc(BookMc):
    first_visit = True


class McWithReturnLists:
    """First-visit Monte Carlo that stores every return, and has no `alpha` parameter."""

    def __init__(self, env, gamma):
        self.gamma = gamma
        self.returns = defaultdict(list)
        self.steps = []

    @property
    def V(self):
        return {state: np.mean(returns) for state, returns in self.returns.items()}

    def update(self, s, a, r, s2, terminated, truncated):
        self.steps.append((s, r))
        if terminated or truncated:
            states, rewards = zip(*self.steps, strict=True)
            rewards = [*rewards, 0 if terminated else self.V.get(s2, 0)]
            for state in set(states):
                self.returns[state].append(
                    sum(self.gamma**k * reward for k, reward in enumerate(rewards[states.index(state) :]))
                )
            self.steps.clear()


class QLearning:
    bug = None

    def __init__(self, env, gamma, alpha, epsilon=0.1):
        self.Q = defaultdict(float)
        self.actions = range(env.action_space.n)
        self.gamma = gamma
        self.alpha = alpha
        self.epsilon = epsilon

    def sample_action(self, s):
        should_explore = random.random() < self.epsilon
        return random.choice(self.actions) if should_explore else max(self.actions, key=lambda a: self.Q[s, a])

    def compute_next_value(self, s2, a):
        max_value = max(self.Q[s2, b] for b in self.actions)
        return max(max_value, 0) if self.bug == "max from zero" else max_value

    def apply_update(self, s, a, target):
        self.Q[s, a] += self.alpha * (target - self.Q[s, a])

    def update(self, s, a, r, s2, terminated, truncated):
        done = {"past terminal": False, "truncation": terminated or truncated}.get(self.bug, terminated)
        self.apply_update(
            s, a, r + (1 if self.bug == "no gamma" else self.gamma) * (0 if done else self.compute_next_value(s2, a))
        )


class SarsaSamplingInUpdate(QLearning):
    def compute_next_value(self, s2, a):
        overrides = {"same action": a, "first action": 0, "uniform": random.choice(self.actions)}
        overrides["worst action"] = min(self.actions, key=lambda b: self.Q[s2, b])
        return self.Q[s2, overrides.get(self.bug, self.sample_action(s2))]


class SarsaWithDeferredUpdate(QLearning):
    pending_step = None

    def update(self, s, a, r, s2, terminated, truncated):
        if self.pending_step:
            next_value = self.compute_next_value(s, a) if self.bug == "max" else self.Q[s, a]
            self.apply_update(*self.pending_step[:2], self.pending_step[2] + self.gamma * next_value)
        self.pending_step = None if terminated or truncated else (s, a, r)
        if terminated or truncated:
            self.apply_update(
                s,
                a,
                r + (0 if terminated or self.bug == "truncation" else self.gamma * self.Q[s2, self.sample_action(s2)]),
            )


class SarsaUpdatingInGetAction(QLearning):
    def get_action(self, s2):
        a2 = self.sample_action(s2)
        s, a, r = self.pending_step
        self.apply_update(s, a, r + self.gamma * self.Q[s2, a2])
        return a2

    def update(self, s, a, r, s2, terminated, truncated):
        self.pending_step = s, a, r
        if terminated:
            self.apply_update(s, a, r)
        elif truncated:
            self.get_action(s2)


class ActingQLearning(QLearning):
    def get_action(self, s):
        values = [self.Q[s, a] for a in self.actions]
        overrides = {
            "inverted condition": random.random() > self.epsilon,
            "never explores": False,
            "always explores": True,
        }
        if overrides.get(self.bug, random.random() < self.epsilon):
            return random.randrange(3 if self.bug == "omits an action" else 4)
        return int(np.argmin(values) if self.bug == "argmin" else np.argmax(values))


class SarsaCachingNextAction(ActingQLearning):
    """SARSA whose `update` samples A′ from `get_action`, and caches it for the training loop's next call."""

    cached_action = None

    def get_action(self, s):
        action = self.cached_action
        self.cached_action = None
        return super().get_action(s) if action is None else action

    def update(self, s, a, r, s2, terminated, truncated):
        a2 = self.get_action(s2)
        self.apply_update(s, a, r + (0 if terminated else self.gamma * self.Q[s2, a2]))
        self.cached_action = {"resamples": None, "stale": a2}.get(self.bug, None if terminated or truncated else a2)


class SarsaWithEps(SarsaSamplingInUpdate):
    def __init__(self, env, gamma, alpha, eps=0.1):
        super().__init__(env, gamma, alpha, eps)


class SarsaWithFixedEpsilon(SarsaSamplingInUpdate):
    def __init__(self, env, gamma, alpha):
        super().__init__(env, gamma, alpha, 0.3)


class TdWithNonzeroInit(Td):
    def __init__(self, env, gamma, alpha):
        self.V = defaultdict(lambda: 0.5)
        self.gamma = gamma
        self.alpha = alpha


class QLearningWithRandomInit(QLearning):
    def __init__(self, env, gamma, alpha):
        super().__init__(env, gamma, alpha)
        self.Q = np.random.rand(12, 4)


class TdWithSharedTable(Td):
    V = np.zeros(12)

    def __init__(self, env, gamma, alpha):
        self.gamma = gamma
        self.alpha = alpha


class McWithBoundedBuffer(BookMc):
    """Monte Carlo whose episode buffer has the maximum length `bug`."""

    def update(self, *step):
        self.episode = deque(self.episode, maxlen=self.bug)
        super().update(*step)


class QLearningWithMinEpsilon(ActingQLearning):
    def update(self, *step):
        super().update(*step)
        self.epsilon = max(0.1, self.epsilon * 0.999)


class TdWithPlainDict:
    def __init__(self, env, gamma, alpha):
        assert 0 < gamma < 1
        self.V = {}
        self.gamma = gamma
        self.alpha = alpha
        self.width = env.unwrapped.ncol

    def update(self, s, a, r, s2, terminated, truncated):
        value, next_value = (self.V.get(divmod(state, self.width), 0) for state in (s, s2))
        self.V[divmod(s, self.width)] = value + self.alpha * (r + self.gamma * next_value * (not terminated) - value)
