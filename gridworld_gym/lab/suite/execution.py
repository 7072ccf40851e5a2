"""`benchmark`: runs agents on the suite, and preserves finished runs on failure or interruption."""

import os
import reprlib
import secrets
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from agents.experiments import AgentAdapter, AgentFactory
from agents.utils import (
    Progress,
    check_agent_factories,
    check_boolean,
    check_integer,
    check_n_jobs,
    check_seed,
    check_writable,
    defer_interrupt,
    disable_progress_bars,
    get_package_versions,
    run_parallel,
)

from ...worlds.validation import make_unknown_name_error
from .agent_runner import LevelResult, run_level
from .budget import StepBudget
from .report import Report, ScoreTable
from .scores import CHECKPOINT_COUNT, compute_checkpoint_steps
from .tasks import BASELINES, LEVEL_COUNT, SUITE, SUITE_VERSION, Task

MAX_RUNS = 10_000
SAVE_INTERVAL_SECONDS = 2.0

RunKey = tuple[str, str, int]  # (label, ability, run index)
BenchmarkJob = tuple[RunKey, Task, AgentAdapter, int, int]  # The integers are the seed and the label's total steps.


def benchmark(
    agents: Mapping[str, AgentFactory],
    *,
    runs: int,
    abilities: Sequence[str] | None = None,
    seed: int | None = None,
    file: str | os.PathLike[str] | None = None,
    resume: bool = False,
    n_jobs: int | None = None,
) -> Report:
    """Score each agent and the built-in baselines on the abilities of the suite.

    If an agent raises an exception, it is recorded in the report's `failures`, and the other agents continue.

    An episode that is abandoned by a reset has at least the regret of never moving. Unused steps score 0, except one
    per episode, which a vector env uses for its autoreset. An episode that the step budget interrupts keeps its
    accumulated regret, so hundreds of parallel envs bias the score slightly downward.

    Args:
        agents: Agent factories by label, as in `compare`. A value may also be a `Script`. If it is empty, the report
            has only the baselines.
        runs: The number of training runs per agent and level, at most 10,000.
        abilities: The names of the abilities to run, or None for all. A subset has the same scores as in the full
            suite.
        seed: The random seed of the whole benchmark. None uses the seed in `file`, or generates one.
        file: The path that the report is saved to as runs finish. If it exists, the agents are added to it. With None,
            an interrupted benchmark is saved to a temporary file, whose path is in the exception's notes.
        resume: Whether the agents are the same as those that `file` has under their labels. If so, only the missing
            runs are executed.
        n_jobs: The number of workers. None uses all cores, or the backend set by ``joblib.parallel_config``.

    Returns:
        The report, including any runs that `file` already had.

    Raises:
        ValueError: If an argument is invalid, a label belongs to a baseline, or every agent fails on its first step.
            Also if `file` is locked by another benchmark, was created with different settings or agent options, or
            has runs of a label while `resume` is False.
    """
    user_factories = {} if agents == {} else check_agent_factories(agents)
    if reserved_labels := user_factories.keys() & BASELINES.keys():
        raise ValueError(f"The label {reserved_labels.pop()!r} is reserved for a baseline. Use another label.")
    if check_integer("runs", runs) > MAX_RUNS:
        raise ValueError(f"runs must be at most {MAX_RUNS:,}, got {runs:,}.")
    check_n_jobs(n_jobs)
    selected_abilities = _select_abilities(abilities)
    if check_boolean("resume", resume) and file is None:
        raise ValueError("resume=True requires file, got None. Pass the saved report as file= or --save.")
    with _lock_report_file(file):
        report = _load_or_create_report(file, int(runs), check_seed(seed))
        if not resume and (existing_labels := [label for label in user_factories if report.has_runs(label)]):
            raise ValueError(
                f"{file} already has runs of {existing_labels[0]!r}. If that agent has not changed, "
                "pass resume=True or --resume to keep them. Otherwise use another label or file."
            )
        adapters = _register_agents(report, user_factories)
        _allocate_score_tables(report, selected_abilities)
        for label in adapters:  # Keep a recorded failure until all its missing runs are retried.
            if all(
                ability in selected_abilities or not np.isnan(curves).any()
                for ability, curves in report.curves[label].items()
            ):
                report.failures.pop(label, None)
        jobs = [
            job
            for label, adapter in adapters.items()
            for job in _list_missing_runs(report, label, adapter, selected_abilities)
        ]
        try:
            _execute_jobs(jobs, report, file, n_jobs)
        except BaseException as error:
            if any(map(report.has_runs, report.agents)):
                saved_path = report.save(file or Path(tempfile.mkdtemp(prefix="gridworld-"), "benchmark.npz"))
                error.add_note(f"The finished runs are in {saved_path}. To resume, pass it as file=, with resume=True.")
                error.saved_report = saved_path  # type: ignore[attr-defined]
            raise
        if file is not None:
            report.save(file)
    return report


def _select_abilities(abilities: Sequence[str] | None) -> list[str]:
    if abilities is None:
        return list(SUITE)
    if isinstance(abilities, str) or not isinstance(abilities, Iterable) or not (names := list(abilities)):
        raise ValueError(
            f'abilities must be a non-empty list of names, such as ["basics", "noise"], got {reprlib.repr(abilities)}.'
        )
    for name in names:
        if name not in list(SUITE):
            raise make_unknown_name_error("ability", str(name), SUITE)
    return [name for name in SUITE if name in names]


def _lock_report_file(file: str | os.PathLike[str] | None) -> AbstractContextManager[object]:
    """Lock `file` so that concurrent benchmarks cannot overwrite it. The OS unlocks it if the process dies."""
    if file is None:
        return nullcontext()
    check_writable(file)
    report_path = Path(os.path.expanduser(file)).resolve()
    try:
        return FileLock(report_path.with_name(f".{report_path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another benchmark is saving to {file}. Wait for it to finish, or use another file."
        ) from None


def _load_or_create_report(file: str | os.PathLike[str] | None, runs: int, seed: int | None) -> Report:
    if file is None or not Path(os.path.expanduser(file)).exists():
        return Report(
            SUITE_VERSION, runs, secrets.randbits(32) if seed is None else seed, {**get_package_versions()}, {}
        )
    report = Report.load(file)
    for name, requested_value in [("suite_version", SUITE_VERSION), ("runs", runs), ("seed", seed)]:
        if requested_value not in (None, saved_value := getattr(report, name)):
            raise ValueError(
                f"{file} has {name}={saved_value}, but this benchmark has {name}={requested_value}. Use another file."
            )
    if report.versions != get_package_versions():
        warnings.warn(
            f"{file} was created with other package versions: {report.versions}. Its runs are kept.", stacklevel=3
        )
    return report


def _register_agents(report: Report, user_factories: Mapping[str, AgentFactory]) -> dict[str, AgentAdapter]:
    """Register the agents and baselines, run each for one step to fail early, and return the working adapters."""
    level = SUITE["basics"].levels[0]
    adapters = {}
    failure_count = 0
    for label, factory in {**user_factories, **BASELINES}.items():
        try:
            adapter = AgentAdapter(factory)
            description = adapter.describe(StepBudget(level, steps=1, seed=0).make_env, level.gamma)
        except Exception as error:
            failure_count += 1
            if failure_count >= len(user_factories):  # No user agent remains.
                raise ValueError(f"{label} failed on its first step: {_summarize_error(error)}") from error
            _register_agent(report, label, report.agents.get(label))
            _record_failure(report, label, f"on its first step: {_summarize_error(error)}")
        else:
            _register_agent(report, label, description)
            adapters[label] = adapter
    # List the baselines last.
    report.agents = dict(sorted(report.agents.items(), key=lambda entry: entry[0] in BASELINES))
    return adapters


def _register_agent(report: Report, label: str, description: dict[str, Any] | None) -> None:
    """Store `description`, after checking its class and options against saved runs. Code is not compared."""
    if report.has_runs(label) and description and (saved_description := report.agents[label]):
        saved_options, current_options = (
            {"class": entry["name"].rpartition(".")[2], **entry["options"]}
            for entry in (saved_description, description)
        )
        for name in saved_options.keys() & current_options.keys():
            if repr(saved_value := saved_options[name]) != repr(current_value := current_options[name]):
                raise ValueError(
                    f"The file has runs of {label!r} with {name}={saved_value!r}, "
                    f"but this agent has {current_value!r}. Use another label or file."
                )
    report.agents[label] = description


def _allocate_score_tables(report: Report, abilities: list[str]) -> None:
    """Allocate NaN arrays for every agent, for `abilities` and the abilities that `report` already has."""
    tasks = {name: task for name, task in SUITE.items() if name in abilities or name in report.steps}
    report.steps = {name: compute_checkpoint_steps(task.steps).tolist() for name, task in tasks.items()}
    report.levels = {name: [level.name for level in task.levels] for name, task in tasks.items()}

    def extend_table(table: ScoreTable, *shape: int) -> ScoreTable:
        return {
            label: {name: table.get(label, {}).get(name, np.full((report.runs, *shape), np.nan)) for name in tasks}
            for label in report.agents
        }

    report.curves = extend_table(report.curves, CHECKPOINT_COUNT)
    report.level_scores = extend_table(report.level_scores, LEVEL_COUNT)
    report.final_scores = extend_table(report.final_scores)


def _list_missing_runs(report: Report, label: str, adapter: AgentAdapter, abilities: list[str]) -> list[BenchmarkJob]:
    missing_runs = [
        (ability, run)
        for ability in abilities
        for run in np.flatnonzero(np.isnan(report.curves[label][ability][:, 0])).tolist()
    ]
    job_steps = sum(LEVEL_COUNT * SUITE[ability].steps for ability, _ in missing_runs)
    return [((label, ability, run), SUITE[ability], adapter, report.seed, job_steps) for ability, run in missing_runs]


def _execute_jobs(
    jobs: list[BenchmarkJob], report: Report, file: str | os.PathLike[str] | None, n_jobs: int | None
) -> None:
    last_save_time = time.monotonic()
    with Progress(len(jobs), "run") as progress:
        for run_key, outcome in run_parallel(_execute_job, jobs, "processes", n_jobs, in_order=False):
            if isinstance(outcome, str):
                _record_failure(report, run_key[0], f"in {run_key[1]}: {outcome}")
            else:
                with defer_interrupt():
                    _record_run(report, run_key, outcome)
            progress.done += 1
            if file is not None and time.monotonic() > last_save_time + SAVE_INTERVAL_SECONDS:
                report.save(file)
                last_save_time = time.monotonic()


def _execute_job(
    run_key: RunKey, task: Task, adapter: AgentAdapter, seed: int, job_steps: int
) -> tuple[RunKey, list[LevelResult] | str]:
    """Return `run_key` with the level results or an error message.

    The seeds depend on the ability's name rather than its index, so a subset of the suite has the same scores.
    """
    _, ability, run = run_key
    level_seeds = (
        np.random.SeedSequence(seed, spawn_key=(run, *ability.encode())).generate_state(LEVEL_COUNT, np.uint64).tolist()
    )
    try:
        with disable_progress_bars():
            return run_key, [
                run_level(adapter, level, task.steps, level_seed, job_steps)
                for level, level_seed in zip(task.levels, level_seeds, strict=True)
            ]
    except (Exception, SystemExit) as error:  # A script's argument parser may call sys.exit.
        return run_key, _summarize_error(error)


def _record_run(report: Report, run_key: RunKey, results: list[LevelResult]) -> None:
    label, ability, run = run_key
    scores = np.array([result.scores for result in results])
    report.curves[label][ability][run] = scores.mean(0)
    report.level_scores[label][ability][run] = scores.mean(1)
    report.final_scores[label][ability][run] = np.mean([result.final_score for result in results])
    if notes := {*report.notes.get(label, ()), *(note for result in results for note in result.notes)}:
        # Keep one note per prefix, independent of the order in which runs finish.
        report.notes[label] = [min(group) for _, group in groupby(sorted(notes), lambda note: note.partition(":")[0])]


def _summarize_error(error: BaseException) -> str:
    last_frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(last_frame.filename).name}, line {last_frame.lineno})"


def _record_failure(report: Report, label: str, message: str) -> None:
    if label not in report.failures:
        report.failures[label] = message
        warnings.warn(f"{label} failed {message}. The other agents continue.", stacklevel=4)
