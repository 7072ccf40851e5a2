"""Converts every ``policy=`` and ``behavior=`` argument to a states × actions array of probabilities."""

import itertools
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ..utils.parameters import has_parameter
from ..utils.seeding import snapshot_generators
from ..utils.types import Bools, Floats
from .tables import TableLayout, TableLike, as_action_row, as_table

DETERMINISM_CHECK_CALLS = 20_000  # Additional calls to a policy function that uses a random generator.
TIE_RTOL = 1e-12  # A smaller relative difference between two values is rounding error.


@runtime_checkable
class Predictor(Protocol):
    """A trained model, as in Stable-Baselines3."""

    def predict(self, observation: Any, *, deterministic: bool) -> tuple[ArrayLike, object]:
        """Return the action for `observation`, and the recurrent state."""


class HasPolicy(Protocol):
    @property
    def pi(self) -> TableLike: ...


class HasActionValues(Protocol):
    @property
    def Q(self) -> TableLike: ...


PolicyFunction = Callable[[Any], TableLike]
PolicyLike = TableLike | PolicyFunction | Predictor | HasPolicy | HasActionValues | None


def greedy(Q: ArrayLike, *, tie: float = TIE_RTOL) -> Floats:
    """Return the greedy policy for `Q`. Tied actions have equal probability.

    Args:
        Q: action values, with actions along the last axis.
        tie: the relative tolerance. An action is tied if its value is within ``tie * abs(maximum)`` of the maximum.

    Returns:
        Action probabilities, with the shape of `Q`.

    Raises:
        ValueError: if `Q` contains NaN.
    """
    values = np.asarray(Q, float)
    max_values = values.max(axis=-1, keepdims=True)
    if np.isnan(max_values).any():
        raise ValueError("Q must not contain NaN: the greedy action is undefined.")
    return make_uniform_policy(values >= max_values - tie * np.abs(np.nan_to_num(max_values, posinf=0, neginf=0)))


def make_uniform_policy(actions: Bools) -> Floats:
    """Return the policy that is uniform over the boolean mask `actions`."""
    pi: Floats = actions / actions.sum(axis=-1, keepdims=True)
    return pi


def is_callable_policy(policy: PolicyLike) -> bool:
    """Return whether `policy` must be called on each observation."""
    return hasattr(policy, "predict") or callable(policy)


def accepts_action_masks(policy: Any) -> bool:
    """Return whether the model's `predict` has an `action_masks` parameter, as in sb3-contrib's MaskablePPO."""
    model = getattr(policy, "exploration_model", policy)
    return hasattr(model, "predict") and has_parameter(model.predict, "action_masks")


def predict_action(model: Any, observation: Any, **masks: Bools) -> Any:
    action, state = model.predict(observation, deterministic=True, **masks)[:2]
    if state is not None and has_parameter(model.predict, "state"):
        raise ValueError(
            f"{type(model).__name__}.predict returns a hidden state, so the policy is history-dependent and has no "
            "exact value. Average sampled episodes, or wrap the env in RecordRegret."
        )
    return action


def as_policy(
    policy: PolicyLike,
    layout: TableLayout,
    states: Iterable[int] | None = None,
    observe: Callable[[int], object] = int,
) -> Floats:
    """Convert `policy` to a new, validated array of probabilities.

    A callable policy is called with ``observe(state)`` for each of `states`, which defaults to all states.
    """
    source: Any = policy
    if source is None:
        return make_uniform_policy(layout.get_action_masks())
    if is_callable_policy(source):
        pi = _evaluate_callable_policy(source, layout, range(layout.n_states) if states is None else states, observe)
        return _validate_and_normalize(pi, layout)
    if hasattr(source, "pi"):
        return as_policy(source.pi, layout.drop_names(), states, observe)
    if hasattr(source, "Q"):
        return greedy(as_table("Q", source.Q, layout.drop_names()), tie=0)
    try:
        pi = _read_policy_dict(source, layout) if isinstance(source, Mapping) else _read_policy_array(source, layout)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read the policy: {str(error).rstrip('.')}. policy must be None, an array of shape "
            f"({layout.n_states}, {layout.n_actions}), an action for each state, a dict from each state to "
            "{action: probability}, a function of the observation, an agent, or a model with predict."
        ) from None
    return _validate_and_normalize(pi, layout)


def _read_policy_array(policy: ArrayLike, layout: TableLayout) -> Floats:
    array = np.array(policy, float)
    for states_shape in [(layout.n_states,), layout.map_shape or (layout.n_states,)]:
        if array.shape == (*states_shape, layout.n_actions):
            return array.reshape(-1, layout.n_actions)
        if array.shape == states_shape:
            one_hot = array.reshape(-1, 1) == np.arange(layout.n_actions)
            if not one_hot.any(axis=1).all():
                state = int(one_hot.any(axis=1).argmin())
                raise _make_invalid_action_error(array.flat[state], state, layout)
            return np.asarray(one_hot, float)
    raise ValueError(f"got shape {array.shape}")


def _read_policy_dict(policy: Mapping[Any, Any], layout: TableLayout) -> Floats:
    if (
        not (layout.map_shape or layout.state_names)
        and policy
        and all(isinstance(key, tuple) and len(key) == 2 for key in policy)
    ):
        height, width = np.max(list(policy), axis=0) + 1
        if height * width == layout.n_states:  # Infer the grid shape from keys that span the whole grid.
            layout = replace(layout, map_shape=(height, width))
    keys = {layout.get_state_index(key): key for key in policy}
    policy = copy(policy)  # A lookup would insert into a defaultdict, which Saitoh uses for policies.
    pi = as_policy(None, layout)
    for state in range(layout.n_states):
        if state in keys or layout.is_terminal is None or not layout.is_terminal[state]:
            try:
                choice = policy[keys[state] if state in keys else (layout.state_names or range(len(pi)))[state]]
            except KeyError:
                raise ValueError(f"state {layout.state_axis.format_name(state)} is missing") from None
            names = layout.action_names
            is_name = names and isinstance(choice, Hashable) and (choice in names or not isinstance(choice, tuple))
            pi[state] = _to_probabilities({choice: 1.0} if is_name else choice, state, layout)
    return pi


def _evaluate_callable_policy(
    policy: Any, layout: TableLayout, states: Iterable[int], observe: Callable[[int], object]
) -> Floats:
    """Tabulate a callable policy. Call it repeatedly in each state, to detect a function that samples its action."""
    function = partial(predict_action, policy) if hasattr(policy, "predict") else policy
    if (is_masked := accepts_action_masks(policy)) and not layout.provides_action_masks:
        raise ValueError(
            f"{type(policy).__name__} requires action masks, which env does not provide. "
            "Wrap the env in agents.LegalActions."
        )

    def call_policy(observation: object, state: int) -> object:
        if is_masked:
            return function(observation, action_masks=layout.get_action_masks()[state].copy())
        return function(observation)

    pi = as_policy(None, layout)
    queried_states = [int(state) for state in states]
    layout = layout.drop_names()  # A function accepts and returns indices, as it would in a loop over `step`.
    generator_snapshot = snapshot_generators([policy])
    for state in queried_states:
        observation = observe(state)
        pi[state] = _to_probabilities(call_policy(observation, state), state, layout)
        _check_deterministic(call_policy(observation, state), pi, state, layout)
    if snapshot_generators([policy]) != generator_snapshot:  # Its exploration rate may be very low.
        for state in itertools.islice(itertools.cycle(queried_states), DETERMINISM_CHECK_CALLS):
            _check_deterministic(call_policy(observe(state), state), pi, state, layout)
    return pi


def _check_deterministic(output: object, pi: Floats, state: int, layout: TableLayout) -> None:
    if not np.array_equal(pi[state], _to_probabilities(output, state, layout), equal_nan=True):
        raise ValueError(
            f"The policy returned {reprlib.repr(output)} in state {state}, which differs from an earlier call. "
            "A stochastic policy must return the probability of each action, or be passed as a states × actions table."
        )


def _to_probabilities(choice: Any, state: int, layout: TableLayout) -> Floats:
    """Convert a policy's output for one state, an action or a distribution, to action probabilities."""
    if isinstance(choice, Mapping):
        return as_action_row(choice, layout)
    values = np.ravel(choice)
    if values.dtype.kind not in "biuf" or values.size not in (1, layout.n_actions):
        raise ValueError(
            f"The policy must specify one action or {layout.n_actions} probabilities, "
            f"got {reprlib.repr(choice)} in state {state}."
        )
    if values.size == layout.n_actions and (values.size > 1 or values[0] == 1):
        return values.astype(float)
    one_hot: Bools = np.arange(layout.n_actions) == values[0]
    if not one_hot.any():
        raise _make_invalid_action_error(values[0], state, layout)
    return one_hot.astype(float)


def _make_invalid_action_error(action: float, state: int, layout: TableLayout) -> ValueError:
    return ValueError(
        f"The policy's actions must be integers in [0, {layout.n_actions}), got action {action:g} in state {state}."
    )


def _validate_and_normalize(pi: Floats, layout: TableLayout) -> Floats:
    if layout.legal is not None and len(illegal_pairs := np.argwhere((pi > 0) & ~layout.legal)):
        state, action = illegal_pairs[0]
        raise ValueError(
            f"The policy takes action {layout.action_axis.format_name(action)} in state "
            f"{layout.state_axis.format_name(state)}, where it is not legal."
        )
    if layout.is_terminal is not None:  # No action is taken in a terminal state, so its row may be all zeros.
        is_unspecified = layout.is_terminal & ~pi.any(axis=1)
        pi[is_unspecified] = make_uniform_policy(layout.get_action_masks()[is_unspecified])
    totals = pi.sum(axis=1)
    is_invalid = ~(abs(totals - 1) < 1e-6) | (pi < 0).any(axis=1)
    if is_invalid.any():
        state = is_invalid.argmax()
        raise ValueError(
            "The policy's probabilities must be non-negative and sum to 1, "
            f"got {reprlib.repr(pi[state].tolist())} in state {layout.state_axis.format_name(state)}."
        )
    pi /= totals[:, None]
    return pi
