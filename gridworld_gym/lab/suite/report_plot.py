"""Plotting of a benchmark `Report`."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from agents.utils import Floats, apply_axes_style, assign_colors, create_figure, to_drawable_text

from .tasks import BASELINES

LineStyles = Mapping[str, dict[str, Any]]  # Line keyword arguments, by label.
PANELS_PER_ROW = 4


class PlottableReport(Protocol):
    """The members of `Report` that the plot reads."""

    suite_version: int
    steps: dict[str, list[int]]
    levels: dict[str, list[str]]
    curves: dict[str, dict[str, Floats]]
    level_scores: dict[str, dict[str, Floats]]

    @property
    def scores(self) -> dict[str, dict[str, Floats]]: ...

    def compute_aggregate_score(self, label: str) -> tuple[float, float, float]: ...


def draw_report(report: PlottableReport, on_screen: bool) -> Figure:
    """Draw a row per agent, which also serves as the legend, above a panel per ability."""
    n_rows = -(-len(report.steps) // PANELS_PER_ROW)
    n_columns = min(len(report.steps), PANELS_PER_ROW)
    heights = [0.9 + 0.3 * len(report.curves), 2.9 * n_rows]
    figure = create_figure(13, sum(heights), on_screen)
    top_figure, bottom_figure = figure.subfigures(2, 1, squeeze=False, height_ratios=heights).flat
    aggregate_ax, ability_ax = top_figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
    level_axes = bottom_figure.subplots(n_rows, n_columns, sharey=True, squeeze=False)
    styles = {
        label: {"color": color, "marker": marker, "linestyle": "--" if label in BASELINES else "-"}
        for (label, color), marker in zip(assign_colors(report.curves).items(), cycle("osD^vPX*<>"))
    }

    _draw_aggregate_scores(report, styles, aggregate_ax)
    _draw_ability_scores(report, ability_ax)
    for ability, ax in zip(report.steps, level_axes.flat, strict=False):
        (_draw_level_scores if report.levels else _draw_learning_curves)(report, styles, ability, ax)
        ax.set(title=ability, ylim=(-0.04, 1.04))
        apply_axes_style(ax)
    for ax in level_axes.flat[len(report.steps) :]:
        ax.remove()
    for ax in level_axes[:, 0]:
        ax.set_ylabel("Score")
    return figure


def _draw_aggregate_scores(report: PlottableReport, styles: LineStyles, ax: Axes) -> None:
    for row, (label, style) in enumerate(styles.items()):
        estimate, low, high = report.compute_aggregate_score(label)
        ax.plot([low, high], [row, row], color=style["color"], linewidth=9, alpha=0.3, solid_capstyle="butt")
        ax.plot(np.fmax(estimate, 0), row, markersize=7, clip_on=False, **style)
        if np.isnan(estimate):
            text = "not finished"
            text_x = 0
        else:
            text = f"{estimate:.2f}"
            text_x = np.fmax(estimate, high)
        ax.annotate(text, (text_x, row), (9, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(len(styles)), list(map(to_drawable_text, styles)), parse_math=False)
    statistic_name = "Interquartile mean" if report.suite_version == 1 else "Mean over the abilities"
    ax.set(title=f"{statistic_name}, with its 95% interval", xlim=(0, 1), xlabel="0 is unlearned, 1 is optimal")
    apply_axes_style(ax)


def _draw_ability_scores(report: PlottableReport, ax: Axes) -> None:
    means = np.array(
        [[run_scores.mean() for run_scores in by_ability.values()] for by_ability in report.scores.values()]
    )
    ax.imshow(means, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), mean in np.ndenumerate(means):
        text = "–" if np.isnan(mean) else f"{mean:.2f}"
        ax.text(column, row, text, ha="center", va="center", color="white" if mean > 0.6 else "black")
    ax.set_xticks(range(len(report.steps)), list(report.steps))
    ax.tick_params(length=0)
    ax.set(title="Scores by ability", frame_on=False)


def _draw_level_scores(report: PlottableReport, styles: LineStyles, ability: str, ax: Axes) -> None:
    """Draw the mean per level, offset by agent so that equal means stay visible. Intervals would obscure them."""
    x_positions = np.arange(len(report.levels[ability]))
    for x_offset, (label, style) in zip(np.linspace(-0.17, 0.17, len(styles)), styles.items(), strict=True):
        mean = report.level_scores[label][ability].mean(axis=0)
        ax.plot(x_positions + x_offset, mean, linewidth=1 if label in BASELINES else 1.8, markersize=5, **style)
    ax.set_xticks(x_positions, report.levels[ability])


def _draw_learning_curves(report: PlottableReport, styles: LineStyles, ability: str, ax: Axes) -> None:
    """Draw the mean score per checkpoint, for suite 1, which has no levels."""
    for label, style in styles.items():
        ax.plot(report.steps[ability], report.curves[label][ability].mean(axis=0), markersize=4, markevery=4, **style)
    ax.set_xlabel("Steps")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.locator_params("x", nbins=5)
