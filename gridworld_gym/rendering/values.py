"""Draws values, action values, a policy and a path on a board."""

import itertools
import reprlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..dynamics import build_transition_tables
from ..transition_tables import TransitionTables
from ..worlds.world import World
from . import colors, shapes
from .board import MIN_ANNOTATED_CELL_SIZE, Board
from .color_scale import Scale
from .colors import Color, Pixels
from .drawing import Box, Drawing, Line, Mark, PolygonMark, Text
from .fonts import measure_text_width
from .grid import MIN_SHAPE_SIZE
from .panels import Panel
from .value_tables import Bools, Floats, compute_argmax_mask, find_most_probable_actions, read_action_values

Cells = list[tuple[int, int]]


def draw_panel(board: Board, panel: Panel, table: Floats | None, scale: Scale) -> Drawing:
    """Draw `panel` on `board`. `table` is the result of `panel.read_table`."""
    arrow_mask = None if panel.policy is None else find_most_probable_actions(board.world, panel.policy)
    path = find_path_cells(board.world, panel)
    if table is None:
        drawing = board.draw_map(board.floor_colors)
        drawing.add(
            *_draw_path(board, path), *_draw_arrows(board, board.floor_colors, arrow_mask, path, around_label=False)
        )
        return drawing
    if table.ndim == 3 and board.cell_size < MIN_SHAPE_SIZE:
        table = table.max(axis=-1)
    if table.ndim == 3:
        return _draw_action_values(board, panel, table, scale, path)
    return _draw_state_values(board, panel, table, scale, arrow_mask, path)


def _draw_state_values(
    board: Board, panel: Panel, V: Floats, scale: Scale, arrow_mask: Bools | None, path: Cells
) -> Drawing:
    fill = panel.compute_colors(V, scale)
    drawing = board.draw_map(fill)
    format_number, font_size = board.choose_number_format(V, 0.8 if arrow_mask is None and not path else 0.58, 0.33)
    if arrow_mask is not None:
        # A tie between all actions of an unlearned state carries no information.
        arrow_mask = arrow_mask & ~(panel.is_unlearned(V) & arrow_mask.all(axis=-1))[..., None]
        if board.cell_size < MIN_ANNOTATED_CELL_SIZE:  # Small cells fit an arrow or a label, but not both.
            font_size = 0
    drawing.add(*_draw_path(board, path))
    path_cells = set(path)
    for row, col in np.argwhere(board.world.live).tolist() if font_size else ():
        label = Text(
            format_number(V[row, col]), board.get_point(row, col), font_size, colors.choose_text_color(fill[row, col])
        )
        if (row, col) in path_cells:  # Hide the path behind the label.
            drawing.add(_make_text_box(label, colors.to_color(fill[row, col])))
        drawing.add(label)
    drawing.add(*_draw_arrows(board, fill, arrow_mask, path, around_label=bool(font_size)))
    return drawing


def _draw_action_values(board: Board, panel: Panel, Q: Floats, scale: Scale, path: Cells) -> Drawing:
    Q = Q.copy()
    has_action_choice = board.world.live.copy()
    for cell in board.exit_cells:
        Q[cell] = Q[cell].max()
        has_action_choice[cell] = False
    fill = panel.compute_colors(Q, scale)
    is_legal = ~np.isneginf(Q) | np.isneginf(Q).all(axis=-1, keepdims=True)
    fill[~is_legal] = colors.INACTIVE
    drawing = board.draw_map(fill)

    drawing.add(*_draw_path(board, path))

    # Distinct values can round to the same label, so outline the greedy actions unless all actions tie.
    greedy_mask = compute_argmax_mask(Q)
    greedy_mask &= (has_action_choice & ~greedy_mask.all(axis=-1))[..., None]
    is_crowded = board.has_diagonals or shapes.STAY in board.directions
    format_number, font_size = board.choose_number_format(Q, *((0.23, 0.14) if is_crowded else (0.32, 0.18)))
    if not font_size:
        drawing.add(*_draw_arrows(board, fill.mean(axis=2).astype(np.uint8), greedy_mask, path, around_label=False))
    offset = 0.33 if is_crowded else 0.29
    for row, col in np.argwhere(has_action_choice).tolist() if font_size else ():
        for action in np.flatnonzero(is_legal[row, col]).tolist():
            down, right = board.directions[action]
            position = board.get_point(row, col, offset * right, offset * down * (1 if right else 1.15))
            label = Text(
                format_number(Q[row, col, action]),
                position,
                font_size,
                colors.choose_text_color(fill[row, col, action]),
            )
            if greedy_mask[row, col, action]:
                drawing.add(_make_text_box(label, label.color, line_width=1 + font_size // 24))
            drawing.add(label)
    for row, col in board.exit_cells if font_size else ():
        drawing.add(
            Text(
                format_number(Q[row, col, 0]),
                board.get_point(row, col),
                font_size * 3 // 2,
                colors.choose_text_color(fill[row, col, 0]),
            )
        )
    return drawing


def _make_text_box(label: Text, color: Color, line_width: int = 0) -> Box:
    width = round(measure_text_width(label.text, label.size) + 0.3 * label.size)
    height = round(0.85 * label.size)
    x, y = label.position
    return Box((round(x - width / 2), round(y - 0.54 * height), width, height), color, line_width)


def _draw_arrows(
    board: Board, fill: Pixels, arrow_mask: Bools | None, path: Cells, around_label: bool
) -> Iterator[Mark]:
    if arrow_mask is None or board.cell_size < MIN_SHAPE_SIZE:
        return
    is_tied = arrow_mask.sum(axis=-1) > 1
    path_cells = set(path)
    for row, col, action in np.argwhere(arrow_mask).tolist():
        down, right = direction = board.directions[action]
        color = (
            colors.AGENT if (row, col) in path_cells and not around_label else colors.choose_text_color(fill[row, col])
        )
        if around_label:
            offset = 0.3 if down and right else 0.385
            position = board.get_point(row, col, offset * right, offset * down if down or right else 0.21)
            size = int(board.cell_size * (0.2 if down or right else 0.3))
            yield PolygonMark(shapes.rotate_polygon(shapes.ARROWHEAD, direction), position, size, color)
        else:
            shape = shapes.TIED_ARROW if is_tied[row, col] else shapes.ARROW
            yield PolygonMark(
                shapes.rotate_polygon(shape, direction), board.get_point(row, col), board.cell_size, color
            )


def _draw_path(board: Board, path: Cells) -> Iterator[Mark]:
    """Draw `path` as an arrow that ends before the last cell's center. Outline that cell if the path repeats it."""
    cells = [cell for cell, _ in itertools.groupby(path)]  # Drop consecutive duplicates.
    if len(path) > 1 and path[-1] == path[-2]:
        yield board.draw_outline(board.world.to_state(*path[-1]), colors.AGENT)
    if len(cells) < 2:
        return
    *previous_cells, last_cell = cells
    direction = (last_cell[0] - previous_cells[-1][0], last_cell[1] - previous_cells[-1][1])
    right, down = shapes.to_unit_vector(direction)
    tip = board.get_point(*last_cell, -0.42 * right, -0.42 * down)
    width = max(2, board.cell_size // 16)
    yield Line([*(board.get_point(*cell) for cell in previous_cells), tip], width, colors.AGENT)
    yield PolygonMark(shapes.rotate_polygon(shapes.ARROWHEAD, direction), tip, 5 * width, colors.AGENT)


def find_path_cells(world: World, panel: Panel) -> Cells:
    if panel.path is None or panel.path is False:
        return []
    if panel.path is True:
        return _trace_greedy_path(world, panel)
    if isinstance(panel.path, str) or not np.iterable(panel.path):
        raise ValueError(f"path must be True, or a list of states or (row, col) pairs, got {reprlib.repr(panel.path)}.")
    entries = [np.ravel(entry).tolist() for entry in panel.path]
    for entry in entries:
        if len(entry) not in (1, 2):
            raise ValueError(f"Each entry of path must be a state or a (row, col) pair, got {reprlib.repr(entry)}.")
    return [world.to_cell(entry[0] if len(entry) == 1 else world.to_state(*entry)) for entry in entries]


def _trace_greedy_path(world: World, panel: Panel) -> Cells:
    """Follow the greedy actions from the initial state until the episode terminates or a state repeats."""
    if panel.policy is not None:
        action_mask = find_most_probable_actions(world, panel.policy)
    elif panel.Q is not None:
        action_mask = compute_argmax_mask(read_action_values(world, panel.Q))
    else:
        raise ValueError("path=True requires policy or Q, got neither. Pass one of them, or pass a list of states.")
    if not world.has_single_start:
        raise ValueError("path=True requires a world with exactly one initial state. Pass a list of states instead.")

    tables = _build_deterministic_tables(world)
    actions = action_mask.argmax(axis=-1).ravel()
    state = int(tables.starts[0])
    visited = dict[int, None]()
    while state not in visited:
        visited[state] = None
        outcome = state, actions[state], 0
        state = int(tables.next_state[outcome])
        if tables.terminated[outcome]:
            break
    return [world.to_cell(path_state) for path_state in [*visited, state]]


@lru_cache(maxsize=1)
def _build_deterministic_tables(world: World) -> TransitionTables:
    return build_transition_tables(replace(world, slip=0, noise=0, gusts=False, reward_noise=0))
