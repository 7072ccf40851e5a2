"""Builds a world's transition tables, which are the only definition of its dynamics and rewards."""

import itertools
import math
import reprlib
import warnings
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from .transition_tables import TransitionTables, check_table_size
from .worlds.cells import Cell
from .worlds.validation import WorldError
from .worlds.world import DIRECTIONS, World

Direction = tuple[int, int]

_table_cache = WeakKeyDictionary[World, TransitionTables]()


def build_transition_tables(world: World) -> TransitionTables:
    """Return the tables of `world`. They are cached for its lifetime, so that switching back to a world is fast."""
    if (tables := _table_cache.get(world)) is None:
        tables = _table_cache[world] = _compute_tables(world)
    return tables


def _compute_tables(world: World) -> TransitionTables:
    """Compute tables with one outcome per combination of actual direction, wind gust and reward noise."""
    intended_directions = [DIRECTIONS[action] for action in world.actions]
    moves = [move for move in _compute_move_distribution(world, intended_directions) if move[0] > 0]
    gusts = (-1, 0, 1) if world.gusts else (0,)
    reward_noises = (world.reward_noise, -world.reward_noise) if world.reward_noise else (0.0,)
    outcomes = list(itertools.product(moves, gusts, reward_noises))
    probability = np.array([p / (len(gusts) * len(reward_noises)) for (p, _), _, _ in outcomes])

    shape = (world.grid.size, len(intended_directions), len(outcomes))
    check_table_size(*shape)
    next_state = np.empty(shape, np.int32)
    reward = np.empty(shape)
    terminated = np.empty(shape, bool)
    dynamics = _GridDynamics(world)
    for a, intended_direction in enumerate(intended_directions):
        for k, ((_, actual_directions), gust, reward_noise) in enumerate(outcomes):
            next_state[:, a, k], reward[:, a, k], terminated[:, a, k] = dynamics.compute_transitions(
                intended_direction, actual_directions[a], gust, reward_noise
            )

    if world.goals.any() and not _is_goal_reachable(world, next_state):
        warnings.warn("The goal of this world is unreachable from every initial state.", stacklevel=2)
    return TransitionTables(probability, next_state, reward, terminated, world.starts.ravel() / world.starts.sum())


def _compute_move_distribution(world: World, directions: list[Direction]) -> list[tuple[float, list[Direction]]]:
    """Return (probability, actual direction per action) for each outcome of slip or noise on `directions`."""
    if world.noise:
        shifts = range(1, len(directions))
        return [
            (1 - world.noise, directions),
            *((world.noise / len(shifts), directions[shift:] + directions[:shift]) for shift in shifts),
        ]
    directions_by_slip = {
        "right": [(right, -down) for down, right in directions],
        "left": [(-right, down) for down, right in directions],
        "back": [(-down, -right) for down, right in directions],
        "stay": [(0, 0)] * len(directions),
    }
    slip = world.slip if isinstance(world.slip, Mapping) else dict.fromkeys(["left", "right"], world.slip / 2)
    no_slip_probability = 1 - math.fsum(slip.values())
    return [
        (no_slip_probability if no_slip_probability > 1e-12 else 0.0, directions),
        *((slip.get(name, 0.0), slip_directions) for name, slip_directions in directions_by_slip.items()),
    ]


def _is_goal_reachable(world: World, next_state: NDArray[np.int32]) -> bool:
    successors_per_state = next_state[0].size
    successors = next_state.ravel().data
    is_goal = world.goals.tobytes()
    visited = bytearray(world.starts.tobytes())
    stack = np.flatnonzero(world.starts).tolist()
    while stack:
        state = stack.pop()
        if is_goal[state]:
            return True
        for successor in successors[state * successors_per_state : (state + 1) * successors_per_state]:
            if not visited[successor]:
                visited[successor] = True
                stack.append(successor)
    return False


def check_same_spaces(old_world: World, new_world: World) -> None:
    """Raise WorldError unless both worlds have the same observation and action spaces."""
    if (new_world.grid.size, len(new_world.actions)) != (old_world.grid.size, len(old_world.actions)):
        raise WorldError(
            f"world must match the env's spaces of {old_world.grid.size} cells and {len(old_world.actions)} actions, "
            f"got {new_world.grid.size} cells and {len(new_world.actions)} actions. Create a new env for it."
        )


def parse_start_option(world: World, options: dict[str, Any]) -> int:
    """Return the initial state that ``reset(options={"start": (row, col)})`` specifies."""
    if set(options) != {"start"} or np.shape(options["start"]) != (2,):
        raise ValueError(f'options must be {{"start": (row, col)}}, got {reprlib.repr(options)}.')
    state = world.to_state(*options["start"])
    if not world.live.flat[state]:
        raise ValueError(
            f"start must not be a wall or a cell that terminates or teleports on entry, got {world.to_cell(state)}."
        )
    return state


class _GridDynamics:
    """The dynamics of a world, vectorized over states. Every array has one element per state."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.states = np.arange(world.height * world.width, dtype=np.int32)
        self.row, self.col = np.divmod(self.states, np.int32(world.width))
        self.walls = world.walls.ravel()
        self.absorbing = ~world.live.ravel()
        self.on_leave = world.map_cells(lambda cell: cell.on == "leave").ravel()
        self.overrides_action = self.on_leave & world.map_cells(lambda cell: cell.overrides_move).ravel()
        self.terminal = world.map_cells(lambda cell: cell.terminal).ravel()
        self.has_reward = world.map_cells(lambda cell: cell.reward is not None).ravel()
        self.cell_reward = world.map_cells(lambda cell: cell.reward or 0.0, float).ravel()
        teleport_target = world.map_cells(self._get_teleport_target, np.int32).ravel()
        self.destination = np.where(teleport_target >= 0, teleport_target, self.states)

        self.wind = np.where(self.on_leave, 0, np.array(world.wind or [0] * world.width, np.int32)[self.col])
        # Wind displacement is bounded by the nearest wall or map edge in the column.
        rows = self.row.reshape(world.shape)
        self.min_row = np.maximum.accumulate(np.where(world.walls, rows + 1, 0)).ravel()
        row_bounds = np.where(world.walls, rows - 1, world.height - 1)
        self.max_row = np.minimum.accumulate(row_bounds[::-1])[::-1].ravel()

    def _get_teleport_target(self, cell: Cell) -> int:
        return -1 if cell.teleport is None else self.world.to_state(*cell.teleport)

    def compute_transitions(
        self, intended_direction: Direction, actual_direction: Direction, gust: int, reward_noise: float
    ) -> tuple[NDArray[Any], ...]:
        """Return the next state, reward and terminated flag of every state, for one action and one outcome."""
        entered_state, blocked = self._apply_move(intended_direction, actual_direction, gust)
        has_entry_effect = ~self.overrides_action & ~self.on_leave[entered_state]

        next_state = np.where(has_entry_effect, self.destination[entered_state], entered_state)
        next_state = np.where(self.overrides_action, self.destination, next_state)
        terminated = np.where(self.overrides_action, self.terminal, has_entry_effect & self.terminal[entered_state])

        # The rewards are assigned in increasing order of precedence.
        has_entry_reward = has_entry_effect & self.has_reward[entered_state]
        reward = np.where(has_entry_reward, self.cell_reward[entered_state], self.world.step_reward)
        if self.world.bump_reward is not None:
            reward[blocked & ~self.overrides_action] = self.world.bump_reward
        np.copyto(reward, self.cell_reward, where=self.on_leave & self.has_reward)

        if reward_noise:
            reward += reward_noise
        reward[self.absorbing] = 0.0
        return np.where(self.absorbing, self.states, next_state), reward, terminated | self.absorbing

    def _apply_move(
        self, intended_direction: Direction, actual_direction: Direction, gust: int
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the state after the move and the wind, and whether the move was blocked."""
        height, width = self.world.shape
        row = np.where(self.on_leave, self.row + intended_direction[0], self.row + actual_direction[0])
        col = np.where(self.on_leave, self.col + intended_direction[1], self.col + actual_direction[1])
        clipped_row = row.clip(0, height - 1)
        clipped_col = col.clip(0, width - 1)
        target = clipped_row * width + clipped_col

        row_after_wind = row - np.where(self.wind != 0, self.wind + gust, 0)
        state_after_wind = row_after_wind.clip(self.min_row[target], self.max_row[target]) * width + clipped_col
        out_of_bounds = (col != clipped_col) | (
            (row != clipped_row) & ((row_after_wind < 0) | (row_after_wind >= height))
        )
        blocked = self.walls[target] | (out_of_bounds & (state_after_wind == self.states))
        return np.where(blocked, self.states, state_after_wind), blocked
