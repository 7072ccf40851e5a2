"""`RecordRegret`: a wrapper that measures the regret of the behavior policy."""

from typing import Any

import gymnasium as gym

from ..algorithms.checkpoints import RegretAccumulator
from ..mdp.description import describe_env, describe_steppable_env
from ..solvers.action_gaps import ActionGaps
from ..utils.types import Env
from ..utils.validation import check_integer, check_unit_interval
from .tracking import EpisodeTracker, TrackedEpisode


class RecordRegret(EpisodeTracker[TrackedEpisode], gym.utils.RecordConstructorArgs):
    """Record the sum of γᵗ (V*(Sₜ) − Q*(Sₜ, Aₜ)) over each episode.

    The expectation of the sum is the regret of the behavior policy. The last step of an episode reports the sum as
    ``info["regret"]``, and the list `regrets` holds the sum of every episode.
    V* and Q* are the optimal values with `horizon` − t steps remaining, or fewer if the env's step limit comes first.

    This wrapper can be inside or outside observation wrappers, but must be inside wrappers that change rewards or
    actions. In a nonstationary env, each step is evaluated in the world in which it was taken.

    If horizon × states × actions exceeds 32,000,000, adjacent steps share their values. The mean remains exact, but in
    a stochastic env the sum of a single episode has slight noise, and may be negative.

    Args:
        env: A single env with a model.
        gamma: The discount factor.
        horizon: The number of steps per episode that count toward the regret. None uses the env's step limit.

    Raises:
        NoModelError: If `env` has no model, or a wrapper invalidates it.
        ValueError: If `gamma` or `horizon` is invalid, `env` is a vector env, V* is not finite, or the state cannot be
            determined from the env's attributes or observations.
    """

    follows_model = "always"

    def __init__(self, env: Env, *, gamma: float, horizon: int | None = None) -> None:
        description = describe_steppable_env(env)
        stack = description.stack
        self._gamma = check_unit_interval("gamma", gamma)
        horizon = None if horizon is None else check_integer("horizon", horizon)
        gym.utils.RecordConstructorArgs.__init__(self, gamma=self._gamma, horizon=horizon)
        EpisodeTracker.__init__(self, stack)
        self.regrets: list[float] = []
        self._horizon = description.clip_horizon(horizon)
        self._modeled_env = stack.skip_stateful_wrappers()
        self._accumulator = self._solve_world()
        if not stack.has_state_attribute and not stack.observation_is_state:
            raise ValueError(
                f"The state of {type(stack.base).__name__} cannot be determined from the wrapped observations. "
                "Put RecordRegret inside the observation wrappers."
            )

    def begin_episode(self) -> TrackedEpisode:
        """Reset the regret accumulator.

        Returns:
            The record of the new episode.
        """
        self._accumulator.total = 0.0
        return TrackedEpisode(self._accumulator)

    def end_episode(self, episode: TrackedEpisode) -> None:
        """Append the regret of an episode to `regrets`.

        Args:
            episode: The record of the episode that has ended.
        """
        self.regrets.append(episode.regret.total)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step the env, and accumulate the regret of the action.

        Args:
            action: The action to take.

        Returns:
            The env's ``(observation, reward, terminated, truncated, info)``. On termination or truncation,
            ``info["regret"]`` is the episode's regret.
        """
        if getattr(self._base, "world", None) is not self._solved_world:
            self._load_new_world()
        observation, reward, terminated, truncated, info = EpisodeTracker.step(self, action)
        if terminated or truncated:
            info = {**info, "regret": self.regrets[-1]}
        return observation, reward, terminated, truncated, info

    def _solve_world(self) -> RegretAccumulator:
        self._solved_world = getattr(self._base, "world", None)
        return ActionGaps(describe_env(self._modeled_env).state_model, self._gamma, self._horizon).create_accumulator()

    def _load_new_world(self) -> None:
        """Solve the new world, and carry the current episode's regret over."""
        previous_accumulator = self._accumulator
        self._accumulator = self._solve_world()
        self._accumulator.total = previous_accumulator.total
        self._accumulator.discount = previous_accumulator.discount
        if self._episode is not None:
            self._episode.regret = self._accumulator
