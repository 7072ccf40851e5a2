"""Shared matplotlib utilities: colors, confidence bands, legends and figure saving."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike
lazy import matplotlib.pyplot as plt

from .intervals import compute_margin_of_error
from .io import write_atomically
from .types import Floats

LegendEntries = list[tuple[str, Artist]]

# Okabe and Ito's colorblind-safe palette. Gray replaces its yellow, which has too little contrast for a line.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]


def assign_colors(labels: Collection[str]) -> Mapping[str, ColorType]:
    palette = PALETTE if len(labels) <= len(PALETTE) else colormaps["viridis"](np.linspace(0, 0.95, len(labels)))
    return dict(zip(labels, palette, strict=False))


def create_figure(width: float, height: float, on_screen: bool) -> Figure:
    """Create a figure that pyplot manages and shows if `on_screen`, and otherwise one that needs no display."""
    options: dict[str, Any] = {"figsize": (width, height), "dpi": 130, "layout": "constrained"}
    if not on_screen:
        return Figure(**options)
    return plt.figure(**options)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> Path:
    image = io.BytesIO()
    figure.savefig(image, format=Path(path).suffix[1:].lower())
    return write_atomically(path, lambda temporary_path: temporary_path.write_bytes(image.getvalue()))


def draw_line(ax: Axes, x: ArrayLike, y: Floats, color: ColorType, **style: Any) -> Artist:
    style.setdefault("marker", "o" if len(y) == 1 else "")  # A single point is invisible without a marker.
    return ax.plot(x, y, color=color, markersize=3.5, **style)[0]


def draw_mean(ax: Axes, x: ArrayLike, runs: Floats, color: ColorType, **style: Any) -> Artist:
    """Draw the mean of `runs` with its 95% confidence band."""
    mean = runs.mean(axis=0)
    margin = compute_margin_of_error(runs)
    ax.fill_between(x, mean - margin, mean + margin, color=color, alpha=0.18, linewidth=0)
    return draw_line(ax, x, mean, color, **style)


def add_legend(parent: Axes | Figure, entries: LegendEntries, **options: Any) -> Legend:
    """Add a legend whose labels are literal text: $ does not start mathtext, and a leading _ does not hide one."""
    for label, artist in entries:
        artist.set_label(label)
    artists = [artist for _, artist in entries]
    legend = parent.legend(artists, [""] * len(artists), fontsize="small", edgecolor="none", **options)
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=to_drawable_text(label), parse_math=False)
    return legend


def to_drawable_text(text: str) -> str:
    """Replace the characters that would make an SVG file malformed, such as control characters, with "?"."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "?", text)


def apply_axes_style(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)
