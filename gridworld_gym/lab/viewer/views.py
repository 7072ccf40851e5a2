"""The base class of learner views, and the view of dynamic programming."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import agents
from agents.mdp import EnvDescription, PolicyLike
from agents.utils import Floats, check_choice

from ...worlds.world import World

TransitionTuple = tuple[int, int, float, int, bool, bool]  # The arguments of an agent's `update`.
SidePanelRows = list[tuple[str, str]]  # (name, value) pairs.

DP_METHODS = {"dp": "DP", "value-iteration": "Value iteration", "policy-iteration": "Policy iteration"}


def format_number(number: float) -> str:
    return f"{number:z.4g}".replace("-", "−")


class LearnerView:
    """The current `V`, `pi` and, if it has one, `Q` of an agent or a dynamic programming method."""

    title: str
    gamma: float
    estimates: str
    description: EnvDescription
    V: Floats
    Q: Floats | None
    pi: Floats
    initial_value: float | None = None

    @cached_property
    def _reference(self) -> agents.Reference:
        return agents.Reference.of(self, self.description)

    def compute_errors(self) -> tuple[Floats, float]:
        """Return each state's error relative to the exact values, and the RMS error."""
        table = self.V if self.estimates == "v_pi" or self.Q is None else self.Q
        errors = self._reference.errors(table)
        return errors if errors.ndim == 1 else (self.pi * errors).sum(axis=1), self._reference.rms_error(table)


@dataclass(frozen=True)
class DynamicProgramming:
    """A dynamic programming method that `watch` accepts in place of an agent.

    Each step is one sweep or, in policy iteration, one policy.

    Args:
        method: "dp" for iterative policy evaluation, "value-iteration" or "policy-iteration".
        gamma: The discount factor.
        policy: The policy that "dp" evaluates, or the initial policy of "policy-iteration". None is uniform random.

    Raises:
        ValueError: If `method` is not in `DP_METHODS`.
    """

    method: str
    gamma: float
    policy: PolicyLike = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, *DP_METHODS)


class DynamicProgrammingView(LearnerView):
    def __init__(self, dp: DynamicProgramming, title: str, description: EnvDescription, world: World) -> None:
        self.description = description
        self._world = world
        self._method = dp.method
        self.title = title or DP_METHODS[dp.method]
        self.gamma = dp.gamma
        self.estimates = "v_pi" if dp.method == "dp" else "q_star"
        self.heading = f"{self.title}, γ {self.gamma:g}"
        self.pi = agents.policy_table(dp.policy, description)
        self._iterations: Iterator[Floats | agents.Solution]
        if dp.method == "dp":
            self._iterations = agents.evaluation_sweeps(description, gamma=dp.gamma, policy=self.pi)
        elif dp.method == "value-iteration":
            self._iterations = agents.value_iteration_sweeps(description, gamma=dp.gamma)
        else:
            self._iterations = agents.policy_iteration_steps(description, gamma=dp.gamma, policy=self.pi)
        self._iteration_count = 0
        self._is_stable = False
        self._previous_V = self.V = np.zeros(len(self.pi))
        self._set_values(self.V)

    def sweep(self) -> None:
        result = next(self._iterations, None)
        self._previous_V = self.V
        self._is_stable = result is None
        if isinstance(result, agents.Solution):
            self.V = result.V
            self.Q = result.Q
            self.pi = result.pi
        elif result is not None:
            self._set_values(result)
        if not self._is_stable:
            self._iteration_count += 1

    def _set_values(self, V: Floats) -> None:
        self.V = V
        self.Q = agents.action_values(V, self.description, gamma=self.gamma)
        if self._method == "value-iteration":
            self.pi = agents.greedy(self.Q)

    def compute_errors(self) -> tuple[Floats, float]:
        """Return the errors of V itself, not of its one-step lookahead Q."""
        if self.estimates == "v_pi":
            return super().compute_errors()
        V_per_action = self.V[:, None].repeat(self.pi.shape[1], axis=1)
        return self._reference.errors(V_per_action), self._reference.rms_error(V_per_action)

    def find_changed_states(self, view: str) -> list[int]:
        """Return the state with the largest change in the last sweep, or no state if none changed."""
        abs_change = np.abs(np.nan_to_num(self.V) - np.nan_to_num(self._previous_V))
        return [int(abs_change.argmax())] if abs_change.any() else []

    def build_rows(self, view: str) -> SidePanelRows:
        rows = [("policy" if self._method == "policy-iteration" else "sweep", f"{self._iteration_count:,}")]
        changed_states = self.find_changed_states(view)
        for state in changed_states:
            name = f"V{self._world.to_cell(state)}"
            rows += [
                (f"old {name}", format_number(self._previous_V[state])),
                ("+ the largest change", format_number(self.V[state] - self._previous_V[state])),
                (f"new {name}", format_number(self.V[state])),
            ]
        if self._iteration_count and not changed_states:
            rows.append(("the policy is stable" if self._is_stable else "no value has changed", ""))
        return rows
