"""Computes the observation of each state through an env's observation wrappers.

A wrapper may render the env, read its attributes, add noise or keep a history. So the env is set to each state before
the wrappers are applied, and a random rollout verifies that an agent receives the same observations.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from ..utils.seeding import snapshot_generators
from .introspection import WrapperStack
from .model import NoModelError
from .spaces import Indexed, SpaceIndexer

MAX_ROLLOUT_STEPS = 2_000
MAX_ROLLOUT_BYTES = 50_000_000  # Total observation size. Shortens the rollout for large observations, such as images.


@contextmanager
def open_observation_function(stack: WrapperStack) -> Iterator[Callable[[int], Any]]:
    """Yield a function that maps a state to its observation. Restore the env on exit."""
    if not stack.changes_observations:
        yield int
        return
    with swap_in_attribute_copies(stack.layers):
        pipeline = _ObservationPipeline(stack)
        digests = pipeline.collect_rollout_digests()
    with swap_in_attribute_copies(stack.layers):
        for state, digest in digests.items():
            if _compute_digest(pipeline.observe(state)) != digest:
                raise pipeline.make_inconsistency_error(state)
        yield pipeline.observe


class _ObservationPipeline:
    """The observation wrappers between a model's states and the agent."""

    def __init__(self, stack: WrapperStack) -> None:
        self._owner = stack.model_owner
        self._action_mask = stack.model_stack.action_mask if stack.model_stack else None
        self._state_indexer = SpaceIndexer(self._owner.observation_space)
        wrapper_types = (gym.ObservationWrapper, Indexed)
        self._wrappers = [wrapper for wrapper in reversed(stack.outer_wrappers) if isinstance(wrapper, wrapper_types)]

    def observe(self, state: int) -> Any:
        observation = self._state_indexer.value(state)
        if self._owner.observation_space == self._owner.unwrapped.observation_space:
            self._owner.unwrapped.s = observation  # The toy-text envs store their state in `s`.
        return self._apply_wrappers(observation)

    def _apply_wrappers(self, observation: Any) -> Any:
        for wrapper in self._wrappers:
            observation = wrapper.observation(observation)
        return observation

    def collect_rollout_digests(self) -> dict[int, bytes]:
        """Run a random rollout, and return the digest of the observation of each visited state."""
        env = self._owner
        digests: dict[int, bytes] = {}
        total_bytes = 0
        action_indexer = SpaceIndexer(env.action_space)
        observation, _ = env.reset(seed=0)
        generator_snapshot = self._snapshot_generators()
        self._apply_wrappers(observation)
        if self._snapshot_generators() != generator_snapshot:  # Noise may be too rare to occur in the rollout.
            raise self.make_inconsistency_error(self._state_indexer.index(observation))
        action_mask = self._action_mask
        all_actions = np.arange(action_indexer.size)
        for sample in np.random.default_rng(0).random(MAX_ROLLOUT_STEPS):
            state = self._state_indexer.index(observation)
            observation_bytes = _as_bytes(self._apply_wrappers(observation))
            digest = _compute_digest(observation_bytes)
            if digests.setdefault(state, digest) != digest:
                raise self.make_inconsistency_error(state)
            total_bytes += len(observation_bytes)
            if total_bytes > MAX_ROLLOUT_BYTES:
                break
            legal_actions = all_actions if action_mask is None else all_actions[action_mask[state]]
            action = action_indexer.value(legal_actions[int(sample * len(legal_actions))])
            observation, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                observation, _ = env.reset()
        return digests

    def _snapshot_generators(self) -> bytes:
        attributes = [value for wrapper in self._wrappers for value in vars(wrapper).values()]
        return snapshot_generators([self._owner.np_random, *attributes])

    def make_inconsistency_error(self, state: int) -> NoModelError:
        wrapper_names = " and ".join(type(wrapper).__name__ for wrapper in self._wrappers)
        return NoModelError(
            f"Observations must be a deterministic function of the state, but under {wrapper_names} the observation "
            f"of state {state} is stochastic or history-dependent. Remove that wrapper, or estimate by sampling "
            "episodes."
        )


def _as_bytes(observation: Any) -> bytes:
    if isinstance(observation, Mapping):
        observation = tuple(observation.values())
    if isinstance(observation, tuple):
        return b"".join(map(_as_bytes, observation))
    return observation if isinstance(observation, bytes) else np.asarray(observation).tobytes()


def _compute_digest(observation: Any) -> bytes:
    return hashlib.sha256(_as_bytes(observation)).digest()


@contextmanager
def swap_in_attribute_copies(layers: Sequence[Any]) -> Iterator[None]:
    """Replace the attributes of each layer with deep copies, and restore the originals on exit.

    Copying the whole env is insufficient: a wrapper's function, such as a lambda, may reference the original env.
    """
    originals = [vars(layer) for layer in layers]
    memo: dict[int, Any] = {id(layer): layer for layer in layers}
    try:
        for layer, original in zip(layers, originals, strict=True):
            layer.__dict__ = dict(original)
            for name, value in original.items():
                with suppress(Exception):  # An uncopyable value, such as an open file or a window, stays shared.
                    vars(layer)[name] = deepcopy(value, memo)
            if isinstance(layer, gym.wrappers.NormalizeObservation):
                layer.update_running_mean = False
        if layers[-1].render_mode == "human":
            layers[-1].render_mode = None
        yield
    finally:
        for layer, original in zip(layers, originals, strict=True):
            layer.__dict__ = original
