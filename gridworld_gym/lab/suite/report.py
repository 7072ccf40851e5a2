"""The result of `benchmark`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy from matplotlib.figure import Figure
lazy from scipy import stats

from agents.utils import Floats, format_columns, load_archive, save_archive
lazy from agents.utils import save_figure

from .tasks import SUITE
lazy from .report_plot import draw_report

ScoreTable = dict[str, dict[str, Floats]]  # By label, then ability. Each array has one row per run.
SCORE_TABLE_FIELDS = ("curves", "level_scores", "final_scores")


@dataclass(repr=False)
class Report:
    """The scores of a benchmark. Its repr is a table.

    An unfinished run is NaN. A report of suite 1 has no levels or final scores. The `scores` property has one score
    per run, by label and ability.

    Args:
        suite_version: The version of the suite that produced the scores.
        runs: The number of runs per agent and level.
        seed: The random seed of the benchmark.
        versions: The package versions, by package name.
        steps: The step count at each checkpoint, by ability.
        agents: The class name and options of each agent, by label.
        failures: The first error that each failed agent raised, by label.
        curves: Arrays of shape (runs, checkpoints), averaged over the levels, by label and ability.
        level_scores: Arrays of shape (runs, levels), averaged over the checkpoints, by label and ability.
        final_scores: The score of each run's final policy, or NaN if it has none, by label and ability.
        levels: The level names, by ability.
        notes: Caveats by label: why an agent has no final score, or that it stopped early.
    """

    suite_version: int
    runs: int
    seed: int
    versions: dict[str, str]
    steps: dict[str, list[int]]
    agents: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    curves: ScoreTable = field(default_factory=dict)
    level_scores: ScoreTable = field(default_factory=dict)
    final_scores: ScoreTable = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def scores(self) -> ScoreTable:
        """The score of each run, averaged over the levels and checkpoints, by label and ability."""
        return {
            label: {name: curves.mean(axis=1) for name, curves in by_ability.items()}
            for label, by_ability in self.curves.items()
        }

    def has_runs(self, label: str) -> bool:
        """Return whether an agent has at least one finished run.

        Args:
            label: The agent's label.

        Returns:
            False if no run has finished, or `label` is not in the report.
        """
        return any(np.isfinite(curves).any() for curves in self.curves.get(label, {}).values())

    def is_finished(self, label: str) -> bool:
        """Return whether all runs of an agent have finished.

        Args:
            label: The agent's label.

        Returns:
            True if no run of any ability in the report is missing.

        Raises:
            KeyError: If `label` is not in the report.
        """
        return not any(np.isnan(curves).any() for curves in self.curves[label].values())

    def mean(self, label: str) -> tuple[float, float, float]:
        """Return an agent's mean score over the abilities, with its 95% confidence interval.

        It is Welch's t interval, from the variance of each ability's runs. If all runs are equal, its width is 0.

        Args:
            label: The agent's label.

        Returns:
            ``(mean, low, high)``. The bounds are NaN with only one run, and all three are NaN if a run is unfinished.

        Raises:
            KeyError: If `label` is not in the report.
        """
        return self._estimate_trimmed_mean(label, trim_fraction=0)

    def interquartile_mean(self, label: str) -> tuple[float, float, float]:
        """Return the mean of the middle 50% of an agent's scores, with its 95% confidence interval.

        Unlike `mean`, it can hide an ability on which the agent fails. The interval is Welch's t interval of the
        winsorized scores, as in Yuen's test.

        Args:
            label: The agent's label.

        Returns:
            ``(estimate, low, high)``, with NaN in the same cases as `mean`.

        Raises:
            KeyError: If `label` is not in the report.
        """
        return self._estimate_trimmed_mean(label, trim_fraction=0.25)

    def compute_aggregate_score(self, label: str) -> tuple[float, float, float]:
        """Return the aggregate score that the table shows: `interquartile_mean` for suite 1, otherwise `mean`.

        Args:
            label: The agent's label.

        Returns:
            ``(estimate, low, high)``, with NaN in the same cases as `mean`.

        Raises:
            KeyError: If `label` is not in the report.
        """
        return self.interquartile_mean(label) if self.suite_version == 1 else self.mean(label)

    def weakest(self, label: str) -> str:
        """Return the ability on which an agent has its lowest mean score.

        Args:
            label: The agent's label.

        Returns:
            The name of the ability.

        Raises:
            KeyError: If `label` is not in the report.
            ValueError: If the agent has unfinished runs.
        """
        if not self.is_finished(label):
            raise ValueError(f"Agent {label!r} has unfinished runs, so its weakest ability is undefined.")
        scores = self.scores[label]
        return min(scores, key=lambda ability: scores[ability].mean())

    def _estimate_trimmed_mean(self, label: str, trim_fraction: float) -> tuple[float, float, float]:
        if not self.is_finished(label):
            return np.nan, np.nan, np.nan
        scores = np.array(list(self.scores[label].values()))
        estimate = float(stats.trim_mean(scores.ravel(), trim_fraction))
        if self.runs == 1:
            return estimate, np.nan, np.nan
        kept_scores = stats.trimboth(scores.ravel(), trim_fraction)
        winsorized_scores = scores.clip(kept_scores.min(), kept_scores.max())
        if not np.ptp(winsorized_scores, axis=1).any():  # Only trimmed scores vary, so their variance is the bound.
            winsorized_scores = scores
        if not np.ptp(winsorized_scores, axis=1).any():
            return estimate, estimate, estimate
        variances = winsorized_scores.var(axis=1, ddof=1)
        degrees_of_freedom = (self.runs - 1) / ((variances / variances.sum()) ** 2).sum()  # Welch-Satterthwaite
        margin = float(stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(self.runs * variances.sum()) / len(kept_scores))
        return estimate, estimate - margin, estimate + margin

    def __repr__(self) -> str:
        is_suite_1 = self.suite_version == 1
        rows = [
            [
                "agent",
                *self.steps,
                *(["IQM", "95% interval", ""] if is_suite_1 else ["mean", "95% interval", "weakest"]),
            ]
        ]
        for label, by_ability in self.scores.items():
            estimate, low, high = self.compute_aggregate_score(label)
            interval = "" if np.isnan(low) else "equal runs" if low == high else f"{low:.2f} to {high:.2f}"
            weakest = "" if is_suite_1 or np.isnan(estimate) else self.weakest(label)
            rows.append([*_format_row(label, [*by_ability.values(), estimate]), interval, weakest])
        final_scores = [[*by_ability.values()] for by_ability in self.final_scores.values()]
        if np.isfinite(final_scores).any():
            rows.append(["final policy", *[""] * (len(rows[0]) - 1)])
            rows += [
                [*_format_row(label, [*scores, scores]), "", ""]
                for label, scores in zip(self.curves, final_scores, strict=True)
            ]
        subset_suffix = (
            "" if is_suite_1 or len(self.steps) == len(SUITE) else f", {len(self.steps)} of {len(SUITE)} abilities"
        )
        heading = f"suite {self.suite_version}{subset_suffix}, runs: {self.runs:,}, seed {self.seed}"
        lines = [f"{heading}; 0 is unlearned and 1 is optimal", format_columns(rows, gap=3)]
        lines += [f"{label} failed {message}" for label, message in self.failures.items()]
        return "\n".join([*lines, *(f"{label} {note}" for label, notes in self.notes.items() for note in notes)])

    def plot(self) -> Figure:
        """Plot the aggregate scores, the scores by ability, and the scores by level.

        Returns:
            The Matplotlib figure.
        """
        return draw_report(self, on_screen=True)

    def save_plot(self, path: str | os.PathLike[str]) -> Path:
        """Save the figure of `plot` to a file. No display is required.

        Args:
            path: The output path. Its suffix selects the format.

        Returns:
            The path of the saved file, which has another name if `path` is in use.

        Raises:
            ValueError: If `path` is not writable, or its suffix is not a supported format.
        """
        return save_figure(draw_report(self, on_screen=False), path)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Save the report as a NumPy ``.npz`` file, for `load` or `benchmark`.

        Args:
            path: The output path.

        Returns:
            The path of the saved file, which has another name if `path` is in use.

        Raises:
            ValueError: If `path` is not writable.
        """
        metadata = {name: value for name, value in vars(self).items() if name not in SCORE_TABLE_FIELDS}
        arrays = {
            name: np.array([[table[label][ability] for ability in self.steps] for label in self.agents])
            for name in SCORE_TABLE_FIELDS
            if (table := getattr(self, name))
        }
        return save_archive(path, "benchmark report", metadata, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load a report that `save` or `benchmark` wrote.

        Args:
            path: The ``.npz`` file.

        Returns:
            The report.

        Raises:
            OSError: If the file cannot be opened.
            ValueError: If the file is corrupt, is not a benchmark report, or has a newer format version.
        """
        metadata, arrays = load_archive(path, "benchmark report")
        report = cls(**metadata)
        for name, array in arrays.items():
            by_label = zip(report.agents, array, strict=True)
            setattr(report, name, {label: dict(zip(report.steps, rows, strict=True)) for label, rows in by_label})
        return report


def _format_row(label: str, columns: list[Any]) -> list[str]:
    return [label, *("-" if np.isnan(mean := np.mean(column)) else f"{mean:.2f}" for column in columns)]
