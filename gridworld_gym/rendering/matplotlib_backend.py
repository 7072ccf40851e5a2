"""Draws a `Drawing` on matplotlib's axes, as vector graphics with real text."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib import collections, text
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from .colors import LINE
from .drawing import Box, Drawing, Line, Mark, PolygonMark, Text, Tiles
from .shapes import SQUARE

PIXELS_PER_INCH = 200
MAX_VECTOR_TILES = 40_000  # More would overload a viewer, so larger grids are embedded as one pixel per tile.
_FONT_SCALE = 0.6  # Makes matplotlib's default font as wide as pygame's.
_BASELINE = 0.23  # The baseline's offset below the glyphs' vertical center, as a fraction of the font size.


def draw(drawing: Drawing, ax: Axes) -> None:
    ax.set(xlim=(0, drawing.width), ylim=(drawing.height, 0), aspect="equal")
    ax.set_axis_off()
    for layer, artist in enumerate(_create_artists(drawing, ax)):
        artist.set(zorder=layer / 1e6, in_layout=False)  # Keep the order, below any user-added artists.
        ax.add_artist(artist)


def encode(drawing: Drawing, file_format: str) -> bytes:
    """Encode `drawing` as "svg" or "pdf". The output is deterministic."""
    figure = Figure(figsize=(drawing.width / PIXELS_PER_INCH, drawing.height / PIXELS_PER_INCH))
    draw(drawing, figure.add_axes((0, 0, 1, 1)))
    buffer = io.BytesIO()
    # Font type 42 is TrueType, since journals reject Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "gridworld"}):
        figure.savefig(buffer, format=file_format, metadata={"Date" if file_format == "svg" else "CreationDate": None})
    return buffer.getvalue()


def _get_points_per_pixel(artist: Artist) -> float:
    """Return the current points per drawing pixel. Call at draw time, since the axes may be resized until then."""
    ax: Any = artist.axes
    return float(abs(ax.transData.get_matrix()[0, 0]) * 72 / ax.figure.dpi)


class _ScaledText(text.Text):
    def __init__(self, mark: Text, left: int, top: int) -> None:
        x, y = left + mark.position[0], top + mark.position[1] + _BASELINE * mark.size
        red, green, blue = np.divide(mark.color, 255)
        sanitized_text = re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "?", mark.text)  # Invalid in XML.
        super().__init__(x, y, sanitized_text, color=(red, green, blue), ha=mark.align, parse_math=False, usetex=False)
        self._size_in_pixels = _FONT_SCALE * mark.size

    def draw(self, renderer: RendererBase) -> None:
        self.set_fontsize(max(1, self._size_in_pixels * _get_points_per_pixel(self)))
        super().draw(renderer)


class _ScaledPolygons(collections.PolyCollection):
    def __init__(self, polygons: Any, face_colors: Any, edge_colors: Any, widths: Any, closed: bool = True) -> None:
        style: dict[str, Any] = {
            "facecolors": face_colors,
            "edgecolors": edge_colors,
            "joinstyle": "round",
            "capstyle": "round",
        }
        super().__init__(polygons, closed=closed, snap=False, **style)
        self._widths_in_pixels = np.atleast_1d(widths)

    def draw(self, renderer: RendererBase) -> None:
        self.set_linewidth((self._widths_in_pixels * _get_points_per_pixel(self)).tolist())
        super().draw(renderer)


def _create_artists(drawing: Drawing, ax: Axes) -> Iterator[Artist]:
    def is_polygon(positioned_mark: tuple[Mark, int, int]) -> bool:
        return isinstance(positioned_mark[0], PolygonMark | Box)

    for are_polygons, marks in itertools.groupby(drawing.iter_positioned_marks(), is_polygon):
        if are_polygons:  # One artist for many polygons is much faster.
            yield _ScaledPolygons(*zip(*itertools.starmap(_get_polygon_properties, marks), strict=True))
            continue
        for mark, left, top in marks:
            if isinstance(mark, Text) and mark.text:
                yield _ScaledText(mark, left, top)
            elif isinstance(mark, Line):
                points = np.add(mark.points, (left, top))
                yield _ScaledPolygons([points], "none", [np.divide(mark.color, 255)], mark.width, closed=False)
            elif isinstance(mark, Tiles):
                yield from _create_tile_artists(mark, left, top, ax)


def _get_polygon_properties(mark: PolygonMark | Box, left: int, top: int) -> tuple[Any, Any, Any, float]:
    """Return the vertices, face color, edge color and edge width of `mark`."""
    if isinstance(mark, PolygonMark):
        vertices = np.multiply(mark.vertices, mark.size) + mark.position
        line_width = 0
    else:
        origin, size = np.reshape(mark.rect, (2, 2))
        vertices = origin + size / 2 + np.multiply(SQUARE, size - mark.line_width)
        line_width = mark.line_width
    color = np.divide(mark.color, 255)
    return np.add(vertices, (left, top)), (*color, float(not line_width)), color, line_width


def _create_tile_artists(tiles: Tiles, left: int, top: int, ax: Axes) -> Iterator[Artist]:
    rows, columns, region_count, _ = tiles.colors.shape
    width, height = tiles.cell_size
    if region_count == 1 and rows * columns > MAX_VECTOR_TILES:
        extent = (left, left + columns * width, top + rows * height, top)
        image = AxesImage(ax, interpolation="none", origin="upper", extent=extent)
        image.set_data(tiles.colors[:, :, 0])
        yield image
        return
    centers = (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) * tiles.cell_size + (left, top)
    for region_index, vertices in enumerate(tiles.regions):
        colors = tiles.colors[:, :, region_index].reshape(-1, 3) / 255
        if region_count == 1:
            # Outline each tile in its face color, or viewers show hairline gaps between tiles.
            edge_colors: Any = colors
            line_width = min(1.5, width / 8)
        else:
            edge_colors = [np.divide(LINE, 255)]
            line_width = min(1, width / 40)
        yield _ScaledPolygons(
            centers[:, None] + np.multiply(vertices, tiles.cell_size), colors, edge_colors, line_width
        )
