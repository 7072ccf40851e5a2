import numpy as np
import pytest
from helpers import feed_episode, make_grid
from hypothesis import given
from hypothesis import strategies as st

import agents
from agents.algorithms.buffers import Predecessors, PriorityQueue

A, B, C, D = range(4)


def test_dyna_q_plus_bonus_grows_with_time_since_last_visit(book):
    agent = agents.DynaQAgent(book, gamma=0, alpha=1, planning_steps=500, bonus=0.5, seed=0)
    feed_episode(agent, [A, B, B, B, D], [1, 0, 0, 0])
    assert agent.Q[A] == pytest.approx([1 + 0.5 * np.sqrt(3), 1, 1, 1])  # τ = 4 for the untried actions.
    assert agent.Q[B].tolist() == [0, 1, 1, 1]
    assert agent.model.recall(agent.model.row_of[A, 1]) == (A, 1, 0, A, False)


@pytest.mark.parametrize(("steps", "threshold", "expected"), [(2, 0, [0, 4, 8]), (9, 0, [2, 4, 8]), (9, 3, [0, 4, 8])])
def test_prioritized_sweeping_propagates_values_backward(book, steps, threshold, expected):
    agent = agents.PrioritizedSweepingAgent(book, gamma=0.5, alpha=1, planning_steps=steps, threshold=threshold)
    feed_episode(agent, [A, B, C, D], [0, 0, 8])
    assert agent.Q[:3, 0].tolist() == expected


def test_prioritized_sweeping_matches_dyna_q_at_convergence(book):
    dataset = agents.record(book, episodes=3, seed=0)
    sweeping = agents.PrioritizedSweepingAgent(book, gamma=0.5, alpha=1, planning_steps=1000, threshold=0)
    dyna = agents.DynaQAgent(book, gamma=0.5, alpha=1, planning_steps=1000, seed=0)
    for agent in (sweeping, dyna):
        agents.replay(agent, dataset)
    assert sweeping.Q[8].max() == 0.5**4
    np.testing.assert_allclose(sweeping.Q, dyna.Q, atol=1e-12)


@pytest.mark.slow
def test_prioritized_sweeping_converges_to_q_star_in_maze():
    env = make_grid("dyna-maze", start="anywhere")
    agent = agents.PrioritizedSweepingAgent(env, gamma=0.95, alpha=1, epsilon=1, planning_steps=5)
    agents.train(agent, env, steps=30_000, seed=0)
    np.testing.assert_allclose(agent.Q, agents.reference_values(agent, env), atol=1e-3)


@given(st.lists(st.none() | st.tuples(st.integers(0, 11), st.integers(1, 30)), min_size=30))
def test_priority_queue_pops_highest_priority_first(operations):
    queue = PriorityQueue(12)
    expected = {}
    for operation in [*operations, *[None] * 12]:
        if operation:
            queue.push(*operation)
            expected[operation[0]] = max(operation[1], expected.get(operation[0], 0))
        elif expected:
            max_priority = max(expected.values())
            assert expected.pop(queue.pop()) == max_priority
        assert len(queue) == len(expected)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2))))
def test_predecessors_reflect_latest_links(links):
    predecessors = Predecessors(3, 6)
    actual_links = []
    for link in links:
        predecessors.link(*link)
    for state in range(3):
        row = predecessors.head[state]
        while row >= 0:
            actual_links.append((row, state))
            row = predecessors.next_row[row]
    assert sorted(actual_links) == sorted(dict(links).items())
