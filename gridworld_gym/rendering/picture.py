"""The `Picture` class, which displays and saves a figure."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from ..worlds.validation import WorldError
from . import notebook
from .color_scale import Scale
from .colors import Pixels
from .drawing import Drawing
from .image_io import encode, write_atomically
from .panels import Panel
lazy from . import matplotlib_backend
lazy from .pygame_backend import rasterize
lazy from .window import Window

MAX_SIDE_LENGTH = 200_000  # In cells. Each needs a pixel, and margins add hundreds of pixels to the other side.
FORMATS = {".png": "png", ".svg": "svg", ".pdf": "pdf", ".jpg": "jpeg", ".jpeg": "jpeg", ".bmp": "bmp"}


class Picture:
    """A figure that displays inline in a notebook. ``np.asarray`` returns its height × width × 3 RGB pixels.

    Args:
        drawing: The marks to render.
        parts: The (layout, panel) pair of each panel, from which `side_by_side` rebuilds the figure.
        scale: The color scale if the caller fixed it, otherwise None.
    """

    def __init__(self, drawing: Drawing, parts: Sequence[tuple[Any, Panel]], scale: Scale | None) -> None:
        self._drawing = drawing
        self.parts = parts
        self.scale = scale

    @cached_property
    def _pixels(self) -> Pixels:
        return rasterize(self._drawing)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._pixels, dtype) if copy else np.asarray(self._pixels, dtype)

    def __repr__(self) -> str:
        return f"<Picture {self._drawing.width}x{self._drawing.height}: use .save(path), .show() or .draw(ax)>"

    def _repr_png_(self) -> bytes:
        return encode(self._pixels, "png")

    def draw(self, ax: Axes | None = None) -> Axes:
        """Draw the picture as vector graphics that scale with the matplotlib axes.

        Args:
            ax: The target axes. Defaults to the current axes.

        Returns:
            The axes that were drawn on.
        """
        if ax is None:
            ax = pyplot.gca()
        matplotlib_backend.draw(self._drawing, ax)
        return ax

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture to a file atomically, so that a failed write leaves an existing file unchanged.

        In .svg and .pdf files, a map of over 40,000 cells is embedded as an image with one pixel per cell.

        Args:
            path: The output path. Its extension selects the format: .png, .svg, .pdf, .jpg, .jpeg or .bmp.

        Returns:
            The path written. It has a numeric suffix if `path` is in use by another program.

        Raises:
            ValueError: If the extension is not supported.
            OSError: If the file cannot be written.
        """
        file_format = get_picture_format(path)
        data = (
            matplotlib_backend.encode(self._drawing, file_format)
            if file_format in ("svg", "pdf")
            else encode(self._pixels, file_format)
        )
        return write_atomically(path, data)

    def show(self) -> None:
        """Open a window and block until it is closed. In a notebook, display the picture inline.

        Raises:
            RuntimeError: If a window is needed and pygame has overwritten pygame-ce.
        """
        if notebook.is_running():
            notebook.display(self)
            return
        with Window("GridWorld") as window:
            window.show(self._pixels)
            window.warn_if_headless()
            while window.is_open and window.is_visible and not {"escape", "q"} & set(window.wait(0.05)):
                pass


def check_drawable(shape: tuple[int, int]) -> None:
    if max(shape) > MAX_SIDE_LENGTH:
        raise WorldError(f"A map with a side of over {MAX_SIDE_LENGTH:,} cells cannot be drawn, got shape {shape}.")


def get_picture_format(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise ValueError(f"Cannot write a picture to {path}: the file extension must be one of {', '.join(FORMATS)}.")
    return FORMATS[suffix]
