"""Confidence intervals for a mean over runs."""

import numpy as np
lazy from scipy.special import stdtrit

from .types import Floats


def compute_margin_of_error(samples: Floats) -> Floats:
    """Return the half-width of the 95% Student's t confidence interval of the mean over axis 0. NaN for one sample."""
    n_runs = len(samples)
    if n_runs == 1:
        return np.full(samples.shape[1:], np.nan)
    return np.asarray(stdtrit(n_runs - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(n_runs))
