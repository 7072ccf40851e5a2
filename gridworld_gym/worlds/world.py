"""The description of a world: its map, the effects of its symbols, and its movement parameters."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .cells import DEFAULT_CELLS, Cell, parse_cells
from .maps import FLOOR_SYMBOLS, MAX_CELLS, check_cell_count, parse_rows, to_symbol
from .read_only import ReadOnlyDict, make_read_only_view
from .validation import (
    WorldError,
    check_boolean,
    check_choice,
    check_finite,
    check_unit_interval,
    is_integer,
    is_list_like,
    make_unknown_name_error,
)

DIRECTIONS = {
    "up": (-1, 0),
    "down": (1, 0),
    "left": (0, -1),
    "right": (0, 1),
    "up-left": (-1, -1),
    "up-right": (-1, 1),
    "down-left": (1, -1),
    "down-right": (1, 1),
    "stay": (0, 0),
}
SLIP_DIRECTIONS = ["left", "right", "back", "stay"]  # Relative to the intended direction.


@dataclass(frozen=True)
class World:
    """A validated, immutable description of a grid world. See docs/worlds.md for the transition rules.

    Args:
        layout: The map, as a string, a list of rows or an array. Row 0 is the top row.
        cells: A mapping from a symbol to its effects: `reward`, `terminal`, `teleport` and `on` ("enter" or "leave"),
            or `wall`.
        actions: The action names in index order: "up", "down", "left", "right", diagonals such as "up-left", or "stay".
        step_reward: The reward of a step to which no other reward applies.
        bump_reward: The reward of a blocked move. With None, a blocked move re-enters the current cell.
        slip: The probability of moving perpendicular to the intended direction, split equally between both sides; or a
            mapping from "left", "right", "back" and "stay" to probabilities.
        wind: The upward displacement, per column, of an agent that moves from that column. Negative is downward.
        gusts: Whether nonzero wind varies by −1, 0 or +1, with equal probability.
        start: The support of the uniform initial state distribution: "S" for the ``S`` cells, or "anywhere" for all
            `live` cells.
        gamma: The default discount factor on the command line.
        source: A citation for the world. Equality ignores it.
        noise: The probability that a uniformly sampled other action is executed. Mutually exclusive with `slip`.
        reward_noise: A magnitude that is added to or subtracted from each reward, with equal probability.

    Raises:
        WorldError: If a field is invalid or conflicts with another field.
    """

    layout: tuple[str, ...]
    cells: Mapping[str, Cell] = field(default_factory=dict, hash=False)
    actions: tuple[str, ...] = ("up", "down", "left", "right")
    step_reward: float = 0.0
    bump_reward: float | None = None
    slip: float | Mapping[str, float] = field(default=0.0, hash=False)
    wind: tuple[int, ...] | None = None
    gusts: bool = False
    start: str = "S"
    gamma: float = 0.9
    source: str = field(default="", compare=False)
    noise: float = 0.0
    reward_noise: float = 0.0

    def __post_init__(self) -> None:
        def set_field(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        set_field("cells", ReadOnlyDict(parse_cells(self.cells)))
        floor_symbol = next((symbol for symbol in FLOOR_SYMBOLS if self.symbols[symbol] == Cell()), "")
        set_field("layout", parse_rows(_normalize_layout(self.layout, floor_symbol), self.symbols, floor_symbol))
        set_field("actions", _validate_actions(self.actions))
        set_field("step_reward", check_finite("step_reward", self.step_reward))
        set_field("bump_reward", None if self.bump_reward is None else check_finite("bump_reward", self.bump_reward))
        set_field("slip", _validate_slip(self.slip))
        set_field("wind", None if self.wind is None else _validate_wind(self.wind, self.width))
        set_field("gusts", check_boolean("gusts", self.gusts))
        set_field("start", check_choice("start", self.start, ["S", "anywhere"]))
        set_field("gamma", check_unit_interval("gamma", self.gamma))
        set_field("source", str(self.source))
        set_field("noise", check_unit_interval("noise", self.noise))
        set_field("reward_noise", check_finite("reward_noise", self.reward_noise))
        if self.reward_noise < 0:
            raise WorldError(f"reward_noise must be >= 0, got {self.reward_noise:g}.")
        if self.noise and self.slip:
            raise WorldError(
                f"noise and slip are mutually exclusive, got noise={self.noise:g} and slip={self.slip}. "
                "Set one of them to 0."
            )
        if self.noise and len(self.actions) == 1:
            raise WorldError(f"noise={self.noise:g} requires at least 2 actions, got 1.")
        if self.gusts and self.wind is None:
            raise WorldError("gusts=True requires wind, got wind=None. Set wind.")
        self._check_teleports()
        self._check_starts()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, world_field.name) for world_field in fields(self))

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.layout)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.layout[0])

    @property
    def shape(self) -> tuple[int, int]:
        """The tuple (height, width)."""
        return self.height, self.width

    @property
    def symbols(self) -> dict[str, Cell]:
        """The effects of every symbol that this world defines, including the default symbols."""
        return {**DEFAULT_CELLS, **self.cells}

    @cached_property
    def grid(self) -> NDArray[np.str_]:
        """The layout as a height × width array of symbols."""
        return make_read_only_view(np.array(self.layout).view("U1").reshape(self.shape))

    @cached_property
    def desc(self) -> NDArray[np.bytes_]:
        """`grid` as a bytes array, as in FrozenLake."""
        return make_read_only_view(np.char.encode(self.grid, "utf-8"))

    def map_cells(self, describe: Callable[[Cell], object], dtype: type = bool) -> NDArray[Any]:
        """Evaluate a function of `Cell` at every position of the map.

        Args:
            describe: A function that returns a scalar for a `Cell`. It is called once per symbol.
            dtype: The dtype of the result.

        Returns:
            A read-only array of shape (height, width).
        """
        lookup_table: NDArray[Any] = np.zeros(max(map(ord, self.symbols)) + 1, dtype)
        for symbol, cell in self.symbols.items():
            lookup_table[ord(symbol)] = describe(cell)
        return make_read_only_view(lookup_table[self.grid.view(np.uint32)])

    @cached_property
    def walls(self) -> NDArray[np.bool_]:
        """The mask of wall cells."""
        return self.map_cells(lambda cell: cell.wall)

    @cached_property
    def live(self) -> NDArray[np.bool_]:
        """The mask of cells that the agent can act from: not walls, and not terminal or teleporting on entry."""
        return self.map_cells(lambda cell: not cell.wall and not cell.is_absorbing)

    @cached_property
    def starts(self) -> NDArray[np.bool_]:
        """The mask of initial cells."""
        return self.live if self.start == "anywhere" else make_read_only_view(self.grid == "S")

    @cached_property
    def has_single_start(self) -> bool:
        """Whether the initial state is deterministic."""
        return bool(self.starts.sum() == 1)

    @cached_property
    def goals(self) -> NDArray[np.bool_]:
        """The mask of terminal `G` cells or, if there are none, of the terminal cells with the largest reward."""
        is_terminal = self.map_cells(lambda cell: cell.terminal)
        is_goal_symbol: NDArray[np.bool_] = is_terminal & (self.grid == "G")
        if is_goal_symbol.any() or not is_terminal.any():
            return make_read_only_view(is_goal_symbol)
        reward = self.map_cells(lambda cell: self.step_reward if cell.reward is None else cell.reward, float)
        has_max_reward: NDArray[np.bool_] = is_terminal & (reward == reward[is_terminal].max())
        return make_read_only_view(has_max_reward)

    def to_state(self, row: int, col: int) -> int:
        """Convert cell coordinates to a state index.

        Args:
            row: The 0-based row, from the top.
            col: The 0-based column, from the left.

        Returns:
            ``row * width + col``.

        Raises:
            ValueError: If `row` or `col` is not an integer within the map.
        """
        if not (is_integer(row) and is_integer(col) and 0 <= row < self.height and 0 <= col < self.width):
            raise ValueError(f"(row, col) must be a cell of the {self.height}x{self.width} map, got ({row}, {col}).")
        return int(row) * self.width + int(col)

    def to_cell(self, state: int) -> tuple[int, int]:
        """Convert a state index to cell coordinates.

        Args:
            state: The state index.

        Returns:
            ``(row, col)``.

        Raises:
            ValueError: If `state` is not an integer in [0, height * width).
        """
        if not (is_integer(state) and 0 <= state < self.height * self.width):
            raise ValueError(f"state must be an integer in [0, {self.height * self.width}), got {reprlib.repr(state)}.")
        return divmod(int(state), self.width)

    def _check_teleports(self) -> None:
        for symbol, cell in self.cells.items():
            if cell.teleport is None:
                continue
            row, col = cell.teleport
            location = f"cells.{symbol}.teleport: row {row}, column {col}"
            if not (0 <= row < self.height and 0 <= col < self.width):
                raise WorldError(f"{location} is outside the {self.height}x{self.width} map. Indices are 0-based.")
            if self.walls[row, col]:
                raise WorldError(f"{location} is a wall. Choose another target.")

    def _check_starts(self) -> None:
        if not self.starts.any():
            raise WorldError('the map has no start cell. Mark a cell with S, or set start = "anywhere".')
        if (self.starts & ~self.live).any():
            raise WorldError("cells.S: a start cell must not be a wall, or terminate or teleport on entry.")


def _normalize_layout(layout: Any, floor_symbol: str) -> str | list[str]:
    """Convert `layout` to a string or a list of strings. A row may be a sequence of cells, as in FrozenLake's desc."""
    if isinstance(layout, str):
        return layout
    if is_list_like(layout):
        if all(isinstance(row, str | bytes) for row in layout):
            return [to_symbol(row) for row in layout]
        if all(map(is_list_like, layout)):
            check_cell_count(sum(map(len, layout)))
            rows = layout.tolist() if isinstance(layout, np.ndarray) else layout
            return [",".join(floor_symbol if cell == " " else to_symbol(cell) for cell in row) for row in rows]
    raise WorldError(f"layout must be a string or a list of rows such as ['S.', '.G'], got {reprlib.repr(layout)}.")


def _validate_actions(actions: Any) -> tuple[str, ...]:
    if not is_list_like(actions) or len(actions) == 0:
        raise WorldError(
            f"actions must be a non-empty list of names such as ['left', 'right'], got {reprlib.repr(actions)}."
        )
    names = tuple(str(action).lower() for action in actions)
    for name in names:
        if name not in DIRECTIONS:
            raise WorldError(f"actions: {make_unknown_name_error('action', name, DIRECTIONS)}")
        if names.count(name) > 1:
            raise WorldError(f"actions: {name!r} is listed twice.")
    return names


def _validate_slip(slip: object) -> float | Mapping[str, float]:
    if not isinstance(slip, Mapping):
        return check_unit_interval("slip", slip)
    probabilities = {
        check_choice("slip direction", direction, SLIP_DIRECTIONS): check_unit_interval(f"slip.{direction}", p)
        for direction, p in slip.items()
    }
    if len(probabilities) < len(slip):
        raise WorldError(f"slip must specify each direction at most once, got {reprlib.repr(list(slip))}.")
    if (total := sum(probabilities.values())) > 1 + 1e-12:
        raise WorldError(f"slip probabilities must sum to at most 1, got {total:g}.")
    return ReadOnlyDict(probabilities) if total else 0.0


def _validate_wind(wind: Any, width: int) -> tuple[int, ...]:
    if not is_list_like(wind) or not all(is_integer(strength) and abs(strength) <= MAX_CELLS for strength in wind):
        raise WorldError(f"wind must be a list of integers with magnitude <= {MAX_CELLS:,}, got {reprlib.repr(wind)}.")
    if len(wind) != width:
        raise WorldError(f"wind must have one entry for each of the {width} columns, got {len(wind)} entries.")
    return tuple(map(int, wind))
