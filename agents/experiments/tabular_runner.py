"""The runner for agents with `get_action` and `update`, which use the built-in training loop."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ..algorithms.base import Agent, AgentLike, estimate_step_cost
from ..algorithms.checkpoints import UNLIMITED, Checkpoints, RegretAccumulator
from ..algorithms.loop import Run
from ..jit.batch import RunBatch, get_max_batched_steps
from ..jit.compiled_loop import CompiledLoop
from ..jit.dispatch import should_compile, try_compile_loop
from ..jit.errors import NotCompilable
from ..jit.simulator import find_simulator_blocker
from ..mdp.description import EnvDescription
from ..mdp.policies import as_policy
from ..mdp.tables import as_table
from ..training.divergence import DivergenceDetector, compute_max_abs, compute_max_abs_value
from ..training.preparation import check_compatibility
from ..training.trainer import Trainer
from ..utils.seeding import seed_global_generators
from ..utils.types import Bools, Floats, Ints
from .adapter import AdaptedAgent, AgentAdapter
from .ground_truth import GroundTruth
from .runner import BatchSeeds, CheckpointSchedule, QueryingCheckpoints, Runner, RunRecords, get_agent_seed

MAX_PARAMETER_SNAPSHOT_ENTRIES = 30_000_000  # per run of a linear agent

_ERROR_OPERANDS = {"v_pi": ("V", "v_π"), "q_pi": ("Q", "q_π"), "q_star": ("max Q", "V*")}


class TabularRunner(Runner):
    """The runner for an agent with `get_action` and `update`. `agent` is a sample instance that `adapter` has built."""

    def __init__(
        self, adapter: AgentAdapter, agent: AdaptedAgent, schedule: CheckpointSchedule, ground_truth: GroundTruth
    ):
        training = ground_truth.training
        check_compatibility(agent.instance, training.layout)
        if not adapter.is_built_in:
            adapter.reject_constructor_steps(training, ground_truth.gamma)
        is_control = agent.is_control
        reference = None
        error_description = None
        if ground_truth.has_true_values:
            reference = ground_truth.get_reference(agent.estimates, agent.evaluated_policy)
            if reference.error_mask.any():
                estimate_name, target_name = _ERROR_OPERANDS[agent.estimates]
                if ground_truth.table is not None:
                    target_name = "the given values"
                error_description = f"{estimate_name} against {target_name}"
        super().__init__(
            adapter,
            ground_truth.gamma,
            schedule,
            agent.describe(is_control, error_description),
            reference,
            scorer=ground_truth.observation_scorer if is_control else None,
            action_gaps=ground_truth.get_observation_gaps(ignore_cost=is_control),
            run_cost=schedule.estimated_steps * estimate_step_cost(agent.instance),
        )
        self.agent_class = type(agent.instance)
        self.loop_cache: dict[tuple[object, ...], CompiledLoop] = {}  # shared by the runners of an experiment
        self.asymptotic_error = (
            ground_truth.compute_asymptotic_error(agent.instance, reference) if agent.is_linear and reference else None
        )
        self._layout = training.layout.drop_names()
        self._is_built_in = agent.is_built_in
        self._is_linear = agent.is_linear
        self._has_custom_policy = agent.has_custom_policy
        self._divergence_detector = DivergenceDetector(agent.instance)
        self._job_run_count = 0  # summed over all runners of the experiment
        # A user's wrapper or agent may change the env in a way that no reset undoes.
        self._needs_fresh_envs = not adapter.is_built_in or find_simulator_blocker(training.stack) is not None

    def select_backend(self, description: EnvDescription, run_count: int, job_run_count: int, job_cost: float) -> None:
        """Set `is_compiled`, and compile the loop if it is true. Warn if a user's update rule cannot be compiled."""
        self._job_run_count = job_run_count
        self.is_compiled = should_compile(run_count * self.run_cost, self.agent_class, job_cost)
        if self.is_compiled and (
            self._needs_fresh_envs or not any(self.agent_class in cache_key for cache_key in self.loop_cache)
        ):
            with seed_global_generators(0):
                trainer = self._create_trainer(description.copy(), seed=0)
                loop = try_compile_loop(trainer.run, trainer.description)
            if loop is None:
                self.is_compiled = False
            else:
                self.loop_cache[_get_loop_cache_key(trainer.run)] = loop

    def run_batch(
        self, description: EnvDescription, seeds: BatchSeeds, records: RunRecords, raise_if_canceled: Callable[[], None]
    ) -> None:
        if not self._needs_fresh_envs:
            description = description.copy()
        loop = None
        has_loaded_loop = False
        chunk_steps = 0
        final_max_abs_values = np.zeros(len(seeds.env_seeds))
        for run_index in self._run_compiled_batch(description, seeds, records, raise_if_canceled):
            seed = seeds.env_seeds[run_index]
            with ExitStack() as seed_context:
                if not self.adapter.is_built_in:
                    seed_context.enter_context(seed_global_generators(get_agent_seed(seed)))
                trainer = self._create_trainer(description.copy() if self._needs_fresh_envs else description, seed)
                trainer.chunk_steps = chunk_steps or trainer.chunk_steps
                trainer.chunk_callback = lambda run: raise_if_canceled()
                if self.is_compiled:
                    # A compilable update rule does not use the global generators, so release their lock.
                    seed_context.close()
                    if not has_loaded_loop:
                        loop = self._get_compiled_loop(trainer)
                        has_loaded_loop = True
                final_max_abs_values[run_index] = _finish_run(trainer, loop)
            records.store_run(
                run_index,
                self._finish_checkpoints(trainer.run) if np.isfinite(final_max_abs_values[run_index]) else None,
            )
            if not self.is_compiled and not self._needs_fresh_envs:  # episodes may be longer than estimated
                actual_cost = trainer.run.steps * estimate_step_cost(trainer.run.agent)
                self.is_compiled = should_compile(actual_cost, self.agent_class, actual_cost * self._job_run_count)
            chunk_steps = trainer.chunk_steps

        snapshots = records.snapshots.reshape(len(final_max_abs_values), -1)
        max_abs_values = (
            compute_max_abs(snapshots, self.reference.table_name) if self.reference else final_max_abs_values
        )
        steps = self.schedule.length if self.schedule.counts_steps else records.length_sums.sum(axis=1)
        records.diverged[:] = self._divergence_detector.has_diverged(
            max_abs_values, records.max_abs_rewards[:, -1], steps
        )

    def _run_compiled_batch(
        self, description: EnvDescription, seeds: BatchSeeds, records: RunRecords, raise_if_canceled: Callable[[], None]
    ) -> list[int]:
        """Execute as many runs as possible in one `RunBatch`, and return the indices of the remaining runs."""
        run_indices = list(range(len(seeds.env_seeds)))
        if (
            not self.is_compiled
            or self._needs_fresh_envs
            or self._is_linear
            or not self.reference
            or len(run_indices) == 1
        ):
            return run_indices
        trainer = self._create_trainer(description, seed=0)
        run = trainer.run
        if (
            self.schedule.length > get_max_batched_steps(run.agent)
            or (loop := self._get_compiled_loop(trainer)) is None
        ):
            return run_indices
        try:
            with loop.bind_run(run, description.stack) as binding:
                remaining_indices = list(
                    RunBatch(binding, *seeds.generator_states, records.arrays).advance(raise_if_canceled)
                )
        except NotCompilable:
            return run_indices
        has_overflowed = ~np.isfinite(compute_max_abs(records.snapshots[:, -1], self.reference.table_name))
        return sorted({*remaining_indices, *np.flatnonzero(has_overflowed).tolist()})

    def _create_trainer(self, description: EnvDescription, seed: int) -> Trainer:
        agent = self.adapter.build(description.stack.env, self.gamma, get_agent_seed(seed))
        schedule = self.schedule
        run_limits = (UNLIMITED, schedule.length) if schedule.counts_steps else (schedule.length, UNLIMITED)
        return Trainer(agent, description, seed, *run_limits, checkpoints=self._create_checkpoints(agent))

    def _create_checkpoints(self, agent: Any) -> Checkpoints:
        """Create a run's checkpoints. Compiled code cannot query the agent, so it copies a persistent array."""
        regret = self.action_gaps.create_accumulator() if self.action_gaps else None
        if self.reference is None:
            return Checkpoints(self.schedule.positions, self.schedule.counts_steps, np.empty(0), regret)
        if self._is_linear and agent.parameters.size * len(self.schedule.positions) <= MAX_PARAMETER_SNAPSHOT_ENTRIES:
            return Checkpoints(self.schedule.positions, self.schedule.counts_steps, agent.parameters, regret)
        table_name = self.reference.table_name
        needs_policy_query = self.scorer is not None and self._has_custom_policy
        table = getattr(agent, table_name)
        is_contiguous_float_array = isinstance(table, np.ndarray) and table.flags.c_contiguous and table.dtype == float
        if (
            self.is_compiled
            and is_contiguous_float_array
            and getattr(agent, table_name) is table
            and not needs_policy_query
        ):
            return Checkpoints(self.schedule.positions, self.schedule.counts_steps, table.reshape(-1), regret)
        read_policy = partial(as_policy, agent, self._layout) if needs_policy_query else None
        return QueryingCheckpoints(self.schedule, partial(self._read_table, agent, table_name), read_policy, regret)

    def _finish_checkpoints(self, run: Run) -> Checkpoints:
        """Return the checkpoints of `run`, with a linear agent's parameter snapshots converted to values."""
        agent: Any = run.agent
        if self._is_linear and self.reference and not isinstance(run.checkpoints, QueryingCheckpoints):
            run.checkpoints.snapshots = agent.compute_values(run.checkpoints.snapshots)
        return run.checkpoints

    def _read_table(self, agent: AgentLike, table_name: str) -> Floats:
        return as_table(table_name, getattr(agent, table_name), self._layout)

    def _get_compiled_loop(self, trainer: Trainer) -> CompiledLoop | None:
        """Return the compiled loop for `trainer`, or None if it cannot be compiled.

        A user's update rule is verified again in each batch, so that the verified runs do not depend on the workers.
        """
        cache_key = _get_loop_cache_key(trainer.run)
        if cache_key not in self.loop_cache or not self._is_built_in:
            try:
                self.loop_cache[cache_key] = CompiledLoop(trainer.run, trainer.description)
            except NotCompilable:  # a cluster's worker may lack numba
                return None
        return self.loop_cache[cache_key]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "loop_cache": {}}  # compiled loops are not sent to other processes


def record_episode_regrets(
    agent: Agent,
    description: EnvDescription,
    seed: int | None,
    steps: int,
    accumulator: RegretAccumulator,
    job_steps: int,
) -> tuple[Floats, Ints, Bools]:
    """Train a built-in agent, and return each episode's regret, length, and whether the step budget interrupted it.

    `job_steps` is the total step count of all runs in the job. It affects only the choice of backend.
    """
    checkpoints = Checkpoints(np.arange(1, steps + 1), False, np.empty(0), accumulator)
    trainer = Trainer(agent, description, seed, steps=steps, checkpoints=checkpoints)
    is_compiled = should_compile(steps * estimate_step_cost(agent), type(agent), job_steps * estimate_step_cost(agent))
    trainer.finish(try_compile_loop(trainer.run, description) if is_compiled else None)
    lengths = trainer.build_history().lengths
    regret_totals = np.append(checkpoints.regret_totals[: checkpoints.recorded_count], accumulator.total)
    regrets = np.diff(regret_totals[: len(lengths)], prepend=0)
    return regrets, lengths, np.arange(len(lengths)) >= checkpoints.recorded_count


def _get_loop_cache_key(run: Run) -> tuple[object, ...]:
    """Return a key that is equal for runs that can use the same compiled loop sequentially."""
    return threading.get_ident(), type(run.agent), *map(type, vars(run.agent).values())


def _finish_run(trainer: Trainer, loop: CompiledLoop | None) -> float:
    """Run `trainer` to completion, and return the agent's maximum absolute value, or infinity on overflow."""
    try:
        try:
            trainer.finish(loop)
        except NotCompilable:  # raised before the first step, if this agent's attribute types differ from the first's
            trainer.finish(None)
    except FloatingPointError:
        if not np.isfinite(trainer.run.checkpoints.max_abs_reward):
            raise
        return np.inf
    return compute_max_abs_value(trainer.run.agent)
