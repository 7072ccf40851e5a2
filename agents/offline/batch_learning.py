"""`batch_values`: the fixed point of batch TD(0) or batch Monte Carlo on an offline dataset.

At the fixed point each estimate equals the mean of its targets, and a target is a reward plus a discounted estimate.
That is a linear system, which is solved directly. Sutton and Barto, section 6.3.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.sparse import csr_array

from ..mdp.description import EnvLike, describe_env
from ..mdp.graph import can_reach, find_recurrent_states
from ..mdp.policies import PolicyLike, as_policy
from ..mdp.tables import TableLayout
from ..solvers.linalg import BellmanSystem, remove_diagonal, solve_bellman_system
from ..utils.types import Floats, Ints
from ..utils.validation import check_choice, check_finite, check_unit_interval
from .datasets import EpisodeLike, OfflineDataset, read_dataset


def batch_values(
    episodes: Iterable[EpisodeLike],
    env: EnvLike,
    *,
    gamma: float,
    method: str,
    policy: PolicyLike = None,
    initial_value: float = 0.0,
) -> Floats:
    """Return the state values that batch updating converges to on an offline dataset.

    Args:
        episodes: The result of `record`, or a Minari dataset.
        env: The env that defines the state and action spaces. It needs no model.
        gamma: The discount factor, in [0, 1].
        method: "mc" for the mean of the every-visit returns, or "td" for the values of the maximum-likelihood model.
        policy: For "td", a target policy to evaluate in that model. None means the behavior policy. A warning reports
            the fraction of the target policy's visits that `episodes` does not cover.
        initial_value: The value of a state, or with `policy` of a state-action pair, that never occurs in `episodes`.

    Returns:
        An array of shape (n_states,).

    Raises:
        ValueError: If an argument is invalid, `policy` is passed with "mc", or the values are not finite.
    """
    gamma = check_unit_interval("gamma", gamma)
    initial_value = check_finite("initial_value", initial_value)
    layout = describe_env(env).layout
    if check_choice("method", method, "td", "mc") == "mc" and policy is not None:
        raise ValueError(
            'policy must be None with method="mc", since off-policy Monte Carlo needs importance sampling. '
            'Use method="td", or replay with OffPolicyMcAgent.'
        )
    dataset = read_dataset(episodes, layout)
    states = dataset.states
    actions = dataset.actions
    if policy is None:
        visits = np.bincount(states, minlength=layout.n_states)
        weight = (1 / np.maximum(visits, 1))[states]
        uncovered_weight = (visits == 0) * 1.0
    else:
        pi = as_policy(policy, layout)
        pair_counts = np.bincount(states * layout.n_actions + actions, minlength=pi.size).reshape(pi.shape)
        weight = pi[states, actions] / pair_counts[states, actions]
        uncovered_weight = (pi * (pair_counts == 0)).sum(axis=1)

    discount = np.where(dataset.terminated, 0.0, gamma)
    td_targets = _BatchTargets(states, weight, dataset.rewards, discount, dataset.next_states, uncovered_weight)
    targets = td_targets if method == "td" else _build_monte_carlo_targets(td_targets, dataset)
    V = targets.solve_values(initial_value, layout)
    if policy is not None:
        _warn_if_uncovered(td_targets, dataset, layout)
    return V


@dataclass(frozen=True)
class _BatchTargets:
    """One target ``reward + discount × V[bootstrap_state]`` per step, with its `weight` in the value of `state`.

    `uncovered_weight` has one entry per state: the remaining weight, for which the dataset has no target.
    """

    state: Ints
    weight: Floats
    reward: Floats
    discount: Floats
    bootstrap_state: Ints
    uncovered_weight: Floats

    def solve_values(self, initial_value: float, layout: TableLayout) -> Floats:
        n = layout.n_states
        probabilities = self.weight * self.discount
        if n * n <= len(probabilities):  # Dense accumulation is then much faster than sorting.
            flat_indices = self.state * n + self.bootstrap_state
            P: csr_array = csr_array(np.bincount(flat_indices, probabilities, n * n).reshape(n, n))
        else:
            P = csr_array((probabilities, (self.state, self.bootstrap_state)), shape=(n, n))
        P.eliminate_zeros()
        termination_probability = np.bincount(self.state, self.weight - probabilities, n) + self.uncovered_weight
        rewards = np.bincount(self.state, self.weight * self.reward, n) + self.uncovered_weight * initial_value

        is_recurrent = find_recurrent_states(P, candidates=~can_reach(termination_probability > 0, P))  # only at γ = 1
        if rewards[is_recurrent].any():
            raise ValueError(
                "With gamma=1 the values are not finite: episodes has no path to termination from "
                f"{layout.format_states(is_recurrent)}, and nonzero rewards keep accumulating. Use gamma < 1, or "
                "record more episodes."
            )
        # The states of a zero-reward cycle have no TD error, so they keep their initial value.
        termination_probability[is_recurrent] = 1.0
        rewards[is_recurrent] = initial_value
        P.data[is_recurrent.repeat(np.diff(P.indptr))] = 0.0
        return solve_bellman_system(BellmanSystem(remove_diagonal(P), termination_probability, rewards))


def _build_monte_carlo_targets(td_targets: _BatchTargets, dataset: OfflineDataset) -> _BatchTargets:
    """Extend each target to the end of its episode. Only a truncated episode bootstraps from V there."""
    rewards = td_targets.reward.tolist()
    discounts = td_targets.discount.tolist()
    bootstrap_states = dataset.next_states.tolist()
    for t in np.flatnonzero(~(dataset.terminated | dataset.truncated))[::-1].tolist():
        rewards[t] += discounts[t] * rewards[t + 1]
        discounts[t] *= discounts[t + 1]
        bootstrap_states[t] = bootstrap_states[t + 1]
    return replace(
        td_targets, reward=np.array(rewards), discount=np.array(discounts), bootstrap_state=np.array(bootstrap_states)
    )


def _warn_if_uncovered(targets: _BatchTargets, dataset: OfflineDataset, layout: TableLayout) -> None:
    """Warn with the uncovered fraction of the policy's discounted visits from the dataset's initial states."""
    initial_states = dataset.states[np.roll(dataset.terminated | dataset.truncated, 1)]
    # Visit counts are the values for a reward of 1 per visit. A discount below 1 keeps them finite in a cycle.
    visit_targets = replace(targets, discount=np.minimum(targets.discount, 1 - 1e-9))
    uncovered_targets = replace(visit_targets, reward=np.zeros(len(dataset.states)))
    uncovered_visits = uncovered_targets.solve_values(1.0, layout)[initial_states].sum()
    if uncovered_visits > 0:
        total_targets = replace(visit_targets, reward=np.ones(len(dataset.states)))
        total_visits = total_targets.solve_values(1.0, layout)[initial_states].sum()
        warnings.warn(
            f"episodes does not cover {100 * uncovered_visits / total_visits:.3g}% of the visits of policy: those "
            "state-action pairs never occur in it, and are assigned initial_value. Record more episodes.",
            stacklevel=3,
        )
