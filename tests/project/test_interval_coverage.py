"""Measures how often each printed 95% interval contains the true value. docs/experiments.md reports the figures."""

import gymnasium as gym
import numpy as np
import pytest

import agents
from agents.utils import compute_margin_of_error
from gridworld_gym import lab

pytestmark = pytest.mark.slow

TRIAL_COUNT = 400


def measure_coverage(intervals, true_value):
    """Print and return the fraction of all `intervals` that cover `true_value`."""
    low, high = np.transpose(intervals)
    is_covered = (low <= true_value) & (true_value <= high)
    is_finite = np.isfinite(high - low)
    print(f"all: {is_covered.mean():.1%}; the {is_finite.mean():.1%} finite ones: {is_covered[is_finite].mean():.1%}")
    assert is_finite.mean() > 0.4
    return is_covered.mean()


def make_bandit_problem():
    env = gym.make("gridworld_gym/Mdp-v0", transitions=[[[1]], [[1]]], rewards=[[0, 1]], max_episode_steps=20)
    return env, [[0.3, 0.7]], 1, 20 * 0.7


def make_grid_problem():
    env = gym.make("GridWorld-v0")
    policy = 0.5 * agents.policy_table(agents.value_iteration(env, gamma=0.9), env) + 0.125
    return env, policy, 0.9, agents.score(policy, env, gamma=0.9).value


@pytest.mark.parametrize("make_problem", [make_bandit_problem, make_grid_problem])
@pytest.mark.parametrize("method", ["ordinary", "weighted", "per-decision", "weighted-per-decision", "doubly-robust"])
def test_off_policy_interval_coverage(make_problem, method):
    env, policy, gamma, true_value = make_problem()
    options = {"gamma": gamma, "policy": policy, "method": method}
    if method == "doubly-robust":
        options["Q"] = np.full(np.shape(policy), true_value / 2)
    dataset = agents.record(env, episodes=100 * TRIAL_COUNT, seed=0)
    intervals = [
        agents.estimate_value(dataset[start : start + 100], env, **options).interval
        for start in range(0, len(dataset), 100)
    ]
    assert measure_coverage(intervals, true_value) >= 0.9


@pytest.mark.parametrize("runs", [3, 10])
@pytest.mark.parametrize("statistic", [lab.Report.mean, lab.Report.interquartile_mean])
def test_benchmark_interval_coverage(statistic, runs):
    rng = np.random.default_rng(0)
    true_scores = dict(zip(lab.SUITE, np.linspace(0.3, 0.7, len(lab.SUITE)), strict=True))
    intervals = []
    for _ in range(TRIAL_COUNT):
        curves = {"agent": {ability: rng.normal(score, 0.05, (runs, 1)) for ability, score in true_scores.items()}}
        report = lab.Report(2, runs, 0, {}, {ability: [1] for ability in lab.SUITE}, curves=curves)
        intervals.append(statistic(report, "agent")[1:])
    assert measure_coverage(intervals, 0.5) >= 0.9


@pytest.mark.parametrize("runs", [3, 10])
def test_comparison_interval_coverage(runs):
    result = agents.compare(
        "GridWorld-v0", {"TD": agents.TdAgent}, gamma=0.9, runs=runs * TRIAL_COUNT, episodes=50, checkpoints=1, seed=0
    )
    errors = result.errors["TD"][:, -1].reshape(runs, TRIAL_COUNT)
    means = errors.mean(axis=0)
    margins = compute_margin_of_error(errors)
    assert measure_coverage(np.column_stack([means - margins, means + margins]), errors.mean()) >= 0.9
