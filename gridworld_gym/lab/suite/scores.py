"""Conversion of a run's episode regrets to scores."""

from dataclasses import dataclass

import numpy as np

import agents
from agents.mdp import EnvDescription, PolicyLike
from agents.solvers import ActionGaps
from agents.utils import Floats, Ints

CHECKPOINT_COUNT = 20


class RegretNormalizer:
    """The ground truth for one world. Regret is normalized by that of the better of a random and an idle policy."""

    def __init__(self, description: EnvDescription, gamma: float) -> None:
        self.description = description
        self.gamma = gamma
        self.gaps = ActionGaps(description.model, gamma, description.step_limit)
        random_score = agents.score(None, description, gamma=gamma, horizon=description.step_limit)
        self.idle_regret = random_score.optimal_value  # A policy that never moves has value 0.
        self.baseline_regret = min(random_score.regret, self.idle_regret)

    def score_policy(self, policy: PolicyLike) -> float:
        regret = agents.score(policy, self.description, gamma=self.gamma, horizon=self.description.step_limit).regret
        return max(1 - regret / self.baseline_regret, 0.0)


@dataclass
class EpisodeRegrets:
    """The normalized regrets of a run's episodes."""

    regrets: Floats  # Per episode, divided by the `baseline_regret` of its world.
    weights: Floats  # Per episode: 1 or, if the suite interrupted it, its length as a fraction of the step limit.
    episode_indices: Ints  # Per step: the index of its episode.

    def compute_scores(self, steps: int, last_phase_start: int = 0) -> Floats:
        """Return 1 minus the mean regret in each checkpoint interval, clipped to [0, 1].

        An episode that spans a checkpoint is split in proportion to its steps. Unused steps of the budget score 0.
        """
        lengths = np.bincount(self.episode_indices, minlength=len(self.weights))
        # A vector env uses one `step` call per autoreset, so a script may validly leave one step per episode unused.
        # Pad with the most recent steps, if they are from the last phase.
        padding_steps = min(
            steps - len(self.episode_indices), len(self.weights), max(len(self.episode_indices) - last_phase_start, 0)
        )
        episode_by_step = np.append(
            self.episode_indices, self.episode_indices[len(self.episode_indices) - padding_steps :]
        )
        checkpoint_by_step = compute_checkpoint_steps(steps).searchsorted(np.arange(len(episode_by_step)), "right")

        def sum_by_checkpoint(step_values: Floats | None) -> Floats:
            return np.bincount(checkpoint_by_step, step_values, CHECKPOINT_COUNT).astype(float)

        regret_sums, weight_sums = (
            sum_by_checkpoint(episode_values[episode_by_step] / lengths[episode_by_step])
            for episode_values in (self.regrets, self.weights)
        )
        mean_regret = np.divide(regret_sums, weight_sums, out=np.ones(CHECKPOINT_COUNT), where=weight_sums > 0)
        return np.asarray(
            np.clip(1 - mean_regret, 0, 1)
            * sum_by_checkpoint(None)
            / np.diff(compute_checkpoint_steps(steps), prepend=0)
        )


def compute_checkpoint_steps(steps: int) -> Ints:
    return steps * np.arange(1, CHECKPOINT_COUNT + 1) // CHECKPOINT_COUNT
