"""Run EnvPool in a subprocess, since the benchmarked version, 1.2.7, has no build for Python 3.15."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

ENVPOOL_PYTHON = Path(__file__).parents[2] / ".venv-envpool" / "bin" / "python"


def make_batch_step_job(envs: Any, num_envs: int, call_count: int) -> tuple[Callable[[], None], int]:
    actions = list(np.random.default_rng(0).integers(4, size=(call_count, num_envs)))

    def run_steps() -> None:
        envs.reset()
        for batch in actions:
            envs.step(batch)

    return run_steps, num_envs * call_count


@contextmanager
def start_envpool(num_envs: int, call_count: int) -> Iterator[tuple[Callable[[], None], int]]:
    """Yield a job that runs `call_count` batched steps of EnvPool's FrozenLake in a subprocess, and its step count."""
    if not ENVPOOL_PYTHON.exists():
        raise SystemExit(f"{ENVPOOL_PYTHON} does not exist. docs/performance.md has the commands that create it.")
    command = [str(ENVPOOL_PYTHON), "-P", __file__, str(num_envs), str(call_count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as worker:

        def run_job() -> None:
            assert worker.stdin and worker.stdout
            worker.stdin.write(b"\n")
            if not worker.stdout.readline():
                raise RuntimeError("The EnvPool subprocess exited before completing the job.")

        yield run_job, num_envs * call_count


def serve_jobs(num_envs: int, call_count: int) -> None:
    """Run the job once for each line of stdin, and reply with a line."""
    envs = import_module("envpool").make_gymnasium("FrozenLake-v1", num_envs=num_envs)
    job, _ = make_batch_step_job(envs, num_envs, call_count)
    for _line in sys.stdin:
        job()
        print(flush=True)


if __name__ == "__main__":
    serve_jobs(*map(int, sys.argv[1:]))
