"""`replay`: training an agent on an offline dataset."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np

from ..algorithms.base import Agent, AgentLike, estimate_step_cost, get_stored_tables
from ..algorithms.compilable import compilable
from ..algorithms.control import ControlAgent
from ..algorithms.fixed_policy import BehaviorPolicyAgent, FixedPolicyAgent
from ..algorithms.registry import is_built_in
from ..jit.dispatch import select_replay_backend
from ..mdp.tables import TableLayout
from ..training.divergence import DivergenceDetector
from ..training.preparation import check_agent, reset_episode
from ..utils.progress import Progress
from ..utils.types import Floats
from .behavior_checks import check_behavior_likelihood, check_coverage, check_logged_probabilities
from .datasets import EpisodeLike, OfflineDataset, read_dataset

CHUNK_COST = 50_000  # In TD(0) steps. The progress bar and Ctrl-C are handled between chunks.


def replay(agent: AgentLike, episodes: Iterable[EpisodeLike]) -> None:
    """Train `agent` on the steps of an offline dataset, in order. The whole dataset is validated first.

    An off-policy agent computes ρ from the dataset's `probabilities`. If there are none, the agent's `behavior` must
    have generated the dataset. For any other prediction agent, its `pi` must have generated it. One-step control agents
    accept data from any policy. Monte Carlo, n-step and λ control agents need on-policy actions, and are rejected.

    Args:
        agent: The agent, which is updated in place.
        episodes: The result of `record`, or a Minari dataset.

    Raises:
        ValueError: If an argument is invalid, `agent` is a multi-step control agent, or `episodes` is inconsistent with
            the required policy: it contains an action of probability 0, or is evidently from another policy.
        FloatingPointError: If the agent's values diverge.
    """
    check_agent(agent)
    if isinstance(agent, ControlAgent) and agent.learns_by and agent.learns_by.target not in ("one-step", "planned"):
        raise ValueError(
            f"agent must be a one-step method for offline control, got {type(agent).__name__}, whose multi-step "
            "targets require on-policy actions. Use a one-step agent, such as QLearningAgent."
        )
    dataset = read_dataset(episodes, _infer_layout(agent))
    run = _ReplayRun(agent, dataset, _compute_importance_ratios(agent, dataset))
    reset_episode(agent)
    divergence = DivergenceDetector.resume(agent)
    step_count = len(dataset.states)
    with (
        Progress(step_count, "step") as progress,
        _restore_rho_on_exit(agent),
        select_replay_backend(run, step_count) as run_steps,
    ):
        while run.steps < step_count:
            run_steps(1 + CHUNK_COST // estimate_step_cost(agent))
            progress.done = run.steps
    divergence.check(agent, max(dataset.rewards.max(), -dataset.rewards.min()), step_count)


@compilable
class _ReplayRun:
    """Implements the interface of `Run` over a dataset, so that the compiled loop can replay it."""

    def __init__(self, agent: Any, dataset: OfflineDataset, ratios: Floats | None) -> None:
        self.agent = agent
        self.steps = 0
        self.states = dataset.states
        self.actions = dataset.actions
        self.rewards = dataset.rewards
        self.next_states = dataset.next_states
        self.terminated = dataset.terminated
        self.truncated = dataset.truncated
        self.ratios = np.empty(0) if ratios is None else ratios
        self.rho = np.empty((0, 0)) if ratios is None else agent.rho

    def advance(self, steps: int) -> None:
        stop = min(self.steps + steps, len(self.states))
        for t in range(self.steps, stop):
            S = self.states[t]
            A = self.actions[t]
            if len(self.ratios):
                self.rho[S, A] = self.ratios[t]
            self.agent.update(S, A, self.rewards[t], self.next_states[t], self.terminated[t], self.truncated[t])
        self.steps = stop

    def advance_in_python(self, steps: int) -> None:
        """Replay the next `steps` steps as Python scalars, which agents expect and the interpreter reads faster."""
        chunk = copy(self)
        names = ("states", "actions", "rewards", "next_states", "terminated", "truncated", "ratios")
        vars(chunk).update({name: getattr(self, name)[self.steps :][:steps].tolist() for name in names}, steps=0)
        chunk.advance(steps)
        self.steps += chunk.steps

    def begin_episode(self) -> None:
        """Do nothing, since the dataset contains the initial states."""

    @property
    def is_done(self) -> bool:
        return self.steps == len(self.states)


@contextmanager
def _restore_rho_on_exit(agent: Any) -> Iterator[None]:
    original_rho = agent.rho.copy() if isinstance(agent, BehaviorPolicyAgent) else None
    try:
        yield
    finally:
        if original_rho is not None:
            agent.rho[:] = original_rho


def _compute_importance_ratios(agent: AgentLike, dataset: OfflineDataset) -> Floats | None:
    """Return ρ per step, or None unless `agent` uses logged probabilities. Reject a dataset from the wrong policy."""
    if isinstance(agent, BehaviorPolicyAgent) and dataset.probabilities is not None:
        if not agent._has_explicit_behavior:
            check_logged_probabilities(dataset, agent._layout)
            check_coverage(agent.pi, dataset, dataset.probabilities, agent._layout)
            return dataset.get_action_probabilities(agent.pi) / dataset.probabilities
        if not _matches_logged_probabilities(np.asarray(agent.behavior), dataset):
            raise ValueError(
                "episodes is inconsistent with behavior: the logged action probabilities differ from agent.behavior. "
                "Omit behavior= to use the logged probabilities."
            )
    elif isinstance(agent, FixedPolicyAgent):
        _check_actions_in_support(agent, dataset)
        if isinstance(agent, BehaviorPolicyAgent):
            check_behavior_likelihood(np.asarray(agent.behavior), dataset)
        elif is_built_in(type(agent)) and not _matches_logged_probabilities(agent.pi, dataset):
            raise ValueError(
                f"episodes is inconsistent with the policy that {type(agent).__name__} evaluates: the logged action "
                "probabilities differ from agent.pi. Pass the policy that generated episodes as policy=, or use an "
                "off-policy agent."
            )
    return None


def _matches_logged_probabilities(b: Floats, dataset: OfflineDataset) -> bool:
    return dataset.probabilities is None or bool(
        np.abs(dataset.get_action_probabilities(b) - dataset.probabilities).max() < 1e-6
    )


def _infer_layout(agent: AgentLike) -> TableLayout:
    """Return the agent's table layout. A dimension that the agent does not expose is treated as unbounded."""
    if isinstance(agent, Agent):
        return agent._layout
    unbounded = np.iinfo(np.int64).max
    shape = (*next((table.shape for table in get_stored_tables(agent).values()), ()), unbounded, unbounded)
    return TableLayout(getattr(agent, "n_states", shape[0]), getattr(agent, "n_actions", shape[1]))


def _check_actions_in_support(agent: FixedPolicyAgent, dataset: OfflineDataset) -> None:
    has_zero_probability = dataset.get_action_probabilities(agent.behavior) == 0
    if has_zero_probability.any():
        t = has_zero_probability.argmax()
        hint = (
            "Pass the policy that generated episodes as behavior=."
            if isinstance(agent, BehaviorPolicyAgent)
            else "For off-policy evaluation, use OffPolicyTdAgent, OffPolicyMcAgent or batch_values."
        )
        raise ValueError(
            f"episodes contains action {dataset.actions[t]} in state {dataset.states[t]}, which has probability 0 "
            f"under the policy that {type(agent).__name__} follows. {hint}"
        )
