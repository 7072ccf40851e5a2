"""Benchmarks of the envs and their wrappers."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import agents
from gridworld_gym import wrappers

from .envpool_worker import make_batch_step_job, start_envpool
from .maps import make_open_field
from .timing import Job, compare_throughput, print_comparison_header


def make_step_job(env: Any, steps: int) -> tuple[Job, int]:
    actions = np.random.default_rng(0).integers(4, size=steps).tolist()

    def run_steps() -> None:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run_steps, steps


def make_render_job(env_id: str) -> tuple[Job, int]:
    env: Any = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    return lambda: all(env.render() is not None for _ in range(200)), 200 * env.render().size // 3


def benchmark_envs() -> None:
    print_comparison_header()
    frozen_lake_workload = make_step_job(gym.make("FrozenLake-v1"), 30_000)
    compare_throughput(
        "`step`, book", make_step_job(gym.make("GridWorld-v0"), 500_000), "FrozenLake-v1", frozen_lake_workload, "20x"
    )
    compare_throughput(
        "`step`, frozen-lake",
        make_step_job(gym.make("gridworld_gym/FrozenLake-v0"), 300_000),
        "the same",
        frozen_lake_workload,
        "10x",
    )
    compare_throughput(
        "`step`, 1000x1000, slip",
        make_step_job(make_open_field(1000, slip=0.2), 300_000),
        "the same",
        frozen_lake_workload,
        "",
    )
    for num_envs, call_count, target in [(16, 5_000, "12x"), (256, 1_000, ""), (4096, 200, "40x")]:
        workload = make_batch_step_job(gym.make_vec("gridworld_gym/FrozenLake-v0", num_envs), num_envs, call_count)
        with start_envpool(num_envs, call_count) as envpool_workload:
            compare_throughput(
                f"`make_vec`, frozen-lake, {num_envs:,} envs", workload, "EnvPool", envpool_workload, target
            )
    compare_throughput(
        "`rgb_array`, pixels", make_render_job("GridWorld-v0"), "FrozenLake-v1", make_render_job("FrozenLake-v1"), "5x"
    )


def benchmark_wrappers() -> None:
    print_comparison_header()
    make_book_env = partial(gym.make, "GridWorld-v0")
    flatten_workload = make_step_job(gym.wrappers.FlattenObservation(make_book_env()), 30_000)
    for wrapper_class in (wrappers.CellObservation, wrappers.CoordinateObservation, wrappers.PlanesObservation):
        compare_throughput(
            f"`{wrapper_class.__name__}`",
            make_step_job(wrapper_class(make_book_env()), 100_000),
            "`FlattenObservation`",
            flatten_workload,
        )
    statistics_workload = make_step_job(gym.wrappers.RecordEpisodeStatistics(make_book_env()), 100_000)
    for name, env in [
        ("RecordRegret", agents.RecordRegret(make_book_env(), gamma=0.9)),
        ("SwitchWorld", wrappers.SwitchWorld(make_book_env(), {50_000: "aima-4e"})),
        ("ResampleWorld", wrappers.ResampleWorld(make_book_env(), ["book", "aima-4e"])),
    ]:
        compare_throughput(f"`{name}`", make_step_job(env, 100_000), "`RecordEpisodeStatistics`", statistics_workload)
