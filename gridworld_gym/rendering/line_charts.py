"""Line charts of V by state, for one-dimensional state spaces. The policy's actions are plotted below V."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import colors, shapes
from .color_scale import Scale
from .colors import MUTED_COLOR, TEXT_COLOR
from .drawing import Box, Drawing, Inset, Line, PolygonMark, Text
from .fonts import measure_text_width
from .panels import Panel
from .value_tables import Floats, compute_argmax_mask

WIDTH = 900
FONT_SIZE = 28
MAX_MARKERS = 120  # With more states, the line is drawn without markers.
_LEFT_MARGIN = 130
_BLUE = (33, 102, 172)


@dataclass(frozen=True)
class LineChart:
    """A line chart layout. `states` are the plotted states and `positions` their x coordinates, in ascending order."""

    states: NDArray[np.intp]
    positions: Floats
    actions: Sequence[str]

    shape = (2, 3)  # The aspect ratio, as (rows, columns) of an equivalent map.

    def read_table(self, panel: Panel) -> Floats | None:
        if panel.V is not None and np.isnan(np.asarray(panel.V)[self.states]).any():
            raise ValueError("V must not contain NaN in the plotted states.")
        return None if panel.V is None else np.asarray(panel.V, float)[self.states]


def draw_line_chart(chart: LineChart, panel: Panel, V: Floats | None, scale: Scale) -> Drawing:
    plots = []
    if V is not None:
        plot = _Plot(
            chart, 460, "V", scale.low, scale.high, {tick: _format_tick(tick) for tick in _compute_ticks(*scale)}
        )
        points = plot.to_pixels(chart.positions, V.clip(*scale))
        vertices = list(dict.fromkeys(points))  # Deduplicate states that map to the same pixel.
        if len(vertices) > 1:
            plot.add(Line(vertices, 3, _BLUE))
        for point, is_unlearned in zip(points, panel.is_unlearned(V), strict=True) if len(V) <= MAX_MARKERS else ():
            plot.add(
                PolygonMark(shapes.DISC, point, 8 if len(V) > 30 else 14, colors.INACTIVE if is_unlearned else _BLUE)
            )
        plots.append(plot)
    if panel.policy is not None and (len(chart.actions) > 1 or not plots):
        last_action = len(chart.actions) - 1
        spacing = int(np.ceil(len(chart.actions) / 5))
        labels = {float(action_index): chart.actions[action_index] for action_index in range(last_action, -1, -spacing)}
        plot = _Plot(chart, min(260, 60 * len(chart.actions)), "action", -0.5, last_action + 0.5, labels)
        state_indices, action_indices = np.nonzero(compute_argmax_mask(np.asarray(panel.policy)[chart.states]))
        plot.add(
            *(
                PolygonMark(shapes.DISC, position, 8, colors.AGENT)
                for position in set(plot.to_pixels(chart.positions[state_indices], action_indices))
            )
        )
        plots.append(plot)
    drawing = Drawing(WIDTH, 0)
    for plot in plots:
        drawing.add(Inset(plot, 0, drawing.height))
        drawing.height += plot.height
    drawing.add(Text("state", ((_LEFT_MARGIN + WIDTH) / 2, drawing.height + FONT_SIZE / 2), FONT_SIZE))
    drawing.height += FONT_SIZE
    return drawing


class _Plot(Drawing):
    """A pair of axes. `ticks` maps y values to tick labels."""

    def __init__(self, chart: LineChart, height: int, y_label: str, low: float, high: float, ticks: dict[float, str]):
        super().__init__(WIDTH, height + 5 * FONT_SIZE // 2)
        x_min, x_max = float(chart.positions[0]), float(chart.positions[-1])
        self._x_mapping = [x_min, x_max] if x_min < x_max else [x_min - 1, x_max + 1], [_LEFT_MARGIN + 16, WIDTH - 24]
        self._y_mapping = [low, high], [FONT_SIZE + height, FONT_SIZE + 8]
        self.add(Text(y_label, (_LEFT_MARGIN, FONT_SIZE / 3), FONT_SIZE, TEXT_COLOR, "left"))
        for tick, label in ticks.items():
            [(_, y)] = self.to_pixels([x_min], [tick])
            font_size = min(FONT_SIZE, int(FONT_SIZE * (_LEFT_MARGIN - 12) / measure_text_width(label, FONT_SIZE)))
            self.add(
                Box((_LEFT_MARGIN, int(y), WIDTH - _LEFT_MARGIN, 1), colors.LINE),
                Text(label, (_LEFT_MARGIN - 8, y), font_size, MUTED_COLOR, "right"),
            )
        for tick in chart.positions.tolist() if len(chart.positions) <= 14 else _compute_ticks(x_min, x_max):
            [(x, _)] = self.to_pixels([tick], [low])
            self.add(Text(_format_tick(tick), (x, height + 1.8 * FONT_SIZE), FONT_SIZE, MUTED_COLOR))

    def to_pixels(self, positions: ArrayLike, values: ArrayLike) -> list[shapes.Point]:
        x, y = np.interp(positions, *self._x_mapping), np.interp(values, *self._y_mapping)  # type: ignore[arg-type]
        return list(zip(x.round().tolist(), y.round().tolist(), strict=True))


def _compute_ticks(low: float, high: float) -> list[float]:
    """Return at most seven round tick values in [`low`, `high`]."""
    power = 10.0 ** np.floor(np.log10((high - low) / 6))
    step = next(mantissa * power for mantissa in (1, 2, 5, 10) if (high - low) / (mantissa * power) <= 6)
    return (step * np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)).tolist()  # type: ignore[no-any-return]


def _format_tick(value: float) -> str:
    return f"{value:z.6g}".replace("-", "−")
