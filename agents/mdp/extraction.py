"""Extracts an env's model from its `transition_model` method or its toy-text `P`, and validates it."""

import reprlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..utils.types import Bools, Ints
from .graph import find_reachable_states
from .introspection import WrapperStack, can_be_simulated, get_model_relation
from .model import Model, NoModelError, TransitionModel
from .observations import open_observation_function
from .spaces import SpaceIndexer, check_indexed_space, get_table_shape
from .tables import TableLayout
from .verification import verify_model


def read_layout(stack: WrapperStack, n_states: int, n_actions: int, map_shape: tuple[int, int] | None) -> TableLayout:
    """Return the action mask and the names of an env, indexed by its own states."""
    declares_names = hasattr(stack.base, "state_names") and can_be_simulated(type(stack.base))

    def read_attribute(name: str, length: int) -> Any:
        values = getattr(stack.base, name, ()) if declares_names else ()
        return values if len(values) == length else None

    masking_layer = next((layer for layer in stack.layers if hasattr(layer, "action_masks")), None)
    return TableLayout(
        n_states,
        n_actions,
        map_shape,
        stack.action_mask,
        read_attribute("state_names", n_states),
        read_attribute("action_names", n_actions),
        read_attribute("is_terminal", n_states),
        provides_action_masks=hasattr(masking_layer, "legal"),
    )


def extract_model(stack: WrapperStack) -> Model:
    """Return the model, indexed by the env's own states. Raise NoModelError if none describes the env."""
    if stack.model_stack is None:
        raise NoModelError(
            f"{type(stack.base).__name__} has no model (no P, no transition_model), so exact values cannot be "
            "computed. Estimate them with TdAgent or McAgent."
        )
    if reason := stack.model_mismatch:
        raise NoModelError(
            f"The model does not describe this env: {reason}. Use the env without that modification, "
            "or define a transition_model method or a P in the class that modifies it. "
            'If that class does not change the dynamics, declare follows_model = "always" in its body.'
        )
    check_indexed_space("action_space", stack.env.action_space)
    if not stack.changes_observations:
        get_table_shape(stack.env.observation_space, stack.env.action_space)
    owner = stack.model_owner
    state_indexer = SpaceIndexer(owner.observation_space)
    action_indexer = SpaceIndexer(owner.action_space)
    has_model_method = hasattr(owner, "transition_model")
    try:
        arrays = (
            owner.transition_model()
            if has_model_method
            else _read_toy_text(stack.model_stack, state_indexer, action_indexer)
        )
        model = _build_model(
            arrays, read_layout(stack, state_indexer.size, action_indexer.size, stack.model_stack.map_shape)
        )
        if model.layout.legal is not None:
            model = _fill_illegal_actions(model, model.layout.legal)
        _validate_model(model, (state_indexer.size, action_indexer.size))
        model = replace(model, next_state=model.next_state.astype(np.int32, copy=False))
        if get_model_relation(type(owner)) is None:
            verify_model(model, stack.model_stack)
    except (LookupError, TypeError, ValueError) as error:
        raise NoModelError(f"The model does not describe this env: {error!s}. Correct its model.") from error
    return model


def _build_model(arrays: TransitionModel, layout: TableLayout) -> Model:
    if unknown_keys := arrays.keys() - TransitionModel.__annotations__.keys():
        raise ValueError(f"transition_model returned the unknown key {unknown_keys.pop()!r}")
    next_state = np.asarray(arrays["next_state"])
    terminated = np.asarray(arrays["terminated"])
    if terminated.dtype != bool and not np.isin(terminated, (0, 1)).all():
        raise ValueError(f"terminated must contain booleans, got {terminated[~np.isin(terminated, (0, 1))][0]}")
    start_probability = arrays.get("start_probability")
    return Model(
        probability=np.broadcast_to(np.asarray(arrays["probability"], float), next_state.shape),
        next_state=next_state,
        reward=np.asarray(arrays["reward"], float),
        terminated=terminated.astype(bool, copy=False),
        start_probability=None if start_probability is None else np.asarray(start_probability, float),
        layout=layout,
    )


def _fill_illegal_actions(model: Model, action_mask: Bools) -> Model:
    """Return `model` with the outcomes of each illegal action replaced by those of its state's first legal action."""
    if action_mask.shape != (model.n_states, model.n_actions) or not action_mask.any(axis=1).all():
        raise ValueError(
            f"legal must be states × actions, {(model.n_states, model.n_actions)}, with a legal action in every state, "
            f"got a mask of shape {action_mask.shape}. A terminal state may allow all actions"
        )
    source_actions = np.where(action_mask, np.arange(model.n_actions), action_mask.argmax(axis=1)[:, None])
    states, actions = np.nonzero(~action_mask)
    tables = (model.probability, model.next_state, model.reward, model.terminated)
    if all(np.array_equal(table[states, actions], table[states, source_actions[states, actions]]) for table in tables):
        return model
    rows = np.arange(len(action_mask))[:, None], source_actions
    return replace(
        model,
        probability=model.probability if model.has_shared_probabilities else model.probability[rows],
        next_state=model.next_state[rows],
        reward=model.reward[rows],
        terminated=model.terminated[rows],
    )


def _read_toy_text(
    model_stack: WrapperStack, state_indexer: SpaceIndexer, action_indexer: SpaceIndexer
) -> TransitionModel:
    owner = model_stack.env
    P = owner.P
    if len(P) != state_indexer.size:
        raise ValueError(f"P must have the {state_indexer.size} states of the observation space, got {len(P)} states")
    state_indices = {state_indexer.value(i): i for i in range(state_indexer.size)}
    all_actions = [action_indexer.value(i) for i in range(action_indexer.size)]
    try:
        rows = [
            [(p, state_indices[next_s], r, done) for p, next_s, r, done in P[s][a]]
            for s in state_indices
            for a in all_actions
        ]
    except LookupError as error:
        raise ValueError(f"the states and actions of P must match the env's spaces (failed lookup: {error})") from None
    n_outcomes = max(map(len, rows))
    table = np.array([row + [(0, 0, 0, True)] * (n_outcomes - len(row)) for row in rows], float)
    table = table.reshape(state_indexer.size, -1, n_outcomes, 4)
    probability, next_state, reward, terminated = np.moveaxis(table, -1, 0).copy()
    arrays = TransitionModel(
        probability=probability, next_state=next_state.astype(np.int32), reward=reward, terminated=terminated
    )
    for layer in reversed(model_stack.layers):
        for name in ("isd", "initial_state_distrib"):  # `isd` is the name in Gym's DiscreteEnv.
            if hasattr(layer, name) and layer.observation_space == owner.observation_space:
                arrays["start_probability"] = getattr(layer, name)
    return arrays


def _validate_model(model: Model, shape: tuple[int, int]) -> None:
    if {model.next_state.shape, model.reward.shape, model.terminated.shape} != {(*shape, model.n_outcomes)}:
        raise ValueError(
            f"next_state, reward and terminated must all have shape {shape} × outcomes, "
            f"got {model.next_state.shape}, {model.reward.shape} and {model.terminated.shape}"
        )
    if model.next_state.dtype.kind not in "iu":
        raise ValueError(f"next_state must contain integers in [0, {shape[0]}), got dtype {model.next_state.dtype}")
    next_state = _drop_broadcast_axes(model.next_state)
    if next_state.min() < 0 or next_state.max() >= shape[0]:
        raise ValueError(
            f"next_state must contain integers in [0, {shape[0]}), "
            f"got values in [{next_state.min()}, {next_state.max()}]"
        )
    if not np.isfinite(_drop_broadcast_axes(model.reward)).all():
        state, action, _ = np.argwhere(~np.isfinite(model.reward))[0]
        raise ValueError(f"reward is not finite for state {state}, action {action}")
    probability = model.probability[:1, :1] if model.has_shared_probabilities else model.probability
    is_invalid = ~(abs(probability @ np.ones(model.n_outcomes) - 1) < 1e-6)
    if is_invalid.any() or probability.min() < 0:
        state, action = np.argwhere(is_invalid | (probability < 0).any(axis=2))[0]
        raise ValueError(
            f"the probabilities of state {state}, action {action} must be non-negative and sum to 1, "
            f"got {reprlib.repr(model.probability[state, action].tolist())}"
        )
    initial = model.start_probability
    if initial is not None and not (
        initial.shape == shape[:1] and abs(initial.sum() - 1) < 1e-6 and initial.min() >= 0
    ):
        raise ValueError(
            f"the initial state distribution must have shape {shape[:1]}, be non-negative and sum to 1, "
            f"got shape {initial.shape}, minimum {initial.min(initial=np.inf):g} and sum {initial.sum():.9g}"
        )


def _drop_broadcast_axes(table: NDArray[Any]) -> NDArray[Any]:
    """Return a view of `table` without the repetitions along its zero-stride axes."""
    return table[tuple(slice(None if stride else 1) for stride in table.strides)]


def map_model_to_observations(model: Model, layout: TableLayout, states: Ints, observations: list[int]) -> Model:
    """Return `model` with each of `states` moved to its index in `observations`. Unused indices are absorbing."""
    n_observations = layout.n_states
    if len(set(observations)) < len(observations):
        raise NoModelError(
            "An observation wrapper of env maps several states to the same observation, so observations have no exact "
            "values. Remove that wrapper, or use score, which supports a policy over such observations."
        )
    shape = (n_observations, model.n_actions, model.n_outcomes)
    reindexed = Model(
        probability=np.full(shape, 1 / model.n_outcomes),
        next_state=np.broadcast_to(np.arange(n_observations)[:, None, None], shape).copy(),
        reward=np.zeros(shape),
        terminated=np.ones(shape, bool),
        layout=replace(layout, map_shape=None),
    )
    state_to_observation = np.zeros(model.n_states, int)
    state_to_observation[states] = observations
    reindexed.next_state[observations] = state_to_observation[model.next_state[states]]
    for name in ("probability", "reward", "terminated"):
        getattr(reindexed, name)[observations] = getattr(model, name)[states]
    if model.start_probability is not None:
        reindexed.start_probability = np.bincount(observations, model.start[states], n_observations).astype(float)
    return reindexed


def observe_states(model: Model, stack: WrapperStack, shape: tuple[int, int]) -> tuple[Ints, list[int]]:
    """Return the states that have a value, and their observations. Unreachable states may be omitted."""
    space = stack.env.observation_space
    reachable = find_reachable_states(model)
    with open_observation_function(stack) as observe:
        with suppress(LookupError, ValueError):
            states = np.flatnonzero(reachable | ~model.absorbing)
            observations = [int(observe(state)) for state in states.tolist()]
            if len(set(observations)) == len(observations) and all(index in space for index in observations):
                return states, observations
        states = np.flatnonzero(reachable)
        return states, [TableLayout(*shape).get_state_index(int(observe(state))) for state in states.tolist()]
