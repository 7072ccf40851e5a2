"""Print an ablation table for the suite: for each ability, the scores of two agents that differ only in that ability.

Usage: python scripts/abilities.py
"""

from functools import partial
from typing import Any

from agents import DynaQAgent, QLearningAgent, SarsaAgent, SarsaLambdaAgent
from agents.utils import Floats, compute_margin_of_error
from gridworld_gym.lab import SUITE, benchmark


class WithoutBootstrapping(QLearningAgent):
    def back_up(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        self.learn(self.Q, (state, action), reward)


class WithoutNegativeRewards(QLearningAgent):
    def back_up(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        super().back_up(state, action, max(reward, 0.0), next_state, terminated)


class WithClippedRewards(QLearningAgent):
    def back_up(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        super().back_up(state, action, min(max(reward, -1.0), 1.0), next_state, terminated)


Q_LEARNING = {"Q-learning": QLearningAgent}
WITHOUT_AVERAGING = {"α 1, which keeps only the last outcome": partial(QLearningAgent, alpha=1)}
DYNA_Q = partial(DynaQAgent, planning_steps=5)

# For each ability: the agent that has it, then the ablated agent.
ABLATION_PAIRS: dict[str, dict[str, Any]] = {
    "basics": Q_LEARNING | {"the reward alone as its target": WithoutBootstrapping},
    "slip": Q_LEARNING | WITHOUT_AVERAGING,
    "noise": Q_LEARNING | WITHOUT_AVERAGING,
    "delay": {"SARSA(λ), λ 0.9": partial(SarsaLambdaAgent, lambda_=0.9, traces="replacing"), "SARSA": SarsaAgent},
    "explore": {"Q-learning from Q = 1": partial(QLearningAgent, initial_value=1), "from Q = 0": QLearningAgent},
    "risk": Q_LEARNING | {"blind to costs": WithoutNegativeRewards},
    "change": {"Dyna-Q+, κ 0.001": partial(DYNA_Q, bonus=0.001), "Dyna-Q": DYNA_Q},
    "scale": Q_LEARNING | {"rewards clipped to ±1": WithClippedRewards},
}


def compute_scores(ability: str, runs: int = 20) -> dict[str, Floats]:
    """Return the per-run scores of both agents in `PAIRS[ability]`, keyed by label."""
    report = benchmark(ABLATION_PAIRS[ability], runs=runs, abilities=[ability], seed=0)
    return {label: report.scores[label][ability] for label in ABLATION_PAIRS[ability]}


if __name__ == "__main__":
    print("| ability | has it | score | lacks it | score |\n|---|---|---|---|---|")
    for ability in SUITE:
        cells = [
            f"{label} | {run_scores.mean():.2f} ± {compute_margin_of_error(run_scores):.2f}"
            for label, run_scores in compute_scores(ability).items()
        ]
        print(f"| `{ability}` | {' | '.join(cells)} |", flush=True)
