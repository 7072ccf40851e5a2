"""Random maze generation."""

import random
import reprlib

import numpy as np

from .maps import check_cell_count
from .validation import WorldError
from .world import World


def random_maze(height: int, width: int, *, seed: int | None = None) -> World:
    """Generate a maze with a path from the top-left corner to the bottom-right corner.

    The cells at even rows and columns are the nodes, and a randomized depth-first search connects them all.

    Different seeds often generate the same small maze: there are only 14 of size 5 × 5. To test on held-out mazes,
    split the distinct mazes, ``dict.fromkeys(mazes)``, rather than the seeds. A random walk needs far more than 1,000
    steps to solve a large maze, so increase `max_episode_steps`.

    Args:
        height: The number of rows.
        width: The number of columns.
        seed: A non-negative integer, which generates the same maze on every machine, or None for an unseeded maze.

    Returns:
        A `World` with ``gamma=0.99``.

    Raises:
        WorldError: If `height` or `width` is not a positive integer, the maze has fewer than 2 or more than 4,000,000
            cells, or `seed` is invalid.
    """
    if not all(isinstance(side, int | np.integer) and side > 0 for side in (height, width)) or height == width == 1:
        raise WorldError(
            "height and width must be positive integers with a product >= 2, "
            f"got {reprlib.repr(height)}x{reprlib.repr(width)}."
        )
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise WorldError(f"seed must be an integer >= 0 or None, got {reprlib.repr(seed)}.")
    check_cell_count(int(height) * int(width))
    # `Random.random` is the only method whose output Python guarantees to be stable across versions.
    sample_uniform = random.Random(None if seed is None else int(seed)).random

    rows = [["#"] * width for _ in range(height)]
    rows[0][0] = "S"
    stack = [(0, 0)]
    while stack:
        row, col = stack[-1]
        neighbors = ((row - 2, col), (row + 2, col), (row, col - 2), (row, col + 2))
        unvisited = [(r, c) for r, c in neighbors if 0 <= r < height and 0 <= c < width and rows[r][c] == "#"]
        if unvisited:
            r, c = unvisited[int(sample_uniform() * len(unvisited))]
            rows[r][c] = rows[(row + r) // 2][(col + c) // 2] = "."
            stack.append((r, c))
        else:
            stack.pop()

    if height % 2 == width % 2 == 0:
        rows[-2][-1] = "."  # The corner is not adjacent to any node, so connect it.
    rows[-1][-1] = "G"
    return World(tuple("".join(row) for row in rows), gamma=0.99)
