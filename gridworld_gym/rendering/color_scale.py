"""The color scale and its colorbar."""

import math
import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from . import colors
from .ansi import make_number_formatter
from .colors import MUTED_COLOR, Pixels
from .drawing import Box, Drawing, Text, Tiles
from .value_tables import Floats

ScaleLike = float | Sequence[float]

_STRIPE_HEIGHT = 4  # Pixels per color step in the colorbar.


class Scale(NamedTuple):
    """A diverging color scale: white at 0 (or at the bound nearest to 0), blue above and red below."""

    low: float
    high: float

    @classmethod
    def parse(cls, scale: ScaleLike) -> Self:
        bounds = np.array(scale, object).ravel().tolist()
        if all(isinstance(bound, Real) and math.isfinite(bound) for bound in bounds):
            bounds = [-bounds[0], bounds[0]] if len(bounds) == 1 else bounds
            if len(bounds) == 2 and bounds[0] < bounds[1]:
                return cls(*map(float, bounds))
        raise ValueError(
            "scale must be a finite pair (low, high) with low < high, or a positive number x for (-x, x), "
            f"got {reprlib.repr(scale)}."
        )

    @classmethod
    def from_tables(cls, tables: Sequence[Floats]) -> Self:
        """Return the smallest scale that contains 0 and all finite values in `tables`, or (-1, 1) if all are 0."""
        finite_values = [table[np.isfinite(table)] for table in tables]
        low = min((values.min(initial=0.0) for values in finite_values), default=0.0)
        high = max((values.max(initial=0.0) for values in finite_values), default=0.0)
        return cls(float(low), float(high)) if low < high else cls(-1.0, 1.0)

    @property
    def max_abs(self) -> float:
        return max(-self.low, self.high)

    def round_outward(self) -> Scale:
        """Expand the bounds to round numbers, so that colors rarely jump while a table is being learned."""
        return Scale(-_round_up(-self.low), _round_up(self.high))

    def compute_colors(self, values: Floats) -> Pixels:
        midpoint = min(max(0.0, self.low), self.high)
        return colors.apply_colormap(
            np.clip(values, self.low, self.high) - midpoint, max(midpoint - self.low, self.high - midpoint)
        )

    def draw_colorbar(self, height: int, font_size: int, tables: Sequence[Floats] = ()) -> Drawing:
        """Draw the colorbar. A bound is prefixed with ≤ or ≥ if a value in `tables` lies beyond it."""
        width = font_size * 3 // 4
        format_number = make_number_formatter(self.max_abs)
        stripe_colors = self.compute_colors(np.linspace(self.high, self.low, height // _STRIPE_HEIGHT))
        height = len(stripe_colors) * _STRIPE_HEIGHT
        colorbar = Drawing(5 * font_size, height, [Tiles(stripe_colors[:, None, None], (width, _STRIPE_HEIGHT))])
        colorbar.add(Box((0, 0, width, height), colors.LINE, 1))

        def add_label(value: float, y: float, prefix: str = "") -> None:
            text = format_number(value).replace("-", "−") if value else "0"
            colorbar.add(Text(prefix + text, (width + 8, y), font_size, MUTED_COLOR, "left"))

        tolerance = 1e-3 * (self.high - self.low)
        exceeds_high = any((table > self.high + tolerance).any() for table in tables)
        exceeds_low = any((table < self.low - tolerance).any() for table in tables)
        add_label(self.high, 0.3 * font_size, "≥ " if exceeds_high else "")
        add_label(self.low, height - 0.3 * font_size, "≤ " if exceeds_low else "")
        if font_size < (zero_y := height * self.high / (self.high - self.low)) < height - font_size:
            add_label(0, zero_y)
        return colorbar


def _round_up(value: float) -> float:
    if not 1e-300 < value < 1e300:
        return value
    power = 10.0 ** math.floor(math.log10(value))
    return next(mantissa * power for mantissa in (1, 1.5, 2, 3, 5, 7, 10, 15) if mantissa * power >= value)


def draw_initial_value_legend(font_size: int) -> Drawing:
    """Draw the legend that appears below the colorbar when some entries still equal the initial value."""
    width = font_size * 3 // 4
    legend = Drawing(5 * font_size, 2 * font_size, [Box((0, font_size // 3, width, width), colors.INITIAL_VALUE_COLOR)])
    for line_index, word in enumerate(["initial", "value"]):
        legend.add(
            Text(
                word,
                (width + 8, (0.4 + 0.65 * line_index) * font_size),
                max(17, font_size * 5 // 6),
                MUTED_COLOR,
                "left",
            )
        )
    return legend
