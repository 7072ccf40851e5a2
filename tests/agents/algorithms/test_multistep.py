"""Tests eligibility traces and n-step control against worked examples and their forward views."""

from functools import partial

import numpy as np
import pytest
from helpers import feed_episode, make_grid

import agents

A, B, C, D = range(4)


def test_replacing_trace_is_capped_at_one(book):
    agent = agents.TdLambdaAgent(book, gamma=0.5, lambda_=0.5, alpha=0.5, traces="replacing")
    feed_episode(agent, [A, B, A, D], [0, 0, 4])  # The final δ is 4, with z(A) = 1 and z(B) = 1/4.
    assert agent.V[:2].tolist() == [2, 0.5]


def test_true_online_td_matches_worked_example(book):
    agent = agents.TrueOnlineTdAgent(book, gamma=1, lambda_=1, alpha=0.5)
    feed_episode(agent, [A, A, D], [2, 4])  # At λ = 1 the result equals Monte Carlo: 0 → ½ × 6 → 3 + ½ (4 − 3)
    assert agent.V[A] == 3.5


def run_online_lambda_return(V, episode, gamma, lambda_, alpha):
    """Return V after repeating all updates at each horizon with truncated λ-returns. Sutton and Barto, section 12.4."""
    states = episode.observations
    rewards = episode.rewards
    bootstraps = []
    current_V = V
    for horizon in range(1, len(rewards) + 1):
        bootstraps.append(0 if episode.terminations[horizon - 1] else current_V[states[horizon]])
        returns = [bootstraps[-1]]
        for t in reversed(range(horizon)):
            returns.insert(0, rewards[t] + gamma * ((1 - lambda_) * bootstraps[t] + lambda_ * returns[0]))
        current_V = V.copy()
        for t in range(horizon):
            current_V[states[t]] += alpha * (returns[t] - current_V[states[t]])
    return current_V


@pytest.mark.parametrize(("lambda_", "alpha"), [(0, 0.3), (0.6, 0.3), (0.9, 1), (1, 0.1)])
def test_true_online_td_matches_online_lambda_return(lambda_, alpha):
    env = make_grid(max_episode_steps=25)
    agent = agents.TrueOnlineTdAgent(env, gamma=0.9, lambda_=lambda_, alpha=alpha, initial_value=1)
    V = np.ones(12)
    for episode in agents.record(env, episodes=12, seed=0):
        agents.replay(agent, [episode])
        V = run_online_lambda_return(V, episode, 0.9, lambda_, alpha)
        np.testing.assert_allclose(agent.V, V, atol=1e-10)


def test_true_online_td_reduces_to_td_at_lambda_zero(book):
    learners = [factory(book, gamma=0.9) for factory in (partial(agents.TrueOnlineTdAgent, lambda_=0), agents.TdAgent)]
    for agent in learners:
        agents.train(agent, book, episodes=50, seed=0)
    np.testing.assert_allclose(learners[0].V, learners[1].V, atol=1e-14)


def test_n_step_sarsa_matches_worked_example(book):
    agent = agents.NStepSarsaAgent(book, gamma=0.5, n=2, alpha=1, epsilon=0)
    agent.Q[C, 3] = 8
    feed_episode(agent, [A, B, C], [1, 2], actions=[1, 2], terminated=False)
    assert (agent.Q[A, 1], agent.Q[B, 2], agent.get_action(C)) == (1 + 0.5 * 2 + 0.25 * 8, 0, 3)
    feed_episode(agent, [C, D], [4], actions=[3])
    assert (agent.Q[A, 1], agent.Q[B, 2], agent.Q[C, 3]) == (4, 2 + 0.5 * 4, 4)


@pytest.mark.parametrize(("traces", "expected"), [("accumulating", 2.125), ("replacing", 2)])
@pytest.mark.parametrize("order", "CF")
def test_sarsa_lambda_matches_worked_example(book, traces, expected, order):
    agent = agents.SarsaLambdaAgent(book, gamma=0.5, lambda_=0.5, alpha=0.5, traces=traces)
    agent.Q = np.zeros((12, 4), order=order)
    feed_episode(agent, [A, B, A, D], [0, 0, 4], actions=[1, 2, 1])
    assert (agent.Q[A, 1], agent.Q[B, 2], np.count_nonzero(agent.Q)) == (expected, 0.5, 2)


@pytest.mark.parametrize(("visits", "expected"), [("first", [2, 2]), ("every", [3, 2])])
def test_monte_carlo_control_counts_state_action_visits(book, visits, expected):
    agent = agents.McControlAgent(book, gamma=0.5, alpha=None, visits=visits)
    feed_episode(agent, [A, A, A, D], [1, 0, 4], actions=[0, 1, 0])  # G is 2, 2 and 4
    assert agent.Q[A, :2].tolist() == expected


def test_exploring_starts_converge_to_q_star_with_zero_epsilon():
    env = make_grid(start="anywhere", max_episode_steps=30)
    agent = agents.McControlAgent(env, gamma=0.9, epsilon=0, exploring_starts=True, visits="first")
    agents.train(agent, env, episodes=5000, seed=0)
    np.testing.assert_allclose(agent.Q, agents.reference_values(agent, env), atol=1e-3)
