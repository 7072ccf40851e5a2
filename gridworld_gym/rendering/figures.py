"""Figures: a grid of panels that share one color scale."""

import math
import reprlib
from collections.abc import Sequence
from copy import deepcopy
from numbers import Integral

from ..worlds.world import World
from .board import Board
from .charts import Chart, draw_chart
from .color_scale import Scale, ScaleLike, draw_initial_value_legend
from .colors import MUTED_COLOR
from .drawing import Drawing, Inset, Text
from .fonts import fit_font_size
from .grid import Grid
from .line_charts import LineChart, draw_line_chart
from .panels import Panel
from .picture import Picture, check_drawable
from .value_tables import Floats
from .values import draw_panel

StateLayout = World | Chart | LineChart  # Maps states to positions in a panel.

MAX_PANELS = 400
_MARGIN = 28
_FONT_SIZE = 28


def build_figure(
    parts: Sequence[tuple[StateLayout, Panel]], scale: ScaleLike | None = None, columns: int | None = None
) -> Picture:
    if len(parts) > MAX_PANELS:
        raise ValueError(f"A picture must have at most {MAX_PANELS} panels, got {len(parts):,}.")
    if columns is not None and (not isinstance(columns, Integral) or columns < 1):
        raise ValueError(f"columns must be an integer >= 1, got {reprlib.repr(columns)}.")
    shapes = [layout.shape for layout, _ in parts]
    for shape in shapes:
        check_drawable(shape)
    columns = min(columns or _choose_column_count(shapes), len(parts))
    panels = [panel for _, panel in parts]
    tables = [
        panel.read_table(layout) if isinstance(layout, World) else layout.read_table(panel) for layout, panel in parts
    ]
    panel_tables = [(panel, table) for panel, table in zip(panels, tables, strict=True) if table is not None]
    fixed_scale = None if scale is None else Scale.parse(scale)
    color_scale = fixed_scale or _choose_color_scale(panel_tables)
    y_scale = fixed_scale or Scale.from_tables([table for _, table in panel_tables if table.ndim == 1]).round_outward()
    heatmaps = [
        (layout.live, panel, table)
        for (layout, panel), table in zip(parts, tables, strict=True)
        if table is not None and not isinstance(layout, LineChart)
    ]

    has_action_values = any(panel.Q is not None for panel in panels)  # Q needs larger cells, with one value per action.
    width = max(1680 if columns == 1 else 1400 // columns, 1200 if has_action_values else 700)
    drawings = []
    for (layout, panel), table, shape in zip(parts, tables, shapes, strict=True):
        if isinstance(layout, World):
            drawings.append(
                draw_panel(Board(layout, width, 1000, 200 if has_action_values else 160), panel, table, color_scale)
            )
        elif isinstance(layout, LineChart):
            drawings.append(draw_line_chart(layout, panel, table, y_scale))
        else:
            drawings.append(
                draw_chart(layout, Grid(shape, width, 1200, layout.max_cell_size), panel, table, color_scale)
            )
    drawing, top, bottom = _draw_panel_grid(drawings, panels, columns)

    if heatmaps:
        has_unlearned = any(panel.is_unlearned(table)[state_mask].any() for state_mask, panel, table in heatmaps)
        legend_height = 2 * _FONT_SIZE if has_unlearned else 0
        height = max(100, min(bottom - top - legend_height, 480))
        colorbar = color_scale.draw_colorbar(
            height, _FONT_SIZE, [panel.select_learned(table) for _, panel, table in heatmaps]
        )
        colorbar_top = max(top, (top + bottom - height - legend_height) // 2)
        drawing.add(Inset(colorbar, drawing.width, colorbar_top))
        if has_unlearned:
            drawing.add(Inset(draw_initial_value_legend(_FONT_SIZE), drawing.width, colorbar_top + height + 12))
        drawing.width += colorbar.width
        drawing.height = max(drawing.height, colorbar_top + height + legend_height + _MARGIN)
    return Picture(drawing, [(layout, deepcopy(panel)) for layout, panel in parts], fixed_scale)


def _choose_column_count(shapes: Sequence[tuple[int, int]]) -> int:
    """Return 1 for wide maps and up to 4 for others, or more if that makes a large figure roughly square."""
    height, width = shapes[0]
    max_per_row = max(1 if width > 2 * height else 4, round(math.sqrt(len(shapes) * height / width)))
    return math.ceil(len(shapes) / math.ceil(len(shapes) / max_per_row))


def _choose_color_scale(panel_tables: Sequence[tuple[Panel, Floats]]) -> Scale:
    """Return a scale limited to the magnitude of V, since extreme Q values would reduce the others' contrast."""
    scale = Scale.from_tables([panel.select_learned(table) for panel, table in panel_tables])
    state_values = [
        values for panel, table in panel_tables if panel.Q is None and (values := panel.select_learned(table)).any()
    ]
    max_abs = Scale.from_tables(state_values).max_abs if state_values else scale.max_abs
    return Scale(max(scale.low, -max_abs), min(scale.high, max_abs))


def _draw_panel_grid(drawings: Sequence[Drawing], panels: Sequence[Panel], columns: int) -> tuple[Drawing, int, int]:
    """Lay out `drawings` with titles and captions. Return the figure, the first row's top and the last row's bottom."""
    title_height = 48 if any(panel.title for panel in panels) else 0
    caption_height = 40 if any(panel.caption for panel in panels) else 0
    width = max(*(panel_drawing.width for panel_drawing in drawings), 260 if title_height or caption_height else 0)
    figure = Drawing(_MARGIN + columns * (width + _MARGIN), _MARGIN)
    for row_start in range(0, len(drawings), columns):
        top = figure.height
        row = drawings[row_start : row_start + columns]
        for column, (drawing, panel) in enumerate(zip(row, panels[row_start:], strict=False)):
            left = _MARGIN + column * (width + _MARGIN)
            center_x = left + width / 2
            bottom = top + title_height + drawing.height
            figure.add(
                Inset(drawing, left + (width - drawing.width) // 2, top + title_height),
                Text(panel.title, (center_x, top + 18), fit_font_size(panel.title, width, 42)),
                Text(panel.caption, (center_x, bottom + 26), fit_font_size(panel.caption, width, 32), MUTED_COLOR),
            )
        figure.height += title_height + max(panel_drawing.height for panel_drawing in row) + caption_height + _MARGIN
    return figure, _MARGIN + title_height, figure.height - caption_height - _MARGIN
