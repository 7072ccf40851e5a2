"""Tests of the Python API behind the subcommands."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_grid

import agents
from gridworld_gym import lab


def test_side_by_side_uses_shared_color_scale(book):
    summary = lab.evaluate(book, {"TD": agents.TdAgent(book, gamma=0.9)}, episodes=20, seed=0)
    V = summary.data["agents"]["TD"]["V"]
    caption = summary.panels[0].caption
    pictures = [
        lab.picture(book, V, title="TD", caption=caption, initial_value=0),
        lab.picture(book, summary.data["exact"], title="Exact (DP)"),
    ]
    expected = summary.picture()
    V[:] = 0  # A picture copies its input.
    np.testing.assert_array_equal(lab.side_by_side(pictures), expected)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1"])
def test_world_of_matches_gymnasium_dynamics(name):
    env = gym.make(name)
    expected = agents.value_iteration(env, gamma=0.9)
    actual = agents.value_iteration(make_grid(lab.world_of(env)), gamma=0.9)
    is_non_terminal = lab.world_of(env).live.ravel()
    np.testing.assert_allclose(actual.Q[is_non_terminal], expected.Q[is_non_terminal], atol=1e-12)


def test_evaluate_rejects_agents_with_different_policies(book):
    learners = {"a": agents.TdAgent(book, gamma=0.9), "b": agents.TdAgent(book, gamma=0.9, policy=[0] * 12)}
    with pytest.raises(ValueError, match="same policy"):
        lab.evaluate(book, learners, episodes=1)


def test_make_env_applies_default_or_explicit_step_limit():
    assert [lab.make_env("CliffWalking-v1", limit).spec.max_episode_steps for limit in (None, 5, -1)] == [
        1000,
        5,
        None,
    ]
