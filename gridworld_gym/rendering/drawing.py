"""A backend-independent picture: a list of marks, positioned in pixels from the top left corner.

`pygame_backend` rasterizes it, and `matplotlib_backend` converts it to vector graphics.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .colors import TEXT_COLOR, Color, Pixels
from .shapes import SQUARE, Point, Vertices

Align = Literal["left", "center", "right"]


class Text(NamedTuple):
    text: str
    position: Point  # The y coordinate is the vertical center of the glyphs.
    size: int
    color: Color = TEXT_COLOR
    align: Align = "center"


class PolygonMark(NamedTuple):
    """A polygon scaled to `size` pixels and centered at `position`."""

    vertices: Vertices
    position: Point
    size: int
    color: Color


class Box(NamedTuple):
    rect: tuple[int, int, int, int]  # left, top, width, height
    color: Color
    line_width: int = 0


class Line(NamedTuple):
    points: list[Point]
    width: int
    color: Color


class Tiles(NamedTuple):
    """A grid of cells that starts at the origin. Every cell is divided into the same polygonal `regions`."""

    colors: Pixels  # rows × columns × regions × 3
    cell_size: tuple[int, int]  # width, height
    regions: tuple[Vertices, ...] = (SQUARE,)


Mark = Text | PolygonMark | Box | Line | Tiles


class Inset(NamedTuple):
    drawing: Drawing
    left: int
    top: int


@dataclass
class Drawing:
    """A list of marks in z-order: later marks are drawn over earlier ones."""

    width: int
    height: int
    marks: list[Mark | Inset] = field(default_factory=list)

    def add(self, *marks: Mark | Inset) -> None:
        self.marks += marks

    def iter_positioned_marks(self, left: int = 0, top: int = 0) -> Iterator[tuple[Mark, int, int]]:
        """Yield (mark, left, top) for every mark, including those in insets. (left, top) is the mark's origin."""
        for mark in self.marks:
            if isinstance(mark, Inset):
                yield from mark.drawing.iter_positioned_marks(left + mark.left, top + mark.top)
            else:
                yield mark, left, top
