"""Named colors and the colormap, which runs from red through white to blue and is colorblind-safe."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Color = tuple[int, int, int]
Pixels = NDArray[np.uint8]

WHITE = (255, 255, 255)
TEXT_COLOR = (28, 33, 43)
MUTED_COLOR = (98, 106, 120)
INITIAL_VALUE_COLOR = (229, 225, 214)
FLOOR = (247, 247, 247)
PANEL_BACKGROUND = (236, 240, 244)
LINE = (203, 208, 216)
WALL = (62, 68, 80)
INACTIVE = (158, 164, 175)
GOAL = (255, 216, 102)
GOAL_STAR = (140, 92, 0)
AGENT = (118, 66, 190)
CHANGED = (0, 140, 110)
ACTIONS = [(245, 205, 128), (160, 210, 240), (140, 212, 190), (230, 185, 210), (244, 238, 150), (232, 170, 130)]

# Seven classes of ColorBrewer's RdBu, by Cynthia Brewer.
_COLORMAP_ANCHORS = [
    (178, 24, 43),
    (239, 138, 98),
    (253, 219, 199),
    FLOOR,
    (209, 229, 240),
    (103, 169, 207),
    (33, 102, 172),
]
_COLORMAP_STOPS = [-1, -0.55, -0.18, 0, 0.18, 0.55, 1]
_LEVELS_PER_SIGN = 127
_COLORMAP = (
    np.array(
        [
            np.interp(np.linspace(-1, 1, 2 * _LEVELS_PER_SIGN + 1), _COLORMAP_STOPS, channel)
            for channel in zip(*_COLORMAP_ANCHORS, strict=True)
        ]
    )
    .T.round()
    .astype(np.uint8)
)


def apply_colormap(values: NDArray[Any], limit: float) -> Pixels:
    """Map `values` to RGB colors on a scale from `-limit` to `limit`."""
    levels = np.rint(np.clip(values / limit, -1, 1) * _LEVELS_PER_SIGN).astype(int)
    colors: Pixels = _COLORMAP[levels + _LEVELS_PER_SIGN]
    return colors


@cache
def build_recording_palette() -> bytes:
    """Build one palette for all frames, to avoid flicker: the colormap, named colors and antialiasing blends."""
    color_pairs = [
        (WHITE, TEXT_COLOR),
        (PANEL_BACKGROUND, MUTED_COLOR),
        (WHITE, AGENT),
        (GOAL, GOAL_STAR),
        (INACTIVE, TEXT_COLOR),
        (LINE, WALL),
    ]
    gradients = [np.linspace(start_color, end_color, 16) for start_color, end_color in [*color_pairs, (FLOOR, CHANGED)]]
    return (
        np.concatenate([*gradients, np.linspace(INITIAL_VALUE_COLOR, MUTED_COLOR, 8), _COLORMAP[1::2]])
        .round()
        .astype(np.uint8)
        .tobytes()
    )


def to_color(pixel: NDArray[Any]) -> Color:
    red, green, blue = pixel.tolist()
    return red, green, blue


def choose_text_color(background: NDArray[Any]) -> Color:
    """Return the text color that is most legible on `background`."""
    red, green, blue = color = to_color(background)
    if color == INITIAL_VALUE_COLOR:
        return MUTED_COLOR
    return TEXT_COLOR if 0.299 * red + 0.587 * green + 0.114 * blue > 125 else WHITE
