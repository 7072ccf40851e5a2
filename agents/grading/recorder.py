"""Trains a submitted agent on the script, and records its tables and actions."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..algorithms.registry import Method
from ..mdp.tables import TableLayout, as_table
from ..utils.types import Floats
from .scenario import MAP_SHAPE, N_ACTIONS, N_STATES, ScriptedStep
from .verdict import InterfaceMismatchError


class AdaptedSubmission(NamedTuple):
    """A submitted agent, adapted to a uniform interface."""

    update: Callable[[ScriptedStep], object]
    get_table: Callable[[], Any]
    get_action: Callable[..., Any] | None


class ActionSelection(NamedTuple):
    """An action that the agent selected, and the state's row of Q at that time."""

    action_values: Floats
    action: int


@dataclass
class SubmissionRecording:
    """One run of a submission. `tables[t + 1]` is its table after `steps[t]`, or None if that was not observable."""

    table_name: str
    steps: list[ScriptedStep]
    tables: list[Any]
    uses_done_flag: bool
    selections: list[ActionSelection] = field(default_factory=list)  # The results of get_action.
    initial_selections: list[ActionSelection] = field(default_factory=list)  # SARSA's first action in each episode.
    is_next_action_known: bool = False  # Whether SARSA's A′ must equal the action of the next step.
    shares_table: bool = False
    has_final_table_only: bool = False  # Whether no intermediate table was observable.


def record_agent(
    agent_factory: Callable[[], AdaptedSubmission], steps: list[ScriptedStep], method: Method, uses_done_flag: bool
) -> SubmissionRecording:
    """Train a new agent on `steps`, and return the recording.

    As in a training loop, `get_action` is called between the updates of an episode. For SARSA, the selected action
    replaces the scripted action of the next step.
    """
    table_name = method.table_name
    is_sarsa = method.chooses_next_action

    def snapshot_table(agent: AdaptedSubmission) -> Floats:
        return read_table(agent.get_table(), table_name)

    untrained_agent = agent_factory()  # Its table changes only if instances share one.
    agent = agent_factory()
    untrained_table = snapshot_table(untrained_agent)
    recording = SubmissionRecording(table_name, steps, [snapshot_table(agent)], uses_done_flag)
    if not np.isfinite(recording.tables[0]).all():
        raise ValueError(f"{table_name} contains NaN or infinity before the first update. Initialize it to 0.")
    selects_actions = table_name == "Q" and agent.get_action is not None
    learns_in_update = False  # If so, get_action does not learn, and can also be called at the start of an episode.
    for t, step in enumerate(recording.steps):
        try:
            agent.update(step)
            if t == 0:
                learns_in_update = not np.array_equal(recording.tables[0], snapshot_table(agent))
            queries_action = (
                selects_actions
                and t + 1 < len(recording.steps)
                and (not step.ends_episode or (is_sarsa and learns_in_update))
            )
            state = recording.steps[t + 1].state if queries_action else 0
            action = validate_action(agent.get_action(state)) if queries_action and agent.get_action else 0
            recording.tables.append(snapshot_table(agent))
        except Exception as error:
            error.add_note(f"Raised in update {t + 1}: {step.format_arguments(uses_done_flag)}")
            raise
        if queries_action:
            old_values, new_values = (table[state] for table in recording.tables[-2:])
            if np.array_equal(old_values, new_values):  # Otherwise it is ambiguous which row the agent used.
                selections = recording.initial_selections if step.ends_episode else recording.selections
                selections.append(ActionSelection(new_values, action))
            if is_sarsa:
                recording.steps[t + 1] = recording.steps[t + 1]._replace(action=action)
    recording.is_next_action_known = is_sarsa and selects_actions
    recording.shares_table = not np.array_equal(untrained_table, snapshot_table(untrained_agent))
    # SARSA may defer each update until the next call provides A′. No update is pending at the end of an episode.
    if is_sarsa and (method.name != "sarsa" or np.array_equal(*recording.tables[:2])):
        episode_end_tables = [
            table if step.ends_episode else None for step, table in zip(steps, recording.tables[1:], strict=True)
        ]
        return replace(recording, tables=[recording.tables[0], *episode_end_tables], is_next_action_known=True)
    return recording


def validate_action(action: Any) -> int:
    if np.ndim(action) or action not in range(N_ACTIONS):
        raise ValueError(f"action must be an integer from 0 to {N_ACTIONS - 1}, got {reprlib.repr(action)}.")
    return int(action)


def read_table(table: Any, name: str) -> Floats:
    """Copy `table` into an array. It is read twice, to detect a random default value."""
    values, reread_values = (as_table(name, table, TableLayout(N_STATES, N_ACTIONS, MAP_SHAPE)) for _ in range(2))
    if not np.array_equal(values, reread_values, equal_nan=True):
        raise InterfaceMismatchError(
            f"{name} cannot be read because its default value is random. Initialize all its entries before training"
        )
    return values.copy()
