"""Draws a world's map at a fixed cell size: walls, terminal cells, rewards, wind and the agent."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..worlds.world import DIRECTIONS, World
from . import colors, shapes
from .colors import MUTED_COLOR, TEXT_COLOR, WHITE, Color, Pixels
from .drawing import Box, Drawing, Mark, PolygonMark, Text
from .fonts import fit_font_size
from .grid import MIN_FONT_SIZE, MIN_SHAPE_SIZE, Grid

MIN_ANNOTATED_CELL_SIZE = 44  # In pixels. Corner annotations do not fit in smaller cells.


class Board(Grid):
    def __init__(self, world: World, width: int, height: int, max_cell_size: int) -> None:
        super().__init__(world.shape, width, height, max_cell_size)
        self.world = world
        self.directions = tuple(DIRECTIONS[action] for action in world.actions)
        self.wedges = shapes.compute_wedges(self.directions)
        self.has_diagonals = any(down and right for down, right in self.directions)
        self._wind_strip_height = self.cell_size // 2 if world.wind and self.cell_size >= 2 * MIN_FONT_SIZE else 0
        self.full_height = self.height + self._wind_strip_height

    @cached_property
    def floor_colors(self) -> Pixels:
        """The cell colors of the map without values, tinted by the sign of each reward."""
        return colors.apply_colormap(self.world.map_cells(lambda cell: np.sign(cell.reward or 0), float), 2.5)

    @cached_property
    def exit_cells(self) -> list[tuple[int, int]]:
        """The non-terminal cells where every action has the same outcome: termination or teleportation."""
        return [
            (row, col)
            for row, col in self._special_cells
            if self.world.live[row, col] and self._overrides_move(row, col)
        ]

    def draw_map(self, fill: Pixels) -> Drawing:
        """Draw the map from `fill`, a color per cell or per cell and action. Walls and terminal cells override it."""
        world = self.world
        is_per_action = fill.ndim == 4
        fill = fill.copy()
        fill[~world.live] = colors.INACTIVE
        fill[~world.live & world.goals] = colors.GOAL
        fill[world.walls] = colors.WALL
        if is_per_action:
            # The disc of the "stay" action overlaps the wedges, so it is drawn last.
            draw_order = sorted(range(len(self.wedges)), key=lambda action: self.directions[action] == shapes.STAY)
            drawing = self.draw_tiles(fill[:, :, draw_order], tuple(self.wedges[action] for action in draw_order))
            for row, col in [*np.argwhere(~world.live).tolist(), *self.exit_cells]:
                drawing.add(self.fill_cell(row, col, colors.to_color(fill[row, col, 0])))
        else:
            drawing = self.draw_tiles(fill)
        if self.cell_size >= MIN_ANNOTATED_CELL_SIZE:
            drawing.add(*self._terminal_marks, *self._draw_annotations(fill))
        elif self.cell_size >= MIN_SHAPE_SIZE:
            drawing.add(*self._terminal_marks, *self._draw_corner_markers(is_per_action))
        else:  # The cells are too small for a visible goal marker, so use a fixed size.
            goals = np.argwhere(world.goals)[:100]
            drawing.add(
                *(PolygonMark(shapes.STAR, self.get_point(row, col), 18, colors.GOAL_STAR) for row, col in goals)
            )
        drawing.add(*self._draw_wind())
        drawing.height = self.full_height
        return drawing

    def draw_agent(self, state: int, in_corner: bool = False) -> tuple[PolygonMark, PolygonMark]:
        """Draw the agent at `state`. With `in_corner`, draw it small and off-center so that it covers no value."""
        offset, diameter = (0.33, 0.28) if in_corner and self.cell_size >= 24 else (0.0, 0.62)
        position = self.get_point(*self.world.to_cell(state), offset, offset)
        size = max(MIN_SHAPE_SIZE, int(self.cell_size * diameter))
        border = PolygonMark(shapes.DISC, position, size + 2 * max(1, size // 12), WHITE)
        return border, PolygonMark(shapes.DISC, position, size, colors.AGENT)

    def draw_outline(self, state: int, color: Color, inset: int = 0) -> Box:
        row, col = self.world.to_cell(state)
        line_width = max(1, self.cell_size // 24)
        margin = inset * line_width
        side = self.cell_size + self.line_width - 2 * margin
        return Box((col * self.cell_size + margin, row * self.cell_size + margin, side, side), color, line_width)

    @cached_property
    def _special_cells(self) -> list[tuple[int, int]]:
        is_special = self.world.map_cells(lambda cell: cell.overrides_move or cell.reward is not None)
        return [(row, col) for row, col in np.argwhere(is_special).tolist()]

    @cached_property
    def _start_cells(self) -> list[list[int]]:
        return np.argwhere(self.world.starts).tolist() if self.world.start == "S" else []

    def _overrides_move(self, row: int, col: int) -> bool:
        return self.world.symbols[self.world.layout[row][col]].overrides_move

    def _format_reward(self, row: int, col: int) -> str:
        reward = self.world.symbols[self.world.layout[row][col]].reward
        return f"{reward:+g}".replace("-", "−") if reward else ""

    @cached_property
    def _terminal_marks(self) -> list[Mark]:
        """A star for each goal and the layout symbol for each other terminal cell, above the cell's reward."""
        world = self.world
        cell_size = self.cell_size
        marks: list[Mark] = []
        for row, col in self._special_cells:
            if world.live[row, col] or world.walls[row, col]:
                continue
            symbol = world.layout[row][col]
            reward = self._format_reward(row, col)
            font_size = fit_font_size(reward or "0", 0.8 * cell_size, 0.3 * cell_size)
            has_label = bool(reward) and font_size >= MIN_FONT_SIZE
            position = self.get_point(row, col, down=-0.13 if has_label else 0.0)
            if world.goals[row, col]:
                marks.append(
                    PolygonMark(shapes.STAR, position, int(cell_size * (0.46 if has_label else 0.7)), colors.GOAL_STAR)
                )
            elif cell_size >= 2 * MIN_FONT_SIZE:
                marks.append(Text(symbol if symbol.isalnum() else "×", position, int(cell_size * 0.42)))
            if has_label:
                marks.append(Text(reward, self.get_point(row, col, down=0.27), font_size))
        return marks

    def _draw_annotations(self, fill: Pixels) -> Iterator[Mark]:
        world = self.world
        is_per_action = fill.ndim == 4
        font_size = max(MIN_FONT_SIZE, int(self.cell_size * 0.18))

        def make_annotation(text: str, row: int, col: int, right: int, down: int) -> Text:
            position = self.get_point(row, col, 0.45 * right, down * (0.46 - 0.34 * font_size / self.cell_size))
            background = fill[row, col].reshape(-1, 3).mean(axis=0)
            return Text(
                text, position, font_size, colors.choose_text_color(background), "left" if right < 0 else "right"
            )

        if is_per_action and self.has_diagonals:  # The diagonal actions' values occupy the corners.
            return
        for row, col in self._special_cells:
            if not world.live[row, col]:
                continue
            symbol = world.layout[row][col]
            reward = self._format_reward(row, col)
            # In an exit cell, Q already shows the reward.
            if reward and not (is_per_action and world.symbols[symbol].terminal):
                yield make_annotation(
                    f"R {reward}" if self.cell_size >= 80 and not is_per_action else reward, row, col, -1, -1
                )
            if world.goals[row, col]:
                yield PolygonMark(
                    shapes.STAR, self.get_point(row, col, 0.33, -0.33), int(self.cell_size * 0.24), colors.GOAL
                )
            elif self._overrides_move(row, col):
                yield make_annotation("exit" if world.symbols[symbol].terminal else symbol, row, col, 1, -1)
        for row, col in self._start_cells:
            yield make_annotation("S", row, col, -1, 1)
        for symbol, effect in world.cells.items():
            if effect.teleport and world.layout[effect.teleport[0]][effect.teleport[1]] != "S":
                yield make_annotation(f"{symbol}'", *effect.teleport, 1, 1)

    def _draw_corner_markers(self, is_per_action: bool) -> Iterator[Mark]:
        """Mark reward signs and start cells with triangles, for cells that are too small for annotations."""
        for row, col in [] if is_per_action else self._special_cells:
            if self.world.live[row, col] and (reward := self._format_reward(row, col)):
                marker_color = colors.to_color(colors.apply_colormap(np.array(1.0 if reward[0] == "+" else -1.0), 1.0))
                for color, side in [(WHITE, 0.62), (marker_color, 0.5)]:
                    yield PolygonMark(
                        shapes.make_corner_triangle(side, -1), self.get_point(row, col), self.cell_size, color
                    )
        for row, col in self._start_cells:
            yield PolygonMark(
                shapes.make_corner_triangle(0.45, 1), self.get_point(row, col), self.cell_size, colors.AGENT
            )

    def _draw_wind(self) -> Iterator[Mark]:
        size = int(self._wind_strip_height * 0.75)
        for col, strength in enumerate(self.world.wind or ()):
            if strength and size:
                x, y = self.get_point(self.rows, col, -0.12 if self.world.gusts else 0.0, -0.25)
                yield PolygonMark(
                    shapes.rotate_polygon(shapes.ARROW, (-1 if strength > 0 else 1, 0)),
                    (x - 0.375 * size, y),
                    size,
                    MUTED_COLOR,
                )
                yield Text(
                    f"{abs(strength)}±1" if self.world.gusts else str(abs(strength)),
                    (x, y),
                    int(size * 0.9),
                    TEXT_COLOR,
                    "left",
                )
