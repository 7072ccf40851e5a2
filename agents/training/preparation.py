"""Validates and seeds an agent before training."""

import reprlib
from typing import Any

import gymnasium as gym
import numpy as np

from ..algorithms.base import Agent, AgentLike, get_stored_tables
from ..algorithms.control import ControlAgent
from ..algorithms.linear import GradientAgent
from ..mdp.description import EnvLike, describe_env
from ..mdp.tables import TableLayout, as_weights
from ..utils.seeding import make_agent_generator
from ..utils.validation import check_unit_interval


def prepare(agent: AgentLike, env: EnvLike, seed: int | None = None) -> None:
    """Validate and seed `agent` for a custom training loop, as `train` does before its first step.

    Call ``agent.forget_episode()`` whenever the loop abandons an unfinished episode.

    Args:
        agent: An object with `get_action` and `update` methods.
        env: The env that the agent will train in.
        seed: The seed for ``agent.rng`` and ``env.action_space``. The env itself is not seeded. None seeds nothing.

    Raises:
        ValueError: If `agent` or `env` is invalid, or the agent was built for different states, actions or action
            masks than those of `env`.
    """
    description = describe_env(env)
    check_compatibility(agent, description.layout)
    if seed is not None:
        seed_agent(agent, description.action_space, seed)


def reset_episode(agent: object) -> None:
    """Discard the agent's state for the current episode.

    Args:
        agent: Any agent. Its `forget_episode` method is called, if it has one.
    """
    if hasattr(agent, "forget_episode"):
        agent.forget_episode()


def check_agent(agent: AgentLike) -> None:
    """Validate `agent` independently of any env, and normalize the attributes that the user may have reassigned."""
    if isinstance(agent, type) or not (hasattr(agent, "get_action") and hasattr(agent, "update")):
        raise ValueError(f"agent must be an instance with get_action and update methods, got {reprlib.repr(agent)}.")
    for name, table in get_stored_tables(agent).items():
        if table.dtype.kind in "iub":
            raise ValueError(
                f"agent.{name} must have a float dtype, got {table.dtype}, which would truncate every update."
            )
    if isinstance(agent, GradientAgent) and getattr(agent.w, "dtype", None) != np.float64:  # `w` was reassigned.
        agent.w = as_weights("w", agent.w, agent.x.n_features)
    if isinstance(agent, ControlAgent) and agent._layout.legal is not None:  # The user may have overwritten Q.
        agent.Q[~agent._layout.legal] = -np.inf
    for name, initial_value in getattr(agent, "_string_arguments", {}).items():
        if isinstance(value := getattr(agent, name), str) and value != initial_value:
            raise ValueError(
                f"agent.{name} cannot change after construction: it was {initial_value!r}, "
                f"got {reprlib.repr(value)}. Build a new agent."
            )
    if isinstance(agent, Agent):  # Hyperparameters may have been reassigned, and compiled code requires floats.
        for name in ("gamma", "alpha", "epsilon", "lambda_"):
            is_property = isinstance(getattr(type(agent), name, None), property)
            if not is_property and isinstance(hyperparameter := getattr(agent, name, None), int | float):
                setattr(agent, name, check_unit_interval(name, hyperparameter))


def check_compatibility(agent: AgentLike, layout: TableLayout) -> None:
    """Raise ValueError if `agent` is invalid, or does not match the shape and action mask of `layout`."""
    n_states = layout.n_states
    n_actions = layout.n_actions
    check_agent(agent)
    shapes = [(getattr(agent, "n_states", n_states), getattr(agent, "n_actions", n_actions))]
    if isinstance(agent, Agent) or not hasattr(agent, "n_states"):
        shapes += [
            (len(table), table.shape[1] if table.ndim > 1 else n_actions) for table in get_stored_tables(agent).values()
        ]
    for state_count, action_count in shapes:
        if (state_count, action_count) != (n_states, n_actions):
            raise ValueError(
                f"The agent was built for {state_count} states and {action_count} actions, but env has "
                f"{n_states} states and {n_actions} actions. Build the agent with the env that it trains in."
            )
    if (
        isinstance(agent, Agent)
        and layout.legal is not None
        and (agent._layout.get_action_masks() & ~layout.legal).any()
    ):
        raise ValueError(
            "The agent's action mask allows actions that are illegal in env. "
            "Build the agent with the env that it trains in."
        )


def seed_agent(agent: AgentLike, action_space: gym.Space[Any], seed: int) -> None:
    """Seed the generators that an agent may sample from: ``agent.rng`` and that of `action_space`."""
    if isinstance(agent_rng := getattr(agent, "rng", None), np.random.Generator):
        seeded_rng = make_agent_generator(seed)
        if isinstance(agent_rng.bit_generator, np.random.PCG64):
            state: Any = seeded_rng.bit_generator.state
            agent_rng.bit_generator.state = state  # In place, since the agent may hold other references to it.
        else:
            setattr(agent, "rng", seeded_rng)  # noqa: B010  `AgentLike` declares no `rng`.
    seed_action_space(action_space, seed)


def seed_action_space(action_space: gym.Space[Any], seed: int) -> None:
    action_space.seed(int(make_agent_generator(seed).integers(2**63)))
