"""A public function inspects its env once."""

from dataclasses import FrozenInstanceError
from functools import partial

import gymnasium as gym
import pytest
from helpers import make_grid

import agents
from agents.mdp import describe_env, description
from gridworld_gym import lab

FEATURES = [[1, state] for state in range(16)]
FACTORIES = {"q": agents.QLearningAgent, "linear": partial(agents.LinearTdAgent, features=FEATURES)}


@pytest.mark.parametrize(
    "function",
    [
        partial(agents.exact_values, gamma=0.9, policy=lambda state: 0),
        partial(agents.score, lambda state: 0, gamma=0.9),
        partial(agents.td_fixed_point, features=FEATURES, gamma=0.9, behavior=lambda state: [0.25] * 4),
        partial(agents.compare, agents=FACTORIES, gamma=0.9, runs=2, steps=10),
        partial(lab.solve, gamma=0.9),
        partial(lab.variances, gamma=0.9),
    ],
    ids=lambda function: function.func.__name__,
)
def test_model_is_extracted_once(function, monkeypatch):
    stacks = []
    extract_model = description.extract_model
    monkeypatch.setattr(description, "extract_model", lambda stack: stacks.append(stack) or extract_model(stack))
    function(gym.make("FrozenLake-v1"))
    assert len(stacks) == 1


def test_description_is_immutable_and_uses_the_smallest_step_limit():
    result = describe_env(gym.wrappers.TimeLimit(make_grid(max_episode_steps=7), 9))
    assert (result.step_limit, result.clip_horizon(5), result.clip_horizon(None)) == (7, 5, 7)
    assert describe_env(result) is result
    with pytest.raises(FrozenInstanceError):
        result.step_limit = 3


def test_solver_uses_reassigned_world():
    env = make_grid("S.G")
    assert agents.value_iteration(env, gamma=0.5).start_value == 0.5
    env.unwrapped.world = "SG."
    assert agents.value_iteration(env, gamma=0.5).start_value == 1
