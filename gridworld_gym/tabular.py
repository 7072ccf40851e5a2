"""`reset` and `step` for any `TransitionTables`: the base class of the grid world env and the MDP env."""

import reprlib
import warnings
from bisect import bisect
from collections.abc import Mapping
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from .transition_tables import TransitionModel, TransitionTables
from .worlds.read_only import make_read_only_view, reject_mutation
from .worlds.validation import is_integer

_MAX_BLOCK_SIZE = 1024


class UniformSampleBuffer:
    """A buffer of ``rng.random()`` samples. Drawing a single sample costs more than the rest of a step."""

    def __init__(self) -> None:
        self.samples: list[float] = []  # In reverse order, for `pop`.
        self._block_size = 1
        self._state_after_block: Mapping[str, Any] = {}

    def refill(self, rng: np.random.Generator) -> None:
        self.samples[:] = rng.random(self._block_size)[::-1].tolist()
        if isinstance(rng.bit_generator, np.random.PCG64):  # Gymnasium's default, which can be rewound.
            self._state_after_block = rng.bit_generator.state
            self._block_size = min(4 * self._block_size, _MAX_BLOCK_SIZE)

    def rewind_generator(self, rng: np.random.Generator | None) -> None:
        """Clear the buffer, and rewind `rng` past the unused samples unless its state changed after the last refill."""
        bit_generator = rng.bit_generator if rng else None
        if (
            self.samples
            and isinstance(bit_generator, np.random.PCG64)
            and bit_generator.state == self._state_after_block
        ):
            # `advance` also discards the generator's cached 32-bit value, so restore it.
            bit_generator.advance(-len(self.samples))
            bit_generator.state = {**self._state_after_block, "state": bit_generator.state["state"]}
        self.samples.clear()
        self._block_size = 1


class TabularEnv(gym.Env[Any, Any]):
    """An env with discrete states and actions that samples its transitions from tables.

    Args:
        tables: The dynamics and the initial state distribution.
    """

    follows_model = "draw for draw"  # Allows `agents` to JIT-compile the training loop; see docs/architecture.md.

    def __init__(self, tables: TransitionTables) -> None:
        self._set_tables(tables)
        self.observation_space = gym.spaces.Discrete(self.nS)
        self.action_space = gym.spaces.Discrete(self.nA)
        self._sample_buffer = UniformSampleBuffer()
        self._state = -1
        self._is_episode_active = False
        self._has_warned = False
        self._is_human_mode = False

    def _set_tables(self, tables: TransitionTables) -> None:
        self._tables = tables
        self._outcomes = tables.outcomes
        self._n_states, self._n_actions, self._n_outcomes = tables.next_state.shape
        # `nS` and `nA` are the names in Gym's DiscreteEnv, which course code reads.
        self.nS = self._n_states
        self.nA = self._n_actions
        self._thresholds = tables.thresholds
        self._legal = tables.legal
        self._has_shared_probabilities = tables.probability.ndim == 1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        """Start a new episode.

        Args:
            seed: The seed of the env's random generator. None continues the current random stream.
            options: ``{"start": ...}`` sets the initial state: a (row, col) in a grid world, or a state name in an
                MDP. By default it is sampled from the initial state distribution.

        Returns:
            The initial state and the info dict, which contains ``"action_mask"`` if the env has illegal actions.

        Raises:
            ValueError: If `options` has another key, or its start is invalid.
        """
        if options:  # Minari's DataCollector forwards an option of its own.
            options = {name: value for name, value in options.items() if name != "minari_autoseed"}
        start = self._parse_start_option(options) if options else None
        if seed is not None:
            super().reset(seed=seed)
            self._sample_buffer = UniformSampleBuffer()
        if start is None:
            thresholds = self._tables.start_thresholds
            start_index = thresholds.searchsorted(self._sample_uniform(), "right") if len(thresholds) else 0
            start = self._tables.starts.item(start_index)
        self._state = start
        self._is_episode_active = True
        self._has_warned = False
        if self._is_human_mode:
            self.render()
        return start, {} if self._legal is None else self._build_info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Sample one transition from the current state.

        After termination, return the same state with reward 0, and warn once.

        Args:
            action: The action index, as a Python or NumPy integer.

        Returns:
            ``(next_state, reward, terminated, truncated, info)``. `truncated` is always False, because the
            `TimeLimit` wrapper applies the step limit. `info` is the same as in `reset`.

        Raises:
            ValueError: If `action` is not an integer in range, or is illegal in the current state. The env is
                unchanged.
            ResetNeeded: If `reset` has not been called.
        """
        try:
            action_index = index(action)
        except TypeError:
            raise self._make_action_error(action) from None
        if action_index < 0 or action_index >= self._n_actions:
            raise self._make_action_error(action)
        if not self._is_episode_active:
            return self._step_outside_episode()
        if self._legal is not None and not self._legal[self._state, action_index]:
            raise self._make_action_error(action)

        flat_index = self._state * self._n_actions + action_index
        if self._thresholds:
            outcome = bisect(
                self._thresholds[0 if self._has_shared_probabilities else flat_index], self._sample_uniform()
            )
            flat_index = flat_index * self._n_outcomes + outcome
        state, reward, terminated = self._outcomes[flat_index]
        self._state = state
        if terminated:
            self._is_episode_active = False
        if self._is_human_mode:
            self._render_step()
        return state, reward, terminated, False, {} if self._legal is None else self._build_info()

    @property
    def legal(self) -> NDArray[np.bool_]:
        """The action mask of every state, with shape (n_states, n_actions)."""
        return np.broadcast_to(True if self._legal is None else self._legal, (self._n_states, self._n_actions))

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the action mask of the current state. sb3-contrib requires this method name.

        Returns:
            A copy of the current state's row of `legal`.
        """
        return np.array(self.legal[self._state])

    def _build_info(self) -> dict[str, Any]:
        """Return the info dict. Its action mask is int8, as in Taxi, because ``action_space.sample`` requires that."""
        return {} if self._legal is None else {"action_mask": self._legal[self._state].astype(np.int8)}

    @property
    def s(self) -> int:
        """The current state, named as in FrozenLake. After an assignment, the episode continues from that state."""
        return self._state

    @s.setter
    def s(self, state: int) -> None:
        self._state = self._validate_state(state)
        self._is_episode_active = True
        self._has_warned = False

    def transition_model(self) -> TransitionModel:
        """Return the model in the form that `agents` reads; see docs/architecture.md.

        Returns:
            A dict of read-only arrays: `probability`, `next_state`, `reward`, `terminated`, `start_probability` and,
            if the env has illegal actions, `legal`.
        """
        return self._tables.transition_model()

    # For compatibility with code written for FrozenLake and Gym's DiscreteEnv.
    P = property(lambda self: self._tables.P, reject_mutation, doc="The model in toy-text format, built on first use.")
    initial_state_distrib = property(lambda self: make_read_only_view(self._tables.start_probability), reject_mutation)

    @property
    def np_random(self) -> np.random.Generator:
        """The env's random generator, rewound past the unused samples in the buffer."""
        self._sample_buffer.rewind_generator(self._np_random)
        return super().np_random

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._sample_buffer.rewind_generator(self._np_random)
        self._np_random = value
        self._np_random_seed = -1

    def _sample_uniform(self) -> float:
        samples = self._sample_buffer.samples
        if not samples:
            self._sample_buffer.refill(super().np_random)
        return samples.pop()

    def _validate_state(self, state: int) -> int:
        if not is_integer(state) or not 0 <= state < self._n_states:
            raise ValueError(f"state must be an integer in [0, {self._n_states}), got {reprlib.repr(state)}.")
        return int(state)

    def _parse_start_option(self, options: dict[str, Any]) -> int:
        raise NotImplementedError

    def _make_action_error(self, action: object) -> ValueError:
        return ValueError(f"Invalid action {reprlib.repr(action)}: must be an integer in [0, {self._n_actions}).")

    def _render_step(self) -> None:
        """Display the frame after a step, in the "human" render mode."""

    def _step_outside_episode(self) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._state < 0:
            raise ResetNeeded("Call env.reset() before env.step().")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn("step() was called after the episode terminated. Call reset().", stacklevel=3)
        return self._state, 0.0, True, False, self._build_info()
