"""Benchmark each interface against a peer implementation: python scripts/benchmark.py [SECTION ...]

Requires the `fast` extra and the `bench` dependency group. The two implementations are timed alternately, and the
minimum time of each is reported.
"""

import sys

from benchmarks import learning, planning, processes, stepping, teaching

SECTIONS = {
    "environment": stepping.benchmark_envs,
    "wrapped": stepping.benchmark_wrappers,
    "training": learning.benchmark_training,
    "every_agent": learning.benchmark_all_agents,
    "logs": learning.benchmark_offline_learning,
    "linear": learning.benchmark_linear_td,
    "experiments": learning.benchmark_experiments,
    "planning": planning.benchmark_grid_solvers,
    "every_solver": planning.benchmark_solver_scaling,
    "off_the_grid": planning.benchmark_random_mdp_solvers,
    "classroom": teaching.benchmark_teaching_tools,
    "command_line": processes.benchmark_cli,
    "first_calls": processes.benchmark_first_call_latency,
    "scale": processes.benchmark_large_worlds,
}

if __name__ == "__main__":
    if unknown_sections := set(sys.argv[1:]) - SECTIONS.keys():
        sys.exit(f"SECTION must be one of {', '.join(SECTIONS)}, got {unknown_sections.pop()!r}.")
    for section_name in sys.argv[1:] or SECTIONS:
        SECTIONS[section_name]()
