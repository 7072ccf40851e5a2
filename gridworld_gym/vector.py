"""A vector env whose sub-environments share one world and are stepped together with NumPy."""

import reprlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from .dynamics import build_transition_tables, check_same_spaces, parse_start_option
from .env import GridWorldEnv, WorldFieldsMixin
from .rendering.renderer import Renderer
from .worlds.loading import WorldLike, load_world
from .worlds.world import World

Array = NDArray[Any]

SAMPLE_BLOCK_SIZE = 8192  # The overhead of a call to the generator equals the cost of hundreds of samples.
SMALL_BATCH_THRESHOLD = 32  # Up to this many actions, validation is faster in Python than in NumPy.
_INT64 = np.dtype(np.int64)
_UINT64 = np.dtype(np.uint64)


class _FlatTransitionTables:
    """A world's flattened transition tables, with one row per state. A row's offset is the index of its first entry.

    An extra reset row represents a sub-environment whose episode has terminated or been truncated. From that row, every
    action leads to the initial state with reward 0.
    """

    def __init__(self, world: World) -> None:
        tables = build_transition_tables(world)
        self.n_states, self.n_actions, self.n_outcomes = tables.next_state.shape
        self.initial_states = tables.starts
        self.thresholds = tables.outcome_thresholds
        self.row_size = self.n_outcomes * self.n_actions
        self.reset_offset = self.n_states * self.row_size

        def flatten_with_reset_row(table: Array, fill_value: object, dtype: type) -> Array:
            extended_table: Array = np.full((self.n_states + 1, self.n_outcomes, self.n_actions), fill_value, dtype)
            extended_table[:-1] = table.transpose(0, 2, 1)
            return extended_table.ravel()

        self.next_state = flatten_with_reset_row(tables.next_state, self.initial_states[0], np.int64)
        self.reward = flatten_with_reset_row(tables.reward, 0, float)
        self.terminated = flatten_with_reset_row(tables.terminated, False, bool)
        self.next_offset = self.next_state * self.row_size
        self.next_offset[self.terminated] = self.reset_offset

    def __deepcopy__(self, memo: object) -> _FlatTransitionTables:
        return self  # The tables are immutable.


class GridWorldVectorEnv(VectorEnv[Array, Array, Array], WorldFieldsMixin):
    """The vector env that ``gym.make_vec("GridWorld-v0", num_envs)`` returns.

    All sub-environments share one random generator. In a deterministic world, the results are identical to those of
    ``vectorization_mode="sync"``. In a stochastic world, the two agree in distribution.

    Args:
        num_envs: The number of sub-environments.
        world: A preset name, a map, a file path, a dict of fields or a `World`; see `load_world`.
        max_episode_steps: The step limit of an episode. -1 disables it, and None selects the registered limit.
        autoreset_mode: A Gymnasium `AutoresetMode`, or its value.
        render_mode: "human", "rgb_array", "ansi" or None.
        **fields: Overrides of the world's fields, such as ``slip=0.2``.

    Raises:
        ValueError: If `num_envs`, `max_episode_steps`, `autoreset_mode` or `render_mode` is invalid.
        WorldError: If `world` or `fields` is invalid.
    """

    metadata = {**GridWorldEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        world: WorldLike = "book",
        max_episode_steps: int | None = -1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **fields: Any,
    ) -> None:
        # The default is -1 because `make_vec` omits the argument for a spec with no limit. None is as in `gym.make`.
        registered_limit = gym.spec("gridworld_gym/GridWorld-v0").max_episode_steps
        step_limit = registered_limit if max_episode_steps is None else max_episode_steps
        if not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise ValueError(f"num_envs must be an integer >= 1, got {reprlib.repr(num_envs)}.")
        if not isinstance(step_limit, int | np.integer) or (step_limit < 1 and step_limit != -1):
            raise ValueError(
                f"max_episode_steps must be an integer >= 1, or -1 for no limit, got {reprlib.repr(step_limit)}."
            )
        world = load_world(world, **fields)
        self.num_envs = int(num_envs)
        self._batch_shape = (self.num_envs,)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = render_mode
        self._renderer = Renderer(world, render_mode)
        self._tables = _FlatTransitionTables(world)
        self._world = world
        self.single_observation_space = gym.spaces.Discrete(self._tables.n_states)
        self.single_action_space = gym.spaces.Discrete(self._tables.n_actions)
        self._valid_actions = frozenset(range(self._tables.n_actions))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self._step_limit = 2**62 if step_limit == -1 else int(step_limit)
        self._step_count = 0  # One shared counter avoids incrementing a counter per sub-environment.
        self._deadlines = np.zeros(self.num_envs, np.int64)  # The step count at which each episode is truncated.
        self._next_deadline = 0  # A lower bound on `_deadlines`.
        self._states = np.zeros(self.num_envs, np.int64)
        self._row_offsets = np.zeros(self.num_envs, np.int64)  # The current table row of each sub-environment.
        self._outcome_buffer: list[Array] = []  # One array per future step, in reverse order.
        self._buffer_rng: np.random.Generator | None = None
        self._is_same_step_autoreset = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._is_autoreset_disabled = self.autoreset_mode is AutoresetMode.DISABLED
        self._has_reset = False

    @property
    def world(self) -> World:
        """The current world. Assigning one with the same spaces takes effect immediately in every sub-environment."""
        return self._world

    @world.setter
    def world(self, value: WorldLike) -> None:
        world = load_world(value)
        check_same_spaces(self._world, world)
        done_indices = self._find_done_envs()
        self._tables = _FlatTransitionTables(world)
        self._world = world
        self._outcome_buffer = []
        self._row_offsets = self._states * self._tables.row_size
        self._row_offsets[done_indices] = self._tables.reset_offset
        self._renderer.set_world(world)

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start a new episode in all sub-environments, or in a subset.

        Args:
            seed: An integer, a list with one entry per sub-environment, or None. A list seeds the shared generator, so
                it determines the batch as a whole.
            options: ``"start"`` is the initial (row, col). ``"reset_mask"`` is a boolean array that selects the
                sub-environments to reset.

        Returns:
            The states of all sub-environments, and an empty info dict.

        Raises:
            ValueError: If `options` is invalid, or the length of `seed` is not `num_envs`.
            ResetNeeded: If the first reset excludes a sub-environment.
        """
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(
                f"reset_mask must be a boolean array of shape {self._batch_shape}, "
                f"got dtype {mask.dtype} and shape {mask.shape}."
            )
        if not self._has_reset and not mask.all():
            raise ResetNeeded("Reset all sub-environments before resetting a subset with reset_mask.")
        start = parse_start_option(self._world, options) if options else None
        if not isinstance(seed, list | tuple):
            super().reset(seed=seed)
        elif len(seed) != self.num_envs:
            raise ValueError(f"seed must be an integer or a list of length {self.num_envs}, got length {len(seed)}.")
        elif seeds := [env_seed for env_seed in seed if env_seed is not None]:
            self.np_random = np.random.default_rng(seeds)

        self._reset_envs(mask.nonzero()[0], start)
        self._has_reset = True
        if self.render_mode == "human":
            self.render()
        return self._states.copy(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Sample one transition in every sub-environment.

        Args:
            actions: An integer array of shape (num_envs,). The action of a sub-environment that autoresets on this step
                is ignored.

        Returns:
            ``(next_states, rewards, terminated, truncated, info)``. With same-step autoreset, `info` contains
            ``"final_obs"`` if an episode terminated or was truncated.

        Raises:
            ValueError: If `actions` has the wrong shape or dtype, or an action is out of range.
            ResetNeeded: If `reset` has not been called, or autoreset is disabled and a sub-environment is done.
        """
        tables = self._tables
        flat_indices = self._validate_actions(actions) + self._row_offsets
        if tables.n_outcomes > 1:
            if not self._outcome_buffer or self._buffer_rng is not self._np_random:
                self._refill_outcome_buffer()
            flat_indices += self._outcome_buffer.pop()
        autoreset_indices = self._find_done_envs() if len(tables.initial_states) > 1 else None
        self._states = tables.next_state[flat_indices]
        self._row_offsets = tables.next_offset[flat_indices]
        rewards = tables.reward[flat_indices]
        terminated = tables.terminated[flat_indices]

        self._step_count += 1
        if autoreset_indices is not None and len(autoreset_indices):  # The reset row has only one initial state.
            self._reset_envs(autoreset_indices)
        truncated = (
            np.zeros(self.num_envs, bool) if self._step_count < self._next_deadline else self._truncate_episodes()
        )
        # After termination, the new episode starts on the next step.
        self._deadlines[terminated.nonzero()[0]] = self._step_count + 1 + self._step_limit
        info = self._reset_done_envs() if self._is_same_step_autoreset else {}
        if self.render_mode == "human":
            self._renderer.show_step(self._states.tolist(), self.metadata["render_fps"])
        return self._states.copy(), rewards, terminated, truncated, info

    def _find_done_envs(self) -> Array:
        """Return the indices of the sub-environments that need a reset."""
        done_indices: Array = (self._row_offsets == self._tables.reset_offset).nonzero()[0]
        return done_indices

    def _validate_actions(self, actions: Array) -> Array:
        if not self._has_reset:
            raise ResetNeeded("Call envs.reset() before envs.step().")
        if self._is_autoreset_disabled and len(done_indices := self._find_done_envs()):
            raise ResetNeeded(
                f"Sub-environments {reprlib.repr(done_indices.tolist())} are terminated or truncated. "
                "Reset them with options={'reset_mask': ...}."
            )
        actions = np.asarray(actions)
        if actions.shape != self._batch_shape or actions.dtype is not _INT64:
            if actions.shape != self._batch_shape or actions.dtype.kind not in "iu":
                raise ValueError(
                    f"actions must be an integer array of shape {self._batch_shape}, "
                    f"got dtype {actions.dtype} and shape {actions.shape}."
                )
            actions = actions.astype(np.int64)
        if self.num_envs <= SMALL_BATCH_THRESHOLD and self._valid_actions.issuperset(actions.tolist()):
            return actions
        n_actions = self._tables.n_actions
        unsigned_actions = actions.view(_UINT64)  # Negative actions wrap around, so one comparison checks both bounds.
        if unsigned_actions.item(unsigned_actions.argmax()) >= n_actions:
            is_invalid = unsigned_actions >= n_actions
            is_invalid[self._find_done_envs()] = False  # A sub-environment that autoresets ignores its action.
            if is_invalid.any():
                raise ValueError(f"Invalid action {actions[is_invalid][0]}: must be an integer in [0, {n_actions}).")
            return actions.clip(0, n_actions - 1)
        return actions

    def _refill_outcome_buffer(self) -> None:
        """Sample a block of outcomes, and store each as its offset within a table row."""
        samples = self.np_random.random((max(1, SAMPLE_BLOCK_SIZE // self.num_envs), self.num_envs))
        outcome_indices = (samples >= self._tables.thresholds[:, None, None]).sum(axis=0, dtype=np.int8)
        self._outcome_buffer = list(outcome_indices[::-1].astype(np.int64) * self._tables.n_actions)
        self._buffer_rng = self._np_random

    def _truncate_episodes(self) -> Array:
        truncated: Array = self._deadlines <= self._step_count
        self._row_offsets[truncated] = self._tables.reset_offset
        self._deadlines[truncated] = self._step_count + 1 + self._step_limit
        self._next_deadline = int(self._deadlines[self._deadlines.argmin()])
        return truncated

    def _reset_done_envs(self) -> dict[str, Any]:
        """Reset the done sub-environments, and return the info dict with their final observations."""
        if not len(done_indices := self._find_done_envs()):
            return {}
        final_observations = np.full(self.num_envs, None, object)
        is_done = self._row_offsets == self._tables.reset_offset
        final_observations[done_indices] = self._states[done_indices]
        self._reset_envs(done_indices)
        return {"final_obs": final_observations, "_final_obs": is_done, "final_info": {}, "_final_info": is_done.copy()}

    def _reset_envs(self, env_indices: Array, start: int | None = None) -> None:
        initial_states = self._tables.initial_states
        if start is None and len(initial_states) > 1:
            states: Any = initial_states[self.np_random.integers(len(initial_states), size=len(env_indices))]
        else:
            states = initial_states[0] if start is None else start
        self._states[env_indices] = states
        self._row_offsets[env_indices] = states * self._tables.row_size
        self._deadlines[env_indices] = self._step_count + self._step_limit
        self._next_deadline = min(self._next_deadline, self._step_count + self._step_limit)

    def render(self) -> tuple[Any, ...]:
        """Render every sub-environment. In the "human" mode, the window shows only the first.

        Returns:
            One frame per sub-environment: an RGB array, a string or None, depending on `render_mode`.

        Raises:
            ResetNeeded: If `reset` has not been called.
        """
        if not self._has_reset:
            raise ResetNeeded("Call envs.reset() before envs.render().")
        return self._renderer.render(self._states.tolist(), self.metadata["render_fps"])

    def close_extras(self, **kwargs: Any) -> None:
        """Close the render window, if one is open.

        Args:
            **kwargs: Ignored.
        """
        self._renderer.close()
