import gymnasium as gym
import numpy as np
import pytest
from helpers import make_grid
from hypothesis import given, settings
from hypothesis import strategies as st

import agents
from agents import RMaxAgent


def make_two_state_env():
    outcomes_by_action = {0: [(1, 0, 0, False)], 1: [(1, 1, 0, False)]}
    return gym.make("gridworld_gym/Mdp-v0", transitions={0: outcomes_by_action, 1: outcomes_by_action})


def test_r_max_matches_worked_example():
    agent = RMaxAgent(make_two_state_env(), gamma=0.5, m=2)  # An unknown action has value 1 / (1 − 0.5).
    agent.update(0, 0, 1.0, 0, True, False)
    assert agent.Q.tolist() == [[2, 2], [2, 2]]
    agent.update(0, 0, 0.5, 1, False, False)
    assert agent.Q[0].tolist() == [(1 + 0.5 + 0.5 * 2) / 2, 2]
    for _ in range(2):
        agent.update(0, 1, 0.0, 0, False, False)
    agent.update(0, 0, -9.0, 0, True, False)  # The pair has m samples, so its model is unchanged.
    assert agent.Q.tolist() == [[1.25, 0.625], [2, 2]]
    agent.update(1, 0, 3.0, 0, True, False)
    assert agent.Q.tolist() == [[(1 + 0.5 + 0.5 * 6) / 2, 1.125], [6, 6]]


@settings(max_examples=15)
@given(st.lists(st.sampled_from("..#X"), min_size=5, max_size=5), st.floats(-1, 0), st.integers(1, 3))
def test_r_max_converges_to_q_star_in_deterministic_env(cells, step_reward, m):
    env = make_grid(["S.....", f".{''.join(cells)}", ".....G"], step_reward=step_reward)
    agent = RMaxAgent(env, gamma=0.9, m=m)
    agents.train(agent, env, steps=1500, seed=0)
    assert agents.Reference.of(agent, env).rms_error(agent.Q) < 1e-4


@pytest.mark.parametrize("env_id", ["gridworld_gym/DeepSea-v0", "gridworld_gym/Student-v0", "GridWorld-v0"])
def test_r_max_finds_optimal_policy_without_discounting(env_id):
    env = gym.make(env_id, **({"world": "cliff"} if env_id == "GridWorld-v0" else {}))
    agent = RMaxAgent(env, gamma=1, m=30 if "Student" in env_id else 1)
    agents.train(agent, env, steps=3000, seed=0)
    assert agents.score(agent, env, gamma=1).regret < 1e-9


@pytest.mark.parametrize("options", [{"m": 0}, {"m": 10**9}, {"r_max": np.inf}, {"initial_value": 1}])
def test_invalid_arguments_raise_value_error(book, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RMaxAgent(book, gamma=0.9, **options)


@pytest.mark.parametrize(("terminated", "truncated", "expected"), [(False, True, 1), (True, False, 0), (True, True, 0)])
def test_only_termination_zeroes_the_bootstrap(terminated, truncated, expected):
    agent = RMaxAgent(make_two_state_env(), gamma=0.5, m=1)
    updates = []
    agent.watcher = updates.append
    agent.update(0, 1, 0.0, 1, terminated, truncated)
    assert agent.Q[0, 1] == expected
    assert updates == [((0, 1), 2, expected, expected)]


def test_nan_reward_raises_before_model_is_modified():
    agent = RMaxAgent(make_two_state_env(), gamma=0.5, m=1)
    with pytest.raises(FloatingPointError, match="NaN"):
        agent.update(0, 0, np.nan, 0, False, False)
    assert not agent.sample_counts.any()


def test_planning_converges_at_high_gamma():
    transitions = {
        "start": {"stay": [(1, "loop", 0, False)], "sell": [(1, "end", 900, True)]},
        "loop": {"stay": [(1, "loop", 1, False)]},
        "end": {},
    }
    env = gym.make("gridworld_gym/Mdp-v0", transitions=transitions, max_episode_steps=10)
    agent = agents.RMaxAgent(env, gamma=0.999, m=1)
    agents.train(agent, env, episodes=20, seed=0)
    np.testing.assert_allclose(agent.Q[0], [999, 900], rtol=2e-3)
