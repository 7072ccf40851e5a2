"""Converts a model to dense transition and reward matrices."""

from typing import TypedDict

import numpy as np

from ..utils.types import Floats
from .description import EnvLike, describe_env
from .spaces import MAX_TABLE_SIZE


class DenseMatrices(TypedDict):
    """The keyword arguments of ``gym.make("gridworld_gym/Mdp-v0")``."""

    transitions: Floats  # T[a, s, s′]
    rewards: Floats  # R[s, a], the expected reward, or −∞ for an illegal action
    start: Floats
    terminal: list[int]


def dense_matrices(env: EnvLike) -> DenseMatrices:
    """Return the env's model as dense matrices, in pymdptoolbox's format.

    An absorbing state is appended after the env's states. Every terminating transition leads to it, so an algorithm
    needs no termination flag. The rewards are expectations; the env's `P` has their full distribution.

    Args:
        env: an env with a model.

    Returns:
        A dict with "transitions" (``T[a, s, s′]``), "rewards" (``R[s, a]``, −∞ for an illegal action), "start" (the
        initial state distribution) and "terminal" (a list that contains the index of the absorbing state).

    Raises:
        NoModelError: if no model describes the env, or it has no initial state distribution.
        ValueError: if `env` is not tabular, or the transition matrices would exceed 100,000,000 entries.
    """
    model = describe_env(env).model
    terminal_state = model.n_states
    if model.n_actions * (terminal_state + 1) ** 2 > MAX_TABLE_SIZE:
        raise ValueError(
            f"Dense matrices for env's {model.n_states:,} states and {model.n_actions:,} actions exceed the limit of "
            f"{MAX_TABLE_SIZE:,} entries. Use a smaller env."
        )
    T = np.zeros((model.n_actions, terminal_state + 1, terminal_state + 1))
    states = np.arange(model.n_states)[:, None, None]
    actions = np.arange(model.n_actions)[:, None]
    np.add.at(T, (actions, states, np.where(model.terminated, terminal_state, model.next_state)), model.probability)
    T[:, terminal_state, terminal_state] = 1.0
    R = np.vstack([model.layout.apply_mask(model.expected_reward), np.zeros(model.n_actions)])
    return DenseMatrices(transitions=T, rewards=R, start=np.append(model.start, 0.0), terminal=[terminal_state])
