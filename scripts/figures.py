"""Regenerate the figures of the reference experiments and the manual: python scripts/figures.py [OUTPUT_DIRECTORY]"""

import contextlib
import itertools
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import linear_figures
import matplotlib.pyplot as plt
import numpy as np

import agents
import gridworld_gym
from gridworld_gym import cli, lab
from gridworld_gym.wrappers import SwitchWorld

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def run_random_walk_experiment(seed: int = 0) -> agents.Comparison:
    """Compare TD(0) with Monte Carlo on the random walk (Sutton and Barto, Example 6.2)."""
    td_factories = {
        f"TD α={alpha}": partial(agents.TdAgent, alpha=alpha, initial_value=0.5) for alpha in (0.05, 0.1, 0.15)
    }
    mc_factories = {
        f"MC α={alpha}": partial(agents.McAgent, alpha=alpha, initial_value=0.5) for alpha in (0.01, 0.02, 0.03, 0.04)
    }
    return agents.compare(
        "gridworld_gym/RandomWalk-v0", {**td_factories, **mc_factories}, gamma=1, runs=100, episodes=100, seed=seed
    )


def run_n_step_sweep(seed: int = 0) -> agents.Comparison:
    """Sweep n and α for n-step TD on the 19-state random walk (Sutton and Barto, Figure 7.2)."""
    agent_factories = {
        f"n={n} α={k / 20}": partial(agents.NStepTdAgent, n=n, alpha=k / 20)
        for n in (1, 2, 4, 8, 16, 32, 64)
        for k in range(1, 21)
    }
    return agents.compare("gridworld_gym/RandomWalk19-v0", agent_factories, gamma=1, runs=100, episodes=10, seed=seed)


def run_cliff_experiment(seed: int = 0) -> agents.Comparison:
    """Compare SARSA with Q-learning on cliff walking (Sutton and Barto, Example 6.6)."""
    agent_factories: dict[str, Any] = {
        "SARSA": partial(agents.SarsaAgent, alpha=0.5),
        "Q-learning": partial(agents.QLearningAgent, alpha=0.5),
    }
    return agents.compare("gridworld_gym/Cliff-v0", agent_factories, gamma=1, runs=100, episodes=500, seed=seed)


def run_cliff_step_size_sweep(seed: int = 0) -> agents.Comparison:
    """Sweep α on cliff walking (the interim performance in Sutton and Barto, Figure 6.3)."""
    agent_classes = {
        "SARSA": agents.SarsaAgent,
        "Expected SARSA": agents.ExpectedSarsaAgent,
        "Q-learning": agents.QLearningAgent,
    }
    agent_factories: dict[str, Any] = {
        f"{name} α={k / 10}": partial(agent_class, alpha=k / 10)
        for name, agent_class in agent_classes.items()
        for k in range(1, 11)
    }
    env = gym.make("gridworld_gym/Cliff-v0", max_episode_steps=-1)
    return agents.compare(env, agent_factories, gamma=1, runs=100, episodes=100, checkpoints=1, seed=seed)


def run_dyna_maze_experiment(seed: int = 0) -> agents.Comparison:
    """Compare Dyna-Q with 0, 5 and 50 planning steps (Sutton and Barto, Figure 8.2)."""
    env = gym.make("gridworld_gym/DynaMaze-v0", max_episode_steps=-1)
    agent_factories = {f"{n} planning steps": partial(agents.DynaQAgent, planning_steps=n) for n in (0, 5, 50)}
    return agents.compare(env, agent_factories, gamma=0.95, runs=100, episodes=50, seed=seed)


def compute_batch_errors(runs: int = 100) -> dict[tuple[str, int], Any]:
    """Return the per-run RMS errors of batch training by (method, episode count) (Sutton and Barto, Figure 6.2)."""
    env = gym.make("gridworld_gym/RandomWalk-v0")
    errors = defaultdict(list)
    for seed in range(runs):
        dataset = agents.record(env, episodes=100, seed=seed)
        for method, episodes in itertools.product(("td", "mc"), (25, 100)):
            V = agents.batch_values(dataset[:episodes], env, gamma=1, method=method, initial_value=0.5)
            errors[method, episodes].append(agents.rms_error(V, env, gamma=1))
    return {key: np.array(run_errors) for key, run_errors in errors.items()}


def run_trace_experiment(seed: int = 0) -> agents.Comparison:
    """Compare the eligibility trace types at one (λ, α) point of Sutton and Barto, Figure 12.8."""
    base_factories: dict[str, Any] = {
        trace_type: partial(agents.TdLambdaAgent, traces=trace_type) for trace_type in ("accumulating", "replacing")
    }
    base_factories["true online"] = agents.TrueOnlineTdAgent
    agent_factories = {label: partial(factory, lambda_=0.8, alpha=0.3) for label, factory in base_factories.items()}
    return agents.compare("gridworld_gym/RandomWalk19-v0", agent_factories, gamma=1, runs=100, episodes=10, seed=seed)


def run_changing_maze_experiment(
    initial_world: str, final_world: str, switch_step: int, steps: int, runs: int = 20, seed: int = 0
) -> agents.Comparison:
    """Compare Dyna-Q+ with Dyna-Q on a maze that changes (Sutton and Barto, Figures 8.4 and 8.5).

    Regret is measured in `final_world`.
    """
    env = SwitchWorld(gym.make("GridWorld-v0", world=initial_world, max_episode_steps=-1), {switch_step: final_world})
    dyna_factory = partial(agents.DynaQAgent, alpha=1, planning_steps=50)
    agent_factories = {"Dyna-Q+": partial(dyna_factory, bonus=0.001), "Dyna-Q": dyna_factory}
    reference = gym.make("GridWorld-v0", world=final_world)
    run_options: dict[str, Any] = {"runs": runs, "steps": steps, "checkpoints": steps // 50}
    return agents.compare(env, agent_factories, gamma=0.95, reference=reference, seed=seed, **run_options)


def train_blackjack_agents(episodes: int = 500_000, seed: int = 0) -> dict[str, Any]:
    """Return a Monte Carlo and a TD(0) agent trained on the same episodes (Sutton and Barto, Example 5.1).

    The evaluated policy sticks on 20 or 21.
    """
    env = agents.Indexed(gym.make("Blackjack-v1", sab=True))
    policy = [int(env.observations.value(state)[0] < 20) for state in range(env.observations.size)]
    agent_classes = {"Monte Carlo": agents.McAgent, "TD(0)": agents.TdAgent}
    agents_by_name = {
        name: agent_class(env, gamma=1, alpha=None, policy=policy) for name, agent_class in agent_classes.items()
    }
    for agent in agents_by_name.values():
        agents.train(agent, env, episodes=episodes, seed=seed)
    return agents_by_name


def draw_experiments(output_directory: Path) -> None:
    run_random_walk_experiment().plot("all").savefig(output_directory / "random-walk.png", dpi=100)
    figure, axes = plt.subplots(1, 3, figsize=(17, 4.4), layout="constrained")
    cliff_comparison = run_cliff_experiment()
    cliff_comparison.plot("returns", axes[0])
    cliff_comparison.plot("regret", axes[1])
    run_cliff_step_size_sweep().plot("alpha", axes[2])
    axes[2].set_ylim(-160, -30)
    figure.savefig(output_directory / "cliff.png", dpi=100)
    figure = run_n_step_sweep().plot("alpha")
    figure.axes[0].set(xlim=(0, 1.4), ylim=(0.24, 0.6))  # Keep the legend from overlapping the curves.
    figure.savefig(output_directory / "n-step.png", dpi=100)

    figure = run_dyna_maze_experiment().plot("lengths")
    figure.axes[0].set_ylim(0, 800)
    figure.savefig(output_directory / "dyna-maze.png", dpi=100)

    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    maze_configs = {
        "Blocking maze": ("wall-left", "wall-right", 1000, 3000),
        "Shortcut maze": ("wall-right", "wall-middle", 3000, 6000),
    }
    for ax, (title, maze_config) in zip(axes, maze_configs.items(), strict=True):
        run_changing_maze_experiment(*maze_config).plot("cumulative-reward", ax)
        ax.axvline(maze_config[2], color="grey", linestyle=":")
        ax.set_title(title)
    figure.savefig(output_directory / "changing-mazes.png", dpi=100)

    env = lab.make_env("Blackjack-v1")
    pictures = [lab.picture(env, agent.V, title=name) for name, agent in train_blackjack_agents().items()]
    lab.side_by_side(pictures).save(output_directory / "blackjack.png")


def draw_manual_examples(output_directory: Path) -> None:
    """Run the manual's examples that save door.png and river.png, and copy those files to `output_directory`."""
    for page, filename in [("problems", "door.png"), ("experiments", "river.png")]:
        examples = re.findall(r"```python\n(.*?)```", (DOCS_DIRECTORY / f"{page}.md").read_text(encoding="utf-8"), re.S)
        last_index = next(index for index, code in enumerate(examples) if filename in code)
        with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
            exec("".join(examples[: last_index + 1]), {"__name__": "__main__"})
            shutil.copy(filename, output_directory)


def draw_gallery(output_directory: Path) -> None:
    figure, axes = plt.subplots(6, 4, figsize=(18, 19), layout="constrained")
    worlds = {name: gridworld_gym.load_world(name) for name in gridworld_gym.PRESETS}
    worlds["random_maze(15, 25, seed=0)"] = gridworld_gym.random_maze(15, 25, seed=0)
    axes[-1, -1].axis("off")
    for ax, (name, world) in zip(axes.flat, worlds.items(), strict=False):
        env: Any = gym.make("GridWorld-v0", world=world)
        solution = agents.value_iteration(env, gamma=world.gamma)
        ax.imshow(np.asarray(env.unwrapped.render_v(solution.V, solution.pi)))
        ax.set_title(name, fontsize=16)
        ax.axis("off")
    figure.savefig(output_directory / "gallery.png", dpi=100)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else DOCS_DIRECTORY / "images"
    output_directory.mkdir(parents=True, exist_ok=True)
    gif_path = str(output_directory / "watch.gif")
    cli.main(["evaluate", "--out", str(output_directory / "values.png")])
    cli.main(["evaluate", "--variance", "--out", str(output_directory / "variance.png")])
    cli.main(["watch", "random-walk", "--agent", "td,mc", "--speed", "4", "--frames", "80", "--out", gif_path])
    lab.Report.load(DOCS_DIRECTORY / "benchmark.npz").save_plot(output_directory / "benchmark.png")
    windy_env = lab.make_env("windy")
    solution = agents.value_iteration(windy_env, gamma=1)
    lab.picture(windy_env, solution.V, policy=solution.pi, path=True, title="The windy world").save(
        output_directory / "windy.svg"
    )
    cli.main(
        ["solve", "gridworld_gym/Gambler-v0", "--set", "heads=0.25", "--out", str(output_directory / "gambler.png")]
    )
    draw_manual_examples(output_directory)
    draw_gallery(output_directory)
    draw_experiments(output_directory)
    linear_figures.draw_random_walk(output_directory)
    linear_figures.draw_baird_counterexample(output_directory)
    linear_figures.draw_estimators(output_directory)
