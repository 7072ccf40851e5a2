"""Rasterizes a `Drawing` to a NumPy image, with antialiased text and polygons. No display is required."""

import itertools
import math
from functools import lru_cache

import numpy as np
import pygame
from numpy.typing import NDArray

from .colors import LINE, Color, Pixels
from .drawing import Box, Drawing, Line, PolygonMark, Text, Tiles
from .fonts import render_text
from .shapes import Vertices

_SUPERSAMPLING_FACTOR = 4  # Polygons are drawn at this scale and then downsampled.
_ANCHORS = {"left": "midleft", "center": "center", "right": "midright"}
_MIN_CELL_SIZE_FOR_BORDERS = 24  # In pixels.


def rasterize(drawing: Drawing, target: Pixels | None = None) -> Pixels:
    """Rasterize `drawing` onto `target`, or onto a new white image with even dimensions, as video encoders require."""
    width, height = drawing.width, drawing.height
    pixels = np.full((height + height % 2, width + width % 2, 3), 255, np.uint8) if target is None else target
    surface = to_surface(pixels)
    for mark, left, top in drawing.iter_positioned_marks():
        match mark:
            case Text(text, (x, y), size, color, align):
                sprite = render_text(text, size, color)
                surface.blit(sprite, sprite.get_rect(**{_ANCHORS[align]: (round(left + x), round(top + y))}))
            case PolygonMark(vertices, (x, y), size, color):
                sprite = _render_polygon(vertices, size, color)
                surface.blit(sprite, sprite.get_rect(center=(round(left + x), round(top + y))))
            case Box(rect, color, line_width):
                pygame.draw.rect(surface, color, pygame.Rect(rect).move(left, top), line_width)
            case Line(points, thickness, color):
                _draw_line(surface, [(left + x, top + y) for x, y in points], thickness, color)
            case Tiles():
                tiles = _render_tiles(mark)
                pixels[top : top + tiles.shape[0], left : left + tiles.shape[1]] = tiles
    return pixels


def to_surface(pixels: Pixels) -> pygame.Surface:
    """Return a surface that shares memory with `pixels`."""
    return pygame.image.frombuffer(pixels.data, (pixels.shape[1], pixels.shape[0]), "RGB")


@lru_cache(maxsize=512)
def _render_polygon(vertices: Vertices, size: int, color: Color) -> pygame.Surface:
    side = size * _SUPERSAMPLING_FACTOR
    supersampled = pygame.Surface((side, side), pygame.SRCALPHA)
    supersampled.fill((*color, 0))
    pygame.draw.polygon(supersampled, color, [((x + 0.5) * side, (y + 0.5) * side) for x, y in vertices])
    return pygame.transform.smoothscale(supersampled, (size, size))


def _draw_line(surface: pygame.Surface, points: list[tuple[float, float]], width: float, color: Color) -> None:
    """Draw a polyline with round joins and constant width. pygame's thick lines are thinner when diagonal."""
    for (x, y), (next_x, next_y) in itertools.pairwise(points):
        if length := math.hypot(next_x - x, next_y - y):
            dx, dy = ((width - 1) / 2 * component / length for component in (next_y - y, x - next_x))
            quad = [(x + dx, y + dy), (next_x + dx, next_y + dy), (next_x - dx, next_y - dy), (x - dx, y - dy)]
            pygame.draw.polygon(surface, color, quad)
    for point in points:
        pygame.draw.circle(surface, color, point, width / 2)


def _render_tiles(tiles: Tiles) -> Pixels:
    rows, columns, region_count, _ = tiles.colors.shape
    width, height = tiles.cell_size
    if region_count == 1:
        return tiles.colors[:, :, 0].repeat(width, axis=1).repeat(height, axis=0)
    colors_with_border = np.concatenate([tiles.colors, np.full((rows, columns, 1, 3), LINE, np.uint8)], axis=2)
    pixels = colors_with_border.take(_build_region_index_map(tiles.regions, width), axis=2)
    return pixels.transpose(0, 2, 1, 3, 4).reshape(rows * height, columns * width, 3)


@lru_cache(maxsize=16)
def _build_region_index_map(regions: tuple[Vertices, ...], side: int) -> NDArray[np.intp]:
    """Return the region index of each pixel in a cell. Border pixels have the index `len(regions)`."""
    surface = pygame.Surface((side, side), depth=8)
    for region_index, vertices in enumerate(regions):
        points = [(round((x + 0.5) * side), round((y + 0.5) * side)) for x, y in vertices]
        pygame.draw.polygon(surface, region_index, points)
        if side >= _MIN_CELL_SIZE_FOR_BORDERS:
            pygame.draw.polygon(surface, len(regions), points, 1)
    return pygame.surfarray.array2d(surface).T.astype(np.intp)
