"""`EnvDescription`: everything that the package reads from an env without stepping it.

A public function calls `describe_env` once. Internal code receives the description, or a part of it such as the model.
"""

import reprlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from ..utils.types import Bools, Env, Floats, Ints
from ..utils.validation import check_choice
from .extraction import extract_model, map_model_to_observations, observe_states, read_layout
from .introspection import WrapperStack
from .model import Model, NoModelError
from .observations import open_observation_function
from .policies import PolicyLike, as_policy, is_callable_policy
from .sb3 import get_normalizer, normalize_observations, unwrap_vec_env
from .spaces import get_table_shape, is_zero_based_discrete
from .tables import TableLayout, TableLike, as_table


@dataclass(frozen=True, eq=False)
class EnvDescription:
    """The spaces, step limit, table layout and model of an env. The layout and the model are extracted on first use.

    It does not reflect later changes to the env, such as a new `world`. Call `describe_env` again after those.
    """

    stack: WrapperStack
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    step_limit: int | None
    has_normalizer: bool  # Whether the env is inside a VecNormalize, which takes precedence over a policy's normalizer.
    unwrap_error: str | None  # Why the env inside a VecEnv is inaccessible. If set, only the spaces are known.

    @property
    def has_model(self) -> bool:
        """Whether a layer has a `P` or a `transition_model`, even one that does not describe the env."""
        return self.stack.model_stack is not None

    @cached_property
    def table_shape(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        return get_table_shape(self.observation_space, self.action_space)

    @cached_property
    def layout(self) -> TableLayout:
        """The shape, action mask and names of an agent's tables."""
        layout = read_layout(self.stack, *self.table_shape, self.stack.map_shape)
        if not self._has_reindexed_states:
            return layout
        action_mask = None
        if layout.legal is not None:
            states, observations = self._observed_states
            action_mask = np.ones(self.table_shape, bool)
            action_mask[observations] = layout.legal[states]
            if (action_mask[observations] != layout.legal[states]).any():
                raise ValueError(
                    "An observation wrapper of env maps states with different action masks to the same observation. "
                    "Remove that wrapper."
                )
        return replace(layout, legal=action_mask, state_names=None, is_terminal=None)

    @cached_property
    def state_model(self) -> Model:
        """The model, indexed by the env's own states, regardless of observation wrappers."""
        if self.unwrap_error:
            raise NoModelError(self.unwrap_error)
        return extract_model(self.stack)

    @cached_property
    def model(self) -> Model:
        """The model, indexed like an agent's tables: by observation, or by state if observations are not integers."""
        model = self.state_model
        if self._has_reindexed_states:
            return map_model_to_observations(model, self.layout, *self._observed_states)
        return model

    def copy(self) -> EnvDescription:
        """Return the description of an independent copy of the env, for a run to step."""
        return describe_env(self.stack.copy_env())

    def clip_horizon(self, horizon: int | None) -> int | None:
        """Return the smaller of `horizon` and the step limit, or None if there is neither."""
        return min(filter(None, (horizon, self.step_limit)), default=None)

    def read_policy(self, policy: PolicyLike) -> Floats:
        """Return `policy` as a states × actions table, indexed like `model`."""
        model = self.model
        if not is_callable_policy(policy):
            return as_policy(policy, replace(model.layout, is_terminal=model.absorbing))
        if is_zero_based_discrete(self.observation_space):
            return as_policy(policy, model.layout, np.flatnonzero(~model.absorbing))
        return self.read_state_policy(policy, model.layout, ~model.absorbing)

    def read_state_policy(self, policy: PolicyLike, state_layout: TableLayout, states: Bools) -> Floats:
        """Return `policy` as a table indexed like `state_model`. It is queried in `states`, through the wrappers."""
        if is_callable_policy(policy):
            with open_observation_function(self._add_normalizer(policy)) as observe:
                return as_policy(policy, state_layout, np.flatnonzero(states), observe)
        if not self._has_reindexed_states:
            return as_policy(policy, replace(state_layout, is_terminal=self.state_model.absorbing))
        with open_observation_function(self.stack) as observe:
            observations = [observe(state) for state in np.flatnonzero(states).tolist()]
        pi = as_policy(None, state_layout)
        pi[states] = as_policy(policy, self.layout)[observations]
        return pi

    def _add_normalizer(self, policy: PolicyLike) -> WrapperStack:
        """Return the stack with the observation normalizer that `policy` was trained with, if it has one."""
        normalizer = None if self.has_normalizer else get_normalizer(policy)
        if normalizer is None:
            return self.stack
        return WrapperStack.from_env(normalize_observations(self.stack.env, normalizer))

    @property
    def _has_reindexed_states(self) -> bool:
        return self.stack.changes_observations and isinstance(self.observation_space, gym.spaces.Discrete)

    @cached_property
    def _observed_states(self) -> tuple[Ints, list[int]]:
        return observe_states(self.state_model, self.stack, self.table_shape)


EnvLike = Env | EnvDescription


def describe_env(env: EnvLike) -> EnvDescription:
    """Return the description of a Gymnasium env or a Stable-Baselines3 `VecEnv`. A description is returned as is."""
    if isinstance(env, EnvDescription):
        return env
    if isinstance(env, gym.vector.VectorEnv):
        raise ValueError(
            f"env must be a single env, got the vector env {type(env).__name__}. Use gym.make, not gym.make_vec."
        )
    if not hasattr(env, "observation_space"):
        raise ValueError(f"env must be a Gymnasium environment, got {reprlib.repr(env)}. Create it with gym.make(...).")
    unwrap_error = None
    try:
        inner_env, normalizer = unwrap_vec_env(env)
    except NoModelError as error:
        inner_env = env
        normalizer = None
        unwrap_error = str(error)
    stack = WrapperStack.from_env(normalize_observations(inner_env, normalizer))
    return EnvDescription(
        stack,
        stack.env.observation_space,
        stack.env.action_space,
        step_limit=min((limit._max_episode_steps for limit in stack.time_limits), default=None),
        has_normalizer=normalizer is not None,
        unwrap_error=unwrap_error,
    )


def describe_steppable_env(env: Env) -> EnvDescription:
    """Return the description of an env that the caller will step. A `VecEnv` has another API, and is rejected."""
    description = describe_env(env)
    if description.stack.env is not env or description.unwrap_error:
        raise ValueError(f"env must be a single Gymnasium env, got {type(env).__name__}. Create it with gym.make(...).")
    return description


def has_model(env: EnvLike) -> bool:
    """Return whether the env or one of its wrappers defines `P` or `transition_model`.

    Args:
        env: a Gymnasium env or a Stable-Baselines3 `VecEnv`.

    Returns:
        True if a model is defined, even if it does not describe the env. False for a Gymnasium vector env.

    Raises:
        ValueError: if `env` is not an environment.
    """
    return not isinstance(env, gym.vector.VectorEnv) and describe_env(env).has_model


def policy_table(policy: PolicyLike, env: EnvLike) -> Floats:
    """Convert a policy in any supported form to an array of action probabilities.

    Only a dict keyed by state uses a problem's state and action names. A function, a list or an array uses the
    indices that `step` uses, even if the names are integers.

    Args:
        policy: None for the uniform policy over legal actions, a table of probabilities, an action for each state,
            a dict keyed by state, a deterministic function of the observation, an object with `pi` or `Q`, or a model
            with `predict`.
        env: the env that defines the states and actions.

    Returns:
        A new states × actions array whose rows sum to 1.

    Raises:
        ValueError: if `policy` is malformed, takes an illegal action, samples its actions, or is a recurrent model
            such as `RecurrentPPO`, or if `env` is not tabular.
        NoModelError: if the observation space is not a zero-based `Discrete`, and no model describes the env.
    """
    description = describe_env(env)
    if is_zero_based_discrete(description.observation_space):
        return as_policy(policy, description.layout)
    return description.read_policy(policy)


def value_table(name: Literal["V", "Q"], table: TableLike, env: EnvLike) -> Floats:
    """Convert a value table in any supported form to an array with one row per state.

    Args:
        name: "V" for state values, or "Q" for action values.
        table: an array indexed by state or by (row, col), or a dict with those keys. A dict for Q maps each state
            to its action values, or is keyed by (state, action). A missing entry is 0, or a `defaultdict`'s default.
        env: the env that defines the states and actions.

    Returns:
        V with one entry per state, or Q as states × actions, with −∞ for illegal actions.

    Raises:
        ValueError: if `name` is invalid, the shape or a key of `table` does not match `env`, or `env` is not tabular.
    """
    return as_table(check_choice("name", name, "V", "Q"), table, describe_env(env).layout)
