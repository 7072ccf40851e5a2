"""The figures of a `Comparison`."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..algorithms.registry import METHODS
from ..utils import plotting
from ..utils.plotting import PALETTE, LegendEntries, assign_colors, draw_line, draw_mean
from ..utils.types import Floats
from .curves import AgentDescription, Curves

AlphaPoints = list[tuple[float, str]]  # (α, label) pairs, in ascending order of α

_TITLES = {method.agent_class.__name__: method.title for method in METHODS.values()}


def plot_curves(result: Curves, kind: str | None, ax: Axes | None, on_screen: bool = True) -> Figure:
    plotter = _PanelPlotter(result)
    panel_names = plotter.select_panels(
        kind or ("regret" if result.regrets else "errors" if result.errors else "returns")
    )
    if ax is None:
        has_outside_legends = len(plotter.labels) > len(PALETTE) and kind != "alpha"
        figure = plotting.create_figure((7.2 if has_outside_legends else 5.4) * len(panel_names) + 1.2, 4.4, on_screen)
        axes = list(figure.subplots(1, len(panel_names), squeeze=False)[0])
    elif len(panel_names) == 1:
        axes = [ax]
    else:
        raise ValueError(
            f"ax holds a single panel, but kind={kind!r} has {len(panel_names)}. Pass a single kind, or omit ax."
        )
    for panel_name, panel_ax in zip(panel_names, axes, strict=True):
        plotting.apply_axes_style(panel_ax)
        if panel_name != "alpha":
            panel_ax.set_xlabel(result.unit.capitalize())
            panel_ax.locator_params("x", integer=True, nbins=6)
        entries = plotter.draw_functions[panel_name](panel_ax)
        outside_options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(entries) // 22}
        inside_options = {"loc": "lower left", "ncols": 2} if panel_name == "bias-variance" else {}
        plotting.add_legend(panel_ax, entries, **outside_options if len(entries) > len(PALETTE) + 3 else inside_options)
    plotted_labels = plotter.labels + plotter.divergent_labels if panel_names[0] == "errors" else plotter.labels
    if omitted_labels := [label for label in result.returns if label not in plotted_labels]:
        suffix = f" and {len(omitted_labels) - 3} more" if len(omitted_labels) > 3 else ""
        note = f"Diverged, and left out: {', '.join(omitted_labels[:3])}{suffix}"
        axes[0].set_title(plotting.to_drawable_text(note), loc="left", fontsize="small", parse_math=False, wrap=True)
    root_figure: Figure = axes[0].figure.figure
    return root_figure


class _PanelPlotter:
    """Draw the panels of a figure. Each `draw_` method draws on `ax`, and returns its legend entries."""

    def __init__(self, result: Curves) -> None:
        self.result = result
        self.x = result.checkpoints
        self.labels = [label for label, diverged in result.diverged.items() if not diverged.any()]
        # Agents that diverge for every α, as in Baird's counterexample. Their growing error is the result to plot.
        self.divergent_labels = [
            label for label, limit in result.limits.items() if limit == np.inf and label not in self.labels
        ]
        if not self.labels and not self.divergent_labels:
            raise ValueError("Every agent diverged, so there is nothing to plot. Reduce alpha.")
        self.colors = assign_colors([*self.labels, *self.divergent_labels])
        self.is_control = all(result.agents[label]["is_control"] for label in self.labels)
        self.alpha_curves = group_alpha_curves({label: result.agents[label] for label in self.labels})
        self.draw_functions: dict[str, Callable[[Axes], LegendEntries]] = {
            "regret": self.draw_regret,
            "cumulative-regret": self.draw_cumulative_regret,
            "errors": self.draw_errors,
            "returns": self.draw_returns,
            "lengths": self.draw_lengths,
            "cumulative-reward": self.draw_cumulative_reward,
            "alpha": self.draw_alpha,
            "bias-variance": self.draw_bias_and_variance,
        }

    def select_plotted(self, curves: Mapping[str, Floats]) -> dict[str, Floats]:
        return {label: curves[label] for label in self.labels if label in curves}

    def select_panels(self, plot_name: str) -> list[str]:
        """Return the names of the panels to draw. Raise ValueError if the metric of `plot_name` was not recorded."""
        has_errors = bool(self.select_plotted(self.result.errors))
        has_regrets = bool(self.select_plotted(self.result.regrets))
        if self.divergent_labels and plot_name in ("errors", "all"):
            return ["errors"]
        if not self.labels:
            raise ValueError(f"Every agent diverged, so kind must be 'errors' or 'all', got {plot_name!r}.")
        if plot_name == "all":
            regret_panels = ["regret"] if has_regrets else []
            if self.is_control:
                panel_names = ["returns", *regret_panels, "lengths"]
            elif has_errors:
                panel_names = [*regret_panels, "errors", "bias-variance"]
            else:
                panel_names = ["returns", *regret_panels]
            varies_alpha = any(len(points) > 1 for points in self.alpha_curves.values())
            return [*panel_names[:2], "alpha"] if varies_alpha else panel_names
        if plot_name not in self.draw_functions:
            raise ValueError(f"kind must be one of {', '.join(self.draw_functions)} or all, got {plot_name!r}.")
        if plot_name in ("errors", "bias-variance") and not has_errors:
            raise ValueError(
                f"kind={plot_name!r} requires true values, but the env has no model or no agent stores a table. "
                "Use kind='returns', or pass reference= to compare."
            )
        if plot_name == "regret" and not has_regrets:
            raise ValueError("kind='regret' requires a control agent, and an env or reference with a model.")
        if plot_name == "cumulative-regret" and not self.select_plotted(self.result.cumulative_regrets):
            raise ValueError(
                "kind='cumulative-regret' requires a model. On a large map, also pass horizon= to compare."
            )
        if plot_name == "alpha" and not self.alpha_curves:
            raise ValueError("kind='alpha' requires agents with a constant alpha.")
        return [plot_name]

    def draw_means(self, ax: Axes, curves: Mapping[str, Floats]) -> LegendEntries:
        return [(label, draw_mean(ax, self.x, runs, self.colors[label])) for label, runs in curves.items()]

    def draw_regret(self, ax: Axes) -> LegendEntries:
        regrets = self.select_plotted(self.result.regrets)
        if not any(np.isinf(runs).any() for runs in regrets.values()):
            entries = self.draw_means(ax, regrets)
            ax.set_ylabel("Exact regret of the current policy")
            _set_ylim_without_initial_transient(ax, [runs.mean(axis=0) for runs in regrets.values()], lower_bound=0)
            return entries

        medians = {label: np.median(runs, axis=0) for label, runs in regrets.items()}
        entries = []
        for label, median in medians.items():
            loop_note = f": {np.isinf(regrets[label][:, -1]).mean():.0%} loop at the end"
            entries.append((label + loop_note, draw_line(ax, self.x, median, self.colors[label])))
        ax.set_ylabel("Exact regret of the current policy, median")
        _set_ylim_without_initial_transient(ax, list(medians.values()), lower_bound=0)
        return entries

    def draw_cumulative_regret(self, ax: Axes) -> LegendEntries:
        ax.set_ylabel("Cumulative regret of the actions taken")
        return self.draw_means(ax, self.select_plotted(self.result.cumulative_regrets))

    def draw_errors(self, ax: Axes) -> LegendEntries:
        entries = self.draw_means(ax, self.select_plotted(self.result.errors))
        for label in self.divergent_labels:
            mean = self.result.errors[label].mean(axis=0)
            entries.append((f"{label} (diverges)", draw_line(ax, self.x, mean, self.colors[label])))
        min_limit = 1e-9 if self.divergent_labels else -1  # a log scale cannot show 0
        labels_with_limit = [
            label for label in self.labels if min_limit < self.result.limits.get(label, np.inf) < np.inf
        ]
        for label in labels_with_limit:
            ax.axhline(self.result.limits[label], color=self.colors[label], linestyle="--", linewidth=1)
        ax.set_ylabel(f"RMS error of {self.format_error_description()}")
        if self.divergent_labels:
            ax.set_yscale("log")
        else:
            ax.set_ylim(0, None)
        if labels_with_limit:
            entries.append(("exact limit", Line2D([], [], color="gray", linestyle="--")))
        return entries

    def format_error_description(self) -> str:
        descriptions = (self.result.agents[label]["error"] for label in self.labels + self.divergent_labels)
        weighted_suffix = ", weighted" if self.result.settings.get("weighted") else ""
        return ",\nor of ".join(dict.fromkeys(filter(None, descriptions))) + weighted_suffix

    def draw_returns(self, ax: Axes) -> LegendEntries:
        return self.draw_episode_metric(ax, "Return", self.result.returns)

    def draw_lengths(self, ax: Axes) -> LegendEntries:
        return self.draw_episode_metric(ax, "Steps", self.result.lengths, lower_bound=0)

    def draw_episode_metric(
        self, ax: Axes, metric_name: str, curves: Mapping[str, Floats], lower_bound: float | None = None
    ) -> LegendEntries:
        """Draw a per-episode metric. From 200 checkpoints it is smoothed, since the raw curve is too noisy to read."""
        window = len(self.x) // 50 if len(self.x) >= 200 else 1
        smoothing_note = f",\nsmoothed over {self.x[window - 1]:,} {self.result.unit}" if window > 1 else ""
        ax.set_ylabel(f"{metric_name} per episode{smoothing_note}")
        smoothed_curves = {
            label: _compute_moving_average(_fill_forward(runs), window)
            for label, runs in self.select_plotted(curves).items()
        }
        entries = self.draw_means(ax, smoothed_curves)
        _set_ylim_without_initial_transient(ax, [runs.mean(axis=0) for runs in smoothed_curves.values()], lower_bound)
        return entries

    def draw_cumulative_reward(self, ax: Axes) -> LegendEntries:
        ax.set_ylabel("Cumulative reward")
        return self.draw_means(ax, self.select_plotted(self.result.cumulative_rewards))

    def draw_alpha(self, ax: Axes) -> LegendEntries:
        """Draw performance against α: the mean return for control agents, and the mean error for prediction agents."""
        result = self.result
        if self.is_control or not self.select_plotted(result.errors):
            metric_name = "Return per episode"
            scores = {
                label: result.average_over_episodes(runs, label)
                for label, runs in self.select_plotted(result.returns).items()
            }
        else:
            metric_name = f"RMS error of {self.format_error_description()}"
            scores = {
                label: result.average_over_checkpoints(runs)
                for label, runs in self.select_plotted(result.errors).items()
            }
        sweep_labels = {label for points in self.alpha_curves.values() for _, label in points}
        other_labels = [label for label in scores if label not in sweep_labels]
        colors = assign_colors([*self.alpha_curves, *other_labels])
        if len(self.labels) <= len(PALETTE):  # reuse the colors of the other panels
            first_point_colors = {
                curve_name: self.colors[points[0][1]] for curve_name, points in self.alpha_curves.items()
            }
            colors = {**self.colors, **first_point_colors}

        entries = []
        for curve_name, points in self.alpha_curves.items():
            runs = np.column_stack([scores[label] for _, label in points])
            entries.append(
                (curve_name, draw_mean(ax, [alpha for alpha, _ in points], runs, colors[curve_name], marker="o"))
            )
        for label in other_labels:
            horizontal_line = ax.axhline(scores[label].mean(), color=colors[label], linestyle=":")
            entries.append((f"{label} (no constant α)", horizontal_line))
        ax.set(xlabel="Step size α", ylabel=f"{metric_name},\nmean over {self.x[-1]:,} {result.unit}")
        return entries

    def draw_bias_and_variance(self, ax: Axes) -> LegendEntries:
        """Draw the squared bias, the variance, and variance ÷ runs, the estimated squared bias of an unbiased agent."""
        entries = []
        for label, squared_bias in self.select_plotted(self.result.squared_bias).items():
            variance = self.result.variance[label]
            color = self.colors[label]
            entries.append((label, draw_line(ax, self.x, squared_bias, color)))
            draw_line(ax, self.x, variance, color, linestyle="--")
            draw_line(ax, self.x, variance / self.result.settings["runs"], color, linestyle=":", linewidth=1)
        ax.set_ylabel(f"Parts of the mean squared error\nof {self.format_error_description()}")
        if any(bias.any() for bias in self.select_plotted(self.result.squared_bias).values()):
            ax.set_yscale("log")
            low, high = ax.get_ylim()
            ax.set_ylim(low * (low / high) ** 0.35, high)  # add a margin for the legend
        return [
            *entries,
            ("squared bias", Line2D([], [], color="gray")),
            ("its floor, variance ÷ runs", Line2D([], [], color="gray", linestyle=":")),
            ("variance", Line2D([], [], color="gray", linestyle="--")),
        ]


def _fill_forward(runs: Floats) -> Floats:
    """Replace each NaN, where no episode ended since the previous checkpoint, with the run's last valid value.

    Omitting those entries would bias the mean toward runs with short episodes.
    """
    last_valid_indices = np.maximum.accumulate(np.where(np.isnan(runs), 0, np.arange(runs.shape[1])), axis=1)
    return np.take_along_axis(runs, last_valid_indices, axis=1)


def _compute_moving_average(runs: Floats, window: int) -> Floats:
    padded = np.pad(runs, [(0, 0), (window // 2, (window - 1) // 2)], mode="edge")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, window, axis=1).mean(axis=2))


def _set_ylim_without_initial_transient(ax: Axes, curves: list[Floats], lower_bound: float | None) -> None:
    """Set the y-limits, ignoring the first 5% of checkpoints if their extreme values would compress the rest."""
    tail_values = np.array(curves)[:, len(curves[0]) // 20 :]
    tail_values = tail_values[np.isfinite(tail_values)]
    low, high = ax.get_ylim()
    if (
        len(tail_values)
        and (span := tail_values.max() - (tail_values.min() if lower_bound is None else lower_bound)) > 0
    ):
        if low < tail_values.min() - 3 * span:
            low, high = tail_values.min() - span / 2, tail_values.max() + span / 4
        elif high > tail_values.max() + 3 * span:
            low, high = tail_values.min() - span / 4, tail_values.max() + 2 * span
    ax.set_ylim(low if lower_bound is None else lower_bound - (high - lower_bound) / 50, high)


def group_alpha_curves(agents: Mapping[str, AgentDescription]) -> dict[str, AlphaPoints]:
    """Group agents that differ only in α into curves, each named by its class and its distinguishing arguments."""
    groups = defaultdict(list)
    for label, agent in agents.items():
        other_options = dict(agent["options"])
        if isinstance(alpha := other_options.pop("alpha", None), float | int):
            groups[agent["name"], frozenset(other_options.items())].append((alpha, label))
    curves = {}
    for (name, options), points in groups.items():
        shared_options = frozenset.intersection(
            *(group_options for group_name, group_options in groups if group_name == name)
        )
        class_name = name.rpartition(".")[2]
        title = ", ".join(
            [_TITLES.get(class_name, class_name), *sorted(f"{key}={value}" for key, value in options - shared_options)]
        )
        if 1 < len(dict(points)) == len(points) and title not in curves:
            curves[title] = sorted(points)
        else:  # a single α, or a duplicate α, which implies a difference that the recorded arguments do not show
            curves |= {label: [(alpha, label)] for alpha, label in points}
    return curves
