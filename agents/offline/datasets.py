"""Offline datasets: recording episodes, and reading and validating them."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.compilable import Memory, compilable
from ..algorithms.prediction import PredictionAgent
from ..mdp.policies import PolicyLike
from ..mdp.tables import TableLayout
from ..training.trainer import train
from ..utils.types import Bools, Env, Floats, Ints

EPISODE_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")


class EpisodeLike(Protocol):
    """Any object with the fields of `LoggedEpisode`, such as an episode of a Minari dataset."""

    @property
    def observations(self) -> ArrayLike: ...
    @property
    def actions(self) -> ArrayLike: ...
    @property
    def rewards(self) -> ArrayLike: ...
    @property
    def terminations(self) -> ArrayLike: ...
    @property
    def truncations(self) -> ArrayLike: ...


@dataclass(frozen=True)
class LoggedEpisode:
    """One episode of an offline dataset, with Minari's field names.

    Attributes:
        observations: The state before each step, followed by the final state.
        actions: The action of each step.
        rewards: The reward of each step.
        terminations: Whether each step terminated the episode.
        truncations: Whether each step truncated the episode.
        probabilities: The behavior policy's probability of each action taken, or None if it is unknown.
        behavior: The behavior policy as a states × actions table, or None if it is unknown. It is used to check
            coverage, and the episodes of one recording share it.
    """

    observations: Ints
    actions: Ints
    rewards: Floats
    terminations: Bools
    truncations: Bools
    probabilities: Floats | None = None
    behavior: Floats | None = field(default=None, repr=False)


class _RecordedEpisodes(list[LoggedEpisode]):
    """Episodes that are views of concatenated arrays. `read_dataset` reuses the arrays if the list is unmodified."""

    def __init__(self, episodes: list[LoggedEpisode], lengths: Ints, arrays: list[Any]) -> None:
        super().__init__(episodes)
        self._episodes = episodes
        self.concatenated = (lengths, arrays)

    @property
    def is_unchanged(self) -> bool:
        return len(self) == len(self._episodes) and all(map(operator.is_, self, self._episodes, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


@dataclass(frozen=True)
class OfflineDataset:
    """The concatenated steps of many episodes. The last step of each episode is terminated or truncated."""

    states: Ints
    actions: Ints
    rewards: Floats
    next_states: Ints
    terminated: Bools
    truncated: Bools
    probabilities: Floats | None
    lengths: Ints  # of the non-empty episodes
    is_original: Bools  # By step: False in each repetition of the same episode object, which is not a new sample.
    behaviors: list[Any]  # Behavior tables, or None where unknown.
    behavior_lengths: Ints  # The number of consecutive steps that each of `behaviors` generated.

    def compute_pair_indices(self, n_actions: int) -> Ints:
        """Return the index of each step's state and action in a flattened states × actions table."""
        return self.states * n_actions + self.actions

    def get_action_probabilities(self, policy: Floats) -> Floats:
        """Return the probability under `policy` of the action of each step."""
        return np.asarray(policy.ravel()[self.compute_pair_indices(policy.shape[1])])


@compilable
class _RecordingAgent(PredictionAgent):
    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.integer_fields = Memory(int)
        self.rewards = Memory(float)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        self.rewards.append(reward)
        for value in (state, int(action), next_state, int(terminated), int(truncated)):
            self.integer_fields.append(value)


def record(env: Env, *, episodes: int, policy: PolicyLike = None, seed: int | None = None) -> list[LoggedEpisode]:
    """Record an offline dataset by following `policy` in `env`.

    Args:
        env: An env with discrete observations and actions.
        episodes: The number of episodes.
        policy: The behavior policy, in any form that `policy_table` accepts. None is the uniform random policy.
        seed: The random seed. A prediction agent sees the same episodes in `train` with the same seed.

    Returns:
        One `LoggedEpisode` per episode, including the behavior policy's `probabilities`.

    Raises:
        ValueError: If an argument is invalid.
        RuntimeError: If `env` has no step limit, and an episode exceeds 1,000,000 steps.
        FloatingPointError: If a reward is NaN.
    """
    recorder = _RecordingAgent(env, gamma=1.0, policy=policy)
    lengths = train(recorder, env, episodes=episodes, seed=seed).lengths.copy()
    columns = np.array(recorder.integer_fields, np.int64).reshape(-1, 5).T.copy()
    states, actions, next_states, terminated, truncated = columns
    end_offsets = lengths.cumsum()
    observations = np.insert(states, end_offsets, next_states[end_offsets - 1])
    rewards = np.array(recorder.rewards)
    terminations = terminated == 1
    truncations = truncated == 1
    behavior = recorder.pi
    probabilities = behavior[states, actions]
    logged_episodes = [
        LoggedEpisode(
            observations[start + i : stop + i + 1],
            actions[start:stop],
            rewards[start:stop],
            terminations[start:stop],
            truncations[start:stop],
            probabilities[start:stop],
            behavior,
        )
        for i, (start, stop) in enumerate(zip([0, *end_offsets[:-1].tolist()], end_offsets.tolist(), strict=True))
    ]
    arrays = [observations, actions, rewards, terminations, truncations, probabilities]
    return _RecordedEpisodes(logged_episodes, lengths, arrays)


def read_dataset(episodes: Iterable[EpisodeLike], layout: TableLayout) -> OfflineDataset:
    """Validate and concatenate `episodes`. An episode whose last step has neither flag set counts as truncated."""
    if hasattr(episodes, "observations"):
        raise ValueError(f"episodes must be a list of episodes, got a single {type(episodes).__name__}.")
    if hasattr(episodes, "columns"):
        raise ValueError(
            f"episodes must be a list of episodes, got a {type(episodes).__name__}. Group its rows by episode, and "
            "build an agents.LoggedEpisode from each group."
        )
    behaviors: list[Any]
    if isinstance(episodes, _RecordedEpisodes) and episodes.is_unchanged:
        lengths, arrays = episodes.concatenated
        behaviors = [episodes[0].behavior]
        behavior_lengths = np.array([lengths.sum()])
        is_original = np.ones(len(lengths), bool)
    else:
        episodes = list(episodes)
        lengths, arrays = _join_episodes(episodes)
        behaviors = [getattr(episode, "behavior", None) for episode in episodes]
        behavior_lengths = lengths
        is_original = np.zeros(len(lengths), bool)
        is_original[np.unique([id(episode) for episode in episodes], return_index=True)[1]] = True
    observations, actions, rewards, terminated, truncated, probabilities = arrays
    end_offsets = lengths.cumsum()
    states = np.delete(observations, end_offsets + np.arange(len(end_offsets)))
    next_states = np.delete(observations, end_offsets - lengths + np.arange(len(end_offsets)))
    terminated = terminated != 0
    truncated = truncated != 0
    is_last = np.zeros(len(actions), bool)
    is_last[end_offsets[lengths > 0] - 1] = True

    def reject_steps(is_invalid: Bools, constraint: str, values: Any = None) -> None:
        if is_invalid.any():
            episode_index = end_offsets.searchsorted(t := is_invalid.argmax(), "right")
            step_index = t - end_offsets[episode_index] + lengths[episode_index]
            value_text = "" if values is None else f", got {values[t]:.15g}"
            raise ValueError(f"In episode {episode_index}, step {step_index} (zero-based), {constraint}{value_text}.")

    if _is_invalid_index(observations, layout.n_states).any():
        constraint = f"the observation must be an integer in [0, {layout.n_states})"
        for column in (states, next_states):
            reject_steps(_is_invalid_index(column, layout.n_states), constraint, column)
    constraint = f"the action must be an integer in [0, {layout.n_actions})"
    reject_steps(_is_invalid_index(actions, layout.n_actions), constraint, actions)
    reject_steps(~np.isfinite(rewards), "the reward must be finite", rewards)
    reject_steps((terminated | truncated) & ~is_last, "the episode is terminated or truncated before its last step")
    if probabilities is not None:
        is_invalid = ~((probabilities > 0) & (probabilities <= 1 + 1e-6))
        reject_steps(is_invalid, "the probability must be in (0, 1]", probabilities)
    states, actions, next_states = (column.astype(np.int64, copy=False) for column in (states, actions, next_states))
    if layout.legal is not None:
        reject_steps(~layout.legal[states, actions], "the action is not legal in that state", actions)
    truncated |= is_last & ~terminated
    return OfflineDataset(
        states,
        actions,
        rewards,
        next_states,
        terminated,
        truncated,
        probabilities,
        lengths[lengths > 0],
        is_original.repeat(lengths),
        behaviors,
        behavior_lengths,
    )


def _join_episodes(episodes: list[EpisodeLike]) -> tuple[Ints, list[Any]]:
    """Return the episode lengths, and one concatenated array per field."""
    try:
        fields = [[getattr(episode, name) for episode in episodes] for name in EPISODE_FIELDS]
        sizes = np.array([list(map(len, values)) for values in fields], np.int64)
        arrays: list[Any] = [np.concatenate([[], *values]).astype(float, copy=False) for values in fields]
    except AttributeError, TypeError, ValueError:
        for index, episode in enumerate(episodes):
            _check_shapes(episode, index)
        raise
    lengths = sizes[1]
    for index in np.flatnonzero((sizes[0] != lengths + 1) | (sizes[1:] != lengths).any(axis=0)).tolist():
        _check_shapes(episodes[index], index)
    if not lengths.any():
        raise ValueError(f"episodes must contain at least one step, got {len(episodes)} episodes with no steps.")
    probability_arrays: list[Any] = [getattr(episode, "probabilities", None) for episode in episodes]
    if any(probabilities is None for probabilities in probability_arrays):
        return lengths, [*arrays, None]
    for index, (probabilities, length) in enumerate(zip(probability_arrays, lengths.tolist(), strict=True)):
        if np.shape(probabilities) != (length,):
            raise ValueError(
                f"episodes[{index}].probabilities must have shape ({length},), with one entry per step, "
                f"got {np.shape(probabilities)}."
            )
    return lengths, [*arrays, np.concatenate(probability_arrays, dtype=float)]


def _check_shapes(episode: EpisodeLike, index: int) -> None:
    try:
        arrays = [np.asarray(getattr(episode, name), float) for name in EPISODE_FIELDS]
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"episodes[{index}] must have the numeric attributes {', '.join(EPISODE_FIELDS)}: {error}."
        ) from None
    length = arrays[1].size
    shapes = [array.shape for array in arrays]
    if shapes != [(length + 1,), *[(length,)] * 4]:
        raise ValueError(
            f"episodes[{index}] must have one scalar per step in each field, plus one final observation, got shapes "
            f"{dict(zip(EPISODE_FIELDS, shapes, strict=True))}. If observations are not scalars, record through "
            "agents.Indexed."
        ) from None


def _is_invalid_index(values: Any, size: int) -> Bools:
    """Return a mask of the `values` that are not integers in [0, size)."""
    if values.dtype == np.int64:
        return np.asarray(values.view(np.uint64) >= size)  # A negative value wraps around to at least 2⁶³.
    return np.asarray(~((values >= 0) & (values < size) & (values == values.round())))
