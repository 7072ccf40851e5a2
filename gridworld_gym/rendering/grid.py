"""A grid of square cells: pixel coordinates, and number formats that fit in a cell."""

from collections.abc import Callable

import numpy as np

from . import colors
from .ansi import make_number_formatter
from .colors import Color, Pixels
from .drawing import Box, Drawing, Tiles
from .fonts import fit_font_size
from .shapes import SQUARE, Point, Vertices
from .value_tables import Floats

MIN_FONT_SIZE = 13
MIN_SHAPE_SIZE = 7  # In pixels. Smaller cells show only their fill color.


class Grid:
    def __init__(self, shape: tuple[int, int], width: int, height: int, max_cell_size: int) -> None:
        """Choose the largest cell size, at least 1 pixel, at which the grid fits in `width` × `height`."""
        self.rows, self.columns = shape
        self.cell_size = max(1, min(width // self.columns, height // self.rows, max_cell_size))
        self.line_width = 0 if self.cell_size < MIN_SHAPE_SIZE else 1 + self.cell_size // 100
        self.width = self.columns * self.cell_size + self.line_width
        self.height = self.rows * self.cell_size + self.line_width

    def get_point(self, row: int, col: int, right: float = 0.0, down: float = 0.0) -> Point:
        """Return the pixel position at an offset (`right`, `down`), in cell units, from a cell's center."""
        return (col + 0.5 + right) * self.cell_size + self.line_width / 2, (
            row + 0.5 + down
        ) * self.cell_size + self.line_width / 2

    def fill_cell(self, row: int, col: int, color: Color) -> Box:
        """Return a box that fills a cell, excluding its grid lines."""
        side = self.cell_size - self.line_width
        return Box((col * self.cell_size + self.line_width, row * self.cell_size + self.line_width, side, side), color)

    def draw_tiles(self, fill: Pixels, regions: tuple[Vertices, ...] = (SQUARE,)) -> Drawing:
        """Draw the cells and grid lines. `fill` has a color per cell, or per region of each cell."""
        cell_size = self.cell_size
        line_width = self.line_width
        drawing = Drawing(self.width, self.height)
        drawing.add(Tiles(fill.reshape(self.rows, self.columns, -1, 3), (cell_size, cell_size), regions))
        # Dark grid lines keep the regions of adjacent cells from appearing merged.
        color = colors.LINE if len(regions) == 1 else colors.WALL
        if line_width:
            drawing.add(*(Box((0, row * cell_size, self.width, line_width), color) for row in range(self.rows + 1)))
            drawing.add(*(Box((col * cell_size, 0, line_width, self.height), color) for col in range(self.columns + 1)))
        return drawing

    def choose_number_format(self, table: Floats, width: float, height: float) -> tuple[Callable[[float], str], int]:
        """Return a formatter and a font size (0 if none fits) for a box of `width` × `height` in cell units."""
        table = np.where(np.isfinite(table), table, 0.0)
        max_abs = float(abs(table).max())
        are_integers = 1 < max_abs < 1e5 and abs(table - table.round()).max() < 1e-9
        format_number = (lambda value: f"{value:z.0f}") if are_integers else make_number_formatter(max_abs)
        longest_text = format_number(-max_abs if table.min() < 0 else max_abs).replace("-", "−")
        font_size = fit_font_size(longest_text, width * self.cell_size, max(height * self.cell_size, MIN_FONT_SIZE))
        return lambda value: format_number(value).replace("-", "−"), font_size if font_size >= MIN_FONT_SIZE else 0
