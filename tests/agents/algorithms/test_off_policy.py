"""Tests importance sampling against worked examples and exact values."""

from functools import partial

import numpy as np
import pytest
from helpers import feed_episode, make_grid

import agents
from agents import OffPolicyMcAgent, OffPolicyTdAgent, train

A, B, C, D = range(4)
BIASED_POLICY = [[0.5, 0.25, 0.25, 0]] * 12  # With a uniform behavior policy, ρ is 2, 1, 1 and 0.
ORDINARY_MC = partial(OffPolicyMcAgent, sampling="ordinary")


def test_off_policy_td_matches_worked_example(book):
    agent = OffPolicyTdAgent(book, gamma=0.5, policy=BIASED_POLICY, alpha=0.25, initial_value=2)
    feed_episode(agent, [A, B, C], [3, 100], actions=[0, 3])  # δ = 3 + ½ × 2 − 2
    assert agent.V[:2].tolist() == [2 + 0.25 * 2 * 2, 2]


@pytest.mark.parametrize(("factory", "expected"), [(OffPolicyMcAgent, [13 / 5, 4]), (ORDINARY_MC, [13 / 3, 4])])
def test_off_policy_monte_carlo_matches_worked_example(book, factory, expected):
    agent = factory(book, gamma=0.5, policy=BIASED_POLICY)
    feed_episode(agent, [A, B, D], [1, 4], actions=[0, 0])  # From A, G = 3 and W = 4. From B, G = 4 and W = 2.
    feed_episode(agent, [A, D], [1], actions=[1])  # G = 1 and W = 1
    feed_episode(agent, [A, B, D], [9, 9], actions=[0, 3])  # W = 0
    assert agent.V[:2].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("factory", "on_policy_class", "options"),
    [
        (OffPolicyTdAgent, agents.TdAgent, {"policy": BIASED_POLICY}),
        (OffPolicyMcAgent, agents.McAgent, {"policy": BIASED_POLICY}),
        (ORDINARY_MC, agents.McAgent, {"policy": BIASED_POLICY}),
        (agents.OffPolicySarsaAgent, agents.SarsaAgent, {"epsilon": 0}),
    ],
)
def test_reduces_to_on_policy_when_behavior_equals_target(factory, on_policy_class, options):
    env = make_grid(slip=0.2, step_reward=-0.01 * np.pi, max_episode_steps=20)
    behavior_options = {"behavior": options["policy"]} if "policy" in options else {}
    learners = [factory(env, gamma=0.9, **options, **behavior_options), on_policy_class(env, gamma=0.9, **options)]
    for agent in learners:
        train(agent, env, episodes=40, seed=1)
    np.testing.assert_allclose(learners[0].V, learners[1].V, atol=1e-12)


@pytest.mark.parametrize("factory", [partial(OffPolicyTdAgent, alpha=0.001), OffPolicyMcAgent, ORDINARY_MC])
@pytest.mark.parametrize("max_episode_steps", [4, 1000])
@pytest.mark.slow
def test_estimates_converge_to_target_policy_values(factory, max_episode_steps):
    pytest.importorskip("numba")
    env = make_grid(slip=0.2, start="anywhere", max_episode_steps=max_episode_steps)
    seed_count = 20
    optimal_policy = agents.value_iteration(env, gamma=0.9).pi
    options = {"policy": 0.9 * optimal_policy + 0.025, "behavior": 0.6 * optimal_policy + 0.1}
    exact_values = agents.exact_values(env, gamma=0.9, policy=options["policy"])
    non_terminal = env.unwrapped.world.live.ravel()
    errors = []
    for seed in range(seed_count):
        agent = factory(env, gamma=0.9, **options)
        agent.V[:] = exact_values  # A 1/N average would retain the bias of its early bootstrapped targets.
        agent.N[:] = 100
        train(agent, env, steps=200_000, seed=seed, compiled=True)
        errors.append((agent.V - exact_values)[non_terminal])
    bound = 5 * np.std(errors, axis=0, ddof=1) / np.sqrt(seed_count)
    assert (abs(np.mean(errors, axis=0)) < bound).all()
    behavior_values = agents.exact_values(env, gamma=0.9, policy=options["behavior"])
    assert 3 * bound.max() < abs(behavior_values - exact_values)[non_terminal].min()


def test_behavior_must_cover_target_in_non_terminal_states(book):
    with pytest.raises(ValueError, match=r"does not cover policy: in cells \(0, 0\)"):
        OffPolicyTdAgent(book, gamma=0.9, policy=None, behavior=BIASED_POLICY)
    behavior = np.full((12, 4), 0.25)
    behavior[[3, 5]] = 1, 0, 0, 0  # The goal and the wall.
    agent = OffPolicyMcAgent(book, gamma=0.9, policy=None, behavior=behavior)
    with pytest.raises(ValueError, match="does not cover"):
        agent.behavior = BIASED_POLICY
    agent.pi = BIASED_POLICY
    assert (agent.rho[0].tolist(), agent.behavior[0].tolist()) == ([2, 1, 1, 0], [0.25] * 4)


def test_off_policy_sarsa_uses_importance_ratio_of_next_action(book):
    results = set()
    for seed in range(40):
        agent = agents.OffPolicySarsaAgent(book, gamma=0.5, alpha=0.25, epsilon=0.8, seed=seed)
        agent.Q[B] = 1, 8, 8, 4
        agent.update(A, 0, 2.0, B, False, False)
        results.add((agent.get_action(B), round(agent.Q[A, 0], 9)))
    assert results == {(0, 0), (3, 0), (1, 2.5), (2, 2.5)}  # ρ = ½ / (0.2 + 0.2 × ½), and δ = 6


def test_off_policy_monte_carlo_control_matches_worked_example(book):
    agent = agents.OffPolicyMcControlAgent(book, gamma=1, epsilon=0.8)
    feed_episode(agent, [A, B, D], [0, 4], actions=[1, 2])  # b(2|B) was ¼, and the action is now greedy: W = 4.
    feed_episode(agent, [A, B, D], [4, 4], actions=[1, 2])  # b(2|B) was 0.4: W = 2.5.
    feed_episode(agent, [A, B, D], [100, 1], actions=[1, 3])  # Action 3 is not greedy, so Q[A] is unchanged.
    assert (agent.Q[A, 1], agent.Q[B].tolist()) == (pytest.approx((4 * 4 + 2.5 * 8) / 6.5), [0, 0, 4, 1])


def test_off_policy_monte_carlo_control_matches_on_policy_with_one_action():
    env = make_grid("S..G", actions=["right"], slip=0.5, step_reward=-0.1)
    learners = [cls(env, gamma=0.9, alpha=None) for cls in (agents.OffPolicyMcControlAgent, agents.McControlAgent)]
    for agent in learners:
        train(agent, env, episodes=50, seed=0)
    np.testing.assert_allclose(learners[0].Q, learners[1].Q)


@pytest.mark.parametrize("factory", [agents.OffPolicySarsaAgent, partial(agents.OffPolicyMcControlAgent, alpha=0.1)])
@pytest.mark.slow
def test_off_policy_control_converges_to_q_star_with_high_epsilon(factory):
    env = make_grid(start="anywhere")
    agent = factory(env, gamma=0.9, epsilon=0.7)
    train(agent, env, steps=1_000_000, seed=0)
    np.testing.assert_allclose(agent.Q, agents.reference_values(agent, env), atol=1e-3)
