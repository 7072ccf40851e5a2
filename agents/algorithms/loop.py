"""The training loop. The same code runs in Python on the env, and is JIT-compiled for the fast path."""

from typing import Any, Protocol, SupportsFloat

import numpy as np

from .base import AgentLike
from .checkpoints import UNLIMITED, Checkpoints
from .compilable import compilable


class Steppable(Protocol):
    """The interface that the loop requires of an env."""

    def reset(self) -> tuple[int, Any]: ...

    def step(self, action: int, /) -> tuple[int, SupportsFloat, bool, bool, Any]: ...


@compilable
class Run:
    """One training run of an agent in an env. It executes in chunks, to handle Ctrl-C and update the progress bar."""

    def __init__(
        self, agent: AgentLike, env: Steppable, state: int, episodes: int, steps: int, checkpoints: Checkpoints
    ) -> None:
        self.agent = agent
        self.env = env
        self.checkpoints = checkpoints
        self.state = state
        self.episode_return = 0.0  # The return of the current episode so far.
        self.length = 0  # The step count of the current episode.
        self.episodes = 0
        self.max_episodes = episodes
        self.steps = 0
        self.max_steps = steps
        self.counts_steps = steps < UNLIMITED
        # Completed episodes are buffered until the caller reads them and resets `pending_count`.
        capacity = min(episodes, steps, 16_384)
        self.returns = np.empty(capacity)
        self.lengths = np.empty(capacity, np.int64)
        self.truncated = np.empty(capacity, bool)
        self.pending_count = 0

    @property
    def is_done(self) -> bool:
        return self.episodes == self.max_episodes or self.steps == self.max_steps

    @property
    def progress(self) -> int:
        """The number of completed steps if the run has a step budget, and otherwise of completed episodes."""
        return self.steps if self.counts_steps else self.episodes

    def begin_episode(self) -> None:
        self.state, _ = self.env.reset()

    def run_steps(self, until_step: int) -> None:
        """Run the agent-environment loop until `until_step`, the end of the run, or a full episode buffer."""
        agent = self.agent
        env = self.env
        max_abs_reward = self.checkpoints.max_abs_reward
        regret = self.checkpoints.regret
        measures_regret = regret.is_enabled
        state = self.state
        episode_return = self.episode_return
        length = self.length
        step = self.steps
        last_step = self.max_steps
        for step in range(self.steps + 1, until_step + 1):
            action = agent.get_action(state)
            next_state, env_reward, terminated, truncated, _ = env.step(action)
            reward = float(env_reward)  # A float32 reward would reduce the precision of every update.
            if not abs(reward) <= max_abs_reward:  # Also true for NaN. The divergence test uses the maximum.
                max_abs_reward = abs(reward)
                self.checkpoints.update_max_abs_reward(reward)
            if measures_regret:
                regret.add(length, state, action)
            agent.update(state, action, reward, next_state, terminated, truncated or step == last_step)
            state = next_state
            episode_return += reward
            length += 1

            if terminated or truncated:
                self.record_episode(episode_return, length, not terminated)
                episode_return = 0.0
                length = 0
                if self.episodes == self.max_episodes or step == last_step:
                    break
                state, _ = env.reset()
                if self.pending_count == len(self.returns):
                    break
        self.state = state
        self.episode_return = episode_return
        self.length = length
        self.steps = step

    def advance(self, steps: int) -> None:
        """Run up to `steps` steps, and record the checkpoints in that range."""
        until_step = min(self.steps + steps, self.max_steps)
        while self.steps < until_step and not self.is_done and self.pending_count < len(self.returns):
            self.run_steps(min(until_step, self.checkpoints.next_step))
            if self.steps == self.checkpoints.next_step:
                self.checkpoints.record_checkpoint(self.episode_return)

    def record_episode(self, episode_return: float, length: int, was_truncated: bool) -> None:
        i = self.pending_count
        self.returns[i] = episode_return
        self.lengths[i] = length
        self.truncated[i] = was_truncated
        self.pending_count += 1
        self.episodes += 1
        self.checkpoints.record_episode(self.episodes, episode_return, length)
