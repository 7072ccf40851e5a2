"""Compare the experiments of Sutton and Barto with values from an independent simulation.

Each tolerance is 4 standard errors of the difference, assuming that the reference has the same variance as these
100 runs.
"""

import figures
import numpy as np
import pytest
from helpers import make_grid

import agents

pytestmark = pytest.mark.slow


def assert_mean_close(samples, expected):
    assert abs(samples.mean() - expected) < 4 * np.sqrt(2) * samples.std(ddof=1) / np.sqrt(len(samples))


def test_random_walk_errors_match_reference():
    errors = figures.run_random_walk_experiment().errors
    for label, expected in {"TD α=0.05": 0.036, "TD α=0.1": 0.056, "MC α=0.01": 0.097, "MC α=0.02": 0.081}.items():
        assert_mean_close(errors[label][:, -1], expected)


def test_n_step_best_parameters_match_reference():
    errors = {label: curves.mean() for label, curves in figures.run_n_step_sweep().errors.items()}
    best_label = min(errors, key=errors.get)
    assert best_label in [f"n=4 α={alpha}" for alpha in (0.3, 0.35, 0.4, 0.45)]
    assert errors[best_label] == pytest.approx(0.266, abs=0.02)


def test_cliff_returns_match_reference():
    returns = figures.run_cliff_experiment().returns
    assert_mean_close(returns["SARSA"][:, 100:].mean(axis=1), -27.8)
    assert_mean_close(returns["Q-learning"][:, 100:].mean(axis=1), -49.9)
    env = make_grid("cliff")
    for seed in range(5):
        agent = agents.QLearningAgent(env, gamma=1, alpha=0.5)
        agents.train(agent, env, episodes=500, seed=seed)
        assert agents.score(agent, env, gamma=1).value == pytest.approx(-13)


def test_dyna_maze_convergence_episodes_match_reference():
    """Without planning the curve is flat where it crosses 25 steps, so that tolerance is wider."""
    first_short_episodes = [
        1 + np.argmax(lengths.mean(axis=0) <= 25) for lengths in figures.run_dyna_maze_experiment().lengths.values()
    ]
    assert first_short_episodes == [pytest.approx(25, abs=5), pytest.approx(5, abs=1), pytest.approx(3, abs=1)]


def test_blackjack_mc_and_td_estimates_agree():
    mc_agent, td_agent = figures.train_blackjack_agents(episodes=60_000).values()
    is_frequently_visited = mc_agent.N >= 100
    # A return is −1, 0 or 1, so its standard deviation is at most 1.
    max_standard_error = 1 / np.sqrt(mc_agent.N[is_frequently_visited])
    assert is_frequently_visited.sum() >= 100
    assert (abs(mc_agent.V - td_agent.V)[is_frequently_visited] < 4 * max_standard_error).all()
    assert (
        mc_agent.V.reshape(32, 11, 2)[21, 2:, 0].mean() > 0.8 > -0.4 > mc_agent.V.reshape(32, 11, 2)[16, 2:, 0].mean()
    )


def test_batch_updating_errors_match_reference():
    errors = figures.compute_batch_errors()
    for key, expected in {("td", 25): 0.077, ("td", 100): 0.038, ("mc", 25): 0.113, ("mc", 100): 0.056}.items():
        assert_mean_close(errors[key], expected)


def test_eligibility_trace_errors_match_reference():
    errors = figures.run_trace_experiment().errors
    for label, expected in {"accumulating": 0.263, "replacing": 0.294, "true online": 0.267}.items():
        assert_mean_close(errors[label].mean(axis=1), expected)


@pytest.mark.parametrize(
    ("maze_change", "final_step_count", "expected_statistics"),
    [
        (("wall-left", "wall-right", 1000, 3000), 3000, {"Dyna-Q+": (163, 6), "Dyna-Q": (70, 37)}),
        (("wall-right", "wall-middle", 3000, 6000), 1000, {"Dyna-Q+": (81, 2), "Dyna-Q": (55, 4)}),
    ],
)
def test_changing_maze_rewards_match_reference(maze_change, final_step_count, expected_statistics):
    """`expected_statistics` maps each label to the mean and standard deviation of one run's total reward."""
    result = figures.run_changing_maze_experiment(*maze_change, runs=6)
    for label, (mean, standard_deviation) in expected_statistics.items():
        is_in_window = result.steps > result.steps[-1] - final_step_count
        rewards = np.diff(result.cumulative_rewards[label], prepend=0)[:, is_in_window]
        assert abs(rewards.sum(axis=1).mean() - mean) < 4 * standard_deviation / np.sqrt(6)
