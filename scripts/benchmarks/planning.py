"""Benchmarks of the exact solvers."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np

import agents
from agents.mdp import describe_env

from . import peers
from .maps import make_dense_mdp_tables, make_maze_with_holes, make_open_field, make_random_mdp
from .timing import compare_durations, measure_min_times, print_comparison_header, print_header, print_row


def benchmark_grid_solvers() -> None:
    print_comparison_header()
    env = make_open_field(300, slip=0.2, step_reward=-0.01)
    for gamma, target in [(0.99, "2x"), (1.0, "1x")]:
        job = partial(agents.exact_values, env, gamma=gamma)
        peer_job = peers.make_spsolve_job(describe_env(env).model, gamma)
        np.testing.assert_allclose(job(), peer_job(), rtol=1e-8, atol=1e-8)
        compare_durations(f"`exact_values`, 300x300, γ {gamma:g}", job, "SciPy's `spsolve`", peer_job, target)
    env = make_open_field(300, slip=0.2)
    solver_job = partial(agents.value_iteration, env, gamma=0.99)
    peer_job = peers.make_quantecon_job(describe_env(env).model, 0.99, "value_iteration", epsilon=2e-6)
    np.testing.assert_allclose(solver_job().V, peer_job(), rtol=0, atol=2e-6)
    compare_durations("`value_iteration`, 300x300, γ 0.99", solver_job, "QuantEcon", peer_job, "2x")
    rewards = itertools.count(1)  # Each call needs a distinct world, because P is cached per world.
    build_transitions = lambda: make_open_field(300, slip=0.2, step_reward=-next(rewards)).unwrapped.P  # noqa: E731
    lake_layout = ["S" + "F" * 299, *["F" * 300] * 298, "F" * 299 + "G"]
    compare_durations(
        "`gym.make` and `P`, 300x300",
        build_transitions,
        "FrozenLake-v1",
        partial(gym.make, "FrozenLake-v1", desc=lake_layout),
    )


def benchmark_random_mdp_solvers() -> None:
    print_comparison_header()
    for n_states in (5_000, 100_000):
        env = make_random_mdp(n_states)
        peer_job = peers.make_quantecon_job(describe_env(env).model, 0.95, "value_iteration")
        name = f"`exact_values`, {n_states:,} states"
        target = "4x" if n_states > 5_000 else ""
        compare_durations(
            name, partial(agents.exact_values, env, gamma=0.95), "its value iteration", peer_job, target, 5
        )
    solver_job = partial(agents.value_iteration, env, gamma=0.95)
    for epsilon, target in [(1e-3, "1x"), (1e-7, "")]:
        peer_job = peers.make_quantecon_job(describe_env(env).model, 0.95, "modified_policy_iteration", epsilon=epsilon)
        np.testing.assert_allclose(solver_job().V, peer_job(), rtol=1e-6, atol=epsilon)
        peer_name = f"its modified policy iteration, ε {epsilon:g}"
        compare_durations("`value_iteration`, 100,000 states", solver_job, peer_name, peer_job, target, 7)

    make_env = partial(gym.make, "gridworld_gym/Mdp-v0", **make_dense_mdp_tables(1_000, 8))
    print_row("`gym.make`, dense", f"{measure_min_times(make_env, rounds=2)[0]:.3g} s", "", "", "", "1 s")
    peer_job = peers.make_quantecon_job(describe_env(env := make_env()).model, 0.95, "policy_iteration")
    for solver in (agents.value_iteration, agents.policy_iteration):
        solver_job = partial(solver, env, gamma=0.95)
        np.testing.assert_allclose(solver_job().V, peer_job(), rtol=1e-10)
        compare_durations(f"`{solver.__name__}`, dense", solver_job, "its policy iteration", peer_job, "0.33x", 7)


def benchmark_solver_scaling() -> None:
    """Print each solver's duration as a multiple of `spsolve` on the open map.

    The value in parentheses is the ratio of its duration at 300x300 to that at 150x150.
    """
    gammas = (0.9, 0.9999, 1.0)
    env_factories = {
        "open": partial(make_open_field, slip=0.2),
        "maze": partial(make_maze_with_holes, slip=0.2),
        "lake": partial(make_open_field, hole_probability=0.1, slip=2 / 3),
    }
    spsolve_job = peers.make_spsolve_job(describe_env(make_open_field(300, slip=0.2)).model, 0.9999)
    print_header("300x300, in `spsolve`s", *(f"γ {gamma:g}" for gamma in gammas))
    for solver in (agents.exact_values, agents.value_iteration, agents.policy_iteration):
        for name, make_env in env_factories.items():
            cells = []
            for gamma in gammas:
                jobs = (partial(solver, make_env(side_length), gamma=gamma) for side_length in (300, 150))
                large_duration, small_duration, spsolve_duration = measure_min_times(*jobs, spsolve_job, rounds=1)
                cells.append(f"{large_duration / spsolve_duration:.1f} ({large_duration / small_duration:.1f})")
            print_row(f"`{solver.__name__}`, {name}", *cells)
