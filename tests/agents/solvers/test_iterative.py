"""Solvers for rapidly mixing problems, compared with dense linear algebra."""

import gymnasium as gym
import numpy as np
import pytest

import agents

N_STATES = 1500


def make_random_mdp(outcome_count, reward_type, terminal_count=0, period=1):
    rng = np.random.default_rng(0)
    T = np.zeros((3, N_STATES, N_STATES))
    for action, state in np.ndindex(3, N_STATES):
        successors = rng.choice(np.arange((state + 1) % period, N_STATES, period), outcome_count, replace=False)
        T[action, state, successors] = rng.dirichlet(np.ones(outcome_count))
    reward_tables = {
        "sparse": np.eye(1, 3 * N_STATES, 7).reshape(N_STATES, 3),
        "mixed": rng.normal(size=(N_STATES, 3)),
        "negative": -rng.random((N_STATES, 3)),
    }
    R = reward_tables[reward_type]
    env = gym.make(
        "gridworld_gym/Mdp-v0", transitions=T, rewards=R, terminal=range(N_STATES - terminal_count, N_STATES)
    )
    T[:, N_STATES - terminal_count :] = 0
    R[N_STATES - terminal_count :] = 0
    return env, T, R


@pytest.mark.parametrize(
    ("mdp_arguments", "gamma"),
    [
        ((6, "sparse"), 0.5),
        ((6, "sparse"), 0.99999),
        ((6, "mixed", 30), 0.95),
        ((6, "negative", 30), 1),
        ((12, "sparse", 0, 3), 0.9),
        ((N_STATES, "mixed"), 0.95),
    ],
)
@pytest.mark.slow
def test_iterative_solvers_meet_componentwise_relative_tolerance(monkeypatch, mdp_arguments, gamma):
    env, T, R = make_random_mdp(*mdp_arguments)
    # Fail if the solver falls back to elimination.
    monkeypatch.setattr(agents.solvers.linalg, "_solve_by_elimination", None)

    def solve_dense_values(pi, rewards):
        return np.linalg.solve(np.eye(N_STATES) - gamma * np.einsum("sa,ast->st", pi, T), (pi * rewards).sum(axis=1))

    uniform_pi = np.full((N_STATES, 3), 1 / 3)
    error = agents.exact_values(env, gamma=gamma) - solve_dense_values(uniform_pi, R)
    assert (abs(error) <= 1e-9 * solve_dense_values(uniform_pi, abs(R))).all()
    for solve in (agents.value_iteration, agents.policy_iteration):
        solution = solve(env, gamma=gamma)
        V = solve_dense_values(solution.pi, R)
        magnitude = solve_dense_values(solution.pi, abs(R))
        assert (abs(solution.V - V) <= 1e-9 * magnitude).all()
        assert ((R + gamma * (T @ V).T).max(axis=1) - V <= 1e-9 * magnitude).all()
