import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from agents import Indexed


class EchoEnv(gym.Env):
    """An env that returns each action as the next observation."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def step(self, action):
        assert action in self.action_space
        return action, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiBinary([2, 2]), 16),
        (spaces.Box(-1, 1, (2,), int), 9),
        (spaces.Dict(agent=spaces.Box(0, 2, (2,), int), target=spaces.Box(0, 1, (2,), np.uint8)), 36),
        (spaces.MultiDiscrete([[2, 3]], start=[[5, -1]]), 6),
        (spaces.Dict(b=spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]), a=spaces.Discrete(3, start=1)), 12),
    ],
)
def test_indexed_maps_values_to_indices_bijectively(space, size):
    env = Indexed(EchoEnv(space))
    assert env.observation_space == env.action_space == spaces.Discrete(size)
    assert [env.step(action)[0] for action in range(size)] == list(range(size))
    with pytest.raises(ValueError, match="Invalid"):
        env.step(-1)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 1), "DiscretizeObservation"),
        (spaces.Box(0, np.inf, (1,), int), "without bounds"),
        (spaces.Box(0, 255, (99, 99), np.uint8), "more than"),
        (spaces.MultiBinary(80), "more than"),
    ],
)
def test_indexed_rejects_non_tabular_spaces(space, message):
    with pytest.raises(ValueError, match=message):
        Indexed(EchoEnv(space))
