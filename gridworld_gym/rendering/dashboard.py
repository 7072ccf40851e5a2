"""The screen layout of `watch` and `play`: boards, a side panel of statistics, and the key bindings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..worlds.world import World
from . import colors
from .board import Board
from .color_scale import Scale, draw_initial_value_legend
from .colors import MUTED_COLOR, TEXT_COLOR, Pixels
from .drawing import Box, Drawing, Inset, Mark, Text
from .fonts import fit_font_size, measure_text_width
from .panels import Panel
from .pygame_backend import rasterize
from .values import draw_panel

SidePanelRows = Sequence[tuple[str, str]]
Section = tuple[str, SidePanelRows]  # A side panel section: its heading and (name, value) rows.

# Maps the first word of a side panel row to the color that marks the corresponding cell on the board.
ROW_MARKER_COLORS = {"S": TEXT_COLOR, "S'": colors.AGENT, "new": colors.CHANGED}

_MARGIN = 20
_TITLE_HEIGHT = 38
_ROW_HEIGHT = 22
_COLORBAR_WIDTH = 100
_SIDE_PANEL_WIDTH = 300


@dataclass(frozen=True)
class Scene:
    """A panel and the states to highlight on it."""

    world: World
    panel: Panel
    agent_state: int | None = None  # S'
    previous_state: int | None = None  # S
    changed_states: Sequence[int] = ()


class Dashboard:
    def __init__(
        self,
        world: World,
        scene_count: int,
        section_row_counts: Sequence[int],
        key_bindings: Sequence[SidePanelRows] = (),
    ) -> None:
        """Compute the layout. Section i reserves `section_row_counts[i]` rows, so it never moves between frames."""
        self._section_tops = [
            _MARGIN,
            *(_MARGIN + top for top in accumulate((row_count + 1.4) * _ROW_HEIGHT for row_count in section_row_counts)),
        ]
        self._key_bindings = key_bindings
        self._is_stacked = world.width > 1.8 * world.height
        columns, rows = (1, scene_count) if self._is_stacked else (scene_count, 1)
        width = 800 if self._is_stacked else min(700, 1060 // columns)
        self._board_limits = width, 700 // rows - (_TITLE_HEIGHT if rows > 1 else 0), 120
        self._boards = [Board(world, *self._board_limits)] * scene_count
        board = self._boards[0]
        self._board_stride = max(board.width, 280) + _MARGIN, _TITLE_HEIGHT + board.full_height + _MARGIN
        self._colorbar_left = _MARGIN + columns * self._board_stride[0]
        self._side_panel_left = self._colorbar_left + _COLORBAR_WIDTH
        self._width = max(self._side_panel_left + _SIDE_PANEL_WIDTH, 900 if key_bindings else 0)
        self._height = max(_MARGIN + rows * self._board_stride[1], int(self._section_tops[-1]) + _MARGIN)
        self._boards_height = _MARGIN + rows * self._board_stride[1]
        self._colorbar_height = max(100, min(rows * self._board_stride[1] - _TITLE_HEIGHT - _MARGIN - 45, 400))

    @property
    def regions(self) -> list[tuple[int, int, int, int]]:
        """The (left, top, width, height) of each board including its title, followed by that of the colorbar."""
        boards = [
            (*self._get_board_origin(index), *(side - _MARGIN for side in self._board_stride))
            for index in range(len(self._boards))
        ]
        return [*boards, (self._colorbar_left, _TITLE_HEIGHT, _COLORBAR_WIDTH, self._colorbar_height + 3 * _MARGIN)]  # type: ignore[list-item]

    def _get_board_origin(self, index: int) -> tuple[int, int]:
        return (
            (_MARGIN, _MARGIN + index * self._board_stride[1])
            if self._is_stacked
            else (_MARGIN + index * self._board_stride[0], _MARGIN)
        )

    def draw(self, scenes: Sequence[Scene], sections: Sequence[Section], status: str = "") -> Pixels:
        screen = Drawing(self._width, self._height + (32 * len(self._key_bindings) + 16 if self._key_bindings else 0))
        screen.add(*self._draw_scenes(scenes), *self._draw_side_panel(sections, status), *self._draw_key_bindings())
        return rasterize(screen)

    def draw_boards(self, scenes: Sequence[Scene]) -> Pixels:
        """Draw the boards and the colorbar (all `regions`), without the side panel."""
        height = max(self._boards_height, _TITLE_HEIGHT + self._colorbar_height + 3 * _MARGIN)
        return rasterize(Drawing(self._side_panel_left, height, list(self._draw_scenes(scenes))))

    def _draw_scenes(self, scenes: Sequence[Scene]) -> Iterator[Mark | Inset]:
        tables = [scene.panel.read_table(scene.world) for scene in scenes]
        learned_values = [
            scene.panel.select_learned(table) for scene, table in zip(scenes, tables, strict=True) if table is not None
        ]
        scale = Scale.from_tables(learned_values).round_outward()
        for index, (scene, table) in enumerate(zip(scenes, tables, strict=True)):
            if scene.world is not self._boards[index].world:
                self._boards[index] = Board(scene.world, *self._board_limits)
            board = self._boards[index]
            title = scene.panel.title
            drawing = draw_panel(board, scene.panel, table, scale)
            drawing.add(*(board.draw_outline(state, colors.CHANGED, inset=1) for state in scene.changed_states))
            if scene.previous_state is not None:
                drawing.add(board.draw_outline(scene.previous_state, TEXT_COLOR))
            if scene.agent_state is not None:
                drawing.add(*board.draw_agent(scene.agent_state, in_corner=not scene.panel.is_map_only))
            left, top = self._get_board_origin(index)
            yield Text(
                title, (left, top + 14), fit_font_size(title, self._board_stride[0] - _MARGIN, 30), TEXT_COLOR, "left"
            )
            yield Inset(drawing, left, top + _TITLE_HEIGHT)
        if learned_values:
            yield Inset(scale.draw_colorbar(self._colorbar_height, 19), self._colorbar_left, _MARGIN + _TITLE_HEIGHT)
        if any(scene.panel.initial_value is not None for scene in scenes):
            yield Inset(
                draw_initial_value_legend(19), self._colorbar_left, _MARGIN + _TITLE_HEIGHT + self._colorbar_height + 10
            )

    def _draw_side_panel(self, sections: Sequence[Section], status: str) -> Iterator[Mark]:
        yield Box(
            (self._side_panel_left, 0, self._width - self._side_panel_left + 1, self._height + 1),
            colors.PANEL_BACKGROUND,
        )
        left, right = self._side_panel_left + _MARGIN, self._width - _MARGIN
        for top, (heading, rows) in zip(self._section_tops, sections, strict=False):
            y = round(top) + 14
            yield Text(heading, (left, y), fit_font_size(heading, right - left, 26), TEXT_COLOR, "left")
            for name, value in rows:
                y += _ROW_HEIGHT
                if color := ROW_MARKER_COLORS.get(name.split()[0]):
                    yield Box((left - 13, y - 5, 8, 8), color)
                available_width = right - left - (measure_text_width(value, 22) + 8 if value else 0)
                yield Text(name, (left, y), fit_font_size(name, available_width, 22), MUTED_COLOR, "left")
                yield Text(value, (right, y), 22, TEXT_COLOR, "right")
        yield Text(status, (left, self._height - _MARGIN), 22, colors.AGENT, "left")

    def _draw_key_bindings(self) -> Iterator[Mark]:
        if self._key_bindings:
            yield Box((0, self._height, self._width, 1), colors.LINE)
        for row, key_bindings in enumerate(self._key_bindings):
            x, y = _MARGIN, self._height + 24 + 32 * row
            for key, description in key_bindings:
                width = int(measure_text_width(key, 21)) + 14
                yield Box((x, y - 12, width, 24), colors.PANEL_BACKGROUND)
                yield Box((x, y - 12, width, 24), colors.LINE, 1)
                yield Text(key, (x + width / 2, y + 1), 21)
                yield Text(description, (x + width + 7, y + 1), 21, MUTED_COLOR, "left")
                x += width + int(measure_text_width(description, 21)) + 28
