"""Correct submissions that follow common course templates. Tests inject errors by editing this source text."""

import random
from collections import defaultdict

import numpy as np


class SaitohTd:
    def __init__(self):
        self.gamma = 0.9
        self.alpha = 0.01
        self.V = defaultdict(float)

    def eval(self, state, reward, next_state, done):
        target = reward + self.gamma * (0 if done else self.V[next_state])
        self.V[state] += self.alpha * (target - self.V[state])


class SaitohMc:
    def __init__(self):
        self.gamma = 0.9
        self.V = defaultdict(float)
        self.counts = defaultdict(int)
        self.memory = []

    def add(self, state, action, reward):
        self.memory.append((state, reward))

    def reset(self):
        self.memory = []

    def eval(self):
        G = 0
        for state, reward in self.memory[::-1]:
            G = reward + self.gamma * G
            self.counts[state] += 1
            self.V[state] += (G - self.V[state]) / self.counts[state]


class SaitohControl:
    def __init__(self):
        self.gamma = 0.9
        self.alpha = 0.8
        self.epsilon = 0.1
        self.Q = defaultdict(float)
        self.previous_step = None

    def get_action(self, state):
        greedy_action = max(range(4), key=lambda action: self.Q[state, action])
        return np.random.choice(4) if np.random.rand() < self.epsilon else greedy_action


class SaitohQ(SaitohControl):
    def update(self, state, action, reward, next_state, done):
        max_value = 0 if done else max(self.Q[next_state, a] for a in range(4))
        self.Q[state, action] += self.alpha * (reward + self.gamma * max_value - self.Q[state, action])


class SaitohSarsa(SaitohControl):
    def reset(self):
        self.previous_step = None

    def update(self, state, action, reward, done):
        if self.previous_step:
            s, a, r, was_done = self.previous_step
            self.Q[s, a] += self.alpha * (r + (0 if was_done else self.gamma * self.Q[state, action]) - self.Q[s, a])
        self.previous_step = state, action, reward, done


class DoneQ:
    def __init__(self, n_states, n_actions, lr=0.1, gamma=0.9):
        self.q_table = np.zeros((n_states, n_actions))
        self.lr = lr
        self.gamma = gamma

    def update(self, s, a, r, s2, done):
        self.q_table[s, a] += self.lr * (r + self.gamma * self.q_table[s2].max() * (not done) - self.q_table[s, a])


class DoneSarsa:
    def __init__(self, env, gamma, alpha, epsilon):
        self.Q = np.zeros((env.nS, env.nA))
        self.gamma = gamma
        self.alpha = alpha
        self.epsilon = epsilon

    def get_action(self, s):
        return random.randrange(4) if random.random() < self.epsilon else self.Q[s].argmax()

    def update(self, s, a, r, s2, a2, done):
        self.Q[s, a] += self.alpha * (r + self.gamma * self.Q[s2, a2] * (1 - done) - self.Q[s, a])


class BlackjackAgent:
    def __init__(self, env, learning_rate, initial_epsilon, epsilon_decay, final_epsilon, discount_factor=0.95):
        self.env = env
        self.lr = learning_rate
        self.epsilon = initial_epsilon
        self.discount_factor = discount_factor
        self.q_values = defaultdict(lambda: np.zeros(env.action_space.n))

    def get_action(self, obs):
        return self.env.action_space.sample() if random.random() < self.epsilon else self.q_values[obs].argmax()

    def update(self, obs, action, reward, terminated, next_obs):
        next_value = 0 if terminated else self.q_values[next_obs].max()
        self.q_values[obs][action] += self.lr * (
            reward + self.discount_factor * next_value - self.q_values[obs][action]
        )


def update_td(V, s, r, s_next, alpha, gamma):
    V[s] += alpha * (r + gamma * V[s_next] - V[s])


def update_sarsa(Q, state, action, reward, next_state, next_action, done, gamma, alpha=0.1):
    Q = Q.copy()
    Q[state, action] += alpha * (reward + gamma * Q[next_state, next_action] * (not done) - Q[state, action])
    return Q


def update_mc(V, episode, alpha, gamma):
    G = 0
    for state, _, reward in reversed(episode):
        G = gamma * G + reward
        V[state] += alpha * (G - V[state])


def train_td(policy, env, num_episodes, discount_factor=1.0, alpha=0.5):
    V = defaultdict(float)
    for _ in range(num_episodes):
        state, _ = env.reset()
        done = False
        while not done:
            next_state, reward, done, _, _ = env.step(policy(state))
            V[state] += alpha * (reward + discount_factor * V[next_state] * (not done) - V[state])
            state = next_state
    return V


def train_sarsa(env, episodes, alpha, gamma, epsilon):
    Q = np.zeros((env.observation_space.n, env.action_space.n))
    rng = np.random.default_rng()

    def sample_action(s):
        return rng.integers(4) if rng.random() < epsilon else Q[s].argmax()

    for _ in range(episodes):
        s, _ = env.reset()
        terminated = False
        a = sample_action(s)
        while not terminated:
            s2, r, terminated, _, _ = env.step(a)
            a2 = sample_action(s2)
            Q[s, a] += alpha * (r + gamma * Q[s2, a2] * (not terminated) - Q[s, a])
            s, a = s2, a2
    return Q, "statistics"


def compute_q_values(P, V, s, gamma):
    return np.array([sum(p * (r + gamma * V[s2] * (not terminal)) for p, s2, r, terminal in P[s][a]) for a in P[s]])


def sweep_until_converged(P, backup):
    V = np.zeros(len(P))
    delta = 1
    while delta > 1e-3:
        delta = 0
        for s in P:
            old_value = V[s]
            V[s] = backup(V, s)
            delta = max(delta, abs(V[s] - old_value))
    return V


def policy_evaluation(P, policy, gamma):
    return sweep_until_converged(P, lambda V, s: policy[s] @ compute_q_values(P, V, s, gamma))


def value_iteration(P, gamma):
    V = sweep_until_converged(P, lambda V, s: compute_q_values(P, V, s, gamma).max())
    return V, [compute_q_values(P, V, s, gamma).argmax() for s in P]


def policy_iteration(P, gamma):
    policy = np.zeros(len(P), int)
    is_stable = False
    while not is_stable:
        V = policy_evaluation(P, np.eye(4)[policy], gamma)
        greedy_policy = np.array([3 - compute_q_values(P, V, s, gamma)[::-1].argmax() for s in P])
        is_stable = (greedy_policy == policy).all()
        policy = greedy_policy
    return policy, V
