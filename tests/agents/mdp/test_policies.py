"""Every `policy=` parameter accepts the same policy formats, and every table parameter the same table formats."""

from collections import defaultdict
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_grid

import agents

ACTIONS = np.array([3, 3, 3, 0, 0, 0, 1, 0, 0, 2, 0, 0])
TABLE = np.eye(4)[ACTIONS]


class StubModel:
    def predict(self, observation, deterministic):
        return np.array(ACTIONS[observation]), None


POLICY_FORMATS = {
    "table": TABLE,
    "grid-shaped table": TABLE.reshape(3, 4, 4),
    "actions": ACTIONS.tolist(),
    "grid-shaped actions": ACTIONS.reshape(3, 4),
    "dict of actions": dict(enumerate(ACTIONS)),
    "nested dict keyed by cell": {divmod(s, 4): {a: 1.0} for s, a in enumerate(ACTIONS)},
    "defaultdict": defaultdict(lambda: {0: 1.0}, {divmod(s, 4): a for s, a in enumerate(ACTIONS) if a}),
    "function": lambda state: ACTIONS[state],
    "function returning probabilities": lambda state: TABLE[state],
    "function returning a dict": lambda state: {ACTIONS[state]: 1},
    "agent": agents.TdAgent(make_grid(), gamma=0.9, policy=TABLE),
    "Q": SimpleNamespace(Q=TABLE - 5),
    "model": StubModel(),
}
POLICY_READERS = {
    "agent": lambda env, policy: agents.McAgent(env, gamma=0.9, policy=policy).pi,
    "policy_table": lambda env, policy: agents.policy_table(policy, env),
    "exact_values": lambda env, policy: agents.exact_values(env, gamma=0.9, policy=policy),
    "rms_error": lambda env, policy: agents.rms_error(np.zeros(12), env, gamma=0.9, policy=policy),
    "sweeps": lambda env, policy: next(agents.evaluation_sweeps(env, gamma=0.9, policy=policy)),
    "steps": lambda env, policy: next(agents.policy_iteration_steps(env, gamma=0.9, policy=policy)).V,
    "score": lambda env, policy: agents.score(policy, env, gamma=0.9).value,
}


@pytest.mark.parametrize("format_name", POLICY_FORMATS)
def test_all_readers_accept_policy_format(book, format_name):
    np.testing.assert_array_equal(POLICY_READERS["agent"](book, POLICY_FORMATS[format_name]), TABLE)
    for read_policy in POLICY_READERS.values():
        np.testing.assert_array_equal(read_policy(book, POLICY_FORMATS[format_name]), read_policy(book, TABLE))
        assert not np.array_equal(read_policy(book, TABLE), read_policy(book, None))


def test_action_grid_must_match_map_shape(book):
    with pytest.raises(ValueError, match=r"shape \(4, 3\)"):
        agents.policy_table(ACTIONS.reshape(4, 3), book)
    assert agents.policy_table(np.ones((4, 4)), gym.make("FrozenLake-v1"))[:, 1].all()


def test_map_shape_is_inferred_from_cell_keys():
    env = SimpleNamespace(observation_space=gym.spaces.Discrete(12), action_space=gym.spaces.Discrete(4))
    np.testing.assert_array_equal(
        agents.TdAgent(env, gamma=0.9, policy=POLICY_FORMATS["nested dict keyed by cell"]).pi, TABLE
    )


def test_value_table_formats_are_equivalent(book):
    V = np.arange(12.0)
    by_cell = {divmod(s, 4): V[s] for s in range(12)}
    sparse = defaultdict(lambda: 9.0, {cell: value for cell, value in by_cell.items() if value != 9})
    for table in (V.reshape(3, 4), dict(enumerate(V)), by_cell, sparse):
        assert agents.rms_error(table, book, gamma=0.9) == agents.rms_error(V, book, gamma=0.9)
    probability_by_state_action = {(divmod(s, 4), a): 1 for s, a in enumerate(ACTIONS)}
    for Q in (probability_by_state_action, dict(enumerate(TABLE)), {s: {a: 1} for s, a in enumerate(ACTIONS)}):
        np.testing.assert_array_equal(agents.policy_table(SimpleNamespace(Q=Q), book), TABLE)


def test_greedy_splits_ties_equally_at_any_scale():
    for scale in (1e-200, 1, 1e200):
        Q = scale * np.array([[0.1 + 0.2, 0.3, 0.29], [-1, -2, -1], [0, 0, 0], [-np.inf, -1, -np.inf]])
        assert agents.greedy(Q).tolist() == [[0.5, 0.5, 0], [0.5, 0, 0.5], [1 / 3] * 3, [0, 1, 0]]


def test_rounded_probabilities_are_normalized(book):
    assert agents.policy_table([[0.3333333] * 3 + [0]] * 12, book).sum(axis=1) == pytest.approx(1, abs=1e-15)


def test_sampling_function_with_low_exploration_rate_is_rejected(book):
    agent = agents.QLearningAgent(book, gamma=0.9, epsilon=0.003, seed=0)
    agent.Q[:] = TABLE
    for policy in (agent.get_action, lambda state: agent.get_action(state)):
        with pytest.raises(ValueError, match="A stochastic policy must"):
            agents.score(policy, book, gamma=0.9)
    agent.epsilon = 0
    assert agents.score(agent.get_action, book, gamma=0.9) == agents.score(TABLE, book, gamma=0.9)
