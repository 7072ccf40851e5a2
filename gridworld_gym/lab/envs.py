"""Creation of envs by name, and lookup of an env's map."""

import os
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from agents.mdp import EnvDescription, EnvLike, describe_env, ensure_indexed
from agents.utils import Env, Floats

from ..env import GridWorldEnv
from ..mdp import MdpEnv
from ..worlds import policy_files
from ..worlds.loading import load_world
from ..worlds.world import World
from ..wrappers import CellObservation

DEFAULT_GAMMA = 0.9
DEFAULT_STEP_LIMIT = 1000


def make_env(name: str, /, step_limit: int | None = None, **fields: Any) -> Env:
    """Create an env whose states and actions are zero-based indices, as tabular agents require.

    Args:
        name: A preset name, the path of a world file, or a Gymnasium id.
        step_limit: The maximum number of steps per episode, or -1 for no limit. None keeps the env's limit, or
            sets 1,000 if it has none.
        **fields: Overrides of the world's fields or, for a Gymnasium id, keyword arguments of ``gym.make``.

    Returns:
        The env, wrapped in `agents.Indexed` if its spaces are not zero-based `Discrete`.

    Raises:
        ValueError: If the world or `fields` is invalid, the env's constructor fails, or a space is not finite.
        gymnasium.error.Error: If the Gymnasium id is not registered.
    """
    if not re.fullmatch(r"[\w:/.-]+-v\d+", name) or os.path.exists(name):
        return gym.make("gridworld_gym/GridWorld-v0", world=load_world(name, **fields), max_episode_steps=step_limit)
    try:
        env = gym.make(name, max_episode_steps=step_limit, **fields)
    except (ImportError, TypeError, KeyError) as error:
        raise ValueError(f"Cannot create env {name}: {error}") from None
    if step_limit is None and env.spec and env.spec.max_episode_steps is None:
        env = gym.wrappers.TimeLimit(env, DEFAULT_STEP_LIMIT)
    return ensure_indexed(env)


def default_gamma(env: Env) -> float:
    """Return the discount factor that `env` is conventionally used with.

    Args:
        env: Any env, with or without wrappers.

    Returns:
        The `gamma` of a `GridWorldEnv` or `MdpEnv`, and 0.9 for any other env.
    """
    return env.unwrapped.gamma if isinstance(env.unwrapped, GridWorldEnv | MdpEnv) else DEFAULT_GAMMA  # type: ignore[union-attr]


def world_of(env: EnvLike) -> World | None:
    """Return the map whose cells are the states of `env`.

    Args:
        env: Any env, with or without wrappers.

    Returns:
        The `World` of a grid world, FrozenLake or CliffWalking. None for any other env, or if an observation wrapper
        reindexes the states.
    """
    description = describe_env(env)
    base_env = description.stack.base
    if _has_reindexed_states(description):
        return None
    if isinstance(getattr(base_env, "world", None), World):
        return load_world(base_env.world)
    if type(base_env).__name__ == "FrozenLakeEnv":
        return load_world("frozen-lake", layout=base_env.desc)
    if type(base_env).__name__ == "CliffWalkingEnv":
        return load_world("cliff", actions=["up", "right", "down", "left"])
    return None


def get_named_mdp(description: EnvDescription) -> MdpEnv | None:
    """Return the unwrapped `MdpEnv`, or None if there is none or a wrapper reindexes its states."""
    base_env = description.stack.base
    return base_env if isinstance(base_env, MdpEnv) and not _has_reindexed_states(description) else None


def format_name(name: object) -> str:
    """Format a state or action name, showing NumPy scalars in a tuple as Python scalars."""
    if isinstance(name, tuple):
        return str(tuple(part.item() if isinstance(part, np.generic) else part for part in name))
    return str(name)


def _has_reindexed_states(description: EnvDescription) -> bool:
    """Return whether tables are indexed by an observation wrapper's output instead of the base env's states."""
    return isinstance(description.observation_space, gym.spaces.Discrete) and any(
        isinstance(wrapper, gym.ObservationWrapper) and not isinstance(wrapper, CellObservation)
        for wrapper in description.stack.wrappers
    )


def require_world(description: EnvDescription, purpose: str) -> World:
    world = world_of(description)
    if world is None:
        env = description.stack.env
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        raise ValueError(f"{purpose} requires a grid, but the states of {name} are not grid cells.")
    return world


def read_policy(path: str | os.PathLike[str], env: Env) -> Floats:
    """Read a policy file, which has an arrow for each cell. docs/command-line.md describes the format.

    Args:
        path: The policy file.
        env: The env whose map the file must match.

    Returns:
        The action probabilities, with shape (states, actions).

    Raises:
        ValueError: If `env` has no map, or the file is invalid or does not match the map.
    """
    return policy_files.read_policy(Path(path), require_world(describe_env(env), "A policy file"))
