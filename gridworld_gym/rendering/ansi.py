"""Plain-text rendering of maps, values and policies."""

from collections.abc import Callable, Sequence

import numpy as np

from ..worlds.policy_files import ARROWS
from ..worlds.world import World
from .value_tables import TableLike, find_most_probable_actions, read_state_values


def format_map(world: World, state: int) -> str:
    """Return the layout as text, with @ at the agent's `state`."""
    row, col = world.to_cell(state)
    rows = list(world.layout)
    rows[row] = f"{rows[row][:col]}@{rows[row][col + 1 :]}"
    return "\n".join(rows) + "\n"


def make_number_formatter(max_abs: float, digits: int = 3) -> Callable[[float], str]:
    """Return a formatter for a whole table that gives `max_abs` about `digits` significant digits."""
    if max_abs >= 1e5 or 0 < max_abs < 1e-3:
        return lambda value: f"{value:.1e}" if value else "0"
    decimals = digits - 1 + (0 < max_abs < 0.1) if max_abs < 10 else max(0, digits - len(str(int(max_abs))))
    return lambda value: f"{value:z.{decimals}f}"


def format_values(world: World, V: TableLike, max_abs: float) -> list[str]:
    """Format `V` as lines of text, with the layout symbol in walls and terminal cells."""
    format_number = make_number_formatter(max_abs, digits=4)
    values = [[format_number(value) for value in row] for row in read_state_values(world, V)]
    return align_columns(np.where(world.live, values, world.grid).tolist())


def format_policy(world: World, policy: TableLike) -> list[str]:
    """Format `policy` as lines of arrows, with several arrows in a cell where actions tie."""
    arrows = np.array([ARROWS[action][0] for action in world.actions])
    cells = [["".join(arrows[action_mask]) for action_mask in row] for row in find_most_probable_actions(world, policy)]
    return align_columns(np.where(np.array(cells) == "", world.grid, cells).tolist())


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    width = max(len(cell) for row in rows for cell in row)
    return [" ".join(cell.rjust(width) for cell in row) for row in rows]
