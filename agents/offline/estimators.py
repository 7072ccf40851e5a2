"""`estimate_value`: off-policy evaluation by importance sampling. Sutton and Barto, sections 5.5 and 5.9.

The importance weight Wₜ = ρ₀ ρ₁ … ρₜ is stored as its logarithm, since the product would overflow in a long episode. An
estimator is a function of each episode's count: 1 for the point estimate, and 0 if the jackknife omits the episode.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from ..mdp.description import EnvLike, describe_env
from ..mdp.policies import PolicyLike, as_policy
from ..mdp.tables import TableLayout, TableLike, as_table
from ..utils.types import Floats
from ..utils.validation import check_choice, check_unit_interval
from .behavior_checks import check_behavior_likelihood, check_coverage, check_logged_probabilities
from .datasets import EpisodeLike, OfflineDataset, read_dataset

METHODS = ("ordinary", "weighted", "per-decision", "weighted-per-decision", "doubly-robust")
MAX_JACKKNIFE_GROUPS = 500
MIN_EFFECTIVE_EPISODES = 5  # With a smaller effective sample size, the confidence interval is unbounded.

Estimator = Callable[[Floats], float]


class ValueEstimate:
    """The result of `estimate_value`.

    Attributes:
        value: The point estimate.
        effective_episodes: The effective sample size (Σ W)² / Σ W², which approximates the equivalent number of
            on-policy episodes.
    """

    def __init__(self, estimator: Estimator, n_episodes: int, effective_episodes: float, has_interval: bool) -> None:
        self._estimator = estimator
        self._n_episodes = n_episodes
        self._has_interval = has_interval
        self.value = estimator(np.ones(n_episodes))
        self.effective_episodes = effective_episodes

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% jackknife t interval, computed on first use. It is (−∞, ∞) if the data are insufficient."""
        if not self._has_interval:
            return -np.inf, np.inf
        group_count = min(self._n_episodes, MAX_JACKKNIFE_GROUPS)
        groups = np.random.default_rng(0).permutation(self._n_episodes) % group_count
        estimates = np.array([self._estimator((groups != group).astype(float)) for group in range(group_count)])
        with np.errstate(all="ignore"):
            squared_deviations = (estimates - estimates.mean()) ** 2
            # Satterthwaite's approximation: few degrees of freedom if a few episodes account for most of the variance.
            degrees_of_freedom = 1 / ((squared_deviations / squared_deviations.sum()) ** 2).sum()
            margin = float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt((group_count - 1) * squared_deviations.mean()))
        if not margin > 1e-12 * abs(self.value):  # It is degenerate if, for example, all rewards are 0.
            return -np.inf, np.inf
        return self.value - margin, self.value + margin

    def __repr__(self) -> str:
        low, high = self.interval
        return f"{self.value:.4g} ({low:.4g} to {high:.4g}), from {self.effective_episodes:,.1f} effective episodes"


def estimate_value(
    episodes: Iterable[EpisodeLike],
    env: EnvLike,
    *,
    gamma: float,
    policy: PolicyLike,
    method: str,
    behavior: PolicyLike = None,
    Q: TableLike | None = None,
) -> ValueEstimate:
    """Estimate the expected return of `policy` from an offline dataset, by importance sampling.

    A truncated episode contributes its rewards up to the truncation, as with a finite horizon.

    Args:
        episodes: The result of `record`, or a Minari dataset.
        env: The env that defines the state and action spaces. It needs no model.
        gamma: The discount factor, in [0, 1].
        policy: The target policy, in any form that `policy_table` accepts.
        method: "ordinary", "weighted", "per-decision", "weighted-per-decision" or "doubly-robust".
        behavior: The policy that generated `episodes`. None uses their `probabilities`. For the
            uniform random policy, pass ``policy_table(None, env)``.
        Q: For "doubly-robust", any estimate of q_π. An accurate one reduces the variance, and an inaccurate one adds
            no bias.

    Returns:
        An object with the point estimate `value`, the effective sample size `effective_episodes` = (Σ W)² / Σ W², and a
        95% jackknife confidence `interval`. The interval is (−∞, ∞) if the data are insufficient, as with fewer than 5
        effective episodes, or if all episodes give the same estimate.

    Raises:
        ValueError: If an argument is invalid, `episodes` is inconsistent with `behavior`, the behavior policy does not
            cover `policy`, or the estimate is not finite.
    """
    gamma = check_unit_interval("gamma", gamma)
    description = describe_env(env)
    layout = description.layout
    if (check_choice("method", method, *METHODS) == "doubly-robust") != (Q is not None):
        raise ValueError(
            f"Q must be passed if and only if method is 'doubly-robust', got method={method!r} "
            f"{'without' if Q is None else 'with'} Q."
        )
    dataset = read_dataset(episodes, layout)
    pi = as_policy(policy, layout)
    b = None if behavior is None else as_policy(behavior, layout)
    probabilities = _get_behavior_probabilities(dataset, b, layout)
    check_coverage(pi, dataset, probabilities, layout)
    with np.errstate(all="ignore"):
        sampler = _ImportanceSampler(dataset, dataset.get_action_probabilities(pi) / probabilities, gamma)
        if Q is None:
            estimator = getattr(sampler, f"build_{method.replace('-', '_')}_estimator")()
        else:
            estimator = sampler.build_doubly_robust_estimator(pi, np.where(pi > 0, as_table("Q", Q, layout), 0.0))
        effective_episodes, _ = _summarize_weights(sampler.log_W[sampler.last_steps])
        # Per-decision estimators barely depend on the weights of steps whose discount is below 0.01.
        horizon = np.inf if method in ("ordinary", "weighted") or gamma == 1 else np.log(0.01) / np.log(gamma)
        horizon_steps = np.minimum(sampler.last_steps, sampler.first_steps + horizon).astype(int)
        sample_size, mean_W = _summarize_weights(sampler.log_W[horizon_steps])
    # E[W] is 1. A mean that is five standard errors lower indicates that episodes with large weights are missing.
    has_interval = sample_size >= MIN_EFFECTIVE_EPISODES and mean_W * (1 + 5 / np.sqrt(sample_size)) > 1
    estimate = ValueEstimate(estimator, len(dataset.lengths), effective_episodes, has_interval)
    if not np.isfinite(estimate.value):
        raise ValueError(
            f"method={method!r} needs a nonzero importance weight, but every episode contains an action that has "
            "probability 0 under policy. Record more episodes."
            if method.startswith("weighted")
            else f"The estimate with method={method!r} is not finite: Q contains NaN, or the importance weights "
            "overflow. Use a weighted method."
        )
    return estimate


def _get_behavior_probabilities(dataset: OfflineDataset, behavior: Floats | None, layout: TableLayout) -> Floats:
    if behavior is None:
        if dataset.probabilities is None:
            raise ValueError(
                "behavior is required, since episodes has no action probabilities. Pass the policy that generated "
                "episodes as behavior=. For the uniform random policy, pass behavior=agents.policy_table(None, env)."
            )
        check_logged_probabilities(dataset, layout)
        return dataset.probabilities
    probabilities = dataset.get_action_probabilities(behavior)
    if not probabilities.all() or (
        dataset.probabilities is not None and not np.allclose(probabilities, dataset.probabilities)
    ):
        raise ValueError(
            "episodes is inconsistent with behavior: the probability of each logged action must be nonzero under "
            "behavior, and equal to its logged probability."
        )
    check_behavior_likelihood(behavior, dataset)
    return probabilities


def _summarize_weights(log_W: Floats) -> tuple[float, float]:
    """Return the effective sample size and the mean importance weight."""
    W = np.nan_to_num(np.exp(log_W - log_W.max()))
    return (float(W.sum() ** 2 / (W**2).sum()) if W.any() else 0.0), float(W.mean() * np.exp(log_W.max()))


class _ImportanceSampler:
    """Builds the estimators. `first_steps` and `last_steps` have one index per episode; other arrays are per step."""

    def __init__(self, dataset: OfflineDataset, rho: Floats, gamma: float) -> None:
        self.dataset = dataset
        self.last_steps = dataset.lengths.cumsum() - 1
        self.first_steps = self.last_steps + 1 - dataset.lengths
        self.t = np.arange(len(rho)) - self.first_steps.repeat(dataset.lengths)
        self.discount = (gamma ** np.arange(dataset.lengths.max()))[self.t]
        self.log_W = self._accumulate_per_episode(np.log(np.where(rho > 0, rho, 1.0)))
        if not rho.all():
            self.log_W[self._accumulate_per_episode(1 * (rho == 0)) > 0] = -np.inf

    def _accumulate_per_episode(self, terms: Any) -> Any:
        """Return the cumulative sums of `terms` within each episode. This overwrites `terms`."""
        first_terms = terms[self.first_steps]
        # Subtracting each episode's total at the next episode keeps the running sum small, which preserves precision.
        terms[self.first_steps[1:]] -= self._sum_per_episode(terms)[:-1]
        sums = terms.cumsum()
        return sums - (sums[self.first_steps] - first_terms).repeat(self.dataset.lengths)

    def _sum_per_episode(self, terms: Floats) -> Floats:
        return np.add.reduceat(terms, self.first_steps)

    def build_ordinary_estimator(self) -> Estimator:
        """Return the estimator Σ W G / N."""
        G = self._sum_per_episode(self.discount * self.dataset.rewards)
        return _build_mean_estimator(_apply_weights(G, self.log_W[self.last_steps]))

    def build_weighted_estimator(self) -> Estimator:
        """Return the estimator Σ W G / Σ W."""
        G = self._sum_per_episode(self.discount * self.dataset.rewards)
        log_W = self.log_W[self.last_steps]
        return _build_mean_estimator(G, weights=np.exp(log_W - log_W.max()))

    def build_per_decision_estimator(self) -> Estimator:
        """Return the estimator that averages Σₜ γᵗ Wₜ Rₜ₊₁."""
        weighted_rewards = _apply_weights(self.discount * self.dataset.rewards, self.log_W)
        return _build_mean_estimator(self._sum_per_episode(weighted_rewards))

    def build_doubly_robust_estimator(self, pi: Floats, Q: Floats) -> Estimator:
        """Return the estimator that averages V(S₀) + Σₜ γᵗ Wₜ [Rₜ₊₁ + γ V(Sₜ₊₁) − Q(Sₜ, Aₜ)], with V(S_T) = 0."""
        dataset = self.dataset
        V = (pi * Q).sum(axis=1)
        discounted_next_V = np.roll(self.discount * V[dataset.states], -1)
        discounted_next_V[self.last_steps] = 0.0
        td_errors = self.discount * (dataset.rewards - Q[dataset.states, dataset.actions]) + discounted_next_V
        return _build_mean_estimator(
            V[dataset.states[self.first_steps]] + self._sum_per_episode(_apply_weights(td_errors, self.log_W))
        )

    def build_weighted_per_decision_estimator(self) -> Estimator:
        """Return the estimator Σₜ γᵗ (Σ Wₜ Rₜ₊₁ / Σ Wₜ). A finished episode keeps its final weight, with reward 0."""
        lengths = self.dataset.lengths
        max_length = lengths.max()
        max_log_W = np.full(max_length, -1e300)  # The weights at each time step are normalized by their maximum.
        np.maximum.at(max_log_W, self.t, self.log_W)
        W = np.exp(self.log_W - max_log_W[self.t])
        weighted_rewards = W * self.discount * self.dataset.rewards

        def compute_estimate(counts: Floats) -> float:
            step_counts = counts.repeat(lengths)
            reward_sums = np.bincount(self.t, step_counts * weighted_rewards)
            active_W = np.bincount(self.t, step_counts * W)
            with np.errstate(all="ignore"):
                log_final_W = np.log(np.bincount(lengths - 1, counts * W[self.last_steps])) + max_log_W
                log_finished_W = np.append(-np.inf, np.logaddexp.accumulate(log_final_W)[:-1])
                mean_rewards = reward_sums / (active_W + np.exp(log_finished_W - max_log_W))
                return float(np.where(np.isnan(mean_rewards) & ~is_significant, 0.0, mean_rewards).sum())

        # If all weights at a time step are 0, the estimate is undefined, unless that step's discount is negligible.
        is_significant = self.discount[self.first_steps[lengths.argmax()] :][:max_length] > 1e-9
        return compute_estimate


def _apply_weights(terms: Floats, log_W: Floats) -> Floats:
    """Return W × terms. A zero term gives 0 even if W overflows."""
    return np.where(terms == 0, 0.0, np.exp(log_W) * terms)


def _build_mean_estimator(values: Floats, weights: Floats | float = 1.0) -> Estimator:
    def compute_estimate(counts: Floats) -> float:
        with np.errstate(all="ignore"):
            return float((counts * weights * values).sum() / (counts * weights).sum())

    return compute_estimate
