"""The runner for third-party learners, which have their own training loop.

The learner receives an env that counts its steps, and each checkpoint is recorded from inside a step. So the learner
needs no callbacks, and its hyperparameter schedules advance as in a single uninterrupted call of `learn`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..algorithms.checkpoints import Checkpoints
from ..mdp.description import EnvDescription
from ..mdp.introspection import WrapperStack
from ..utils.seeding import seed_global_generators, set_torch_single_threaded
from ..utils.types import Floats
from .adapter import AdaptedAgent, AgentAdapter
from .ground_truth import GroundTruth
from .runner import BatchSeeds, CheckpointSchedule, QueryingCheckpoints, Runner, RunRecords, get_agent_seed
from .tracking import BudgetExhausted, EpisodeTracker, TrackedEpisode

LEARNER_STEP_COST = 300  # the estimated cost of one step of a small neural network, in TD(0) steps


class ExternalRunner(Runner):
    """The runner for a `Learner`. `learner` is a sample instance that `adapter` has built."""

    def __init__(
        self, adapter: AgentAdapter, learner: AdaptedAgent, schedule: CheckpointSchedule, ground_truth: GroundTruth
    ):
        if not schedule.counts_steps:
            raise ValueError(
                f"{learner.name} has its own training loop, which counts steps, but episodes={schedule.length} "
                "was passed. Pass steps= instead."
            )
        stack = ground_truth.training.stack
        super().__init__(
            adapter,
            ground_truth.gamma,
            schedule,
            learner.describe(is_control=True, error=None),
            reference=None,
            action_gaps=ground_truth.state_gaps if stack.has_state_attribute or stack.observation_is_state else None,
            scorer=ground_truth.state_scorer,
            run_cost=LEARNER_STEP_COST * schedule.length,
        )
        self._scoring_env = ground_truth.scoring.stack.copy_env()

    def run_batch(
        self, description: EnvDescription, seeds: BatchSeeds, records: RunRecords, raise_if_canceled: Callable[[], None]
    ) -> None:
        for run_index, seed in enumerate(seeds.env_seeds):
            records.store_run(run_index, self._train_learner(description.copy().stack, seed, raise_if_canceled))

    def _train_learner(self, stack: WrapperStack, seed: int, raise_if_canceled: Callable[[], None]) -> Checkpoints:
        learner = None
        read_policy = (lambda: self._read_policy(learner, checkpoint_env)) if self.scorer else None
        checkpoints = QueryingCheckpoints(
            self.schedule, None, read_policy, self.action_gaps.create_accumulator() if self.action_gaps else None
        )
        checkpoint_env: CheckpointWrapper = CheckpointWrapper(stack, seed, checkpoints, raise_if_canceled)
        checkpoint_env.action_space.seed(get_agent_seed(seed))
        with seed_global_generators(get_agent_seed(seed)), suppress(BudgetExhausted):
            learner = self.adapter.build_learner(checkpoint_env, self.gamma, get_agent_seed(seed))
            set_torch_single_threaded()  # building the learner may have imported torch
            learner.instance.learn(self.schedule.length)
            checkpoint_env.record_checkpoint_if_due()
            raise ValueError(
                f"{learner.name}.learn({self.schedule.length}) took only {checkpoint_env.steps:,} steps of the env "
                "that was passed to its constructor. It must train on that instance, and not on a copy or another env."
            )
        return checkpoints

    def _read_policy(self, learner: AdaptedAgent | None, checkpoint_env: CheckpointWrapper) -> Floats:
        assert self.scorer is not None
        if learner is None:
            raise ValueError(
                f"The learner took {checkpoint_env.steps:,} steps in its constructor, so it has no policy to "
                "score at the first checkpoint. Move those steps to learn()."
            )
        return learner.build_policy_table(learner.instance, checkpoint_env, self._scoring_env, self.scorer.model)


class CheckpointWrapper(EpisodeTracker[TrackedEpisode]):
    """The learner's env, which records checkpoints. It uses the run's seed, and ignores the learner's seeds."""

    follows_model = "always"

    def __init__(
        self, stack: WrapperStack, seed: int, checkpoints: Checkpoints, raise_if_canceled: Callable[[], None]
    ) -> None:
        super().__init__(stack)
        self.steps = 0
        self._episode_count = 0
        self._seed: int | None = seed
        self._checkpoints = checkpoints
        self._raise_if_canceled = raise_if_canceled

    def begin_episode(self) -> TrackedEpisode:
        return TrackedEpisode(self._checkpoints.regret)

    def end_episode(self, episode: TrackedEpisode) -> None:
        self._episode_count += 1
        self._checkpoints.record_episode(self._episode_count, episode.total_reward, episode.length)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        seed = self._seed
        self._seed = None
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._raise_if_canceled()
        self.record_checkpoint_if_due()  # deferred until the learner has processed the previous step
        result = super().step(action)
        self.steps += 1
        return result

    def record_checkpoint_if_due(self) -> None:
        if self.steps == self._checkpoints.next_step:
            self._checkpoints.record_checkpoint(self._episode.total_reward if self._episode else 0.0)
        if self.steps == self._checkpoints.schedule[-1]:
            raise BudgetExhausted
