"""The divergence check that `train`, `replay` and `compare` share."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.base import Agent, estimate_step_cost
from ..algorithms.registry import is_built_in
from ..utils.types import Bools, Floats

DIVERGENCE_FACTOR = 100  # Values have diverged if they reach this multiple of the largest possible return.
# A user-defined update rule may scale rewards, add a bonus, or mask an action with −10⁹, so smaller values always pass.
MIN_USER_RULE_THRESHOLD = 1e10


class DivergenceDetector:
    """Detects values that far exceed any possible return. Construct it before the first update."""

    def __init__(self, agent: Any) -> None:
        gamma = getattr(agent, "gamma", None)
        backup = getattr(agent, "learns_by", None)
        self._horizon = 1 / (1 - gamma) if isinstance(gamma, float) and gamma < 1 else np.inf
        self._updates_per_step = estimate_step_cost(agent)
        self._min_threshold = 1.0 if _has_built_in_update_rule(type(agent)) else MIN_USER_RULE_THRESHOLD
        # Importance sampling scales returns up, least squares is ill-conditioned on little data, and Dyna-Q+'s
        # exploration bonus is unbounded.
        has_bonus = backup == ("planned", "any") and getattr(agent, "bonus", 0)
        if backup in [("return", "weighs"), ("least-squares", "own")] or has_bonus:
            self._min_threshold = np.inf
        self._initial_max_abs_value = 0.0
        self._max_abs_reward = 0.0
        self._step_count = 0
        with suppress(Exception):  # A computed `V` or `Q` may raise before the first update.
            self._initial_max_abs_value = np.nan_to_num(compute_max_abs_value(agent))
        self._last_max_abs_value = self._initial_max_abs_value

    @staticmethod
    def resume(agent: Any) -> DivergenceDetector:
        """Return the detector from the agent's previous training call, or a new one if its values were modified."""
        detector = DivergenceDetector(agent)
        if isinstance(agent, Agent):
            previous_detector = getattr(agent, "_divergence_detector", detector)
            if previous_detector._last_max_abs_value == detector._initial_max_abs_value:
                detector = previous_detector
            agent._divergence_detector = detector  # type: ignore[attr-defined]
        return detector

    def has_diverged(self, max_abs_value: ArrayLike, max_abs_reward: ArrayLike, steps: ArrayLike) -> Bools:
        """Return whether `max_abs_value` is NaN or reaches the threshold. Arrays have one entry per run."""
        with np.errstate(over="ignore"):
            horizon = np.minimum(np.multiply(steps, float(self._updates_per_step)), self._horizon)
            max_abs_return = horizon * max_abs_reward + self._initial_max_abs_value
            threshold = np.maximum(DIVERGENCE_FACTOR * max_abs_return, self._min_threshold)
            return np.asarray(~np.less(max_abs_value, threshold))

    def check(self, agent: object, max_abs_reward: float, steps: int) -> None:
        """Record `steps` more training steps, and raise FloatingPointError if the agent's values have diverged."""
        self._max_abs_reward = max(self._max_abs_reward, max_abs_reward)
        self._step_count += steps
        self._last_max_abs_value = compute_max_abs_value(agent)
        if self.has_diverged(self._last_max_abs_value, self._max_abs_reward, self._step_count):
            raise FloatingPointError(
                f"The values have diverged: the maximum absolute value is {self._last_max_abs_value:.3g}, but the "
                f"maximum absolute reward was {self._max_abs_reward:.3g}. Reduce alpha, although off-policy TD with "
                "function approximation can diverge at any step size. The agent keeps its learned values."
            )


def _has_built_in_update_rule(agent_class: type) -> bool:
    """Return whether `agent_class` is built in, or a subclass that defines no method except a constructor."""
    for cls in agent_class.__mro__:
        if is_built_in(cls):
            return True
        if any(callable(member) for name, member in vars(cls).items() if not name.startswith("__")):
            return False
    return False


def compute_max_abs_value(agent: object) -> float:
    """Return the maximum absolute value in the agent's `Q` and `V`, ignoring a missing or non-numeric table."""
    maxima = [0.0]
    for name in "QV":
        values = getattr(agent, name, ())
        with suppress(TypeError, ValueError):
            maxima.append(float(compute_max_abs(np.asarray(_flatten_mapping(values), float).ravel(), name)))
    return float(np.max(maxima))


def compute_max_abs(tables: Floats, name: str) -> Floats:
    """Return the maximum absolute value along the last axis. In Q, ignore −∞, which masks an illegal action."""
    return np.asarray(np.abs(tables).max(axis=-1, initial=0.0, where=True if name == "V" else tables != -np.inf))


def _flatten_mapping(values: Any) -> Any:
    """Flatten a nested mapping to an array of its values, including the default value of a `defaultdict`."""
    if not isinstance(values, Mapping):
        return () if values is None else values
    default_factory = getattr(values, "default_factory", None) or float
    return np.hstack([_flatten_mapping(value) for value in [*values.values(), default_factory()]])
