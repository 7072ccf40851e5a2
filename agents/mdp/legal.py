"""`LegalActions`: a wrapper that adds a state-dependent action mask to any tabular env."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from ..utils.types import Bools, Env
from .description import describe_env
from .graph import find_reachable_states
from .introspection import can_be_simulated
from .model import NoModelError


class LegalActions(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Restrict a tabular env to the legal actions of each state.

    The mask of the current state is available as ``info["action_mask"]`` and from `action_masks()`.

    Args:
        env: the env to wrap. Apply any observation wrappers outside this one.
        legal: a boolean action mask, states × actions, or a function from a state to its row.
            For Taxi, pass ``taxi.unwrapped.action_mask``.

    Raises:
        ValueError: if `env` is not tabular or has an observation wrapper, if `legal` is not a boolean table of that
            shape, or if the env's model has a reachable state with no legal action.
    """

    follows_model = "draw for draw"

    def __init__(self, env: Env, legal: ArrayLike | Callable[[int], ArrayLike]) -> None:
        description = describe_env(env)
        layout = description.layout
        if any(isinstance(layer, gym.ObservationWrapper) for layer in description.stack.layers):
            raise ValueError(
                "env must have no observation wrapper, since legal is indexed by the env's own states. "
                "Apply LegalActions inside the observation wrappers."
            )
        rows = [legal(state) for state in range(layout.n_states)] if callable(legal) else legal
        try:
            table = np.array(rows)
        except ValueError:
            raise ValueError(
                "legal must contain True or False for every action, got rows of different lengths. "
                "Pass a mask for each state, not a list of actions."
            ) from None
        if table.shape != (layout.n_states, layout.n_actions) or not np.isin(table, (0, 1)).all():
            raise ValueError(
                f"legal must contain True or False for each of {layout.n_states:,} states × {layout.n_actions} "
                f"actions, got {table.dtype} values of shape {table.shape}."
            )
        gym.utils.RecordConstructorArgs.__init__(self, legal=(table == 1).tolist(), _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self.legal: Bools = (table == 1) & layout.get_action_masks()
        is_empty_row = ~self.legal.any(axis=1)
        # An empty row falls back to the env's mask. That has no effect in an unreachable state, such as a wall.
        self.legal[is_empty_row] = layout.get_action_masks()[is_empty_row]
        self.legal.flags.writeable = False
        with suppress(NoModelError):
            if is_empty_row.any():
                is_invalid = is_empty_row & find_reachable_states(describe_env(self).state_model)
                if is_invalid.any():
                    raise ValueError(
                        "legal must allow an action in every reachable state, "
                        f"got no action in {layout.format_states(is_invalid)}."
                    )
        self._has_state_attribute = can_be_simulated(type(env.unwrapped))
        self._observation = 0

    def action_masks(self) -> Bools:
        """Return the action mask of the current state.

        Returns:
            A new boolean array with one entry per action.
        """
        # The compiled loop and user code set the state by assigning to the env's `s`.
        state = getattr(self.unwrapped, "s", 0) if self._has_state_attribute else self._observation
        return np.array(self.legal[state])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the wrapped env.

        Args:
            seed: passed to the wrapped env.
            options: passed to the wrapped env.

        Returns:
            The initial observation, and the info dict with that state's "action_mask".
        """
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, {**info, "action_mask": self.legal[self._observation].astype(np.int8)}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step the wrapped env with a legal action.

        Args:
            action: the index of the action.

        Returns:
            The wrapped env's observation, reward, terminated, truncated and info, with the next state's "action_mask".

        Raises:
            ValueError: if `action` is illegal in the current state.
        """
        mask = self.action_masks().tolist()
        if action in range(len(mask)) and not mask[int(action)]:
            raise ValueError(
                f"action {action} is not legal in the current state. Pass one of {np.flatnonzero(mask).tolist()}."
            )
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        info = {**info, "action_mask": self.legal[self._observation].astype(np.int8)}
        return self._observation, reward, terminated, truncated, info
