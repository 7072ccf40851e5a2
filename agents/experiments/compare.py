"""`compare`: multi-seed comparison of agents against exact values."""

import itertools
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from ..mdp.description import EnvDescription, describe_env, describe_steppable_env
from ..mdp.policies import greedy
from ..mdp.spaces import ensure_indexed
from ..mdp.tables import TableLike
from ..utils.io import get_package_versions
from ..utils.parallel import WorkerType, check_n_jobs, run_parallel
from ..utils.progress import Progress
from ..utils.seeding import seed_global_generators
from ..utils.types import Bools, Env, Floats
from ..utils.validation import check_agent_factories, check_integer, check_seed, check_unit_interval
from .adapter import AgentAdapter, AgentFactory
from .comparison import Comparison
from .external_runner import ExternalRunner
from .ground_truth import GroundTruth
from .runner import BatchSeeds, CheckpointSchedule, Runner, RunRecords
from .scoring import PolicyScorer
from .tabular_runner import TabularRunner

MAX_RESULT_SIZE = 100_000_000  # labels × runs × checkpoints
TARGET_BATCH_COUNT = 64  # independent of the core count, so that floating-point sums are reproducible
SNAPSHOT_ENTRIES_PER_BATCH = 1_000_000

canceled_experiment_ids: set[int] = set()  # polled by worker threads, which cannot be interrupted

PARALLEL_COST_THRESHOLD = 3_000_000  # in Python TD(0) steps


def compare(
    env: Env | str,
    agents: Mapping[str, AgentFactory],
    *,
    gamma: float,
    runs: int,
    episodes: int | None = None,
    steps: int | None = None,
    reference: Env | str | TableLike | None = None,
    horizon: int | None = None,
    weights: TableLike | None = None,
    checkpoints: int | None = None,
    seed: int | None = None,
    n_jobs: int | None = None,
) -> Comparison:
    """Train each agent over many seeds, and record the RMS error of its table and the exact regret of its policy.

    Every run starts from a copy of `env` in its original state, and seeds and restores the global generators. A custom
    class is constructed as ``Class(env, gamma=...)``, plus `seed` if it has that parameter. Any generator of its own
    must use that seed for the results to be reproducible. Its constructor must not step the env.

    Above 4,000 states × actions the default number of checkpoints may be reduced, to a minimum of 10, so that a run
    stores about 4,000,000 entries. Each new policy requires a linear solve, so fewer checkpoints are much faster on a
    large map. Above about 8,000 cells, a prediction agent has `cumulative_regrets` only if `horizon` is set.

    Args:
        env: An env, or a Gymnasium id.
        agents: A mapping from labels to agent factories, such as ``{"Q": partial(QLearningAgent, alpha=0.5), "PPO":
            partial(PPO, "MlpPolicy")}``. A factory returns an agent with `get_action` and `update`, or a third-party
            `Learner`.
        gamma: The discount factor, for every agent and for the exact values.
        runs: The number of runs per agent. Run i has the same seed under every label.
        episodes: The run length in episodes. Pass exactly one of `episodes` and `steps`.
        steps: The run length in steps. Checkpoints do not truncate episodes.
        reference: The env to score on, if `env` is a shaped or noisy version of it. Alternatively a table of true
            values, whose NaN or missing entries are ignored.
        horizon: The number of steps that count toward the regrets. The regret of the actions taken is also bounded
            by the env's step limit. A table still estimates the infinite-horizon return, and has no errors if that
            is not finite.
        weights: The weight of each state in the errors, such as μ from `state_distribution`.
        checkpoints: The number of measurements per run. The default is up to 1,000 with `episodes`, and up to 100
            with `steps`.
        seed: The seed of the whole experiment. None generates one, which is stored in the result.
        n_jobs: The number of workers. None uses all cores if the job is long, or the backend that
            ``joblib.parallel_config`` selects. The results depend on neither.

    Returns:
        The learning curves of every run, by label.

    Raises:
        ValueError: If an argument is invalid, the results would exceed the size limit, or an agent overrides `gamma`,
            steps the env in its constructor, or violates the `Learner` protocol.
        NoModelError: If `reference` is an env without a valid model.
        FloatingPointError: If the env returns a reward that is not finite to an agent with `update`.
    """
    gamma = check_unit_interval("gamma", gamma)
    runs = check_integer("runs", runs)
    factories = check_agent_factories(agents)
    check_n_jobs(n_jobs)
    description = _describe_copy(env)
    seed_sequence = np.random.SeedSequence(check_seed(seed))
    schedule = CheckpointSchedule.create_uniform(description, episodes, steps, checkpoints)
    if len(factories) * runs * len(schedule.positions) > MAX_RESULT_SIZE:
        raise ValueError(
            f"runs={runs} times {len(factories)} agents times {len(schedule.positions)} checkpoints exceeds the "
            f"limit of {MAX_RESULT_SIZE:,} result entries. Reduce runs."
        )
    horizon = None if horizon is None else check_integer("horizon", horizon)
    resolved_reference: Any = reference
    if isinstance(reference, str) or hasattr(reference, "observation_space"):
        resolved_reference = _describe_copy(resolved_reference)
    ground_truth = GroundTruth(description, resolved_reference, gamma, horizon, weights)
    seed_batches = _split_seeds(seed_sequence.generate_state(runs, np.uint64), len(factories), schedule)
    experiment_id = secrets.randbits(64)
    try:
        with Progress(runs * len(factories), "run") as progress:
            runners = {
                label: _create_runner(AgentAdapter(factory), schedule, ground_truth)
                for label, factory in factories.items()
            }
            result = Comparison(
                episodes=None if schedule.counts_steps else schedule.positions,
                steps=schedule.positions if schedule.counts_steps else None,
                seed=seed_sequence.entropy,  # type: ignore[arg-type]
                settings={
                    "gamma": gamma,
                    "runs": runs,
                    "horizon": horizon,
                    "weighted": weights is not None,
                    **_describe_experiment(ground_truth, runners),
                },
                versions=dict(get_package_versions()),
            )
            jobs = [
                (description.stack.env, runner, seeds, experiment_id)
                for runner in runners.values()
                for seeds in seed_batches
            ]
            worker_type = _plan_execution(description, list(runners.values()), runs)
            batch_results = iter(run_parallel(_execute_batch, jobs, worker_type, n_jobs))
            for label, runner in runners.items():
                result.limits |= {} if runner.asymptotic_error is None else {label: runner.asymptotic_error}
                _merge_batch_results(result, label, itertools.islice(batch_results, len(seed_batches)), progress)
            next(batch_results, None)  # exhaust the generator, so that joblib releases its resources
    except BaseException:
        canceled_experiment_ids.add(experiment_id)
        raise
    return result


def _split_seeds(seeds: NDArray[Any], label_count: int, schedule: CheckpointSchedule) -> list[BatchSeeds]:
    snapshot_entry_count = len(seeds) * len(schedule.positions) * schedule.table_size
    batch_count = max(
        math.ceil(TARGET_BATCH_COUNT / label_count), math.ceil(snapshot_entry_count / SNAPSHOT_ENTRIES_PER_BATCH)
    )
    return [BatchSeeds(batch_seeds.tolist()) for batch_seeds in np.array_split(seeds, min(len(seeds), batch_count))]


def _describe_copy(env: Env | str) -> EnvDescription:
    if isinstance(env, str):
        return describe_env(ensure_indexed(gym.make(env)))
    return describe_steppable_env(env).copy()


def _create_runner(adapter: AgentAdapter, schedule: CheckpointSchedule, ground_truth: GroundTruth) -> Runner:
    """Create the runner for `adapter`. One agent is built now, so that invalid arguments raise before training."""
    stack = ground_truth.training.stack
    with seed_global_generators(seed=0):
        agent = adapter.build_adapted(
            stack.env if adapter.is_built_in else stack.copy_env(), ground_truth.gamma, seed=0
        )
    if agent.is_learner:
        return ExternalRunner(adapter, agent, schedule, ground_truth)
    return TabularRunner(adapter, agent, schedule, ground_truth)


def _describe_experiment(ground_truth: GroundTruth, runners: Mapping[str, Runner]) -> dict[str, Any]:
    reference: object = None
    if ground_truth.table is not None:
        reference = "a table"
    elif ground_truth.scoring is not ground_truth.training:
        reference = _summarize_env(ground_truth.scoring)
    agents = {label: runner.description for label, runner in runners.items()}
    return {"env": _summarize_env(ground_truth.training), "reference": reference, "agents": agents}


def _summarize_env(description: EnvDescription) -> dict[str, Any]:
    base = description.stack.base
    arguments = getattr(base, "world", None) or (base.spec.kwargs if base.spec else None)
    return {"name": str(description.stack.env), "arguments": repr(arguments), "step_limit": description.step_limit}


def _merge_batch_results(
    result: Comparison, label: str, batch_results: Iterable[BatchResult], progress: Progress
) -> None:
    run_count = result.settings["runs"]
    merged_count = 0
    result.diverged[label] = np.empty(run_count, bool)
    total_deviation = np.zeros((len(result.checkpoints), 1))
    with np.errstate(over="ignore", invalid="ignore"):
        for batch in batch_results:
            rows = slice(merged_count, merged_count + len(batch.diverged))
            merged_count = rows.stop
            for name, curves in batch.curves.items():
                if rows.start == 0:
                    getattr(result, name)[label] = np.empty((run_count, curves.shape[1]))
                getattr(result, name)[label][rows] = curves
            result.diverged[label][rows] = batch.diverged
            total_deviation = total_deviation + batch.total_deviation
            progress.done += len(batch.diverged)
        if (rms_errors := result.errors.get(label)) is not None:
            squared_bias = np.mean(np.square(total_deviation / run_count), axis=1)
            result.squared_bias[label] = np.where(np.isfinite(rms_errors).all(axis=0), squared_bias, np.nan)
            result.variance[label] = np.maximum(np.mean(rms_errors**2, axis=0) - result.squared_bias[label], 0.0)


@dataclass
class BatchResult:
    curves: dict[str, Floats]  # runs × checkpoints, keyed by the field names of `Curves`
    diverged: Bools  # one flag per run
    total_deviation: Floats | float  # checkpoints × compared entries: estimate − exact value, summed over the runs


def _execute_batch(env: Env, runner: Runner, seeds: BatchSeeds, experiment_id: int) -> BatchResult:
    def raise_if_canceled() -> None:
        if experiment_id in canceled_experiment_ids:
            raise InterruptedError

    reference = runner.reference
    schedule = runner.schedule
    shape = len(seeds.env_seeds), len(schedule.positions)
    records = RunRecords(*shape, reference.values.size if reference else 0)
    with np.errstate(over="ignore", invalid="ignore"):
        runner.run_batch(describe_env(env), seeds, records, raise_if_canceled)
        has_overflowed = np.isnan(records.episode_counts[:, 0])
        tables = records.snapshots.reshape(*shape, *(reference.values.shape if reference else [0]))
        if reference and reference.table_name == "Q":
            tables = reference.layout.apply_mask(tables)
        batch = BatchResult({}, records.diverged, 0.0)
        batch.curves = {
            "returns": records.return_sums / records.episode_counts,  # NaN where no episode has ended
            "lengths": records.length_sums / records.episode_counts,
            "cumulative_rewards": records.return_sums.cumsum(axis=1) + records.unfinished_returns,
        }
        if runner.action_gaps:
            batch.curves["cumulative_regrets"] = records.regret_totals
        if schedule.counts_steps:
            batch.curves["episodes_done"] = records.episode_counts.cumsum(axis=1)
        if reference and reference.error_mask.any():
            deviation = reference.select_compared(tables) - reference.select_compared(reference.values)
            deviation *= reference.error_scale
            deviation[has_overflowed] = 0.0
            errors = np.sqrt(np.einsum("rce,rce->rc", deviation, deviation) / deviation.shape[-1])
            errors[has_overflowed] = np.inf
            batch.curves["errors"] = errors
            batch.total_deviation = deviation.sum(axis=0)
            if runner.asymptotic_error == np.inf:  # divergence is certain, but a short run may stay below the threshold
                batch.diverged |= errors[:, -1] > errors[:, 0]
        if runner.scorer:
            is_scorable = ~has_overflowed & ~np.isnan(records.snapshots).any(axis=(1, 2))
            batch.curves["regrets"] = _compute_policy_regrets(runner.scorer, tables, records.policies, is_scorable)
    return batch


def _compute_policy_regrets(
    scorer: PolicyScorer, tables: Floats, queried_policies: dict[int, Floats], is_scorable: Bools
) -> Floats:
    regrets = np.full(tables.shape[:2], np.nan)
    if is_scorable.any():
        policies = (
            np.array([queried_policies[run] for run in np.flatnonzero(is_scorable).tolist()])
            if queried_policies
            else greedy(tables[is_scorable], tie=0)
        )
        regrets[is_scorable] = scorer.compute_regrets(policies.reshape(-1, *policies.shape[2:])).reshape(
            policies.shape[:2]
        )
    return regrets


def _plan_execution(description: EnvDescription, runners: Sequence[Runner], run_count: int) -> WorkerType:
    """Select and compile each runner's backend. Return the worker type, or None if serial execution is faster."""
    tabular_runners = [runner for runner in runners if isinstance(runner, TabularRunner)]
    job_cost = run_count * sum(runner.run_cost for runner in runners)
    for runner in tabular_runners:
        runner.loop_cache = tabular_runners[0].loop_cache
        runner.select_backend(description, run_count, run_count * len(runners), job_cost=job_cost)
    if (
        job_cost + run_count * sum(map(_estimate_scoring_cost, runners)) < PARALLEL_COST_THRESHOLD
        or run_count * len(runners) == 1
    ):
        return None
    # Compiled code releases the GIL.
    return "threads" if all(runner.is_compiled for runner in runners) else "processes"


def _estimate_scoring_cost(runner: Runner) -> float:
    """Estimate the scoring cost of one run. One regret costs about one TD(0) step per 20 outcomes of the model."""
    return len(runner.schedule.positions) * runner.scorer.model.next_state.size / 20 if runner.scorer else 0
