"""The suite's tasks and baselines. Any change to a task requires incrementing `SUITE_VERSION`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

import agents
from agents.experiments import AgentFactory
from agents.utils import Env, Ints, check_integer

from ...env import GridWorldEnv
from ...tabular import TabularEnv
from ...transition_tables import TransitionTables
from ...worlds.loading import load_world
from ...worlds.world import World
from ...wrappers import SwitchWorld

SUITE_VERSION = 2
LEVEL_COUNT = 3  # Per ability.


BASELINES: Mapping[str, AgentFactory] = {
    "Q-learning (baseline)": agents.QLearningAgent,
    "Optimistic Q (baseline)": partial(agents.QLearningAgent, initial_value=1),
    "SARSA(λ) (baseline)": partial(agents.SarsaLambdaAgent, lambda_=0.9, traces="replacing"),
    "Dyna-Q (baseline)": partial(agents.DynaQAgent, planning_steps=5),
    "R-max (baseline)": agents.RMaxAgent,
}


@dataclass(frozen=True)
class Level:
    """One difficulty level. Its `worlds` split a run into equal phases. In each, never moving has value 0."""

    name: str
    worlds: tuple[World, ...]
    step_limit: int = 100
    action_costs: tuple[float, ...] | float = 0.0

    @property
    def gamma(self) -> float:
        return self.worlds[0].gamma

    def sample_action_permutations(self, rng: np.random.Generator | None) -> Ints:
        """Return a table from state and action index to the world's action. Without `rng`, it is the identity."""
        identity = np.tile(np.arange(len(self.worlds[0].actions)), (self.worlds[0].grid.size, 1))
        return identity if rng is None else rng.permuted(identity, axis=1)

    def make_env(self, action_permutations: Ints, world: World) -> Env:
        return TimeLimit(PermutedActionEnv(world, action_permutations, self.action_costs), self.step_limit)


class PermutedActionEnv(GridWorldEnv):
    """Maps action a in state s to ``action_permutations[s, a]``, so that action indices carry no information."""

    follows_model = "draw for draw"

    def __init__(self, world: World, action_permutations: Ints, action_costs: tuple[float, ...] | float) -> None:
        self._action_permutations = action_permutations
        self._action_costs = action_costs
        super().__init__(world)

    def _set_tables(self, tables: TransitionTables) -> None:
        def permute_actions(table: Any) -> Any:
            return np.take_along_axis(table, self._action_permutations[..., None], axis=1)

        is_non_terminal = self.world.live.reshape(-1, 1, 1)
        reward = tables.reward - is_non_terminal * np.reshape(self._action_costs, (-1, 1))
        next_state = permute_actions(tables.next_state)
        terminated = permute_actions(tables.terminated)
        super()._set_tables(
            TransitionTables(
                tables.probability, next_state, permute_actions(reward), terminated, tables.start_probability
            )
        )

    # The message of GridWorldEnv would list the unpermuted action names.
    _make_action_error = TabularEnv._make_action_error


@dataclass(frozen=True)
class Task:
    """Levels of increasing difficulty that test one ability. A new agent trains for `steps` steps on each."""

    ability: str
    steps: int
    levels: tuple[Level, ...]

    def make_env(self, level: int = 0) -> Env:
        """Create the env of one level, with the world's original action order. Only a benchmark run permutes it.

        Args:
            level: The zero-based index of the level.

        Returns:
            The env. If the level has several worlds, it switches between them at equal intervals of `steps`.

        Raises:
            ValueError: If `level` is out of range.
        """
        if check_integer("level", level, minimum=0) >= len(self.levels):
            raise ValueError(f"level must be from 0 to {len(self.levels) - 1}, got {level}.")
        selected_level = self.levels[level]
        first_world, *later_worlds = selected_level.worlds
        env = selected_level.make_env(selected_level.sample_action_permutations(None), first_world)
        world_by_step = {
            self.steps * phase // len(selected_level.worlds): world for phase, world in enumerate(later_worlds, start=1)
        }
        return SwitchWorld(env, world_by_step) if world_by_step else env


def _make_world(rows: str, gamma: float = 0.95, **fields: Any) -> World:
    return load_world(rows.split(), gamma=gamma, **fields)


def _make_terminal_cell(reward: float) -> dict[str, object]:
    return {"reward": reward, "terminal": True}


def _make_basics_level(size: int) -> Level:
    rows = ["." * (size - 1) + "G", *["." * size] * (size - 2), "S" + "." * (size - 1)]
    return Level(f"{size}x{size}", (_make_world(" ".join(rows), gamma=0.9),))


def _make_slip_level(slip: float) -> Level:
    return Level(f"slip {slip}", (_make_world("S...H .H... ...H. H...G", slip=slip),))


def _make_noise_level(noise: float) -> Level:
    """Return a level with six zero-reward terminal states, some nearer than the goal and some farther."""
    return Level(f"±{noise}", (_make_world("H.H.H ..... S...G ..... H.H.H", gamma=0.9, reward_noise=noise),))


def _make_delay_level(steps: int) -> Level:
    return Level(f"{steps} steps", (_make_world("S" + "." * (steps - 1) + "G", gamma=0.98),), step_limit=1_000)


def _make_explore_level(size: int) -> Level:
    """Return ``DeepSea-v0`` as a map: wind moves the agent down, and only always moving right reaches the goal."""
    rows = ["S" + "." * size, *["." * (size + 1)] * (size - 1), "H" * size + "G"]
    world = _make_world(" ".join(rows), gamma=0.99, actions=["left", "right"], wind=[-1] * (size + 1))
    return Level(f"size {size}", (world,), step_limit=size, action_costs=(0, 0.01 / size))


def _make_risk_level(slip: float, penalty: float) -> Level:
    cliff_cells = {"C": {"reward": -penalty, "teleport": [1, 0]}}
    return Level(f"−{penalty}", (_make_world("...... S....G ##CC##", gamma=0.9, slip=slip, cells=cliff_cells),))


def _make_change_level(width: int) -> Level:
    """Return a level whose corridor is blocked in the second phase, when a detour through a room opens.

    The second world is harder, so not learning in the first phase is no advantage.
    """

    def make_world_with_room(rows: str) -> World:
        return _make_world(" ".join("." * width + row for row in rows.split()), gamma=0.9)

    return Level(f"room {width}x5", (make_world_with_room("#G #. #. #. #S"), make_world_with_room(".G #. ## #. .S")))


def _make_scale_level(factor: float) -> Level:
    """Return a level where two of three terminal rewards are smaller, which reward clipping or rounding hides."""
    terminal_cells = {"G": _make_terminal_cell(factor), "g": _make_terminal_cell(factor / 10)}
    return Level(f"×{factor:,}", (_make_world("####g# S....G ####g#", gamma=0.9, cells=terminal_cells),))


SUITE: Mapping[str, Task] = {
    "basics": Task("reward propagation along a short path", 10_000, tuple(map(_make_basics_level, [4, 5, 6]))),
    "slip": Task("averaging over stochastic transitions", 20_000, tuple(map(_make_slip_level, [0.1, 0.25, 0.4]))),
    "noise": Task("averaging over noisy rewards", 20_000, tuple(map(_make_noise_level, [0.1, 0.3, 1]))),
    "delay": Task("long-term credit assignment", 12_000, tuple(map(_make_delay_level, [12, 18, 24]))),
    "explore": Task("deep exploration", 20_000, tuple(map(_make_explore_level, [8, 12, 16]))),
    "risk": Task(
        "avoiding a rare, large penalty",
        20_000,
        (_make_risk_level(0.2, 3), _make_risk_level(0.1, 10), _make_risk_level(0.05, 30)),
    ),
    "change": Task("adapting to non-stationary dynamics", 20_000, tuple(map(_make_change_level, [1, 3, 5]))),
    "scale": Task("invariance to reward scale", 10_000, tuple(map(_make_scale_level, [0.01, 100, 10_000]))),
}
