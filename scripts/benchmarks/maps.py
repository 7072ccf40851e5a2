"""Factories for grid worlds and MDPs of configurable size."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.sparse import csr_array

import gridworld_gym


def make_open_field(side_length: int, hole_probability: float = 0.0, **world_options: Any) -> Any:
    """Return a square env without walls, in which each cell is a hole with probability `hole_probability`."""
    cells = np.where(np.random.default_rng(0).random((side_length, side_length)) < hole_probability, "H", ".")
    cells[0, 0] = "S"
    cells[-1, -1] = "G"
    return gym.make("GridWorld-v0", world=list(map("".join, cells)), **world_options)


def make_maze_with_holes(side_length: int, **world_options: Any) -> Any:
    """Return a random maze env in which each wall is replaced by a hole with probability 0.02."""
    cells = gridworld_gym.random_maze(side_length + 1, side_length + 1, seed=0).grid.copy()
    cells[(cells == "#") & (np.random.default_rng(1).random(cells.shape) < 0.02)] = "H"
    return gym.make("GridWorld-v0", world=list(map("".join, cells)), **world_options)


def make_random_mdp(n_states: int, n_actions: int = 4, n_outcomes: int = 3) -> Any:
    """Return a sparse MDP env with `n_outcomes` random successors per state-action pair. 1% of pairs have reward 1."""
    rng = np.random.default_rng(0)
    rows = np.arange(n_states).repeat(n_outcomes)
    transitions = []
    for _ in range(n_actions):
        probabilities = rng.dirichlet(np.ones(n_outcomes), n_states).ravel()
        transitions.append(
            csr_array((probabilities, (rows, rng.integers(n_states, size=len(rows)))), (n_states, n_states))
        )
    rewards = 1.0 * (rng.random((n_states, n_actions)) < 0.01)
    return gym.make("gridworld_gym/Mdp-v0", transitions=transitions, rewards=rewards)


def make_dense_mdp_tables(n_states: int, n_actions: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(n_states), (n_actions, n_states))
    return {"transitions": transitions, "rewards": rng.random((n_states, n_actions))}
