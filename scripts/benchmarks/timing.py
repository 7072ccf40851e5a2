"""Time jobs in alternation, and print the results as Markdown tables."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

Job = Callable[[], Any]
ROUNDS = 7


def measure_min_times(*jobs: Job, rounds: int = ROUNDS) -> list[float]:
    """Return each job's minimum duration in seconds over `rounds` rounds, after one discarded warm-up round."""
    times = np.empty((rounds + 1, len(jobs)))
    for round_index, job_index in np.ndindex(times.shape):
        start_time = time.perf_counter()
        jobs[job_index]()
        times[round_index, job_index] = time.perf_counter() - start_time
    return list(times[1:].min(axis=0))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_comparison_header() -> None:
    print_header("interface", "ours", "beside", "theirs", "ratio", "target")


def compare_throughput(
    name: str, workload: tuple[Job, int], peer_name: str, peer_workload: tuple[Job, int], target: str = ""
) -> None:
    """Print the throughput of `workload` and `peer_workload`, each a job and its step or pixel count."""
    duration, peer_duration = measure_min_times(workload[0], peer_workload[0])
    throughput = workload[1] / duration / 1e6
    peer_throughput = peer_workload[1] / peer_duration / 1e6
    print_row(
        name,
        f"{throughput:,.4g} M/s",
        peer_name,
        f"{peer_throughput:.3g} M/s",
        f"{throughput / peer_throughput:,.1f}x",
        target,
    )


def compare_durations(name: str, job: Job, peer_name: str, peer_job: Job, target: str = "", rounds: int = 3) -> None:
    duration, peer_duration = measure_min_times(job, peer_job, rounds=rounds)
    print_row(
        name, f"{duration:.3g} s", peer_name, f"{peer_duration:.3g} s", f"{peer_duration / duration:.2f}x", target
    )
