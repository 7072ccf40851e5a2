"""Training and scoring of a script, a third-party learner or a tabular agent on one level."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.experiments import AdaptedAgent, AgentAdapter, get_agent_seed, record_episode_regrets
from agents.mdp import describe_env
from agents.utils import Floats, seed_global_generators

from .budget import StepBudget
from .scores import EpisodeRegrets
from .tasks import Level


@dataclass
class LevelResult:
    scores: Floats  # One per checkpoint.
    final_score: float  # NaN if there is no policy to score.
    notes: list[str]  # Caveats about the scores, shown in the report.


def run_level(adapter: AgentAdapter, level: Level, steps: int, seed: int, job_steps: int = 0) -> LevelResult:
    """Train one agent on `level` and score it. `job_steps`, the total of all its runs, selects only the backend."""
    budget = StepBudget(level, steps, seed)
    final_score = np.nan
    notes = []
    agent: AdaptedAgent | None
    with seed_global_generators(get_agent_seed(seed)):
        if adapter.is_built_in:
            agent, episodes = _train_built_in(adapter, budget, get_agent_seed(seed), job_steps)
        else:
            agent = adapter.train(budget.make_env, level.gamma, steps, get_agent_seed(seed))
            episodes = budget.collect_regrets()
        try:
            final_score = _compute_final_score(agent, budget, adapter.is_script)
        except Exception as error:  # The checkpoint scores remain valid.
            notes.append(f"has no final score: {error}")
    if len(episodes.episode_indices) == 0:
        raise ValueError("The agent took 0 steps in the provided env. It must train in that env, not create its own.")
    if len(episodes.episode_indices) + len(episodes.weights) < 0.95 * steps:
        notes.append("stopped early, and the steps that it left unused score 0.")
    return LevelResult(
        episodes.compute_scores(steps, last_phase_start=[0, *budget.phase_end_steps][-2]), final_score, notes
    )


def _train_built_in(
    adapter: AgentAdapter, budget: StepBudget, seed: int, job_steps: int
) -> tuple[AdaptedAgent, EpisodeRegrets]:
    """Reproduce the run of `AgentAdapter.train` in an unbudgeted env, so that the loop can be JIT-compiled."""
    level = budget.level
    env: Any = budget.make_unbudgeted_env()
    agent = adapter.build_adapted(env, level.gamma, seed)
    env_seed = budget.sample_seed()
    phase_results = []
    for phase, (steps, normalizer) in enumerate(
        zip(np.diff(budget.phase_end_steps, prepend=0), budget.normalizers, strict=True)
    ):
        env.unwrapped.world = level.worlds[phase]
        regrets, lengths, is_interrupted = record_episode_regrets(
            agent.instance,
            describe_env(env),
            None if phase else env_seed,
            int(steps),
            normalizer.gaps.create_accumulator(),
            job_steps,
        )
        phase_results.append(
            (regrets / normalizer.baseline_regret, np.where(is_interrupted, lengths / level.step_limit, 1), lengths)
        )
    regrets, weights, lengths = map(np.concatenate, zip(*phase_results, strict=True))
    return agent, EpisodeRegrets(regrets, weights, np.arange(len(lengths)).repeat(lengths))


def _compute_final_score(agent: AdaptedAgent | None, budget: StepBudget, is_script: bool) -> float:
    if is_script and budget.is_exceeded:
        raise ValueError("it asked for a step beyond its budget, which ended it before it could return a policy.")
    normalizer = budget.normalizers[-1]
    policy = None if agent is None else agent.read_final_policy(budget.make_env, normalizer.description)
    return np.nan if policy is None else normalizer.score_policy(policy)
