"""Polygons. Vertices are (right, down) offsets from the center of a unit square."""

import math
from functools import lru_cache

Point = tuple[float, float]
Vertices = tuple[Point, ...]
Direction = tuple[int, int]  # down, right

STAY = (0, 0)


def _make_radial_polygon(radii: list[float]) -> Vertices:
    angle_step = math.tau / len(radii)
    return tuple(
        (radius * math.sin(index * angle_step), -radius * math.cos(index * angle_step))
        for index, radius in enumerate(radii)
    )


def scale_polygon(polygon: Vertices, factor: float) -> Vertices:
    return tuple((x * factor, y * factor) for x, y in polygon)


SQUARE: Vertices = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))
DISC = _make_radial_polygon([0.5] * 48)
STAR = _make_radial_polygon([0.5, 0.22] * 5)
ARROWHEAD = ((0.45, 0.0), (-0.4, 0.36), (-0.2, 0.0), (-0.4, -0.36))  # The notch makes diagonals distinguishable.
ARROW = ((0.4, 0.0), (0.12, 0.2), (0.12, 0.055), (-0.3, 0.055), (-0.3, -0.055), (0.12, -0.055), (0.12, -0.2))
TIED_ARROW = ((0.44, 0.0), (0.24, 0.14), (0.24, 0.04), (-0.04, 0.04), (-0.04, -0.04), (0.24, -0.04), (0.24, -0.14))


def make_corner_triangle(side: float, down: int) -> Vertices:
    """Return a triangle in the top left (`down=-1`) or bottom left (`down=1`) corner."""
    return (-0.5, down / 2), (side - 0.5, down / 2), (-0.5, down * (0.5 - side))


@lru_cache(maxsize=64)
def rotate_polygon(polygon: Vertices, direction: Direction) -> Vertices:
    """Rotate a right-pointing `polygon` to `direction`. Return a small disc for `STAY`."""
    if direction == STAY:
        return scale_polygon(DISC, 0.3)
    cos, sin = to_unit_vector(direction)
    return tuple((x * cos - y * sin, x * sin + y * cos) for x, y in polygon)


@lru_cache(maxsize=64)
def compute_wedges(directions: tuple[Direction, ...]) -> tuple[Vertices, ...]:
    """Partition the unit square into the region nearest to each direction. `STAY` gets a central disc."""
    unit_vectors = [to_unit_vector(direction) for direction in directions if direction != STAY]

    def compute_wedge(direction: Direction) -> Vertices:
        if direction == STAY:
            return scale_polygon(DISC, 0.34) if unit_vectors else SQUARE
        x, y = to_unit_vector(direction)
        polygon = SQUARE
        for other_x, other_y in unit_vectors:
            polygon = _clip_to_half_plane(polygon, (x - other_x, y - other_y))
        return polygon

    return tuple(map(compute_wedge, directions))


def to_unit_vector(direction: Direction) -> Point:
    down, right = direction
    return right / math.hypot(down, right), down / math.hypot(down, right)


def _clip_to_half_plane(polygon: Vertices, normal: Point) -> Vertices:
    """Clip `polygon` to the half-plane through the origin that `normal` points into."""
    clipped = []
    for (x, y), (next_x, next_y) in zip(polygon, [*polygon[1:], polygon[0]], strict=True):
        distance, next_distance = (round(normal[0] * a + normal[1] * b, 9) for a, b in [(x, y), (next_x, next_y)])
        if distance >= 0:
            clipped.append((x, y))
        if distance * next_distance < 0:
            fraction = distance / (distance - next_distance)
            clipped.append((x + fraction * (next_x - x), y + fraction * (next_y - y)))
    return tuple(clipped)
