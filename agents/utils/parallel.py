"""Runs jobs on joblib: on this machine's cores, or on the backend that ``joblib.parallel_config`` names."""

import itertools
import reprlib
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
lazy import joblib

WorkerType = Literal["threads", "processes"] | None  # The worker type that would reduce the run time, if any.


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of workers, -1 for all cores, or None, got {reprlib.repr(n_jobs)}.")


def run_parallel[Result](
    function: Callable[..., Result],
    jobs: Iterable[tuple[Any, ...]],
    workers: WorkerType,
    n_jobs: int | None,
    in_order: bool = True,
) -> Iterable[Result]:
    """Return an iterable of ``function(*job)`` for each job. Results are streamed if the backend supports it."""
    if n_jobs == 1 or (n_jobs is None and workers is None and "joblib" not in sys.modules):
        return itertools.starmap(function, jobs)
    backend, configured_jobs = joblib.parallel.get_active_backend()
    is_configured = backend is joblib.parallel.get_active_backend()[0]  # Each call creates a new default backend.
    n_jobs = n_jobs or configured_jobs or (-1 if workers or is_configured else 1)
    return_as = "list" if not backend.supports_return_generator else "generator" if in_order else "generator_unordered"
    # Disable automatic batching: after some fast jobs, joblib would dispatch several slow jobs to one worker.
    parallel = joblib.Parallel(n_jobs, prefer=workers, return_as=return_as, batch_size=1, max_nbytes=None)
    results: Iterable[Result] = parallel(joblib.delayed(function)(*job) for job in jobs)
    return results
