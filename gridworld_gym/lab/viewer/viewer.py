"""The state of `watch` and `play`: learner views side by side, and the rollouts that they learn from."""

import math
import reprlib
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import agents
from agents.algorithms import AgentLike
from agents.mdp import describe_env
from agents.utils import Env, accepts_positional_args, check_choice, check_seed

from ...rendering.dashboard import Dashboard, Scene, Section, SidePanelRows
from ...rendering.panels import Panel
from ..envs import require_world
from .agent_view import AgentView
from .rollout import Rollout, copy_env_and_agents
from .views import DynamicProgramming, DynamicProgrammingView

VIEWS = {"v": "V", "q": "Q", "p": "policy", "n": "visits", "e": "error"}  # View names, by keyboard shortcut.
VIEW_KEY_LEGEND = [("V", "values"), ("Q", "action values"), ("P", "policy"), ("N", "visits"), ("E", "error")]

Watchable = AgentLike | DynamicProgramming


class Viewer:
    """Agents with the same fixed behavior policy share a rollout. Others have their own, unless `share_rollout`."""

    def __init__(
        self,
        env: Env,
        learners: Sequence[Watchable],
        seed: int | None,
        titles: Sequence[str] = (),
        view: str = "V",
        share_rollout: bool = False,
    ) -> None:
        self.world = require_world(describe_env(env), "The viewer")
        self.view = check_choice("view", view, *VIEWS.values())
        if isinstance(titles, str) or len(titles) not in (0, len(learners)):
            raise ValueError(
                f"titles must be a list with one title for each of the {len(learners)} agents, "
                f"got {reprlib.repr(titles)}."
            )
        for learner in learners:
            if not isinstance(learner, DynamicProgramming):
                _check_update_method(learner)
        self._env, self._titled_learners = copy_env_and_agents(
            env, list(zip(learners, titles or [""] * len(learners), strict=True))
        )
        self._description = describe_env(self._env)
        self.seed = secrets.randbits(32) if seed is None else check_seed(seed) or 0
        self._share_rollout = share_rollout
        self.restart()

    def restart(self) -> None:
        views_by_index: dict[int, tuple[AgentView | DynamicProgrammingView, Rollout | None]] = {}
        groups: dict[object, list[int]] = {}  # The indices of the agents that share each rollout.
        for i, (learner, title) in enumerate(self._titled_learners):
            if isinstance(learner, DynamicProgramming):
                views_by_index[i] = DynamicProgrammingView(learner, title, self._description, self.world), None
            else:
                groups.setdefault(self._share_rollout or self._get_behavior_key(learner) or (i,), []).append(i)
        self.rollouts = [] if self._titled_learners else [Rollout(self._env, [], self.seed)]
        for group in groups.values():
            self.rollouts.append(rollout := Rollout(self._env, [self._titled_learners[i] for i in group], self.seed))
            views_by_index |= {
                i: (learner_view, rollout) for i, learner_view in zip(group, rollout.learner_views, strict=True)
            }
        self._view_rollout_pairs = [views_by_index[i] for i in sorted(views_by_index)]
        self.learner_views = [learner_view for learner_view, _ in self._view_rollout_pairs]
        self._dp_views = [
            learner_view for learner_view in self.learner_views if isinstance(learner_view, DynamicProgrammingView)
        ]

    def _get_behavior_key(self, agent: Any) -> bytes | None:
        """Return a prediction agent's behavior policy as hashable bytes, or None for a control agent."""
        if agents.what_it_estimates(agent) == "q_star":
            return None
        return agents.policy_table(getattr(agent, "behavior", getattr(agent, "pi", None)), self._description).tobytes()

    def advance(self, steps: int = 1, episodes: float = math.inf) -> int:
        """Advance each rollout by `steps`, or until it has completed `episodes`. Return the largest step count.

        Changes are tracked only for the last step, and throughout the last episode.
        """
        step_counts = [0]
        for rollout in self.rollouts:
            step_counts.append(0)
            for learner_view in rollout.learner_views:
                learner_view.begin_frame()
            while step_counts[-1] < steps and rollout.completed_episodes < episodes:
                step_counts[-1] += 1
                rollout.step(track_changes=step_counts[-1] == steps or rollout.completed_episodes == episodes - 1)
        for dp_view in self._dp_views:
            for _ in range(max(step_counts) if self.rollouts else steps):
                dp_view.sweep()
        return max(step_counts)

    def create_dashboard(self, keys: Sequence[SidePanelRows] = ()) -> Dashboard:
        """Return a dashboard that is sized for the learners and their side panel rows."""
        row_counts = [
            5 if rollout is None else 8 + 2 * (learner_view.Q is not None) + 3 * (len(self.rollouts) > 1)
            for learner_view, rollout in self._view_rollout_pairs
        ]
        if len(self.rollouts) == 1:
            row_counts.insert(0, 5)
        return Dashboard(self.world, max(1, len(self.learner_views)), row_counts, keys)

    def build_scenes(self) -> list[Scene]:
        if not self.learner_views:
            [user_rollout] = self.rollouts
            panel = Panel(V=user_rollout.visit_counts, title="Visits") if self.view == "visits" else Panel()
            return [_make_scene(user_rollout, panel)]
        scenes = []
        for learner_view, rollout in self._view_rollout_pairs:
            panel = self._build_panel(learner_view, rollout)
            scene = Scene(self.world, panel) if rollout is None else _make_scene(rollout, panel)
            scenes.append(replace(scene, changed_states=learner_view.find_changed_states(self.view)))
        return scenes

    def _build_panel(self, learner_view: AgentView | DynamicProgrammingView, rollout: Rollout | None) -> Panel:
        title = learner_view.title
        initial_value = learner_view.initial_value
        is_control = learner_view.estimates == "q_star"
        show_path = is_control and rollout is not None and rollout.world.has_single_start
        if self.view == "visits":
            return Panel(V=rollout.visit_counts if rollout else np.zeros(self.world.shape), title=f"{title}: visits")
        if self.view == "policy":
            return Panel(policy=learner_view.pi, title=f"{title}: policy", path=show_path)
        if self.view == "Q" and learner_view.Q is not None:
            return Panel(Q=learner_view.Q, title=f"{title}: Q", initial_value=initial_value)
        title_suffix = " (it learns no Q)" if self.view == "Q" else ""
        if self.view == "error":
            try:
                errors, rms_error = learner_view.compute_errors()
                return Panel(V=errors, title=f"{title}: V − exact, RMS {rms_error:.3g}")
            except ValueError:
                title_suffix = " (no exact values are known)"
        policy = learner_view.pi if is_control else None
        value_name = "max Q" if is_control and rollout else "V"
        return Panel(
            V=learner_view.V,
            policy=policy,
            title=f"{title}: {value_name}{title_suffix}",
            path=show_path,
            initial_value=initial_value,
        )

    def build_side_panel(self) -> list[Section]:
        """Return the side panel's sections. With several rollouts, each agent's section includes its transition."""
        if len(self.rollouts) == 1:
            [shared_rollout] = self.rollouts
            return [
                (shared_rollout.heading, shared_rollout.build_rows(compact=False)),
                *((learner_view.heading, learner_view.build_rows(self.view)) for learner_view in self.learner_views),
            ]
        return [
            (
                learner_view.heading,
                ([(rollout.heading, ""), *rollout.build_rows(compact=True)] if rollout else [])
                + learner_view.build_rows(self.view),
            )
            for learner_view, rollout in self._view_rollout_pairs
        ]


def _check_update_method(agent: Any) -> None:
    if isinstance(agent, type) or not accepts_positional_args(getattr(agent, "update", lambda: None), 6):
        raise ValueError(
            "agent must be an instance with the method "
            f"update(state, action, reward, next_state, terminated, truncated), got {reprlib.repr(agent)}."
        )


def _make_scene(rollout: Rollout, panel: Panel) -> Scene:
    return Scene(rollout.world, panel, rollout.state, rollout.last_transition[0] if rollout.last_transition else None)
