"""The script: the fixed sequence of transitions on which every submission is trained."""

import itertools
import random
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from .verdict import InterfaceMismatchError

# The sizes of Saitoh's grid, which students often hard-code.
N_STATES = 12
N_ACTIONS = 4
MAP_SHAPE = 3, 4

N_SAMPLED_STATES = 5
LONG_EPISODE_INITIAL_STATE = 5  # No other episode visits this state.
LONG_EPISODE_LENGTH = 1_000  # The default step limit of the built-in worlds.

# The values of these two states are not checked.
PADDING_STATE = 10
TERMINAL_STATE = 11


class ScriptedStep(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool = False
    truncated: bool = False

    @property
    def ends_episode(self) -> bool:
        return self.terminated or self.truncated

    def format_arguments(self, uses_done_flag: bool) -> str:
        if uses_done_flag:
            return format_kwargs(dict(zip([*self._fields[:4], "done"], self, strict=False)))
        return f"update({format_kwargs(self._asdict())})"


def format_kwargs(kwargs: dict[str, Any]) -> str:
    """Format the scalar items of `kwargs` as keyword arguments."""
    return ", ".join(f"{name}={value!r}" for name, value in kwargs.items() if np.ndim(value) == 0)


class SpacesOnlyEnv(gym.Env[Any, Any]):
    """An env stub with spaces but no dynamics, which is passed to a submission's constructor."""

    nS = N_STATES
    nA = N_ACTIONS
    shape = MAP_SHAPE
    nrow, ncol = MAP_SHAPE

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Discrete(N_STATES)
        self.action_space = gym.spaces.Discrete(N_ACTIONS, seed=0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        raise InterfaceMismatchError("it calls env.step, but has no parameter `episodes` for the number of episodes")


def generate_script(with_long_episode: bool, with_truncation: bool, terminates_anywhere: bool) -> list[ScriptedStep]:
    """Return four short fixed episodes, followed by many pseudorandom ones.

    Episodes terminate in `TERMINAL_STATE`, or in any state, as in Blackjack, if `terminates_anywhere` is true.
    """
    steps = [
        *(ScriptedStep(0, 0, 1.0, 1), ScriptedStep(1, 1, 2.0, 2), ScriptedStep(2, 2, 4.0, 3, terminated=True)),
        *(ScriptedStep(3, 1, -1.0, 0), ScriptedStep(0, 0, 3.0, 1), ScriptedStep(1, 2, 5.0, 4, terminated=True)),
        *(ScriptedStep(0, 1, 1.0, 1), ScriptedStep(1, 0, -2.0, 0), ScriptedStep(0, 1, 6.0, 4, terminated=True)),
        *(ScriptedStep(2, 0, 2.0, 3), ScriptedStep(3, 1, 1.0, 1, terminated=True)),
    ]
    rng = random.Random(0)

    def sample_index(count: int) -> int:
        return int(rng.random() * count)

    def add_episode(states: list[int], min_reward: float, terminated: bool, truncated: bool) -> None:
        if not terminated:  # Visit the last state only once, so its bootstrap value is independent of update order.
            states[:-1] = [(state + (state == states[-1])) % N_SAMPLED_STATES for state in states[:-1]]
        for state, next_state in itertools.pairwise(states):
            steps.append(ScriptedStep(state, sample_index(N_ACTIONS), min_reward + sample_index(12), next_state))
        steps[-1] = steps[-1]._replace(terminated=terminated, truncated=truncated)

    end_flags = itertools.cycle([(False, True), (True, False), (True, True)] if with_truncation else [(True, False)])
    # Without truncation there are 100 episodes in total. A min_reward of -30 makes entire rows of Q negative.
    for min_reward in [-4.0] * 30 + [-30.0] * (40 if with_truncation else 66):
        add_episode([sample_index(N_SAMPLED_STATES) for _ in range(2 + sample_index(7))], min_reward, *next(end_flags))
    if with_long_episode:  # A bounded episode buffer drops this episode's first step.
        later_states = [sample_index(N_SAMPLED_STATES) for _ in range(LONG_EPISODE_LENGTH)]
        add_episode([LONG_EPISODE_INITIAL_STATE, *later_states], 1.0, True, False)
    if terminates_anywhere:
        return steps
    return [step._replace(next_state=TERMINAL_STATE) if step.terminated else step for step in steps]
