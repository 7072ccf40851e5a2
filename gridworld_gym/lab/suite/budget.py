"""The step budget that all envs of a run share, and the wrapper that records the regret of each action."""

import os
import reprlib
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from gymnasium.error import ResetNeeded

from agents.experiments import BudgetExhausted, EpisodeTracker, TrackedEpisode
from agents.mdp import WrapperStack, describe_env
from agents.utils import Env, set_torch_single_threaded

from .scores import CHECKPOINT_COUNT, EpisodeRegrets, RegretNormalizer
from .tasks import Level


@dataclass(slots=True, kw_only=True)
class _BudgetedEpisode(TrackedEpisode):
    index: int
    phase: int  # The index of the episode's world in the level.
    last_step: int = 0
    is_interrupted: bool = False  # Truncated by the suite at the end of its phase.
    is_abandoned: bool = False  # Reset by the agent before it was done.


class StepBudget:
    """The steps of one run, in one phase per world. `seed` determines the action permutations and all env seeds."""

    def __init__(self, level: Level, steps: int, seed: int) -> None:
        self.level = level
        self.steps = steps
        self.pid = os.getpid()
        self._rng = np.random.default_rng(seed)
        self._action_permutations = level.sample_action_permutations(self._rng)
        self.normalizers = [
            RegretNormalizer(describe_env(self.make_unbudgeted_env(phase)), level.gamma) for phase in self.phases
        ]
        self.phase_end_steps = [steps * (phase + 1) // len(level.worlds) for phase in self.phases]
        self.episode_indices: list[int] = []  # One per step taken.
        self.is_exceeded = False
        self._episodes: list[_BudgetedEpisode] = []

    @property
    def phases(self) -> range:
        return range(len(self.level.worlds))

    def make_unbudgeted_env(self, phase: int = 0) -> Env:
        return self.level.make_env(self._action_permutations, self.level.worlds[phase])

    def sample_seed(self) -> int:
        return int(self._rng.integers(2**63))

    def make_env(self) -> Env:
        set_torch_single_threaded()  # A script may have imported torch since the last call.
        return BudgetedEnv(self)

    @property
    def phase(self) -> int:
        return sum(len(self.episode_indices) >= end for end in self.phase_end_steps[:-1])

    def begin_episode(self, phase: int) -> _BudgetedEpisode:
        episode = _BudgetedEpisode(
            self.normalizers[phase].gaps.create_accumulator(), index=len(self._episodes), phase=phase
        )
        self._episodes.append(episode)
        return episode

    def collect_regrets(self) -> EpisodeRegrets:
        """Return the episodes' regrets. Abandoned ones get at least `idle_regret`, so early resets cannot help."""
        regrets = []
        weights = []
        last_interval_start = len(self.episode_indices) - self.steps // CHECKPOINT_COUNT
        for episode in self._episodes:
            normalizer = self.normalizers[episode.phase]
            regret = episode.regret.total
            weight = 1.0
            is_in_progress = not (episode.is_done or episode.is_abandoned) and episode.last_step > last_interval_start
            if episode.is_interrupted or is_in_progress:
                weight = episode.length / self.level.step_limit
            elif not episode.is_done:
                regret = max(regret, normalizer.idle_regret)
            regrets.append(regret / normalizer.baseline_regret)
            weights.append(weight)
        return EpisodeRegrets(np.array(regrets), np.array(weights), np.array(self.episode_indices, int))

    def __reduce__(self) -> NoReturn:
        raise _make_shared_budget_error()


class BudgetedEnv(EpisodeTracker[_BudgetedEpisode]):
    """The env that is passed to the agent. It is seeded from the run's seed, and ignores the seed of `reset`.

    The end of a phase truncates the episode, and the next reset switches to the next world.
    """

    follows_model = "always"

    def __init__(self, budget: StepBudget) -> None:
        super().__init__(WrapperStack.from_env(budget.make_unbudgeted_env(budget.phase)))
        self._budget = budget
        self._seed: int | None = budget.sample_seed()
        self.action_space.seed(budget.sample_seed())
        self._phase = 0
        self._is_running = False

    def begin_episode(self) -> _BudgetedEpisode:
        self._latest_episode = self._budget.begin_episode(self._phase)
        return self._latest_episode

    def end_episode(self, episode: _BudgetedEpisode) -> None:
        episode.is_abandoned = not episode.is_done

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if os.getpid() != self._budget.pid:
            raise _make_shared_budget_error()
        if options:
            raise ValueError(
                f"reset accepts no options in the suite, got {reprlib.repr(options)}. "
                "Every episode begins in the initial state."
            )
        self._phase = self._budget.phase
        self._is_running = True
        if self._base.world is not (world := self._budget.level.worlds[self._phase]):
            self._base.world = world
        seed = self._seed
        self._seed = None
        return super().reset(seed=seed)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        budget = self._budget
        if len(budget.episode_indices) == budget.steps:
            budget.is_exceeded = True
            raise BudgetExhausted
        if not self._is_running:
            raise ResetNeeded("Call reset() before the first step, and after every termination or truncation.")
        observation, reward, terminated, truncated, info = super().step(action)
        episode = self._latest_episode
        budget.episode_indices.append(episode.index)
        episode.last_step = len(budget.episode_indices)
        if not episode.is_done and episode.last_step >= budget.phase_end_steps[self._phase]:
            episode.is_done = episode.is_interrupted = truncated = True
        self._is_running = not episode.is_done
        return observation, reward, terminated, truncated, info


def _make_shared_budget_error() -> ValueError:
    return ValueError(
        "The envs of a run share one step budget, so they cannot be copied or used in another process. "
        "Call make_env for each env, and use SyncVectorEnv or DummyVecEnv."
    )
