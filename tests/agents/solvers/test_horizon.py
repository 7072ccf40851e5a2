import gymnasium as gym
import numpy as np
import pytest
from helpers import RIGHT, compute_reference_action_values, generate_worlds, make_grid, make_grid_without_warnings
from hypothesis import given
from hypothesis import strategies as st

import agents


@pytest.mark.parametrize(
    ("name", "horizon", "expected"), [("FrozenLake", 100, 0.744190), ("FrozenLake8x8", 200, 0.913220)]
)
def test_backward_induction_maximizes_success_rate_within_step_limit(name, horizon, expected):
    env = gym.make(f"{name}-v1")
    solution = agents.backward_induction(env, gamma=1, horizon=horizon)
    result = agents.score(solution, env, gamma=1)
    assert [solution.start_value, result.value, result.optimal_value] == pytest.approx([expected] * 3, abs=5e-7)
    # The optimal policy is nonstationary.
    assert agents.score(solution.pi[0], env, gamma=1, horizon=horizon).regret > 1e-3


def test_backward_induction_matches_worked_example():
    """With one remaining step the near goal is optimal, and with two the far one."""
    env = make_grid("gS.G", cells={"g": {"reward": 0.5, "terminal": True}})
    solution = agents.backward_induction(env, gamma=1, horizon=2)
    assert (solution.V[:, 1].tolist(), solution.pi[:, 1].argmax(axis=1).tolist()) == ([1, 0.5], [3, 2])
    assert "first of 2 steps" in repr(solution)
    result = agents.score([RIGHT] * 4, env, gamma=1, horizon=1)
    assert (result.value, result.regret, result.finish_probability, result.step_limit) == (0, 0.5, 0, 1)


@given(generate_worlds(), st.integers(1, 20), st.sampled_from([0, 0.9, 1]))
def test_finite_horizon_values_match_reference_backups(world, horizon, gamma):
    env = make_grid_without_warnings(world)
    solution = agents.backward_induction(env, gamma=gamma, horizon=horizon)
    V = uniform_V = np.zeros(env.observation_space.n)
    for t in reversed(range(horizon)):
        Q = compute_reference_action_values(env, V, gamma)
        V = Q.max(axis=1)
        uniform_V = compute_reference_action_values(env, uniform_V, gamma).mean(axis=1)
        np.testing.assert_allclose(solution.Q[t], Q, atol=1e-10)
    np.testing.assert_allclose(agents.exact_values(env, gamma=gamma, horizon=horizon), uniform_V, atol=1e-10)
    np.testing.assert_allclose(agents.exact_values(env, gamma=gamma, policy=solution, horizon=horizon), V, atol=1e-10)


def test_long_horizon_converges_to_infinite_horizon_values(book):
    np.testing.assert_allclose(
        agents.exact_values(book, gamma=0.9, horizon=10**15), agents.exact_values(book, gamma=0.9)
    )


def test_invalid_horizon_is_rejected(book):
    for horizon, message in [(0, "horizon must be .*0"), (2.5, r"horizon must be .*2\.5"), (10**9, "shorter horizon")]:
        with pytest.raises(ValueError, match=message):
            agents.backward_induction(book, gamma=1, horizon=horizon)
    with pytest.raises(ValueError, match="horizon of 3 steps"):
        agents.score(agents.backward_induction(book, gamma=1, horizon=3), book, gamma=1, horizon=4)
