"""Wrappers for `GridWorldEnv`: two that change the world, and three that encode observations for neural networks."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from .dynamics import check_same_spaces
from .env import GridWorldEnv
from .worlds.loading import WorldLike, load_world
from .worlds.validation import is_integer
from .worlds.world import World


def _unwrap_grid_env(wrapper: gym.Env[Any, Any]) -> GridWorldEnv:
    if not isinstance(base_env := wrapper.unwrapped, GridWorldEnv):
        raise ValueError(
            f"{type(wrapper).__name__} requires env.unwrapped to be a GridWorldEnv, got {type(base_env).__name__}."
        )
    return base_env


class _WorldChangingWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any], worlds: object) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, worlds=worlds)
        gym.Wrapper.__init__(self, env)
        self._grid_env = _unwrap_grid_env(self)

    def _load_compatible_world(self, description: WorldLike) -> World:
        world = load_world(description)
        check_same_spaces(self._grid_env.world, world)
        return world

    def _set_world(self, world: World) -> None:
        if world is not self._grid_env.world:
            self._grid_env.set_world(world)


class SwitchWorld(_WorldChangingWrapper):
    """Switch the world at fixed step counts, which accumulate across episodes.

    ``SwitchWorld(env, {1000: "wall-right"})`` switches after 1,000 steps. The episode is truncated if the agent's cell
    becomes a wall, or a cell that terminates or teleports on entry.

    Args:
        env: A grid world env.
        worlds: A mapping from a step count to the world that takes effect after that many steps.

    Raises:
        ValueError: If `env` is not a grid world, or `worlds` is not a mapping with non-negative integer keys.
        WorldError: If a world is invalid, or its number of cells or actions differs from that of `env`.
    """

    follows_model = "between changes"

    def __init__(self, env: gym.Env[Any, Any], worlds: Mapping[int, WorldLike]) -> None:
        super().__init__(env, worlds)
        if not isinstance(worlds, Mapping):
            raise ValueError(
                f"worlds must map step counts to worlds, such as {{1000: 'wall-right'}}, got {reprlib.repr(worlds)}."
            )
        self._worlds = {0: self._grid_env.world} | {
            _parse_step_count(key): self._load_compatible_world(description) for key, description in worlds.items()
        }
        self._restart_schedule()

    def _restart_schedule(self) -> None:
        self.steps_taken = 0
        self._set_world(self._worlds[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start a new episode.

        Args:
            seed: The env's seed. A seed also restores the first world and the step count, so that it determines the
                whole run.
            options: Passed to the wrapped env.

        Returns:
            The wrapped env's observation and info dict.
        """
        if seed is not None:
            self._restart_schedule()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step the wrapped env, then switch the world if one is scheduled at the new step count.

        Args:
            action: Passed to the wrapped env.

        Returns:
            ``(observation, reward, terminated, truncated, info)``. `truncated` is also True if the episode has not
            terminated and the agent cannot act from its cell in the new world.
        """
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps_taken += 1
        if self.steps_taken in self._worlds:
            self._set_world(self._worlds[self.steps_taken])
            truncated = truncated or not (terminated or self._grid_env.world.live.flat[self._grid_env.s])
        return observation, reward, terminated, truncated, info


def _parse_step_count(key: Any) -> int:
    """Convert `key` to an integer. It is a string if the env's spec was serialized as JSON."""
    if not ((is_integer(key) and key >= 0) or (isinstance(key, str) and key.isdecimal())):
        raise ValueError(f"Each step count in worlds must be an integer >= 0, got {reprlib.repr(key)}.")
    return int(key)


class ResampleWorld(_WorldChangingWrapper):
    """Sample a world at each reset.

    Args:
        env: A grid world env.
        worlds: A list of worlds to sample uniformly, or a function that accepts the env's random generator and returns
            a world.

    Raises:
        ValueError: If `env` is not a grid world, or `worlds` is neither a non-empty sequence nor a function.
        WorldError: If a listed world is invalid, or its number of cells or actions differs from that of `env`.
    """

    follows_model = "between changes"

    def __init__(
        self, env: gym.Env[Any, Any], worlds: Sequence[WorldLike] | Callable[[np.random.Generator], WorldLike]
    ) -> None:
        super().__init__(env, worlds)
        if not callable(worlds) and (isinstance(worlds, str) or not isinstance(worlds, Sequence) or not worlds):
            raise ValueError(
                "worlds must be a non-empty list of worlds, or a function of a random generator, "
                f"got {reprlib.repr(worlds)}."
            )
        self._worlds = worlds if callable(worlds) else [self._load_compatible_world(world) for world in worlds]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Sample a world, and start a new episode in it.

        Args:
            seed: The seed of the env's random generator, which also samples the worlds.
            options: Passed to the wrapped env.

        Returns:
            The wrapped env's observation and info dict.

        Raises:
            WorldError: If the function `worlds` returns an invalid world, or one with different spaces.
        """
        if seed is not None:
            self.env.reset(seed=seed)  # Seed the generator before it samples the world.
        rng = self.np_random
        worlds = self._worlds
        world = self._load_compatible_world(worlds(rng)) if callable(worlds) else worlds[rng.integers(len(worlds))]
        self._set_world(world)
        return self.env.reset(options=options)


class _GridObservationWrapper(gym.ObservationWrapper[Any, Any, int], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self._grid_env = _unwrap_grid_env(self)
        self._shape = self._grid_env.shape
        while isinstance(env, gym.Wrapper):
            if isinstance(env, gym.ObservationWrapper) or env.observation_space != env.env.observation_space:
                raise ValueError(
                    f"{type(self).__name__} requires the base env's unmodified observations. "
                    f"Apply {type(env).__name__} outside it."
                )
            env = env.env

    def _to_cell(self, state: int) -> tuple[int, int]:
        if self._grid_env.shape != self._shape:
            raise ValueError(
                f"{type(self).__name__} was created for a map of shape {self._shape}, "
                f"got shape {self._grid_env.shape}. Wrap the env again."
            )
        return divmod(state, self._shape[1])


class CellObservation(_GridObservationWrapper):
    """Encode the state as the integer array (row, col), in a `MultiDiscrete` space.

    Args:
        env: A grid world env.

    Raises:
        ValueError: If `env` is not a grid world, or a wrapper already transforms its observations.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.MultiDiscrete(list(self._shape))

    def observation(self, observation: int) -> NDArray[np.int64]:
        """Convert a state index to cell coordinates.

        Args:
            observation: The state index.

        Returns:
            The int64 array (row, col).

        Raises:
            ValueError: If the map's shape changed after the env was wrapped.
        """
        return np.array(self._to_cell(observation), np.int64)


class CoordinateObservation(_GridObservationWrapper):
    """Encode the state as (row, col), normalized from 0 in the first row or column to 1 in the last.

    Args:
        env: A grid world env.

    Raises:
        ValueError: If `env` is not a grid world, or a wrapper already transforms its observations.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0.0, 1.0, (2,), np.float32)
        self._row_scale, self._col_scale = (max(length - 1, 1) for length in self._shape)

    def observation(self, observation: int) -> NDArray[np.float32]:
        """Convert a state index to normalized coordinates.

        Args:
            observation: The state index.

        Returns:
            A float32 array of shape (2,), with values in [0, 1].

        Raises:
            ValueError: If the map's shape changed after the env was wrapped.
        """
        row, col = self._to_cell(observation)
        return np.array((row / self._row_scale, col / self._col_scale), np.float32)


class PlanesObservation(_GridObservationWrapper):
    """Encode the state and the current world as an array of shape (4, height, width).

    Planes 0, 1 and 2 are binary masks of the agent, the walls and the terminal cells. Plane 3 contains each cell's
    reward.

    Apply this wrapper outside any wrapper that changes the world. Stable-Baselines3's `check_env` warns that the
    observation is not a standard image; `MlpPolicy` accepts it unchanged.

    Args:
        env: A grid world env.

    Raises:
        ValueError: If `env` is not a grid world, or a wrapper already transforms its observations.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        high = np.ones((4, *self._shape), np.float32)
        low = np.zeros_like(high)
        # The reward plane spans the float32 range, because a later world may have any rewards.
        low[3] = np.finfo(np.float32).min
        high[3] = np.finfo(np.float32).max
        self.observation_space = gym.spaces.Box(low, high)
        self._encode_world()

    def _encode_world(self) -> None:
        world = self._encoded_world = _unwrap_grid_env(self).world
        is_terminal = world.map_cells(lambda cell: cell.terminal)
        rewards = world.map_cells(lambda cell: world.step_reward if cell.reward is None else cell.reward, float)
        self._planes = np.array([np.zeros(world.shape), world.walls, is_terminal, rewards * ~world.walls], np.float32)

    def observation(self, observation: int) -> NDArray[np.float32]:
        """Convert a state index to feature planes.

        Args:
            observation: The state index.

        Returns:
            A float32 array of shape (4, height, width).

        Raises:
            ValueError: If the map's shape changed after the env was wrapped.
        """
        row, col = self._to_cell(observation)
        if self.unwrapped.world is not self._encoded_world:  # type: ignore[attr-defined]
            self._encode_world()
        planes = self._planes.copy()
        planes[0, row, col] = 1.0
        return planes
