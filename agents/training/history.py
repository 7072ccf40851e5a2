"""The per-episode statistics that `train` returns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from ..utils.types import Bools, Floats, Ints
lazy from ..utils import plotting

MAX_PLOT_POINTS = 200  # Per line.


@dataclass(frozen=True, repr=False)
class History:
    """The statistics of one call of `train`. Each array has one entry per episode.

    Args:
        returns: The undiscounted sum of rewards.
        lengths: The number of steps.
        truncated: Whether the episode was truncated before it reached a terminal state.
        compiled: Whether any part of the run used the JIT-compiled loop.
    """

    returns: Floats
    lengths: Ints
    truncated: Bools
    compiled: bool

    def __repr__(self) -> str:
        episode_count = len(self.returns)
        window = math.ceil(episode_count / 10)
        step_count = self.lengths.sum()
        lines = [f"History of {episode_count:,} episodes ({self.truncated.sum():,} truncated), {step_count:,} steps"]
        for name, values in [("return", self.returns), ("length", self.lengths)]:
            first_mean = values[:window].mean()
            last_mean = values[-window:].mean()
            lines.append(
                f"mean {name}: {first_mean:.4g} in the first {window:,}, and {last_mean:.4g} in the last {window:,}"
            )
        return "\n".join(lines)

    def plot(self) -> Figure:
        """Plot the return and the length of each episode.

        With more than 200 episodes, each point is the mean over a bin of consecutive episodes.

        Returns:
            A Matplotlib figure with one axes for the returns and one for the lengths.
        """
        figure = plotting.create_figure(9, 3.4, on_screen=True)
        bin_size = math.ceil(len(self.returns) / MAX_PLOT_POINTS)
        bin_starts = np.arange(0, len(self.returns), bin_size)
        bin_ends = np.minimum(bin_starts + bin_size, len(self.returns))
        columns: dict[str, Any] = {"Return": self.returns, "Steps per episode": self.lengths}
        for ax, (name, values) in zip(figure.subplots(1, 2), columns.items(), strict=True):
            bin_means = np.add.reduceat(values, bin_starts) / (bin_ends - bin_starts)
            plotting.draw_line(ax, bin_ends, bin_means, plotting.PALETTE[0])
            ax.set(xlabel="Episodes", ylabel=name if bin_size == 1 else f"{name}, mean of {bin_size:,}")
            plotting.apply_axes_style(ax)
        return figure
