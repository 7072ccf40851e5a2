import math
import os
import subprocess
import sys
import textwrap
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from hypothesis import strategies as st

import agents
import gridworld_gym
from gridworld_gym.worlds.world import DIRECTIONS

ROOT = Path(__file__).parents[2]
UP, DOWN, LEFT, RIGHT = range(4)

PREDICTION_AGENTS = {
    "td": agents.TdAgent,
    "td 1/N": partial(agents.TdAgent, alpha=None),
    "mc": agents.McAgent,
    "mc first": partial(agents.McAgent, alpha=0.05, visits="first"),
    "n-step": partial(agents.NStepTdAgent, n=3),
    "lambda": partial(agents.TdLambdaAgent, lambda_=0.7),
    "replacing": partial(agents.TdLambdaAgent, lambda_=0.7, traces="replacing"),
    "true online": partial(agents.TrueOnlineTdAgent, lambda_=0.7),
    "off-policy td": agents.OffPolicyTdAgent,
    "weighted": agents.OffPolicyMcAgent,
    "ordinary": partial(agents.OffPolicyMcAgent, sampling="ordinary"),
}
CONTROL_AGENTS = {
    "sarsa": partial(agents.SarsaAgent, epsilon=0.5, epsilon_decay=0.99, min_epsilon=0.1),
    "expected": partial(agents.ExpectedSarsaAgent, alpha=0.5, alpha_decay=0.99, min_alpha=0.05),
    "q": agents.QLearningAgent,
    "double": agents.DoubleQAgent,
    "mc control": partial(agents.McControlAgent, alpha=None),
    "dyna": partial(agents.DynaQAgent, planning_steps=3),
    "dyna+": partial(agents.DynaQAgent, planning_steps=3, bonus=1e-12),
    "sweeping": partial(agents.PrioritizedSweepingAgent, planning_steps=3, threshold=0),
    "r-max": agents.RMaxAgent,
    "mc es": partial(agents.McControlAgent, visits="first", exploring_starts=True),
    "n-step sarsa": partial(agents.NStepSarsaAgent, n=3),
    "sarsa lambda": partial(agents.SarsaLambdaAgent, lambda_=0.7, traces="replacing"),
    "off-policy sarsa": agents.OffPolicySarsaAgent,
    "off-policy mc control": agents.OffPolicyMcControlAgent,
}
ALL_AGENTS = PREDICTION_AGENTS | CONTROL_AGENTS


def make_grid(world="book", **options):
    return gym.make("GridWorld-v0", world=world, **options)


def make_grid_without_warnings(world, **options):
    """Create a grid env, suppressing the warning about an unreachable goal."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The goal")
        return make_grid(world, **options)


def run_python(code, cwd=None, **environment):
    """Run `code` in a subprocess, assert that it exits with status 0, and return its stripped stdout."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    options = {"env": os.environ | environment, "capture_output": True, "encoding": "utf-8", "timeout": 240}
    process = subprocess.run(command, cwd=cwd, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@st.composite
def generate_worlds(draw):
    height = draw(st.integers(1, 4))
    width = draw(st.integers(1, 5))
    symbols = draw(st.lists(st.sampled_from("....#%GHXAB"), min_size=height * width, max_size=height * width))
    symbols[draw(st.integers(0, len(symbols) - 1))] = "S"
    teleport_targets = st.sampled_from(
        [divmod(index, width) for index, symbol in enumerate(symbols) if symbol not in "#%"]
    )
    rewards = st.sampled_from([-2.0, -0.5, 0.0, math.pi / 4])  # No cycle of mixed-sign rewards has mean exactly 0.
    optional_fields = {"reward": rewards, "terminal": st.booleans(), "teleport": teleport_targets}
    cell_specs = st.fixed_dictionaries({"on": st.sampled_from(["enter", "leave"])}, optional=optional_fields)
    wind = draw(st.none() | st.lists(st.integers(-1, 2), min_size=width, max_size=width))
    actions = draw(st.lists(st.sampled_from(list(DIRECTIONS)), min_size=1, max_size=5, unique=True))
    randomness_field = draw(st.sampled_from(["slip", "noise"][: len(actions)]))
    return gridworld_gym.World(
        layout=["".join(symbols[row * width : (row + 1) * width]) for row in range(height)],
        cells={"A": draw(cell_specs), "B": draw(cell_specs), "%": {"wall": True}},
        actions=actions,
        step_reward=draw(rewards),
        bump_reward=draw(st.none() | rewards),
        **{randomness_field: draw(st.sampled_from([0, 0.2, 1]))},
        reward_noise=draw(st.sampled_from([0, 0, 0.25])),
        wind=wind,
        gusts=wind is not None and draw(st.booleans()),
        start=draw(st.sampled_from(["S", "anywhere"])),
    )


def make_open_field(side, **fields):
    return make_grid(["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"], **fields)


def make_fickle_taxi():
    return gym.make("Taxi-v4", fickle_passenger=True)


def compute_reference_action_values(env, V, gamma):
    """Compute Q from `V` and the transition table `P` in pure Python."""
    rows = env.unwrapped.P.values()
    return np.array(
        [
            [
                sum(p * (r + gamma * V[next_state] * (not terminated)) for p, next_state, r, terminated in outcomes)
                for outcomes in row.values()
            ]
            for row in rows
        ]
    )


def feed_episode(agent, states, rewards, actions=None, terminated=True, truncated=False):
    """Call `agent.update` for each transition of a complete or partial episode."""
    for t, reward in enumerate(rewards):
        is_last = t == len(rewards) - 1
        action = actions[t] if actions else 0
        agent.update(states[t], action, reward, states[t + 1], terminated and is_last, truncated and is_last)
