"""Maps finite spaces to the zero-based indices that tables require."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ..utils.types import Env

MAX_TABLE_SIZE = 100_000_000


def get_table_shape(observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> tuple[int, int]:
    """Return the numbers of states and of actions. Raise ValueError if a table cannot be indexed by the spaces."""
    n_states = check_indexed_space("observation_space", observation_space)
    n_actions = check_indexed_space("action_space", action_space)
    _check_size(n_states, n_actions)
    return n_states, n_actions


def is_zero_based_discrete(space: object) -> bool:
    return isinstance(space, spaces.Discrete) and bool(space.start == 0)


def check_indexed_space(name: str, space: Any) -> int:
    """Return the size of `space`. Raise ValueError unless it is a zero-based `Discrete`."""
    if not is_zero_based_discrete(space):
        SpaceIndexer(space)  # Raises a more specific error if `Indexed` would not support the space either.
        raise ValueError(f"{name} must be a zero-based Discrete space, got {space}. Wrap the env: Indexed(env).")
    return int(space.n)


def ensure_indexed(env: Env) -> Env:
    return (
        env
        if is_zero_based_discrete(env.observation_space) and is_zero_based_discrete(env.action_space)
        else Indexed(env)
    )


class Indexed(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Map the observations and actions of any finite spaces to zero-based indices.

    The supported spaces are `Discrete` with any offset, `Tuple`, `Dict`, `MultiDiscrete`, `MultiBinary` and a bounded
    integer `Box`. For a floating-point `Box`, apply Gymnasium's `DiscretizeObservation` first.

    Attributes:
        observations: converts the wrapped env's observations, by ``.index(value)`` and ``.value(index)``.
        actions: converts its actions in the same way.

    Args:
        env: the env to wrap.

    Raises:
        ValueError: if a space is unsupported, or states × actions exceeds 100,000,000.
    """

    follows_model = "draw for draw"

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self.observations = SpaceIndexer(env.observation_space)
        self.actions = SpaceIndexer(env.action_space)
        _check_size(self.observations.size, self.actions.size)
        self.observation_space = spaces.Discrete(self.observations.size)
        self.action_space = spaces.Discrete(self.actions.size)

    def observation(self, observation: Any) -> int:
        """Convert an observation of the wrapped env to its index.

        Args:
            observation: an element of the wrapped env's observation space.

        Returns:
            The zero-based index.

        Raises:
            ValueError: if `observation` is outside that space.
        """
        return self.observations.index(observation)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        """Reset the wrapped env.

        Args:
            seed: passed to the wrapped env.
            options: passed to the wrapped env.

        Returns:
            The index of the initial observation, and the info dict.
        """
        observation, info = self.env.reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: int) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        """Step the wrapped env with the action that has the index `action`.

        Args:
            action: the zero-based index of the action.

        Returns:
            The index of the next observation, and the wrapped env's reward, terminated, truncated and info.

        Raises:
            ValueError: if `action` is not an integer in the action space.
        """
        observation, reward, terminated, truncated, info = self.env.step(self.actions.value(action))
        return self.observation(observation), reward, terminated, truncated, info


class SpaceIndexer:
    """Converts between the values of a finite space and mixed-radix indices. The last component varies fastest."""

    def __init__(self, space: gym.Space[Any]) -> None:
        self._space = space
        self._digit_ranges = _get_digit_ranges(space)
        if sum(math.log(size) for _, size in self._digit_ranges) > math.log(MAX_TABLE_SIZE) + 1e-9:
            raise ValueError(
                f"A tabular space must have at most {MAX_TABLE_SIZE:,} values, got a {type(space).__name__} space "
                "with more than that. Use coarser observations."
            )
        self.shape = tuple(size for _, size in self._digit_ranges)
        self.size = math.prod(self.shape)

    def index(self, value: Any) -> int:
        index = 0
        for digit, (start, size) in zip(_flatten(self._space, value), self._digit_ranges, strict=True):
            if not start <= digit < start + size:
                raise ValueError(f"The value {reprlib.repr(value)} is outside the space {self._space}.")
            index = index * size + int(digit) - start
        return index

    def convert_table_keys(self, table: Any) -> Any:
        """Convert a dict keyed by value, or an array with one axis per component, to a table keyed by index."""
        if isinstance(table, Mapping):
            reindexed = {self._convert_key(key): entry for key, entry in table.items()}
            return defaultdict(table.default_factory, reindexed) if isinstance(table, defaultdict) else reindexed
        leading_shape = np.shape(table)[: len(self.shape)]
        trailing_shape = np.shape(table)[len(self.shape) :]
        return np.reshape(table, (self.size, *trailing_shape)) if leading_shape == self.shape else table

    def _convert_key(self, key: Any) -> Any:
        if key in self._space:
            return self.index(key)
        is_state_action_pair = isinstance(key, tuple) and len(key) == 2 and key[0] in self._space
        return (self.index(key[0]), key[1]) if is_state_action_pair else key

    def value(self, index: int) -> Any:
        if not isinstance(index, int | np.integer | np.ndarray) or not 0 <= index < self.size:
            raise ValueError(f"Invalid index {reprlib.repr(index)}. Pass an integer in [0, {self.size}).")
        digits = []
        for start, size in reversed(self._digit_ranges):
            index, digit = divmod(int(index), size)
            digits.append(start + digit)
        return _assemble_value(self._space, reversed(digits))


def _check_size(n_states: int, n_actions: int) -> None:
    if n_states * n_actions > MAX_TABLE_SIZE:
        raise ValueError(
            f"A table must have at most {MAX_TABLE_SIZE:,} entries, got {n_states:,} states × {n_actions:,} actions. "
            "Use coarser observations."
        )


def _get_digit_ranges(space: gym.Space[Any]) -> list[tuple[int, int]]:
    """Return the minimum value and the radix of each scalar component of `space`."""
    match space:
        case spaces.Discrete():
            return [(int(space.start), int(space.n))]
        case spaces.MultiDiscrete():
            return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
        case spaces.MultiBinary():
            return [(0, 2)] * math.prod(space.shape)
        case spaces.Box() if space.is_bounded() and np.dtype(space.dtype).kind in "iub":
            bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
            return [(int(low), high - low + 1) for low, high in bounds]
        case spaces.Box():
            raise ValueError(
                f"A tabular Box space must be bounded and have an integer dtype, got a {space.dtype} Box "
                f"{'with' if space.is_bounded() else 'without'} bounds. Discretize it with "
                "gymnasium.wrappers.DiscretizeObservation or DiscretizeAction."
            )
        case spaces.Tuple():
            return [digit for subspace in space.spaces for digit in _get_digit_ranges(subspace)]
        case spaces.Dict():
            return [digit for subspace in space.spaces.values() for digit in _get_digit_ranges(subspace)]
    raise ValueError(
        "A tabular space must be Discrete, MultiDiscrete, MultiBinary, a bounded integer Box, "
        f"or a Tuple or Dict of those, got a {type(space).__name__} space."
    )


def _flatten(space: Any, value: Any) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [value]
    if isinstance(space, spaces.Dict):
        return [digit for key, subspace in space.spaces.items() for digit in _flatten(subspace, value[key])]
    if isinstance(space, spaces.Tuple):
        return [digit for i, subspace in enumerate(space.spaces) for digit in _flatten(subspace, value[i])]
    return list(np.ravel(value).tolist())


def _assemble_value(space: Any, digits: Iterator[int]) -> Any:
    match space:
        case spaces.Discrete():
            return next(digits)
        case spaces.Tuple():
            return tuple(_assemble_value(subspace, digits) for subspace in space.spaces)
        case spaces.Dict():
            return {key: _assemble_value(subspace, digits) for key, subspace in space.spaces.items()}
    return np.array([next(digits) for _ in range(math.prod(space.shape))], space.dtype).reshape(space.shape)
