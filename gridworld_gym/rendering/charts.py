"""Heatmaps with labeled axes, for envs whose states are not map cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import colors
from .color_scale import Scale
from .colors import MUTED_COLOR, TEXT_COLOR, WHITE
from .drawing import Drawing, Inset, Text
from .fonts import fit_font_size, measure_text_width
from .grid import MIN_FONT_SIZE, Grid
from .panels import Panel
from .value_tables import Floats, compute_argmax_mask

_FONT_SIZE = 24


class Axis(NamedTuple):
    name: str
    labels: Sequence[str]


@dataclass(frozen=True)
class Chart:
    """A heatmap layout. `states[row, column]` is a state index, or −1 for none. Panel tables are indexed by state."""

    rows: Axis
    columns: Axis
    states: NDArray[np.intp]
    actions: Sequence[str]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.labels), len(self.columns.labels)

    @property
    def live(self) -> NDArray[np.bool_]:
        return self.states >= 0

    @property
    def max_cell_size(self) -> int:
        """The maximum cell size in pixels. Long column or action labels need wider cells."""
        return int(
            min(
                max(
                    64, *(measure_text_width(label, _FONT_SIZE) + 16 for label in [*self.columns.labels, *self.actions])
                ),
                130,
            )
        )

    def read_table(self, panel: Panel) -> Floats | None:
        if panel.V is None:
            return None
        table = np.where(self.live, np.asarray(panel.V)[self.states], 0.0)
        if np.isnan(table).any():
            raise ValueError(f"V must not contain NaN, got NaN for state {self.states[np.isnan(table)][0]}.")
        return table


def draw_chart(chart: Chart, grid: Grid, panel: Panel, table: Floats | None, scale: Scale) -> Drawing:
    """Draw a heatmap in which each cell shows its value above its most probable action."""
    has_state = chart.live
    greedy_mask = None if panel.policy is None else compute_argmax_mask(np.asarray(panel.policy)[chart.states])
    if table is not None:
        fill = panel.compute_colors(table, scale)
    else:
        fill = np.full((*has_state.shape, 3), colors.FLOOR, np.uint8)
        if greedy_mask is not None:
            has_unique_action = greedy_mask.sum(axis=-1) == 1
            fill[has_unique_action] = np.take(
                colors.ACTIONS, greedy_mask.argmax(axis=-1)[has_unique_action], axis=0, mode="wrap"
            )
    fill[~has_state] = WHITE
    cells = grid.draw_tiles(fill)

    format_number, value_font_size = (str, 0) if table is None else grid.choose_number_format(table, 0.8, 0.36)
    name_font_size = min(fit_font_size(name, 0.8 * grid.cell_size, 0.36 * grid.cell_size) for name in chart.actions)
    names_fit = greedy_mask is not None and name_font_size >= MIN_FONT_SIZE
    vertical_offset = 0.18 if value_font_size and names_fit else 0.0
    for row, col in np.argwhere(has_state).tolist() if value_font_size or names_fit else ():
        text_color = colors.choose_text_color(fill[row, col])
        if table is not None and value_font_size:
            cells.add(
                Text(
                    format_number(table[row, col]),
                    grid.get_point(row, col, down=-vertical_offset),
                    value_font_size,
                    text_color,
                )
            )
        if greedy_mask is not None and names_fit:
            names = [chart.actions[action] for action in np.flatnonzero(greedy_mask[row, col]).tolist()]
            text = "any" if len(names) == len(chart.actions) > 1 else "/".join(names)
            cells.add(
                Text(
                    text,
                    grid.get_point(row, col, down=vertical_offset),
                    fit_font_size(text, 0.9 * grid.cell_size, name_font_size),
                    text_color,
                )
            )
    return _add_axes(cells, chart, grid)


def _add_axes(cells: Drawing, chart: Chart, grid: Grid) -> Drawing:
    left = int(max(measure_text_width(label, _FONT_SIZE) for label in chart.rows.labels)) + 12
    top = _FONT_SIZE + 4
    width = max(
        left + grid.width,
        *(int(measure_text_width(axis.name, _FONT_SIZE)) + left for axis in (chart.rows, chart.columns)),
    )
    drawing = Drawing(width, top + grid.height + 2 * _FONT_SIZE + 10, [Inset(cells, left, top)])
    drawing.add(Text(chart.rows.name, (0, _FONT_SIZE / 2), _FONT_SIZE, TEXT_COLOR, "left"))
    for row in range(0, grid.rows, math.ceil(_FONT_SIZE / grid.cell_size)):
        drawing.add(
            Text(chart.rows.labels[row], (left - 8, top + grid.get_point(row, 0)[1]), _FONT_SIZE, MUTED_COLOR, "right")
        )
    max_label_width = max(measure_text_width(label, _FONT_SIZE) for label in chart.columns.labels)
    label_y = top + grid.height + 0.7 * _FONT_SIZE
    for col in range(0, grid.columns, math.ceil((max_label_width + 8) / grid.cell_size)):
        drawing.add(
            Text(chart.columns.labels[col], (left + grid.get_point(0, col)[0], label_y), _FONT_SIZE, MUTED_COLOR)
        )
    drawing.add(Text(chart.columns.name, ((left + width) / 2, label_y + _FONT_SIZE + 2), _FONT_SIZE))
    return drawing
