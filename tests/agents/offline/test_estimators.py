from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import agents
from agents import LoggedEpisode, estimate_value

GRID_ENV = gym.make("GridWorld-v0")
# Episodes have at most two steps. Action 0 in state 0 may terminate immediately.
P = {
    0: {0: [(0.5, 1, 1, False), (0.5, 0, 4, True)], 1: [(1, 1, 0, False)]},
    1: {0: [(1, 1, 2, True)], 1: [(0.5, 1, -3, True), (0.5, 1, 5, True)]},
}
TWO_STATE_ENV = gym.make("gridworld_gym/Mdp-v0", transitions=P)
PI = [[0.75, 0.25], [0.25, 0.75]]
METHODS = ["ordinary", "weighted", "per-decision", "weighted-per-decision", "doubly-robust"]


def make_episode(states, actions, rewards, probability=0.5):
    """Return an episode in which each action has the same `probability`, by default that of the uniform policy."""
    is_last = np.arange(len(actions)) == len(actions) - 1
    return LoggedEpisode(
        *map(np.array, (states, actions, rewards)), is_last, is_last & False, np.full(len(actions), probability)
    )


def run_estimator(dataset, method, env=TWO_STATE_ENV, policy=PI, gamma=0.5, Q=((1, 2), (3, 7))):
    Q = np.array(Q) if method == "doubly-robust" else None
    return estimate_value(dataset, env, gamma=gamma, policy=policy, method=method, Q=Q)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("ordinary", (0.75 * 2 + 1.5 * 4) / 2),
        ("weighted", (0.75 * 2 + 1.5 * 4) / 2.25),
        ("per-decision", (1.5 * 1 + 0.75 * 1 + 1.5 * 4) / 2),
        ("weighted-per-decision", (1.5 * 1 + 1.5 * 4) / 3 + 0.75 * 1 / 2.25),
        ("doubly-robust", 1.25 + (1.5 * (1 + 3 - 1) + 0.5 * 0.75 * (2 - 3) + 1.5 * (4 - 1)) / 2),
    ],
)
def test_estimators_match_worked_example(method, expected):
    """The weights are 1.5 and then 0.75 in the first episode, and 1.5 in the second. V is (1.25, 6)."""
    result = run_estimator([make_episode([0, 1, 1], [0, 0], [1, 2]), make_episode([0, 0], [0], [4])], method)
    assert (result.value, result.effective_episodes) == pytest.approx((expected, 1.8))


def enumerate_episodes():
    """Yield every possible episode, with its probability under the uniform policy."""
    for action, (probability, state, reward, terminated) in ((a, outcome) for a in P[0] for outcome in P[0][a]):
        if terminated:
            yield probability / 2, make_episode([0, state], [action], [reward])
        second_steps = ((a, outcome) for a in P[1] for outcome in P[1][a] if not terminated)
        for next_action, (next_probability, _, next_reward, _) in second_steps:
            yield (
                probability * next_probability / 4,
                make_episode([0, 1, 1], [action, next_action], [reward, next_reward]),
            )


@pytest.mark.parametrize("method", METHODS)
def test_estimators_are_exact_over_full_episode_distribution(method):
    exact_value = agents.exact_values(TWO_STATE_ENV, gamma=0.5, policy=PI)[0]
    proportional_dataset = [
        episode for probability, episode in enumerate_episodes() for _ in range(round(16 * probability))
    ]
    assert run_estimator(proportional_dataset, method).value == pytest.approx(exact_value)
    mean = sum(probability * run_estimator([episode], method).value for probability, episode in enumerate_episodes())
    # Only the weighted methods are biased.
    assert (mean == pytest.approx(exact_value)) != method.startswith("weighted")


def test_doubly_robust_with_exact_q_has_zero_variance():
    pi = np.tile([0.4, 0.1, 0.1, 0.4], (12, 1))
    V = agents.exact_values(GRID_ENV, gamma=0.9, policy=pi)
    Q = agents.action_values(V, GRID_ENV, gamma=0.9)
    for episode in agents.record(GRID_ENV, episodes=10, seed=0):
        assert run_estimator([episode], "doubly-robust", GRID_ENV, pi, 0.9, Q).value == pytest.approx(V[8])


@pytest.mark.parametrize("method", ["weighted", "weighted-per-decision"])
def test_long_episodes_do_not_overflow(method):
    """The importance weights are 1.5⁵⁰⁰⁰ and 0.5⁵⁰⁰⁰."""
    dataset = [make_episode([0] * 5001, [action] * 5000, [1] * 5000) for action in (0, 1)]
    assert run_estimator(dataset, method, gamma=1).value == pytest.approx(5000)


@pytest.mark.parametrize("method", ["weighted", "weighted-per-decision"])
def test_long_episodes_do_not_underflow(method):
    """Both importance weights are 0.75⁵⁰⁰⁰."""
    dataset = [make_episode([0] * 10_001, [0, 1] * 5000, [0.5] * 10_000)] * 2
    assert run_estimator(dataset, method, gamma=1).value == pytest.approx(5000)


@pytest.mark.parametrize("method", METHODS)
def test_all_zero_weights_give_error_or_unbounded_interval(method):
    dataset = [make_episode([0, 0], [0], [4], probability=0.95)] * 50
    if method.startswith("weighted"):
        with pytest.raises(ValueError, match="needs a nonzero importance weight"):
            run_estimator(dataset, method, policy=[1, 1])
    else:
        assert run_estimator(dataset, method, policy=[1, 1]).interval == (-np.inf, np.inf)


def test_interval_half_width_is_about_two_standard_errors():
    dataset = agents.record(TWO_STATE_ENV, episodes=400, seed=0)
    low, high = run_estimator(dataset, "ordinary").interval
    episode_estimates = [run_estimator([episode], "ordinary").value for episode in dataset]
    assert high - low == pytest.approx(2 * 1.96 * np.std(episode_estimates) / 20, rel=0.15)
    assert low < np.mean(episode_estimates) < high


def test_dataset_without_probabilities_requires_behavior():
    dataset = agents.record(TWO_STATE_ENV, episodes=20, seed=0)
    without_probabilities = [replace(episode, probabilities=None) for episode in dataset]
    with pytest.raises(ValueError, match="behavior="):
        run_estimator(without_probabilities, "ordinary")
    result = estimate_value(
        without_probabilities, TWO_STATE_ENV, gamma=0.5, policy=PI, method="ordinary", behavior=np.full((2, 2), 0.5)
    )
    assert result.value == run_estimator(dataset, "ordinary").value


@pytest.mark.parametrize("agent_class", [agents.OffPolicyTdAgent, agents.OffPolicyMcAgent])
def test_replay_uses_logged_behavior_probabilities(agent_class):
    b = [[0.3, 0.7], [0.6, 0.4]]
    dataset = agents.record(TWO_STATE_ENV, episodes=50, policy=b, seed=0)
    explicit_agent = agent_class(TWO_STATE_ENV, gamma=0.5, policy=PI, behavior=b)
    implicit_agent = agent_class(TWO_STATE_ENV, gamma=0.5, policy=PI)
    for agent in (explicit_agent, implicit_agent):
        agents.replay(agent, dataset)
    np.testing.assert_array_equal(explicit_agent.V, implicit_agent.V)


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [agents.OffPolicyTdAgent, agents.McAgent, agents.QLearningAgent])
def test_compiled_replay_matches_python_replay(monkeypatch, agent_class):
    dataset = agents.record(GRID_ENV, episodes=2000, seed=0)
    tables = []
    for jit_threshold in (np.inf, 0):
        monkeypatch.setattr(agents.jit.dispatch, "JIT_THRESHOLD", jit_threshold)
        agents.replay(agent := agent_class(GRID_ENV, gamma=0.9), dataset)
        tables.append(agent.V)
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize("method", METHODS[:4])
def test_all_zero_rewards_give_unbounded_interval(method):
    dataset = [make_episode([0, 0], [action], [0]) for action in (0, 1)] * 20
    assert run_estimator(dataset, method).interval == (-np.inf, np.inf)


@pytest.mark.parametrize("second_behavior", [[0.6, 0, 0, 0.4], [0.25] * 4])
def test_mixed_dataset_is_rejected_if_one_behavior_lacks_coverage(second_behavior):
    dataset = [
        episode
        for b, episode_count in [([0.5, 0, 0, 0.5], 1000), (second_behavior, 20)]
        for episode in agents.record(GRID_ENV, episodes=episode_count, policy=np.tile(b, (12, 1)), seed=0)
    ]
    with pytest.raises(ValueError, match="does not cover"):
        run_estimator(dataset, "weighted", GRID_ENV, None, gamma=0.9)
    with pytest.raises(ValueError, match="does not cover"):
        agents.replay(agents.OffPolicyTdAgent(GRID_ENV, gamma=0.9), dataset)


@pytest.mark.parametrize("seed", range(20))
def test_mixed_dataset_with_low_exploration_rate_is_accepted(seed):
    optimal_actions = agents.value_iteration(GRID_ENV, gamma=0.9).pi.argmax(axis=1)
    behaviors = [(1 - epsilon) * np.eye(4)[optimal_actions] + epsilon / 4 for epsilon in (0.002, 0.001)]
    dataset = [episode for b in behaviors for episode in agents.record(GRID_ENV, episodes=100, policy=b, seed=seed)]
    assert run_estimator(dataset, "weighted", GRID_ENV, None, gamma=0.9).interval == (-np.inf, np.inf)


@pytest.mark.parametrize("seed", range(20))
def test_mixed_dataset_with_full_coverage_is_accepted(seed):
    rng = np.random.default_rng(seed)
    pi, *behaviors = rng.dirichlet(np.ones(4), size=(4, 12))
    dataset = [episode for b in behaviors for episode in agents.record(GRID_ENV, episodes=30, policy=b, seed=seed)]
    assert np.isfinite(run_estimator(dataset, "weighted", GRID_ENV, pi, gamma=0.9).value)


@pytest.mark.parametrize("agent_class", [agents.LstdAgent, agents.LinearTdAgent])
def test_replay_rejects_off_policy_dataset_without_importance_correction(agent_class):
    dataset = agents.record(TWO_STATE_ENV, episodes=300, policy=[[0.1, 0.9]] * 2, seed=0)
    if agent_class is agents.LinearTdAgent:
        dataset.append(replace(dataset[0], probabilities=None))
    with pytest.raises(ValueError, match="inconsistent with"):
        agents.replay(agent_class(TWO_STATE_ENV, gamma=0.5, features=np.eye(2)), dataset)


def test_joined_recordings_without_coverage_are_rejected():
    dataset = agents.record(GRID_ENV, episodes=200, policy=[[0.4, 0, 0.2, 0.4]] * 12, seed=0)
    dataset += agents.record(GRID_ENV, episodes=200, policy=[[0.5, 0, 0.1, 0.4]] * 12, seed=1)
    agent = agents.OffPolicyMcAgent(GRID_ENV, gamma=0.9, policy=[[0.35, 0.1, 0.15, 0.4]] * 12)
    with pytest.raises(ValueError, match="does not cover"):
        agents.replay(agent, dataset)


def test_logged_probabilities_that_contradict_action_counts_are_rejected():
    dataset = agents.record(TWO_STATE_ENV, episodes=500, policy=[[0.15, 0.85]] * 2, seed=0)
    dataset = [replace(episode, probabilities=np.full(len(episode.actions), 0.5), behavior=None) for episode in dataset]
    with pytest.raises(ValueError, match="inconsistent with its logged probabilities"):
        run_estimator(dataset, "ordinary")
    with pytest.raises(ValueError, match="inconsistent with its logged probabilities"):
        agents.replay(agents.OffPolicyMcAgent(TWO_STATE_ENV, gamma=0.5, policy=PI), dataset)


def test_repeated_episodes_count_once_in_likelihood_test():
    dataset = agents.record(GRID_ENV, episodes=200, seed=0)
    agents_by_copies = {copies: agents.OffPolicyMcAgent(GRID_ENV, gamma=0.9, alpha=None) for copies in (1, 20)}
    for copies, agent in agents_by_copies.items():
        agents.replay(agent, dataset * copies)
    np.testing.assert_allclose(agents_by_copies[20].V, agents_by_copies[1].V)
