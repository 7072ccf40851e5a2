"""Benchmarks of training, offline learning and experiments."""

from functools import partial
from typing import Any

import figures
import gymnasium as gym
import numpy as np

import agents
from agents.mdp import describe_env
from gridworld_gym import lab

from . import peers
from .maps import make_open_field
from .timing import (
    Job,
    compare_durations,
    compare_throughput,
    measure_min_times,
    print_comparison_header,
    print_header,
    print_row,
)


def make_training_job(agent_factory: Any, env: Any, steps: int, compiled: bool = True) -> tuple[Job, int]:
    return lambda: agents.train(agent_factory(env, gamma=0.9), env, steps=steps, seed=0, compiled=compiled), steps


def benchmark_training() -> None:
    print_comparison_header()
    agent_factory: Any
    book_env = gym.make("GridWorld-v0")
    dict_td_workload = (partial(peers.run_dict_td, 30_000), 30_000)
    td_workload = make_training_job(agents.TdAgent, book_env, 20_000_000)
    compare_throughput(
        "TD(0), Python loop",
        make_training_job(agents.TdAgent, book_env, 150_000, compiled=False),
        "course loop",
        dict_td_workload,
        "8x",
    )
    compare_throughput("TD(0), compiled", td_workload, "course loop", dict_td_workload, "700x")
    compare_throughput(
        "TD(0), compiled",
        td_workload,
        "JAX `lax.scan`",
        (peers.make_jax_td_job(describe_env(book_env).model, 10_000_000), 10_000_000),
        "1.5x",
    )
    for name, agent_factory, env, target in [
        ("MC, compiled", agents.McAgent, book_env, "400x"),
        ("Q-learning, compiled", agents.QLearningAgent, book_env, "300x"),
        ("TD(0), compiled, 300x300, slip 0.1", agents.TdAgent, make_open_field(300, slip=0.1), "200x"),
    ]:
        compare_throughput(
            name, make_training_job(agent_factory, env, 10_000_000), "course loop", dict_td_workload, target
        )
    for name, env in [("book", book_env), ("30x30", make_open_field(30, slip=0.2))]:
        td_lambda_factory = partial(agents.TdLambdaAgent, lambda_=0.8)
        for title, agent_factory, run_peer in [
            ("TD(0)", agents.TdAgent, peers.run_list_td),
            ("TD(λ)", td_lambda_factory, peers.run_dense_td_lambda),
        ]:
            peer_name = "a bare loop on lists" if agent_factory is agents.TdAgent else "a dense NumPy loop"
            peer_workload = partial(run_peer, env, 50_000), 50_000
            compare_throughput(
                f"{title}, Python loop, {name}",
                make_training_job(agent_factory, env, 30_000, compiled=False),
                peer_name,
                peer_workload,
            )
        fused_workload = peers.make_fused_q_learning_job(describe_env(env).model, 10_000_000), 10_000_000
        compare_throughput(
            f"Q-learning, compiled, {name}",
            make_training_job(agents.QLearningAgent, env, 10_000_000),
            "fused by hand in numba",
            fused_workload,
        )


def benchmark_all_agents() -> None:
    envs = {
        "book": gym.make("GridWorld-v0"),
        "30x30, slip 0.2": make_open_field(30, slip=0.2),
        "Taxi": lab.make_env("Taxi-v4"),
    }
    print_header("M steps/s: Python loop; compiled", *envs)
    for method in agents.METHODS.values():
        cells = []
        defaults = dict[str, Any](method.defaults)
        for env in envs.values():
            workloads = [
                make_training_job(partial(method.agent_class, **defaults), env, steps, compiled)
                for steps, compiled in [(10_000, False), (2_000_000, True)]
            ]
            times = measure_min_times(*(job for job, _ in workloads), rounds=2)
            cells.append(
                "; ".join(f"{steps / seconds / 1e6:.2g}" for (_, steps), seconds in zip(workloads, times, strict=True))
            )
        print_row(method.title, *cells)


def benchmark_offline_learning() -> None:
    print_comparison_header()
    env = gym.make("GridWorld-v0")
    record_job = partial(agents.record, env, episodes=10_000, seed=0)
    dataset = agents.record(env, episodes=24_000, seed=0)  # About 1,000,000 steps.
    compare_durations(
        "`record`, 10,000 episodes", record_job, "a loop that appends", partial(peers.record_episodes, env, 10_000)
    )
    replay_job = lambda: agents.replay(agents.TdAgent(env, gamma=0.9), dataset)  # noqa: E731
    compare_durations("`replay`, TD(0)", replay_job, "a bare loop on lists", partial(peers.replay_td, dataset, 12))
    job = partial(agents.batch_values, dataset, env, gamma=0.9, method="td")
    peer_job = partial(peers.solve_batch_td, dataset, 12)
    np.testing.assert_allclose(job(), peer_job(), atol=1e-9)
    compare_durations("`batch_values`", job, "counts and `np.linalg.solve`", peer_job)
    pi = 0.5 * agents.value_iteration(env, gamma=0.9).pi + 0.5 / 4
    for method in ("weighted", "per-decision"):
        estimate_job = partial(agents.estimate_value, dataset, env, gamma=0.9, policy=pi, method=method)
        padded_job = partial(peers.estimate_value_padded, dataset, pi, method)
        np.testing.assert_allclose(estimate_job().value, padded_job())
        compare_durations(f"`estimate_value`, {method}", estimate_job, "NumPy on padded arrays", padded_job, "1x")


def benchmark_linear_td() -> None:
    print_comparison_header()
    env = make_open_field(30)
    steps = 5_000_000
    feature_matrices: dict[str, Any] = {
        "25 dense features": agents.features.fourier(env, 4),
        "8 tilings": agents.features.tiles(env, 5),
    }
    for name, features in feature_matrices.items():
        workload = make_training_job(partial(agents.LinearTdAgent, features=features, alpha=0.001), env, steps)
        peer_job = peers.make_jax_linear_td_job(describe_env(env).model, features, steps)
        compare_throughput(f"linear TD, {name}", workload, "JAX `lax.scan`", (peer_job, steps), "2x")


def benchmark_experiments() -> None:
    print_comparison_header()
    env = gym.make("gridworld_gym/RandomWalk19-v0")
    alphas = np.arange(1, 21) / 20
    agent_factories = {str(alpha): partial(agents.TdAgent, alpha=alpha) for alpha in alphas}
    sweep_job = partial(agents.compare, env, agent_factories, gamma=1, runs=500, episodes=10)
    peer_job = peers.make_jax_sweep_job(
        describe_env(env).model, agents.exact_values(env, gamma=1), alphas, runs=500, episodes=10
    )
    np.testing.assert_allclose([errors.mean() for errors in sweep_job(seed=0).errors.values()], peer_job(), rtol=0.1)
    compare_durations("`compare`, 20 × 500 runs × 10 episodes", sweep_job, "`jax.vmap`", peer_job, "2x", rounds=7)
    run_options: dict[str, Any] = {"runs": 100, "episodes": 500, "checkpoints": 100}
    regret_job = partial(agents.compare, "gridworld_gym/Cliff-v0", {"Q": agents.QLearningAgent}, gamma=1, **run_options)
    job: Any
    for name, job, target in [
        ("100 runs × 100 regrets", regret_job, "1 s"),
        ("Example 6.2", figures.run_random_walk_experiment, "1 s"),
        ("Figure 7.2", figures.run_n_step_sweep, "3 s"),
    ]:
        print_row(f"`compare`, {name}", f"{measure_min_times(job, rounds=3)[0]:.3g} s", "", "", "", target)
    long_run_job = partial(agents.compare, "GridWorld-v0", {"TD": agents.TdAgent}, gamma=0.9, runs=16, episodes=300_000)
    compare_durations(
        "`compare`, long runs, all cores", long_run_job, "1 core", partial(long_run_job, n_jobs=1), "1.7x"
    )
