import numpy as np
import pytest
from helpers import LEFT, RIGHT, generate_worlds, make_grid, make_grid_without_warnings
from hypothesis import given
from hypothesis import strategies as st

import agents
from agents.mdp import describe_env
from agents.solvers import evaluation
from agents.solvers.evaluation import evaluate_policies
from agents.solvers.linalg import IllConditionedError


@given(generate_worlds(), st.integers(0, 99))
def test_batch_evaluation_matches_individual_evaluation(world, seed):
    env = make_grid_without_warnings(world)
    model = describe_env(env).model
    policies = agents.greedy(np.random.default_rng(seed).integers(3, size=(5, model.n_states, model.n_actions)))
    expected = [model.compute_start_value(agents.exact_values(env, gamma=0.9, policy=pi)) for pi in policies]
    np.testing.assert_allclose(evaluate_policies(model, policies, 0.9), expected, atol=1e-9)


@pytest.mark.parametrize("max_batch_outcomes", [1, 30, 10_000])
def test_undiscounted_cycles_match_worked_example(max_batch_outcomes, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_BATCH_OUTCOMES", max_batch_outcomes)
    model = describe_env(make_grid("S.G", step_reward=-2, bump_reward=0)).model
    policies = np.eye(4)[[[RIGHT, RIGHT, 0], [RIGHT, LEFT, 0], [LEFT, LEFT, 0]]]
    assert evaluate_policies(model, policies, 1.0).tolist() == [-1, -np.inf, 0]


def test_ill_conditioned_policy_does_not_affect_rest_of_batch(monkeypatch):
    def solve_or_raise(model, pi, *args, **kwargs):
        if pi[:, LEFT].any():
            raise IllConditionedError
        return original_solve(model, pi, *args, **kwargs)

    original_solve = evaluation.solve_policy_values
    monkeypatch.setattr(evaluation, "solve_policy_values", solve_or_raise)
    policies = np.eye(4)[[[RIGHT] * 3, [LEFT] * 3, [RIGHT] * 3]]
    np.testing.assert_array_equal(
        evaluate_policies(describe_env(make_grid("S.G")).model, policies, 0.5), [0.5, np.nan, 0.5]
    )
