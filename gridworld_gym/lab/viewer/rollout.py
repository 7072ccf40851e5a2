"""A rollout in a world, and the agents that learn from it."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

import agents
from agents.mdp import describe_env
from agents.training import reset_episode
from agents.utils import Env

from ...worlds.world import World
from ..envs import require_world
from .agent_view import AgentView
from .views import SidePanelRows, TransitionTuple, format_number


class Rollout:
    """Steps copies of the env and the agents. The first agent selects the actions, unless the user does."""

    def __init__(self, env: Env, titled_agents: Sequence[tuple[Any, str]], seed: int) -> None:
        self._env, titled_agents = copy_env_and_agents(env, titled_agents)
        self._description = describe_env(self._env)
        self._initial_world = require_world(self._description, "The viewer")
        self._action_mask = self._description.stack.action_mask
        for agent, title in titled_agents:
            self._prepare_agent(agent, seed)
            first_behavior = getattr(titled_agents[0][0], "behavior", 0.0)
            uses_importance_sampling = (backup := getattr(agent, "learns_by", None)) and backup.actions == "weighs"
            if uses_importance_sampling and not np.array_equal(
                getattr(agent, "behavior", first_behavior), first_behavior
            ):
                raise ValueError(
                    f"{title or type(agent).__name__} uses importance sampling, and its behavior policy differs "
                    "from the first agent's. It must be the first agent."
                )
        self.learner_views = [AgentView(agent, title, self._description, self.world) for agent, title in titled_agents]
        self.state, _ = self._env.reset(seed=seed)
        self.visit_counts = np.zeros(self.world.grid.size, int)
        self.last_transition: TransitionTuple | None = None
        self.episode_number = 1
        self.episode_length = 0
        self.episode_return = 0.0
        self.is_done = False

    def _prepare_agent(self, agent: Any, seed: int) -> None:
        if not hasattr(agent, "get_action"):  # Common in student submissions.
            agent.get_action = lambda state: int(self._env.action_space.sample(self.get_action_mask(state)))
        agents.prepare(agent, self._description, seed)
        reset_episode(agent)

    def get_action_mask(self, state: int) -> Any:
        """Return the mask of legal actions for ``action_space.sample``, or None if all are legal."""
        return None if self._action_mask is None else self._action_mask[state].astype(np.int8)

    @property
    def world(self) -> World:
        """The current world, which a wrapper may have replaced."""
        current_world = getattr(self._env.unwrapped, "world", None)
        return current_world if isinstance(current_world, World) else self._initial_world

    @property
    def completed_episodes(self) -> int:
        return self.episode_number - 1 + self.is_done

    def begin_episode(self) -> None:
        self.state, _ = self._env.reset()
        self.episode_number += 1
        self.episode_length = 0
        self.episode_return = 0.0
        self.is_done = False
        self.last_transition = None

    def step(self, action: int | None = None, track_changes: bool = True) -> None:
        """Take one step, and update the agents. Without `track_changes` it is faster, as no tables are copied."""
        if self.is_done:
            self.begin_episode()
        if action is None:
            action = self.learner_views[0].agent.get_action(self.state)
        next_state, reward, terminated, truncated, _ = self._env.step(action)
        self.last_transition = (self.state, action, float(reward), next_state, terminated, truncated)
        self.visit_counts[self.state] += 1
        self.state = next_state
        self.is_done = bool(terminated or truncated)
        self.episode_length += 1
        self.episode_return += float(reward)
        for learner_view in self.learner_views:
            if track_changes:
                learner_view.learn(self.last_transition)
            else:
                learner_view.agent.update(*self.last_transition)

    @property
    def heading(self) -> str:
        return f"Episode {self.episode_number:,}, step {self.episode_length:,}"

    def build_rows(self, compact: bool) -> SidePanelRows:
        rows = [("return so far", format_number(self.episode_return))]
        if self.last_transition is None:
            return [] if compact else rows
        state, action, reward, next_state, terminated, truncated = self.last_transition
        done_suffix = ", terminated" if terminated else ", truncated" if truncated else ""
        state_text = str(self.world.to_cell(state))
        next_state_text = f"{self.world.to_cell(next_state)}{done_suffix}"
        action_text = self.world.actions[action]
        reward_text = format_number(reward)
        if compact:
            return [("S and A", f"{state_text}, {action_text}"), ("S' and R", f"{next_state_text}, {reward_text}")]
        return [*rows, ("S", state_text), ("A", action_text), ("R", reward_text), ("S'", next_state_text)]


def copy_env_and_agents(env: Env, titled_agents: Any) -> tuple[Env, Any]:
    """Deep-copy both together, so that agents refer to the copied env, and disable its human rendering."""
    try:
        env, titled_agents = deepcopy((env, titled_agents))
    except TypeError as error:
        raise ValueError(
            f"watch and play require an env and agents that support deepcopy, but it failed: {error}."
        ) from None
    if env.unwrapped.render_mode == "human":
        env.unwrapped.render_mode = None
    return env, titled_agents
