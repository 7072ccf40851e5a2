"""The learning curves and metadata that an experiment records."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from ..utils.types import Bools, Floats, Ints


class AgentDescription(TypedDict):
    name: str  # the qualified class name
    options: dict[str, Any]  # the arguments that are numbers, strings or None; arrays are stored as checksums
    version: str | None  # the version of the library that defines the class
    is_control: bool
    error: str | None  # the estimate and the ground truth that the RMS error compares


@dataclass(repr=False)
class Curves:
    """The learning curves of an experiment.

    Column j of every array belongs to the checkpoint after `episodes[j]` episodes, or after `steps[j]` steps.
    The dicts are keyed by label, and omit the labels to which their metric does not apply.
    """

    episodes: Ints | None
    steps: Ints | None
    seed: int
    settings: dict[str, Any]  # gamma, runs, horizon, weighted, env, reference and agents
    versions: dict[str, str]

    # Runs × checkpoints. The first two are means over the episodes that ended since the previous checkpoint, or NaN.
    returns: dict[str, Floats] = field(default_factory=dict)
    lengths: dict[str, Floats] = field(default_factory=dict)
    cumulative_rewards: dict[str, Floats] = field(default_factory=dict)
    episodes_done: dict[str, Floats] = field(default_factory=dict)  # only if the run length is in steps
    errors: dict[str, Floats] = field(default_factory=dict)
    regrets: dict[str, Floats] = field(default_factory=dict)  # the exact regret of the current policy
    cumulative_regrets: dict[str, Floats] = field(default_factory=dict)  # summed over all actions taken

    # One value per checkpoint: computed across runs, and averaged over states. They sum to the mean squared error.
    squared_bias: dict[str, Floats] = field(default_factory=dict)
    variance: dict[str, Floats] = field(default_factory=dict)

    limits: dict[str, float] = field(default_factory=dict)  # the asymptotic RMS error of a linear agent
    diverged: dict[str, Bools] = field(default_factory=dict)  # one flag per run

    @property
    def checkpoints(self) -> Ints:
        """The episode or step count at each checkpoint: whichever of `episodes` and `steps` is not None."""
        return np.asarray(self.steps if self.episodes is None else self.episodes)

    @property
    def unit(self) -> str:
        """The unit of `checkpoints`: "episodes" or "steps"."""
        return "steps" if self.episodes is None else "episodes"

    @property
    def agents(self) -> dict[str, AgentDescription]:
        """The description of each agent, by label."""
        descriptions: dict[str, AgentDescription] = self.settings["agents"]
        return descriptions

    def average_over_checkpoints(self, curves: Floats) -> Floats:
        """Average a metric over checkpoints, weighting each by the interval since the previous checkpoint.

        Args:
            curves: Errors or regrets, of shape (runs, checkpoints).

        Returns:
            The weighted mean of each run.
        """
        return np.asarray(np.average(curves, axis=1, weights=np.diff(self.checkpoints, prepend=0)))

    def average_over_episodes(self, curves: Floats, label: str) -> Floats:
        """Average a per-episode metric over all completed episodes.

        Args:
            curves: Returns or lengths, of shape (runs, checkpoints).
            label: The label of the agent that `curves` belongs to.

        Returns:
            The mean of each run, or NaN for a run that completed no episode.
        """
        if self.steps is None:
            return self.average_over_checkpoints(curves)
        episode_counts = np.diff(self.episodes_done[label], axis=1, prepend=0)
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(curves * episode_counts, axis=1) / episode_counts.sum(axis=1))
