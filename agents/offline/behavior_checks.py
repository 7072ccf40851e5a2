"""Checks that a dataset agrees with its behavior policy, and that this policy covers the target policy."""

from itertools import groupby

import numpy as np

from ..mdp.tables import TableLayout
from ..utils.types import Bools, Floats
from .datasets import OfflineDataset

SIGNIFICANCE_LEVEL = 1e-6  # The maximum probability of rejecting a dataset that the declared behavior did generate.


def check_coverage(pi: Floats, dataset: OfflineDataset, probabilities: Floats, layout: TableLayout) -> None:
    """Raise ValueError if `probabilities` show that a behavior policy never takes an action that `pi` takes."""
    pairs = dataset.compute_pair_indices(pi.shape[1])
    if (b := _tabulate_probabilities(dataset, probabilities, layout)) is not None:
        uncovered = (b.sum(axis=1) > 1 - 1e-6) & ((pi > 0) & (b == 0)).any(axis=1)
    else:
        uncovered = _find_low_ratio_states(pi, dataset, probabilities)
    uncovered |= _find_uncovered_states(pi, dataset)
    deterministic_steps = np.flatnonzero(probabilities == 1)
    uncovered[dataset.states[deterministic_steps[pi.ravel()[pairs[deterministic_steps]] < 1]]] = True
    if uncovered.any():
        raise ValueError(
            f"A behavior policy of episodes does not cover the policy: in {layout.format_states(uncovered)} an action "
            "of the target policy has a behavior probability of 0, or one too small to estimate its return."
        )


def _find_uncovered_states(pi: Floats, dataset: OfflineDataset) -> Bools:
    """Return a mask of the states in which a recorded behavior table gives probability 0 to an action of `pi`."""
    uncovered = np.zeros(len(pi), bool)
    offsets = np.append(0, dataset.behavior_lengths.cumsum())
    first = 0
    for _, group in groupby(dataset.behaviors, key=id):
        stop = first + len(list(group))
        b = np.asarray(dataset.behaviors[first])
        if b.shape == pi.shape and not b.all():
            visited = np.unique(dataset.states[offsets[first] : offsets[stop]])
            uncovered[visited] |= ((b[visited] == 0) & (pi[visited] > 0)).any(axis=1)
        first = stop
    return uncovered


def _tabulate_probabilities(dataset: OfflineDataset, probabilities: Floats, layout: TableLayout) -> Floats | None:
    """Return `probabilities` by state and action, with 0 for an unobserved pair. None if one pair has two values."""
    pairs = dataset.compute_pair_indices(layout.n_actions)
    b = np.zeros((layout.n_states, layout.n_actions))
    b.ravel()[pairs] = probabilities
    return b if np.array_equal(b.ravel()[pairs], probabilities) else None


def check_logged_probabilities(dataset: OfflineDataset, layout: TableLayout) -> None:
    """Apply `check_behavior_likelihood` to the logged probabilities, if they describe a single behavior policy."""
    b = None if dataset.probabilities is None else _tabulate_probabilities(dataset, dataset.probabilities, layout)
    if b is not None and b.sum(axis=1).max() < 1 + 1e-6:
        is_unobserved = b == 0
        remainder = (1 - b.sum(axis=1, keepdims=True)).clip(0)
        b = np.where(is_unobserved, remainder / is_unobserved.sum(axis=1, keepdims=True).clip(1), b)
        check_behavior_likelihood(b, dataset, "its logged probabilities")


def _find_low_ratio_states(pi: Floats, dataset: OfflineDataset, probabilities: Floats) -> Bools:
    """Return a mask of the states in which the mean of ρ is significantly below 1, its expectation under coverage.

    ρ is nonnegative, so a deficit d in the sum over n steps has a probability of at most exp(−d² / 2n E[ρ²]). Bounding
    E[ρ²] needs an estimate of the smallest action probability. For that, the actions not taken in a step are assumed to
    divide the remaining probability equally, as under an ε-greedy policy.
    """
    visits = np.bincount(dataset.states, minlength=len(pi))
    deficit = visits - np.bincount(dataset.states, dataset.get_action_probabilities(pi) / probabilities, len(pi))
    other_action_probabilities = (1 - probabilities[probabilities < 1]) / max(pi.shape[1] - 1, 1)
    mean_square = (pi**2).sum(axis=1) / other_action_probabilities.min(initial=probabilities.min())
    return np.asarray(deficit > np.sqrt(2 * visits * mean_square * np.log(len(pi) / SIGNIFICANCE_LEVEL)))


def check_behavior_likelihood(b: Floats, dataset: OfflineDataset, source: str = "behavior") -> None:
    """Raise ValueError if a likelihood-ratio test rejects `b` as the behavior policy. A wrong `b` biases every ρ.

    In each state, the alternative is an equal mixture of `b` and a policy fitted sequentially to the dataset (Laplace's
    rule of succession). If `b` generated the dataset, the likelihood ratio has mean 1, so Markov's inequality bounds
    the probability of a large ratio.
    """
    pairs = dataset.compute_pair_indices(b.shape[1])
    counts = np.bincount(pairs[dataset.is_original], minlength=b.size).reshape(b.shape)
    visits = counts.sum(axis=1)
    support_size = (b > 0).sum(axis=1)
    log_factorial = np.log(np.arange(visits.max() + b.shape[1]).clip(1)).cumsum()
    fitted_log_likelihood = (
        log_factorial[counts].sum(axis=1) + log_factorial[support_size - 1] - log_factorial[visits + support_size - 1]
    )
    behavior_log_likelihood = (counts * np.log(np.where(b > 0, b, 1))).sum(axis=1)
    log_ratio = np.logaddexp(0, fitted_log_likelihood - behavior_log_likelihood) - np.log(2)
    if log_ratio.sum() > -np.log(SIGNIFICANCE_LEVEL):
        s = log_ratio.argmax()
        raise ValueError(
            f"episodes is inconsistent with {source}: in state {s} the action counts are {counts[s].tolist()}, but "
            f"the probabilities are {b[s].round(3).tolist()}. Use those of the policy that generated episodes."
        )
