"""Benchmarks of startup and first-call latency, each measured in a new process."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from .timing import Job, compare_durations, print_comparison_header, print_header, print_row

_SUBMISSION_SOURCE = """
import numpy as np

class Td:
    def __init__(self, env, gamma, alpha):
        self.V, self.gamma, self.alpha = np.zeros(12), gamma, alpha

    def update(self, s, a, r, s2, done):
        self.V[s] += self.alpha * (r + self.gamma * self.V[s2] * (not done) - self.V[s])
"""


def benchmark_cli() -> None:
    def make_python_job(*arguments: str | Path) -> Job:
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=environment
        )

    print_comparison_header()
    with tempfile.TemporaryDirectory() as directory:
        # An installed package has cached bytecode, so enable caching for both jobs, overriding os.environ.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}
        job = make_python_job("-m", "gridworld_gym", "evaluate", "--out", Path(directory, "values.png"))
        compare_durations(
            "`gridworld evaluate --out`",
            job,
            "`import gymnasium`",
            make_python_job("-c", "import gymnasium"),
            "0.25x",
            15,
        )
        submission_paths = [Path(directory, f"{index}.py") for index in range(40)]
        for path in submission_paths:
            path.write_text(_SUBMISSION_SOURCE, encoding="utf-8")
        job = make_python_job("-m", "gridworld_gym", "check", directory, "--like", "td")
        compare_durations(
            "`gridworld check`, 40 files",
            job,
            "only running each",
            lambda: [make_python_job(path)() for path in submission_paths],
            "",
            2,
        )


_FIRST_CALL_SCRIPT = """
import sys, time, gymnasium as gym, gridworld_gym, agents
env = gym.make("GridWorld-v0")
start_time = time.perf_counter()
agents.train(agents.TdAgent(env, gamma=0.9), env, episodes=int(sys.argv[1]), seed=0, compiled=eval(sys.argv[2]))
print(f"{time.perf_counter() - start_time:.2f} s", end="")
"""


def benchmark_first_call_latency() -> None:
    """Time the first `train` call of a new process, with a cold and a warm JIT cache."""

    def measure_first_call(episodes: int, compiled: bool | None, cache_directory: str) -> str:
        command = [sys.executable, "-c", _FIRST_CALL_SCRIPT, str(episodes), str(compiled)]
        return subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory}, text=True)

    print_header("TD(0) on book, episodes", "Python loop", "default, nothing cached", "default, cached")
    with tempfile.TemporaryDirectory() as warm_cache_directory:
        measure_first_call(1, True, warm_cache_directory)
        for episodes in (1_000, 10_000, 30_000, 100_000, 300_000):
            with tempfile.TemporaryDirectory() as cold_cache_directory:
                cases = [(False, cold_cache_directory), (None, cold_cache_directory), (None, warm_cache_directory)]
                print_row(f"{episodes:,}", *(measure_first_call(episodes, *case) for case in cases))


_LARGE_WORLD_SCRIPT = """
import sys, time, gymnasium as gym, gridworld_gym, agents
side = int(sys.argv[1])
times = [time.perf_counter()]
layout = ["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"]
env = gym.make("GridWorld-v0", world=layout, slip=0.2, step_reward=-0.01, render_mode="rgb_array")
env.reset()
[env.step(step % 4) for step in range(1000)]
times.append(time.perf_counter())
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
env.render()
times.append(time.perf_counter())
V = agents.exact_values(env, gamma=0.99)
times.append(time.perf_counter())
env.unwrapped.render_v(V).__array__()
times.append(time.perf_counter())
setup_duration, *durations = (f"{end - start:.2f} s" for start, end in zip(times, times[1:]))
print(f"| {side}x{side} | {setup_duration} | {int(status['VmHWM'].split()[0]) // 1024} MB | {' | '.join(durations)} |")
"""


def benchmark_large_worlds() -> None:
    """Time the first calls on each world size in a new process. Peak memory is read from Linux's /proc."""
    print_header(
        "world, slip 0.2", "make, 1,000 steps", "peak memory by then", "first frame", "`exact_values`", "`render_v`"
    )
    for side_length in (100, 300, 1000):
        subprocess.run([sys.executable, "-c", _LARGE_WORLD_SCRIPT, str(side_length)], check=True)
