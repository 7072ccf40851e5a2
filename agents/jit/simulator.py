"""Replaces the env in the compiled loop, by sampling from its transition model exactly as `env.step` does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..algorithms.checkpoints import UNLIMITED
from ..algorithms.compilable import compilable
from ..mdp.description import EnvDescription
from ..mdp.introspection import (
    TOY_TEXT_CLASSES,
    WrapperStack,
    can_be_simulated,
    get_qualified_name,
)
from ..mdp.model import NoModelError
from .errors import NotCompilable


def find_simulator_blocker(stack: WrapperStack) -> str | None:
    """Return the reason why sampling from the model could differ from calling `env.step`, or None."""
    for wrapper in stack.wrappers:
        if not can_be_simulated(type(wrapper)):
            return f"the wrapper {type(wrapper).__name__} must be called on every step"
    base = stack.base
    if not can_be_simulated(type(base)):
        return f"{type(base).__name__} is not GridWorld, Mdp, FrozenLake, CliffWalking or Taxi (subclasses excluded)"
    if base.render_mode == "human":
        return "render_mode='human' requires rendering on every step"
    if not hasattr(stack.model_owner, "transition_model") and _has_float32_probabilities(base):
        return "the env sums its probabilities in float32"
    return stack.model_mismatch


def _has_float32_probabilities(base: Any) -> bool:
    scalar_types = {type(p) for actions in base.P.values() for outcomes in actions.values() for p, *_ in outcomes}
    return np.float32 in {*scalar_types, np.asarray(base.initial_state_distrib).dtype.type}


@compilable
class Simulator:
    """Samples each outcome and initial state by inverse transform sampling, from one uniform random number."""

    def __init__(self, description: EnvDescription) -> None:
        try:
            model = description.model
            start_probability = model.start
        except NoModelError as error:
            raise NotCompilable(str(error)) from None
        self.n_actions = model.n_actions
        self.n_outcomes = model.n_outcomes
        self.next_state = _flatten_read_only(model.next_state.view(np.uint32))
        self.reward = _flatten_read_only(model.reward)
        self.terminated = _flatten_read_only(model.terminated)
        self.action_mask = _flatten_read_only(np.empty(0, bool) if model.layout.legal is None else model.layout.legal)
        self.has_shared_probabilities = model.has_shared_probabilities
        probabilities = model.probability[0, 0] if self.has_shared_probabilities else model.probability
        self.outcome_cdf = np.cumsum(probabilities, -1).ravel()
        self.initial_states = np.flatnonzero(start_probability)
        self.initial_state_cdf = np.cumsum(start_probability[self.initial_states])[:-1]
        # Gymnasium's toy text envs consume a random number even if the outcome is deterministic.
        always_samples = get_qualified_name(type(description.stack.base)) in TOY_TEXT_CLASSES
        self.samples_on_step = always_samples or self.n_outcomes > 1
        self.samples_on_reset = always_samples or len(self.initial_states) > 1
        self.max_episode_steps = min(description.step_limit or UNLIMITED, UNLIMITED)
        self.load_state(description.stack, 0, 0)

    def load_state(self, stack: WrapperStack, state: int, elapsed_steps: int) -> None:
        """Continue from the env's current `state` and `elapsed_steps`, sharing its random generator."""
        self.rng: np.random.Generator = stack.base.np_random
        self.state = int(state)
        self.elapsed_steps = elapsed_steps

    def store_state(self, stack: WrapperStack) -> None:
        """Write the current state to the env, and the elapsed steps to its `TimeLimit` wrappers."""
        if stack.base.s != self.state:  # The cell may have become a wall, which the setter rejects.
            stack.base.s = self.state
        for wrapper in stack.time_limits:
            wrapper._elapsed_steps = self.elapsed_steps

    def reset(self) -> tuple[int, None]:
        low = 0
        high = len(self.initial_state_cdf)
        if self.samples_on_reset:
            u = self.rng.random()
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if u >= self.initial_state_cdf[middle] else (low, middle)
        self.state = int(self.initial_states[low])
        self.elapsed_steps = 0
        return self.state, None

    def step(self, action: int) -> tuple[int, float, bool, bool, None]:
        if not 0 <= action < self.n_actions:
            raise ValueError("Invalid action: get_action must return an integer in the env's action space.")
        if len(self.action_mask) and not self.action_mask[self.state * self.n_actions + action]:
            raise ValueError("get_action returned an action that is not legal in the current state.")
        offset = (self.state * self.n_actions + action) * self.n_outcomes
        if self.samples_on_step:
            u = self.rng.random()
            offset += self._select_outcome(u, 0) if self.has_shared_probabilities else self._select_outcome(u, offset)
        index = np.uint64(offset)  # Unsigned, so that numba omits the negative-index check.
        self.state = int(np.int64(self.next_state[index]))
        self.elapsed_steps += 1
        truncated = self.elapsed_steps >= self.max_episode_steps
        return self.state, self.reward[index], bool(self.terminated[index]), truncated, None

    def _select_outcome(self, u: float, offset: int) -> int:
        """Return the outcome that `u` selects from the CDF that starts at `offset`."""
        outcome = 0
        for k in range(offset, offset + self.n_outcomes - 1):
            outcome += u >= self.outcome_cdf[k]
        return outcome


def _flatten_read_only(table: NDArray[Any]) -> NDArray[Any]:
    """Return a flat, read-only view of `table`, so that all envs have the same array types and share one kernel."""
    flat = table.ravel().view()
    flat.flags.writeable = False
    return flat
