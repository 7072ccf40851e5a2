"""The render modes of an env."""

import reprlib
from collections.abc import Sequence
from typing import Any

from ..worlds.world import World
from . import notebook
from .ansi import format_map
from .colors import Pixels
from .image_io import encode
from .panels import Panel
lazy from .board import Board
lazy from .color_scale import Scale
lazy from .drawing import Drawing
lazy from .pygame_backend import rasterize
lazy from .values import draw_panel
lazy from .window import Window

RENDER_MODES = ["human", "rgb_array", "ansi"]


class Renderer:
    """Renders an env in its render mode, so that the env itself holds no pygame objects."""

    def __init__(self, world: World, mode: str | None) -> None:
        self._world = world
        self.set_mode(mode)
        self._agent: object = None
        self._table_name = "V"
        self._frame_renderer: FrameRenderer | None = None
        self._window: Window | notebook.InlineWindow | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_frame_renderer": None, "_window": None}  # pygame objects are not picklable.

    def set_mode(self, mode: str | None) -> None:
        if mode is not None and mode not in RENDER_MODES:
            raise ValueError(f"render_mode must be None or one of {', '.join(RENDER_MODES)}, got {reprlib.repr(mode)}.")
        self.mode = mode

    def set_world(self, world: World) -> None:
        self._world = world
        self._frame_renderer = None

    def overlay(self, agent: object, table_name: str) -> None:
        if agent is not None:
            if table_name not in ("V", "Q") or not hasattr(agent, table_name):
                raise ValueError(
                    "table must be 'V' or 'Q' and an attribute of the agent: "
                    f"{type(agent).__name__} has no {reprlib.repr(table_name)} table to overlay."
                )
            _make_overlay_panel(agent, table_name).read_table(self._world)  # Validate the table.
        self._agent = agent
        self._table_name = table_name

    def render(self, states: Sequence[int], fps: float) -> tuple[Any, ...]:
        """Return one render result per state. In human mode, show `states[0]` and return None for each."""
        if self.mode is None:
            return (None,) * len(states)
        if self.mode == "ansi":
            return tuple(format_map(self._world, state) for state in states)
        if self.mode == "rgb_array":
            return tuple(map(self.render_frame, states))
        if self._window is None:
            self._window = notebook.InlineWindow() if notebook.can_animate() else Window("GridWorld")
        if self._window.is_open:
            self._window.show(self.render_frame(states[0]))
            self._window.wait(1 / fps)
        return (None,) * len(states)

    def render_frame(self, state: int | None) -> Pixels:
        """Return an RGB frame with the agent at `state`, or without the agent if `state` is None."""
        if self._frame_renderer is None:
            self._frame_renderer = FrameRenderer(self._world)
        return self._frame_renderer.draw(
            state, None if self._agent is None else _make_overlay_panel(self._agent, self._table_name)
        )

    def show_step(self, states: Sequence[int], fps: float) -> None:
        """Show the human-mode frame after a step. A missing display causes a warning here, but not on reset."""
        self.render(states, fps)
        if self._window is not None:
            self._window.warn_if_headless()

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
        self._frame_renderer = self._window = None


class FrameRenderer:
    def __init__(self, world: World) -> None:
        self._board = Board(world, 960, 640, max_cell_size=112)
        self._background = rasterize(self._board.draw_map(self._board.floor_colors))

    def draw(self, state: int | None, panel: Panel | None = None) -> Pixels:
        """Return a new array of constant shape that shows the agent on the map, or on the table of `panel`."""
        board = self._board
        agent_marks = () if state is None else board.draw_agent(state, in_corner=panel is not None)
        if panel is None or (table := panel.read_table(board.world)) is None:
            return rasterize(Drawing(board.width, board.height, [*agent_marks]), target=self._background.copy())
        drawing = draw_panel(board, panel, table, Scale.from_tables([panel.select_learned(table)]))
        drawing.add(*agent_marks)
        return rasterize(drawing)


def _make_overlay_panel(agent: object, table_name: str) -> Panel:
    return Panel(**{table_name: getattr(agent, table_name)}, initial_value=getattr(agent, "initial_value", None))


def _render_world_png(world: World) -> bytes:
    return encode(Renderer(world, None).render_frame(None), "png")


# Notebooks call `_repr_png_` to display a `World`. It is attached here because `worlds` must not import `rendering`.
World._repr_png_ = _render_world_png  # type: ignore[attr-defined]
