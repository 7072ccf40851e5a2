"""Parses policies from text maps of arrows."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .maps import parse_rows, read_text
from .validation import WorldError
from .world import World

# The first symbol of each action is used for output.
ARROWS = {
    "up": "↑^U",
    "down": "↓VD",
    "left": "←<L",
    "right": "→>R",
    "up-left": "↖",
    "up-right": "↗",
    "down-left": "↙",
    "down-right": "↘",
    "stay": "○O",
}
ANY_ACTION = "*"


def read_policy(path: Path, world: World) -> NDArray[np.float64]:
    """Read a file of arrows as a policy of shape (n_states, n_actions)."""
    try:
        return parse_policy(read_text(path), world)
    except WorldError as error:
        raise WorldError(f"{path}: {error}") from None


def parse_policy(text: str, world: World) -> NDArray[np.float64]:
    """Parse a map of arrows. A cell in which the action has no effect may contain any of the world's symbols."""
    rows = parse_rows(text, dict.fromkeys([*"".join(ARROWS.values()), ANY_ACTION, *world.symbols]))
    if (len(rows), len(rows[0])) != world.shape:
        raise WorldError(
            f"the policy must have the world's shape {world.height}x{world.width}, got {len(rows)}x{len(rows[0])}."
        )
    grid = np.array(rows).view("U1").reshape(world.shape)
    symbols_by_action = [[*ARROWS[action], *ARROWS[action].lower(), ANY_ACTION] for action in world.actions]
    is_selected = np.stack([np.isin(grid, symbols) for symbols in symbols_by_action], axis=-1)
    is_selected[~world.live | world.map_cells(lambda cell: cell.overrides_move)] = True

    if not is_selected.any(axis=-1).all():
        row, col = np.argwhere(~is_selected.any(axis=-1))[0]
        choices = ", ".join(f"{' '.join(ARROWS[action])} ({action})" for action in world.actions)
        raise WorldError(
            f"row {row}, column {col} (0-based): the agent acts from this cell, so it must contain one of "
            f"the world's actions, got {rows[row][col]!r}. "
            f"Use {choices}, or {ANY_ACTION} for a uniformly random action."
        )
    policy: NDArray[np.float64] = is_selected / is_selected.sum(axis=-1, keepdims=True)
    return policy.reshape(-1, len(world.actions))
