"""The effects of map symbols, and the parser of the `cells` field."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass

from .maps import is_symbol, to_symbol
from .validation import (
    WorldError,
    check_boolean,
    check_choice,
    check_field_names,
    check_finite,
    is_integer,
    is_list_like,
)


@dataclass(frozen=True)
class Cell:
    """The effect of a symbol when the agent enters its cell or, with ``on="leave"``, acts from it."""

    reward: float | None = None
    terminal: bool = False
    teleport: tuple[int, int] | None = None
    on: str = "enter"
    wall: bool = False

    @property
    def overrides_move(self) -> bool:
        """Whether the cell terminates the episode or teleports the agent."""
        return self.terminal or self.teleport is not None

    @property
    def is_absorbing(self) -> bool:
        """Whether the cell terminates or teleports on entry, so that the agent never acts from it."""
        return self.overrides_move and self.on == "enter"


DEFAULT_CELLS = {
    ".": Cell(),
    "F": Cell(),
    "#": Cell(wall=True),
    "S": Cell(),
    "G": Cell(reward=1.0, terminal=True),
    "H": Cell(reward=0.0, terminal=True),
    "X": Cell(reward=-1.0),
}


def parse_cells(cells: object, base_cells: Mapping[str, Cell] | None = None) -> dict[str, Cell]:
    """Parse and validate the user's symbol definitions.

    An entry with `reward` and neither `terminal` nor `teleport` inherits the symbol's other effects from `base_cells`.
    """
    if base_cells is None:
        # Exclude walls: if a world defines "#" with a reward, that symbol is a passable cell.
        base_cells = {symbol: cell for symbol, cell in DEFAULT_CELLS.items() if not cell.wall}
    if not isinstance(cells, Mapping):
        raise WorldError(
            f"cells must map symbols to effects, such as {{'T': {{'reward': 5}}}}, got {reprlib.repr(cells)}."
        )
    entries = {to_symbol(key): effect for key, effect in cells.items()}
    for symbol in entries:
        if not is_symbol(symbol):
            message = (
                "cells: a symbol must be one character other than a space, comma, semicolon or double quote, "
                f"got {reprlib.repr(symbol)}."
            )
            if len(symbol) > 1:
                message += " If it is a world field in a .toml file, move it above [cells]."
            raise WorldError(message)
    return {symbol: _parse_cell(symbol, effect, base_cells.get(symbol, Cell())) for symbol, effect in entries.items()}


def _parse_cell(symbol: str, effect: object, base_cell: Cell) -> Cell:
    name = f"cells.{symbol}"
    effect = vars(effect) if isinstance(effect, Cell) else effect
    if not isinstance(effect, Mapping):
        raise WorldError(f"{name} must be a mapping such as {{'reward': 5}}, got {reprlib.repr(effect)}.")
    fields = check_field_names(effect, Cell, f"{name}: ")
    if fields.get("reward") is not None and fields.get("teleport") is None and "terminal" not in fields:
        fields = vars(base_cell) | fields
    raw_cell = Cell(**fields)
    target = fields.get("teleport")
    if target is not None and not (is_list_like(target) and len(target) == 2 and all(map(is_integer, target))):
        raise WorldError(f"{name}.teleport must be integers [row, col], got {reprlib.repr(target)}.")
    cell = Cell(
        reward=None if raw_cell.reward is None else check_finite(f"{name}.reward", raw_cell.reward),
        terminal=check_boolean(f"{name}.terminal", raw_cell.terminal),
        teleport=None if target is None else (int(target[0]), int(target[1])),
        on=check_choice(f"{name}.on", raw_cell.on, ["enter", "leave"]),
        wall=check_boolean(f"{name}.wall", raw_cell.wall),
    )
    if cell.wall and cell != Cell(wall=True):
        raise WorldError(f"{name}: a wall cannot have other effects, because it is never entered. See bump_reward.")
    return cell
