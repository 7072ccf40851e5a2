"""Textbook dynamic programming, and comparisons of the fast solvers with it."""

from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import LEFT, compute_reference_action_values, generate_worlds, make_grid, make_grid_without_warnings
from hypothesis import given

import agents
from gridworld_gym import PRESETS, load_world


def run_sweeps(sweeps, sweep_count):
    return next(islice(sweeps, sweep_count - 1, None))


@given(generate_worlds())
def test_fast_solvers_match_textbook_algorithms(world):
    env = make_grid_without_warnings(world)
    gamma = 0.5
    solution = agents.value_iteration(env, gamma=gamma)
    V = agents.exact_values(env, gamma=gamma)
    for in_place in (False, True):
        np.testing.assert_allclose(
            run_sweeps(agents.evaluation_sweeps(env, gamma=gamma, in_place=in_place), 45), V, atol=1e-11
        )
        iterated_V = run_sweeps(agents.value_iteration_sweeps(env, gamma=gamma, in_place=in_place), 45)
        np.testing.assert_allclose(iterated_V, solution.V, atol=1e-11)
    steps = list(agents.policy_iteration_steps(env, gamma=gamma))
    assert all((current.V >= previous.V - 1e-12).all() for previous, current in pairwise(steps))
    np.testing.assert_allclose(steps[-1].V, agents.policy_iteration(env, gamma=gamma).V, atol=1e-11)
    np.testing.assert_allclose(
        agents.action_values(V, env, gamma=gamma), compute_reference_action_values(env, V, gamma), atol=1e-12
    )


@pytest.mark.parametrize("name", PRESETS)
def test_policy_iteration_steps_converge_to_optimum_on_every_preset(name):
    env = make_grid(name)
    gamma = load_world(name).gamma
    *_, final_solution = agents.policy_iteration_steps(env, gamma=gamma)
    np.testing.assert_allclose(final_solution.V, agents.value_iteration(env, gamma=gamma).V, atol=1e-9)


def test_policy_iteration_matches_sutton_and_barto_figure_4_1():
    first, second = agents.policy_iteration_steps(make_grid("corners"), gamma=1)
    assert (first.V[1], first.pi[1].tolist()) == (pytest.approx(-14), [0.25] * 4)
    assert second.V[:4].tolist() == [0, -1, -2, -3]
    assert second.pi[[1, 3, 5]].tolist() == [[0, 0, 1, 0], [0, 0.5, 0.5, 0], [0.5, 0, 0.5, 0]]


def test_undiscounted_policy_iteration_prefers_zero_reward_cycle_to_negative_termination():
    *_, final_solution = agents.policy_iteration_steps(
        make_grid("S.T", cells={"T": {"reward": -1, "terminal": True}}), gamma=1
    )
    assert not final_solution.V.any()


@pytest.mark.parametrize(
    "create_iterator", [agents.evaluation_sweeps, agents.value_iteration_sweeps, agents.policy_iteration_steps]
)
def test_invalid_gamma_is_rejected_before_first_sweep(book, create_iterator):
    with pytest.raises(ValueError, match="gamma"):
        create_iterator(book, gamma=2)


def test_reference_values_follow_declared_estimate(book):
    left_policy = [LEFT] * 12
    solution = agents.value_iteration(book, gamma=0.9)
    V, V_left = (agents.exact_values(book, gamma=0.9, policy=policy) for policy in (None, left_policy))
    attributes = {"gamma": 0.9, "V": np.zeros(12), "Q": np.zeros((12, 4))}
    for agent, expected in [
        (agents.TdAgent(book, gamma=0.9, policy=left_policy), V_left),
        (agents.SarsaAgent(book, gamma=0.9), solution.Q),
        (SimpleNamespace(gamma=0.9, V={}), V),
        (SimpleNamespace(gamma=0.9, V={}, pi=left_policy), V_left),
        (SimpleNamespace(**attributes, pi=left_policy), solution.Q),
        (SimpleNamespace(**attributes, estimates="v_pi"), V),
        (
            SimpleNamespace(**attributes, estimates="q_pi", pi=left_policy),
            compute_reference_action_values(book, V_left, 0.9),
        ),
    ]:
        np.testing.assert_allclose(agents.reference_values(agent, book), expected, atol=1e-12)
    for agent, message in [
        (SimpleNamespace(**attributes, estimates="V*"), "estimates must"),
        (SimpleNamespace(V={}), "gamma"),
    ]:
        with pytest.raises(ValueError, match=message):
            agents.reference_values(agent, book)


def test_q_pi_error_includes_only_actions_in_policy_support():
    env = make_grid("S.G")
    agent = agents.TdAgent(env, gamma=0.5, policy=[3] * 3)
    agent.Q = np.array([[9, 9, 9, 3.5], [9, 9, 9, 5], [9, 9, 9, 9]])
    assert agents.Reference.of(agent, env).rms_error(agent.Q) == pytest.approx(np.sqrt(25 / 2))


def test_solution_repr_is_concise():
    assert repr(agents.value_iteration(make_grid("S.G"), gamma=0.5)).splitlines()[:2] == [
        "Solution for 3 states and 4 actions, start value 0.5",
        "V: [0.5 1.  0. ]",
    ]
    assert len(repr(agents.value_iteration(make_grid("four-rooms"), gamma=0.5))) < 250
