"""Benchmarks of animations, rendered images and the benchmark suite."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

import agents
from gridworld_gym import lab

from . import peers
from .timing import Job, compare_durations, measure_min_times, print_comparison_header, print_row


def benchmark_teaching_tools() -> None:
    print_comparison_header()
    env: Any = gym.make("GridWorld-v0")
    agent = agents.TdAgent(env, gamma=0.9, alpha=0.1)
    value_snapshots: list[Any] = []
    watch_job: Job = lambda: lab.watch(env, agent, steps=199, seed=0)._repr_html_()  # noqa: E731
    snapshot_agent = agents.TdAgent(env, gamma=0.9, alpha=0.1)
    agents.train(
        snapshot_agent,
        env,
        steps=200,
        seed=0,
        callback=lambda _, _progress: value_snapshots.append(snapshot_agent.V.reshape(3, 4).copy()),
    )
    name = f"`watch`, 200 frames, {len(watch_job()) / 1e6:.1f} MB"
    compare_durations(
        name, watch_job, "matplotlib's `to_jshtml`", partial(peers.render_animation, value_snapshots), "2 s", rounds=2
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "values.pdf")
        pdf_job = lambda: env.unwrapped.render_v(value_snapshots[-1]).save(path)  # noqa: E731
        compare_durations(
            "`render_v`, as PDF",
            pdf_job,
            "`imshow` and `text`",
            lambda: peers.draw_heatmap(value_snapshots[-1])[0].savefig(path),
        )
    print_row(
        "`benchmark`, the baselines, 10 runs",
        f"{measure_min_times(partial(lab.benchmark, {}, runs=10), rounds=1)[0]:.3g} s",
        "",
        "",
        "",
        "30 s",
    )
