"""`EpisodeTracker`: the base of every wrapper that measures episodes from inside the env."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from ..algorithms.checkpoints import RegretAccumulator
from ..mdp.introspection import WrapperStack


class BudgetExhausted(BaseException):
    """Interrupts `learn`, which would otherwise finish its rollout.

    It derives from `BaseException` so that a learner's ``except Exception`` cannot catch it.
    """


@dataclass(slots=True)
class TrackedEpisode:
    """The totals of one episode so far. The regret of each action is added to `regret`."""

    regret: RegretAccumulator
    length: int = 0
    total_reward: float = 0.0
    is_done: bool = False  # terminated or truncated, as opposed to in progress or abandoned by a reset


class EpisodeTracker[Episode: TrackedEpisode](gym.Wrapper[Any, Any, Any, Any]):
    """Track the length, return and regret of each episode. A subclass defines `begin_episode` and `end_episode`.

    An episode begins at its first step. It ends at termination, truncation or the next reset. The last case also
    covers a time limit outside this wrapper.
    """

    def __init__(self, stack: WrapperStack) -> None:
        gym.Wrapper.__init__(self, stack.env)
        self._episode: Episode | None = None
        self._base = stack.base
        self._has_state_attribute = stack.has_state_attribute
        self._observation: Any = None

    def begin_episode(self) -> Episode:
        """Return the record of a new episode."""
        raise NotImplementedError

    def end_episode(self, episode: Episode) -> None:
        """Handle an episode that has ended. It has at least one step."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """End the episode in progress, if there is one, and reset the env.

        Args:
            seed: The seed for the wrapped env.
            options: The options for the wrapped env.

        Returns:
            The initial observation and the info dict.
        """
        self._close_episode()
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        # Before the first reset there may be no `s`. The env's own step reports that error.
        state = getattr(self._base, "s", 0) if self._has_state_attribute else self._observation
        result = self.env.step(action)
        self._observation, reward, terminated, truncated, _ = result
        episode = self._episode
        if episode is None:
            episode = self._episode = self.begin_episode()
        if episode.regret.is_enabled:
            episode.regret.add(episode.length, int(state), int(action))
        episode.length += 1
        episode.total_reward += float(reward)
        if terminated or truncated:
            episode.is_done = True
            self._close_episode()
        return result

    def _close_episode(self) -> None:
        if (episode := self._episode) is not None:
            self._episode = None
            self.end_episode(episode)
