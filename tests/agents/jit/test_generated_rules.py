"""Randomly generated update rules must produce the same values or the same exception type in both backends."""

import math
import random

import numpy as np
import pytest
from helpers import make_grid

import agents

pytestmark = pytest.mark.slow

pytest.importorskip("numba")

OPERANDS = ["r", "self.V[s]", "self.V[s2]", "self.x", "self.gamma", "0.5", "self.rng.random()", "self.memory[-1]"]
OPERANDS += ["s", "a", "self.n", "self.counts[s]", "(self.n - 5000)", "terminated", "self.flags[s2]"]
OPERANDS += ["self.int32_counts[s]"]
EXPRESSION_TEMPLATES = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} // {})", "({} % {})"]
EXPRESSION_TEMPLATES += ["min({}, {})", "max({}, {})", "({} if a > 1 else {})", "({} < {})"]
EXPRESSION_TEMPLATES += ["abs({})", "math.sqrt(abs({}))", "int({})", "float({})"]
STATEMENT_TEMPLATES = [
    "self.V[s] += 0.1 * (clip_value({}) - self.V[s])",
    "self.x = clip_value({})",
    "self.memory.append(clip_value({}))",
    "self.counts[s2] += int(clip_value({}))",
    "self.flags[s2] = {} > 0",
    "self.V[a:a + 2] *= clip_value({}) / 9",
    "if {} > 0: self.int32_counts[s] += 1",
]
AGENT_TEMPLATE = """
def clip_value(x):
    return float(max(-9.0, min(9.0, float(x))))

@agents.compilable
class GeneratedAgent(agents.PredictionAgent):
    def __init__(self, env):
        super().__init__(env, gamma=0.9, initial_value=0.25)
        self.n = 0
        self.x = 1.5
        self.memory = agents.Memory(float)
        self.counts = np.ones(12, np.int64)
        self.flags = np.zeros(12, bool)
        self.int32_counts = np.ones(12, np.int32)
        self.memory.append(1.0)

    def update(self, s, a, r, s2, terminated, truncated):
        self.n += 1
        {}
"""


def generate_agent_source(seed):
    choose = random.Random(seed).choice

    def generate_expression(depth):
        if depth == 0:
            return choose(OPERANDS)
        return choose(EXPRESSION_TEMPLATES).format(generate_expression(depth - 1), generate_expression(depth - 1))

    lines = [choose(STATEMENT_TEMPLATES).format(generate_expression(choose([1, 2]))) for _ in range(3)]
    return AGENT_TEMPLATE.format("\n        ".join(lines))


def train_and_snapshot(cls, compiled):
    env = make_grid(slip=0.2, max_episode_steps=30)
    agent = cls(env)
    error_type = None
    try:
        with np.errstate(all="ignore"):
            agents.train(agent, env, steps=6000, seed=0, compiled=compiled)
    except (ArithmeticError, ValueError, TypeError) as error:
        if isinstance(error, agents.NotCompilable):
            return None
        error_type = type(error)
    return error_type, agent.V, agent.n, agent.x, agent.memory, agent.counts, agent.flags, agent.int32_counts


UNSUPPORTED_SEEDS = (5, 11)  # These rules use operations that the JIT rejects.


@pytest.mark.parametrize("seed", range(20))
def test_backends_match_on_generated_rule(seed):
    namespace = {"__name__": "generated", "agents": agents, "np": np, "math": math}
    exec(source := generate_agent_source(seed), namespace)
    result = train_and_snapshot(namespace["GeneratedAgent"], compiled=True)
    expected = None if seed in UNSUPPORTED_SEEDS else train_and_snapshot(namespace["GeneratedAgent"], compiled=False)
    np.testing.assert_equal(result, expected, err_msg=source)
