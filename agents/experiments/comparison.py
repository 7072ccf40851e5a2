"""The result of `compare`."""

import csv
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ..utils.formatting import escape_csv_cell, format_columns
from ..utils.intervals import compute_margin_of_error
from ..utils.io import load_archive, save_archive, write_atomically
from ..utils.types import Floats
from .curves import Curves
from .scoring import SCORE_RTOL
lazy from ..utils.plotting import save_figure
lazy from .plotting import plot_curves

_METADATA_FIELDS = ("seed", "settings", "versions")  # saved as JSON


class Comparison(Curves):
    """The learning curves of an experiment, as returned by `compare` or `load`. It prints as a summary table.

    Each metric is a dict from label to an array of shape (runs, checkpoints). `returns` and `lengths` are NaN where no
    episode has ended since the previous checkpoint. `squared_bias` and `variance` are computed across runs and
    averaged over states, and sum to the mean squared error. Even an unbiased agent has an estimated squared bias of
    about variance ÷ runs.

    `diverged` flags each run that failed `train`'s divergence test at any checkpoint. Such a label is marked in the
    table and omitted from plots, unless it diverges for every α. A run that overflowed has infinite errors, and NaN
    for the other metrics.

    `limits` holds the asymptotic RMS error of each linear agent. It accounts for the step limit, which changes the
    on-policy state distribution. There is no entry for a custom subclass, or if the step limit makes states
    unreachable. Nor is there one above 200 features for off-policy TD, or for λ above 0 if episodes are often
    truncated, which includes large maps.

    Args:
        episodes: The episode count at each checkpoint, or None if the run length is in steps.
        steps: The step count at each checkpoint, or None if the run length is in episodes.
        seed: The seed that reproduces the experiment.
        settings: The arguments of the experiment, and the descriptions of its env and agents.
        versions: The versions of Python and the installed packages, by name.
        returns: The mean return of the episodes that ended since the previous checkpoint.
        lengths: The mean length of those episodes.
        cumulative_rewards: The sum of all rewards so far.
        episodes_done: The number of completed episodes, if the run length is in steps.
        errors: The RMS error of the agent's table.
        regrets: The exact regret of the current policy.
        cumulative_regrets: The regret of all actions taken so far.
        squared_bias: The squared bias, with one value per checkpoint.
        variance: The variance, with one value per checkpoint.
        limits: The asymptotic RMS error, with one value per label.
        diverged: The divergence flags, with one value per run.
    """

    PLOTS = (
        "regret",
        "cumulative-regret",
        "errors",
        "returns",
        "lengths",
        "cumulative-reward",
        "alpha",
        "bias-variance",
        "all",
    )

    def __repr__(self) -> str:
        return format_summary(self)

    def plot(self, kind: str | None = None, ax: Axes | None = None) -> Figure:
        """Plot the learning curves.

        Args:
            kind: One of `PLOTS`. The default is the first available of "regret", "errors" and "returns". "alpha"
                plots the error, or the return for control, against α, with one curve per group of agents that differ
                only in α.
            ax: The axes to draw on. None creates a figure.

        Returns:
            The figure that contains the plot.

        Raises:
            ValueError: If `kind` is unknown, its metric was not recorded, every agent diverged, or `ax` is passed
                for a plot with several panels.
        """
        return plot_curves(self, kind, ax)

    def save_plot(self, path: str | os.PathLike[str], kind: str | None = None) -> Path:
        """Save the figure of `plot` to a file. This requires no display.

        Args:
            path: The output path. Its extension selects the image format.
            kind: One of `PLOTS`, as for `plot`.

        Returns:
            The path written, which differs from `path` if that file is in use.

        Raises:
            ValueError: If `plot` rejects `kind`, the format is unsupported, or `path` is not writable.
        """
        return save_figure(plot_curves(self, kind, ax=None, on_screen=False), path)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Save the whole result as a NumPy ``.npz`` file that `load` reads.

        The file contains no pickle, only `format_version`, the JSON string `about`, and arrays such as ``returns.0``
        for the first label.

        Args:
            path: The output path.

        Returns:
            The path written, which differs from `path` if that file is in use.

        Raises:
            ValueError: If `path` is not writable.
        """
        arrays: dict[str, NDArray[Any]] = {self.unit: self.checkpoints}
        for name, values_by_label in vars(self).items():
            if name not in (*_METADATA_FIELDS, "episodes", "steps"):
                arrays |= {
                    f"{name}.{i}": values_by_label[label]
                    for i, label in enumerate(self.agents)
                    if label in values_by_label
                }
        return save_archive(path, "comparison", {name: getattr(self, name) for name in _METADATA_FIELDS}, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load a result that `save` wrote.

        Args:
            path: The path of the ``.npz`` file.

        Returns:
            The saved comparison.

        Raises:
            OSError: If the file cannot be opened.
            ValueError: If the file is corrupt, is not a saved comparison, or has a newer format version.
        """
        metadata, arrays = load_archive(path, "comparison")
        result = cls(episodes=arrays.get("episodes"), steps=arrays.get("steps"), **metadata)
        labels = list(result.agents)
        for key, array in arrays.items():
            name, _, label_index = key.partition(".")
            if label_index:
                getattr(result, name)[labels[int(label_index)]] = array if array.ndim else float(array)
        return result

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Convert the curves to the columns of `to_csv`.

        Returns:
            A dict from column name to array, which ``pandas.DataFrame`` accepts.
        """
        run_columns = [
            {"label": np.full(len(self.checkpoints), label, object), **columns}
            for label, columns in self._iter_run_columns()
        ]
        return {name: np.concatenate([columns[name] for columns in run_columns]) for name in run_columns[0]}

    def to_csv(self, path: str | os.PathLike[str]) -> Path:
        """Write a CSV file with one row per label, run and checkpoint.

        The columns are label, run, episode, return, rms_error, step, length, cumulative_reward, regret and
        cumulative_regret. An error or regret column is omitted if no agent has that metric. A label that a spreadsheet
        would parse as a formula, number or date is prefixed with an apostrophe.

        Args:
            path: The output path.

        Returns:
            The path written, which differs from `path` if that file is in use.

        Raises:
            ValueError: If `path` is not writable.
        """
        return write_atomically(path, self._write_csv)

    def _write_csv(self, path: Path) -> None:
        # Spreadsheets need the byte-order mark to read a label such as "α = 0.1".
        encoding = "utf-8" if all(map(str.isascii, self.returns)) else "utf-8-sig"
        with path.open("w", newline="", encoding=encoding) as file:
            writer = csv.writer(file)
            writer.writerow(["label", *next(self._iter_run_columns())[1]])
            for label, columns in self._iter_run_columns():
                escaped_label = escape_csv_cell(label)
                writer.writerows(
                    (escaped_label, *row) for row in zip(*(column.tolist() for column in columns.values()), strict=True)
                )

    def _iter_run_columns(self) -> Iterator[tuple[str, dict[str, NDArray[Any]]]]:
        """Yield each run's label and columns. The column order is part of the CSV format, so append new columns."""
        nan_column = np.full(len(self.checkpoints), np.nan)
        intervals = np.diff(self.checkpoints, prepend=0)
        for label, returns in self.returns.items():
            for run, lengths in enumerate(self.lengths[label]):
                columns: dict[str, NDArray[Any]] = {
                    "run": np.full(len(intervals), run),
                    "episode": _round_counts(self.episodes_done[label][run])
                    if self.episodes is None
                    else self.episodes,
                    "return": returns[run],
                }
                if self.errors:
                    columns["rms_error"] = self.errors[label][run] if label in self.errors else nan_column
                columns["step"] = _round_counts((lengths * intervals).cumsum()) if self.steps is None else self.steps
                columns |= {"length": lengths, "cumulative_reward": self.cumulative_rewards[label][run]}
                if self.regrets:
                    columns["regret"] = self.regrets[label][run] if label in self.regrets else nan_column
                if self.cumulative_regrets:
                    totals = self.cumulative_regrets
                    columns["cumulative_regret"] = totals[label][run] if label in totals else nan_column
                yield label, columns


def _round_counts(counts: NDArray[Any]) -> NDArray[Any]:
    """Return `counts` as integers, or unchanged if they contain NaN because the run overflowed."""
    return counts if np.isnan(counts).any() else counts.round().astype(np.int64)


def format_summary(result: Curves) -> str:
    """Format the summary table. Regret is first, since the error of max Q is a poor measure of policy quality."""
    prediction_labels = [label for label in result.errors if not result.agents[label]["is_control"]]
    control_labels = [label for label, agent in result.agents.items() if agent["is_control"]]
    columns: list[tuple[str, list[str], Callable[[str], str]]] = [
        ("final regret", [*result.regrets], lambda label: _format_regret(result.regrets[label][:, -1])),
        (
            "mean return",
            [*result.returns],
            lambda label: _format_mean(result.average_over_episodes(result.returns[label], label)),
        ),
        (
            "mean length",
            control_labels,
            lambda label: _format_mean(result.average_over_episodes(result.lengths[label], label)),
        ),
        ("final RMS error", [*result.errors], lambda label: _format_mean(result.errors[label][:, -1])),
        ("its limit", [*result.limits], lambda label: f"{result.limits[label]:.4g}"),
        ("squared bias", prediction_labels, lambda label: f"{result.squared_bias[label][-1]:.3g}"),
        ("variance", prediction_labels, lambda label: f"{result.variance[label][-1]:.3g}"),
    ]
    columns = [column for column in columns if column[1]]
    rows = [["agent", *(heading for heading, _, _ in columns)]]
    for label, diverged in result.diverged.items():
        if diverged.any():
            note = f"diverged in {diverged.sum():,} of {len(diverged):,} runs"
            rows.append([label, note, *[""] * (len(columns) - 1)])
        else:
            rows.append([label, *(format_cell(label) if label in labels else "" for _, labels, format_cell in columns)])
    size_text = f"runs: {result.settings['runs']:,}, {result.unit}: {result.checkpoints[-1]:,}"
    return f"{size_text}; ± is a 95% interval\n{format_columns(rows, gap=3)}"


def _format_mean(samples: Floats) -> str:
    if np.isnan(samples).any():
        return f"none in {np.isnan(samples).sum():,} of {len(samples):,} runs"
    mean = samples.mean()
    margin = float(compute_margin_of_error(samples))
    if len(samples) == 1:
        return f"{mean:.4g}"
    if margin <= SCORE_RTOL * abs(mean):  # only rounding error
        return f"{mean:.4g} in every run"
    return f"{mean:.4g} ± {margin:.2g}"


def _format_regret(regrets: Floats) -> str:
    """Format the mean regret, or the median if any regret is infinite.

    At γ = 1, a non-terminating policy with negative rewards has infinite regret, which makes the mean infinite.
    """
    infinite_fraction = np.isinf(regrets).mean()
    return (
        f"median {np.median(regrets):.4g}, {100 * infinite_fraction:.3g}% loop"
        if infinite_fraction
        else _format_mean(regrets)
    )
