"""Figures for linear prediction and off-policy evaluation, called from `figures.py`."""

from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

import agents


def draw_random_walk(output_directory: Path) -> None:
    """Reproduce Sutton and Barto's Figures 9.1 and 9.2, varying λ instead of n in the last panel."""
    env = gym.make("gridworld_gym/RandomWalk1000-v0")
    features = agents.features.aggregation(env, 10)
    true_values = agents.exact_values(env, gamma=1)
    figure, panels = plt.subplot_mosaic("ABC;ABC;ABC;MNC", figsize=(16, 5.2), layout="constrained")
    axes = [panels[name] for name in "ABC"]
    agent_configs: Any = [("Monte Carlo", agents.LinearMcAgent, 2e-5, 1), ("TD(0)", agents.LinearTdAgent, 2e-4, 0)]
    for ax, (name, agent_class, alpha, lambda_) in zip(axes, agent_configs, strict=False):
        agent = agent_class(env, gamma=1, features=features, alpha=alpha)
        agents.train(agent, env, episodes=100_000, seed=0)
        ax.plot(true_values, color="tab:red", label="true value")
        ax.plot(agent.V, label="after 100,000 episodes")
        ax.plot(
            features @ agents.td_fixed_point(env, features, gamma=1, lambda_=lambda_), "k--", lw=1, label="exact limit"
        )
        ax.set(title=name, ylabel="Value", ylim=(-1, 1))
        ax.legend()
    for ax in (panels["M"], panels["N"]):
        ax.fill_between(range(len(true_values)), agents.state_distribution(env), color="grey")
        ax.set(xlabel="State", ylabel="μ", ylim=(0, None))
    td_factory = partial(agents.LinearTdAgent, features=agents.features.aggregation(env, 20))
    agent_factories = {
        f"λ={lambda_} α={k / 20}": partial(td_factory, lambda_=lambda_, alpha=k / 20)
        for lambda_, alpha_count in [(0, 20), (0.4, 20), (0.8, 10), (0.9, 6)]
        for k in range(1, alpha_count + 1)
    }
    agents.compare(env, agent_factories, gamma=1, runs=100, episodes=10, seed=0).plot("alpha", axes[2])
    axes[2].set(title="TD(λ) in 20 groups", ylim=(0.25, 0.55))
    figure.savefig(output_directory / "linear-walk.png", dpi=100)


def draw_baird_counterexample(output_directory: Path) -> None:
    """Reproduce the first panels of Sutton and Barto's Figures 11.2 and 11.5, and plot the errors from `compare`."""
    env: Any = gym.make("gridworld_gym/Baird-v0")
    policies: Any = {"policy": [1] * 7, "behavior": [[6 / 7, 1 / 7]] * 7}
    features = env.unwrapped.features
    agent_options: Any = {"features": features, "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1], **policies}
    agent_factories: Any = {
        "TD(0)": partial(agents.LinearTdAgent, alpha=0.01, **agent_options),
        "TDC": partial(agents.TdcAgent, alpha=0.005, beta=0.05, **agent_options),
    }
    figure, axes = plt.subplots(1, 3, figsize=(16, 4.4), layout="constrained")
    for ax, (name, factory) in zip(axes, agent_factories.items(), strict=False):
        agent = factory(env, gamma=0.99)
        weight_history = []
        state, _ = env.reset(seed=0)
        for action in np.random.default_rng(1).choice(2, 1000, p=agent.behavior[0]).tolist():
            weight_history.append(agent.w.copy())
            next_state, reward, *_ = env.step(action)
            agent.update(state, action, reward, next_state, False, False)
            state = next_state
        ax.plot(weight_history, linewidth=1, label=[f"$w_{i}$" for i in range(1, 9)])
        ax.set(title=name, xlabel="Steps")
    rms_errors = [agents.rms_error(features @ w, env, gamma=0.99, policy=agent.pi) for w in weight_history]
    projected_errors = [
        agents.projected_bellman_error(w, env, features, gamma=0.99, **policies) for w in weight_history
    ]
    axes[1].plot(rms_errors, "k", label="RMS error")
    axes[1].plot(projected_errors, "k:", label="projected Bellman error")
    axes[0].legend(ncols=2)
    axes[1].legend(handles=axes[1].lines[-2:], loc="upper right")
    agents.compare(env, agent_factories, gamma=0.99, runs=20, steps=1000, seed=0).plot("errors", axes[2])
    figure.savefig(output_directory / "baird.png", dpi=100)


def draw_estimators(output_directory: Path, dataset_count: int = 50) -> None:
    """Plot off-policy value estimates and their RMS errors against dataset size, on the `book` preset.

    The behavior policy is uniform. The target policy is an equal mixture of the optimal and uniform policies.
    """
    env = gym.make("GridWorld-v0")
    episode_counts = [10, 30, 100, 300, 1000, 3000]
    policy = 0.5 * agents.value_iteration(env, gamma=0.9).pi + 0.5 / 4
    V = agents.exact_values(env, gamma=0.9, policy=policy)
    true_value = agents.score(policy, env, gamma=0.9).value
    approximate_Q = agents.action_values(V.round(1), env, gamma=0.9)
    datasets = [agents.record(env, episodes=episode_counts[-1], seed=seed) for seed in range(dataset_count)]
    figure, (estimate_ax, error_ax) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for method in ("ordinary", "weighted", "per-decision", "weighted-per-decision", "doubly-robust"):
        Q = approximate_Q if method == "doubly-robust" else None
        estimate_value = partial(agents.estimate_value, env=env, gamma=0.9, policy=policy, method=method, Q=Q)
        estimates = np.array(
            [
                [estimate_value(dataset[:episode_count]).value for episode_count in episode_counts]
                for dataset in datasets
            ]
        )
        estimate_ax.semilogx(episode_counts, estimates[0], "o-")
        label = method if Q is None else f"{method}, with V rounded to 0.1"
        error_ax.loglog(episode_counts, np.sqrt(((estimates - true_value) ** 2).mean(axis=0)), "o-", label=label)
    estimate_ax.legend([estimate_ax.axhline(true_value, color="black", linestyle="--")], [f"exact: {true_value:.3f}"])
    estimate_ax.set(xlabel="Episodes", ylabel="Estimate from one log")
    error_ax.set(xlabel="Episodes", ylabel=f"RMS error over {dataset_count} logs")
    error_ax.set_ylim(top=8)  # Keep the legend from overlapping the curves.
    error_ax.legend(fontsize="small", loc="upper right")
    figure.savefig(output_directory / "estimators.png", dpi=100)
