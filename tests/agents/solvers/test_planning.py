import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from helpers import (
    LEFT,
    RIGHT,
    UP,
    compute_reference_action_values,
    generate_worlds,
    make_grid,
    make_grid_without_warnings,
    make_open_field,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

import agents
from agents import (
    evaluation_sweeps,
    exact_values,
    policy_iteration,
    rms_error,
    value_iteration,
)
from agents.jit import dispatch
from agents.mdp import describe_env
from agents.mdp.graph import find_reachable_states
from agents.solvers import evaluation, linalg, optimal
from agents.solvers.improvement import QuotientMdp
from gridworld_gym import random_maze

SOLVERS = pytest.mark.parametrize("solve", [value_iteration, policy_iteration])


@pytest.mark.parametrize(
    ("name", "optimal_value", "uniform_value", "state_count"),
    [
        ("FrozenLake-v1", 0.5420, 0.004477, 11),
        ("CliffWalking-v1", -12.2479, -150.896102, 37),
        ("Taxi-v4", 6.3275, -39.385973, 400),
    ],
)
def test_solvers_match_known_values_of_gymnasium_envs(name, optimal_value, uniform_value, state_count):
    env = gym.wrappers.RecordEpisodeStatistics(agents.Indexed(gym.make(name)))
    initial_distribution = env.unwrapped.initial_state_distrib
    assert initial_distribution @ exact_values(env, gamma=0.9) == pytest.approx(uniform_value, abs=5e-7)
    for solve in (value_iteration, policy_iteration):
        assert initial_distribution @ solve(env, gamma=0.99).V == pytest.approx(optimal_value, abs=5e-5)
    assert find_reachable_states(describe_env(env).model).sum() == state_count


@given(generate_worlds())
def test_exact_values_satisfy_bellman_equations(world):
    env = make_grid_without_warnings(world)
    pi = np.random.default_rng(0).dirichlet(np.ones(len(world.actions)), size=world.grid.size)
    V = exact_values(env, gamma=0.9, policy=pi)
    np.testing.assert_allclose(V, (pi * compute_reference_action_values(env, V, 0.9)).sum(axis=1), atol=1e-12)
    solution = value_iteration(env, gamma=0.9)
    exact_solution = policy_iteration(env, gamma=0.9)
    np.testing.assert_allclose(solution.Q, compute_reference_action_values(env, solution.V, 0.9), atol=1e-12)
    for V in (solution.Q.max(axis=1), exact_solution.V, exact_values(env, gamma=0.9, policy=solution.pi)):
        np.testing.assert_allclose(V, solution.V, atol=1e-9)
    np.testing.assert_array_equal(solution.pi, exact_solution.pi)


@given(generate_worlds())
def test_undiscounted_solution_matches_discounted_limit_or_raises(world):
    env = make_grid_without_warnings(world)
    short_horizon_V, long_horizon_V = (policy_iteration(env, gamma=1 - gap).V for gap in (1e-7, 1e-8))
    is_unbounded = abs(long_horizon_V) > 5 * abs(short_horizon_V) + 1  # V grows with the horizon.
    for solve in (value_iteration, policy_iteration):
        if is_unbounded[find_reachable_states(describe_env(env).model)].any():
            with pytest.raises(ValueError, match="not finite"):
                solve(env, gamma=1)
            continue
        solution = solve(env, gamma=1)
        is_finite = np.isfinite(solution.V)
        assert not (is_finite & is_unbounded).any()
        assert is_finite[find_reachable_states(describe_env(env).model)].all()
        np.testing.assert_allclose(solution.V[is_finite], long_horizon_V[is_finite], rtol=1e-3, atol=1e-3)
        for policy in (solution.pi, solution.pi.argmax(axis=1)):
            np.testing.assert_allclose(
                exact_values(env, gamma=1, policy=policy)[is_finite], solution.V[is_finite], atol=1e-6
            )


@pytest.mark.parametrize(("in_place", "expected"), [(False, -0.25), (True, -0.19375)])
def test_evaluation_sweeps_converge_to_exact_values(book, in_place, expected):
    sweeps = list(itertools.islice(evaluation_sweeps(book, gamma=0.9, in_place=in_place), 300))
    assert sweeps[0][6] == pytest.approx(expected)
    np.testing.assert_allclose(sweeps[-1], exact_values(book, gamma=0.9), atol=1e-12)


def test_rms_error_includes_only_reachable_nonterminal_states():
    env = make_grid(".S.G#.")  # Moving right, V is 0.5 and 1 in the two reachable non-terminal states.
    assert rms_error([9, 3.5, 5, 9, 9, 9], env, gamma=0.5, policy=[RIGHT] * 6) == pytest.approx(np.sqrt(25 / 2))
    for V, message in [(np.zeros(5), "shape"), (np.full(6, np.nan), "not finite")]:
        with pytest.raises(ValueError, match=message):
            rms_error(V, env, gamma=0.5)


def test_undiscounted_improper_policy_is_rejected_unless_rewards_are_zero():
    env = make_grid("S.G", step_reward=-1)
    for evaluate in (exact_values, evaluation_sweeps):
        with pytest.raises(ValueError, match=r"cell \(0, 0\) episodes may never terminate"):
            evaluate(env, gamma=1, policy=[LEFT] * 3)
    assert policy_iteration(env, gamma=1).V.tolist() == [0, 1, 0]
    # A zero-reward cycle has a finite value.
    assert exact_values(make_grid("SXG"), gamma=1, policy=[UP, LEFT, UP]).tolist() == [0, 0, 0]


@SOLVERS
@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1"])
def test_undiscounted_optimal_policy_is_proper(solve, name):
    env = gym.make(name, max_episode_steps=-1)
    solution = solve(env, gamma=1)
    assert solution.V[0] == pytest.approx(14 / 17 if name == "FrozenLake-v1" else 1, abs=1e-9)
    for policy in (solution.pi, solution.pi.argmax(axis=1)):
        result = agents.score(policy, env, gamma=1)
        assert (result.value, result.loops) == (pytest.approx(solution.V[0], abs=1e-9), False)


@SOLVERS
def test_undiscounted_solver_prefers_zero_reward_cycle_and_rejects_unbounded_values(solve):
    solution = solve(make_grid("S.T", cells={"T": {"reward": -1, "terminal": True}}), gamma=1)
    assert not solution.V.any()
    assert solution.pi[1, RIGHT] == 0
    with pytest.raises(ValueError, match="unbounded reward"):
        solve(make_grid("S.G", step_reward=0.1), gamma=1)
    with pytest.raises(ValueError, match="unbounded reward"):
        solve(make_grid("S.", bump_reward=1), gamma=1)
    with pytest.raises(ValueError, match=r"cell \(0, 3\) episodes never terminate"):
        solve(make_grid("SG#S", step_reward=-1), gamma=1)


@SOLVERS
def test_unreachable_state_does_not_affect_other_values(solve):
    env = make_grid("S.G#.", step_reward=-1)
    solution = solve(env, gamma=1)
    assert (solution.V.tolist(), solution.start_value, solution.Q[0].max()) == ([0, 1, 0, 0, -np.inf], 0, 0)
    np.testing.assert_array_equal(exact_values(env, gamma=1, policy=solution.pi), solution.V)
    V = solve(make_grid("S.G#.A", step_reward=-1, cells={"A": {"reward": 1}}), gamma=1).V
    np.testing.assert_array_equal(V, [0, 1, 0, 0, np.nan, np.nan])


@SOLVERS
def test_tied_actions_have_equal_probability(book, solve):
    assert solve(book, gamma=0.9).pi[8].tolist() == [0.5, 0, 0, 0.5]


@SOLVERS
def test_policy_reaches_goal_with_vanishing_discounted_value(solve):
    env = make_grid(random_maze(61, 61, seed=0), max_episode_steps=-1)
    assert not agents.score(solve(env, gamma=0.5).pi, env, gamma=0.5).loops


def make_maze_with_holes(side_length, **fields):
    rows = [list(row) for row in random_maze(side_length, side_length, seed=0).layout]
    for i in range(1, side_length - 1, 10):
        rows[i][i] = "H"
    return make_grid(["".join(row) for row in rows], **fields)


@SOLVERS
@pytest.mark.parametrize(
    ("make_env", "gamma"),
    [
        (lambda: make_grid("HS" + "." * 5000 + "G"), 0.9999),
        (lambda: make_grid("HS" + "." * 5000 + "G", slip=0.2, step_reward=-1e-5), 1),
        (lambda: make_grid("HS" + "." * 5000 + "G", actions=["left", "right"]), 1),
        (lambda: make_maze_with_holes(61), 0.9999),
        (lambda: make_maze_with_holes(61, step_reward=-1e-4), 1),
    ],
)
def test_long_paths_need_at_most_four_policy_evaluations(monkeypatch, solve, make_env, gamma):
    original_evaluate = QuotientMdp.evaluate_policy
    calls = []
    monkeypatch.setattr(QuotientMdp, "evaluate_policy", lambda *args: calls.append(0) or original_evaluate(*args))
    assert solve(make_env(), gamma=gamma).start_value > 0.5
    assert len(calls) <= 4


def compute_goal_distances(rows):
    """Return each cell's distance to G, by a breadth-first search that is independent of the package."""
    distances = {(len(rows) - 1, len(rows[0]) - 1): 0}
    for row, col in (queue := list(distances)):
        for r, c in [(row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)]:
            if 0 <= r < len(rows) and 0 <= c < len(rows[0]) and rows[r][c] in "S." and (r, c) not in distances:
                distances[r, c] = distances[row, col] + 1
                queue.append((r, c))
    return distances


@SOLVERS
@pytest.mark.parametrize(("side_length", "gamma", "seed"), [(85, 0.9, 0), (120, 0.5, 1), (16, 0.1, 2), (60, 0.9999, 3)])
def test_values_on_large_maps_with_holes_match_shortest_paths(solve, side_length, gamma, seed):
    cells = np.random.default_rng(seed).choice(list(".#H"), (side_length, side_length), p=[0.85, 0.1, 0.05])
    cells[0] = "."
    cells[:, -1] = "."
    cells[0, 0] = "S"
    cells[1, 1] = "H"
    cells[-1, -1] = "G"
    env = make_grid(cells.tolist())
    distances = compute_goal_distances(cells)
    expected = np.zeros((side_length, side_length))
    for cell, distance in distances.items():
        expected[cell] = gamma ** (distance - 1) if distance else 0
    solution = solve(env, gamma=gamma)
    for V in (
        solution.V,
        *(exact_values(env, gamma=gamma, policy=pi) for pi in (solution.pi, solution.pi.argmax(axis=1))),
    ):
        np.testing.assert_allclose(V, expected.ravel(), rtol=1e-9, atol=0)


@SOLVERS
def test_policy_avoids_hole_when_values_underflow(solve):
    solution = solve(make_grid("HS" + "." * 2000 + "G"), gamma=0.3)
    assert solution.start_value == 0
    assert solution.pi[1:-1, RIGHT].min() == 1


@given(generate_worlds(), st.sampled_from([1e-30, 1e-9, 3.0, 1e20]))
def test_optimal_policy_is_invariant_to_reward_scaling(world, scale):
    def scale_reward(reward):
        return None if reward is None else scale * reward

    cells = {
        symbol: replace(cell, reward=scale_reward(cell.reward))
        for symbol, cell in world.symbols.items()
        if symbol != "#"
    }
    scaled_world = replace(
        world,
        cells=cells,
        step_reward=scale_reward(world.step_reward),
        bump_reward=scale_reward(world.bump_reward),
        reward_noise=scale_reward(world.reward_noise),
    )
    for solve in (value_iteration, policy_iteration):
        solution, scaled_solution = (
            solve(make_grid_without_warnings(variant), gamma=0.9) for variant in (world, scaled_world)
        )
        np.testing.assert_array_equal(solution.pi, scaled_solution.pi)
        np.testing.assert_allclose(solution.V, scaled_solution.V / scale, atol=1e-12)


def test_small_values_of_uniform_policy_meet_relative_tolerance():
    env = make_open_field(60)
    V = exact_values(env, gamma=0.9)
    *_, iterated_V = itertools.islice(evaluation_sweeps(env, gamma=0.9), 1500)
    assert 0 < V[0] < 1e-20
    np.testing.assert_allclose(V, iterated_V, rtol=1e-9)


@pytest.mark.parametrize("mode", ["compiled", "numpy", "sweep-limit"])
def test_large_value_iteration_is_accurate(monkeypatch, mode):
    if mode == "compiled":
        pytest.importorskip("numba")
        monkeypatch.setattr(dispatch, "JIT_THRESHOLD", 0)
    if mode == "sweep-limit":
        monkeypatch.setattr(optimal, "MAX_INITIAL_SWEEPS", 2)
    env = make_open_field(50, slip=0.2, step_reward=-0.1)
    solution = value_iteration(env, gamma=0.99)
    exact_V = policy_iteration(env, gamma=0.99).V
    assert abs(solution.V - exact_V).max() < 1e-6
    assert abs(exact_values(env, gamma=0.99, policy=solution.pi) - exact_V).max() < 1e-6


@pytest.mark.parametrize("policy", [None, [[0.1, 0.3, 0.1, 0.5]] * 3600])
def test_bicgstab_sparse_and_dense_solvers_agree(monkeypatch, policy):
    env = make_open_field(60, slip=0.1, step_reward=-1e-3, wind=[0, 1] * 30)
    bicgstab_V = exact_values(env, gamma=0.9, policy=policy)
    # The stub reports convergence with an incorrect solution.
    monkeypatch.setattr("scipy.sparse.linalg.bicgstab", lambda A, b, *_, **__: (b, 0))
    np.testing.assert_allclose(exact_values(env, gamma=0.9, policy=policy), bicgstab_V, rtol=0, atol=1e-9)
    dense_V = exact_values(make_grid("windy"), gamma=1)
    monkeypatch.setattr(linalg, "MAX_DENSE_STATES", 0)
    np.testing.assert_allclose(exact_values(make_grid("windy"), gamma=1), dense_V)


def test_overflow_and_ill_conditioning_raise_value_error(monkeypatch):
    with pytest.raises(ValueError, match="overflow"):
        exact_values(make_grid(step_reward=1e308), gamma=0.99)
    with pytest.raises(ValueError, match="overflow"):
        value_iteration(make_grid(step_reward=1e308), gamma=0.99)
    corridor = make_grid("S" + "." * 40 + "G", actions=["left", "right"], step_reward=-1)
    monkeypatch.setattr(linalg, "MAX_REDUCTION_COST", 10)
    with pytest.raises(ValueError, match="too long"):
        exact_values(corridor, gamma=1, policy=[[0.9, 0.1]] * 42)


@pytest.mark.parametrize("length", [5, 10, 13, 40, 310])
def test_evaluation_is_accurate_for_any_episode_length(length):
    p_left = 0.9 if length < 300 else 0.6
    env = make_grid(
        "S" + "." * (length - 1) + "G", actions=["left", "right"], step_reward=-1, cells={"G": {"terminal": True}}
    )
    passage_times = [1 / (1 - p_left)]
    for _ in range(length - 1):
        passage_times.append((1 + p_left * passage_times[-1]) / (1 - p_left))
    V = exact_values(env, gamma=1, policy=[[p_left, 1 - p_left]] * (length + 1))
    np.testing.assert_allclose(-V[:-1], np.cumsum(passage_times[::-1])[::-1], rtol=1e-9)


@SOLVERS
@pytest.mark.parametrize(("size", "seed", "slip"), [(30, 9, 0.2), (30, 6, 0.1), (50, 0, 0.1)])
def test_policy_is_optimal_on_lakes_with_near_zero_action_gaps(solve, size, seed, slip):
    env = make_grid(generate_random_map(size, 0.9, seed), slip=slip)
    solution = solve(env, gamma=1)
    np.testing.assert_allclose(
        compute_reference_action_values(env, solution.V, 1).max(axis=1), solution.V, rtol=0, atol=1e-10
    )
    np.testing.assert_allclose(exact_values(env, gamma=1, policy=solution.pi), solution.V, rtol=0, atol=1e-6)


@SOLVERS
@pytest.mark.parametrize("seed", [252, 703, 1, 2])
def test_undiscounted_policy_is_optimal_on_slippery_maps(solve, seed):
    rng = np.random.default_rng(seed)
    side_length = int(rng.choice([8, 12, 20, 30]))
    cells = rng.choice(list(".#HX"), (side_length, side_length), p=[0.85, 0.05, 0.05, 0.05])
    cells[0, 0] = "S"
    cells[-1, -1] = "G"
    env = make_grid_without_warnings(cells.tolist(), slip=float(rng.choice([0.1, 0.2, 2 / 3])))
    solution = solve(env, gamma=1)
    np.testing.assert_allclose(
        compute_reference_action_values(env, solution.V, 1).max(axis=1), solution.V, rtol=0, atol=1e-12
    )
    for policy in (solution.pi, solution.pi.argmax(axis=1)):
        np.testing.assert_allclose(exact_values(env, gamma=1, policy=policy), solution.V, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("module", "limit_name", "size"), [(evaluation, "MAX_OUTCOMES", 1600), (linalg, "MAX_TRANSITIONS", 1516)]
)
def test_size_limits_are_enforced_at_boundary(monkeypatch, module, limit_name, size):
    monkeypatch.setattr(module, limit_name, size)
    assert exact_values(make_open_field(20), gamma=0.9)[0] > 0
    monkeypatch.setattr(module, limit_name, size - 1)
    with pytest.raises(ValueError, match=f"limit of {size - 1:,}"):
        exact_values(make_open_field(20), gamma=0.9)


@pytest.mark.parametrize("length", [8, 11])
def test_iterative_refinement_is_accurate_without_state_reduction(monkeypatch, length):
    monkeypatch.setattr(linalg, "MAX_REDUCTION_COST", 0)
    env = make_grid("S" + "." * length + "G", actions=["left", "right"])
    np.testing.assert_allclose(exact_values(env, gamma=1, policy=[[0.9, 0.1]] * (length + 2))[:-1], 1, rtol=1e-10)


def test_unreachable_cycle_values_have_sign_of_rewards():
    cells = {"A": {"reward": 1}, "B": {"reward": -1}}
    V = exact_values(make_grid("SG#A#B#AB#.", cells=cells, actions=["left", "right"]), gamma=1)
    np.testing.assert_array_equal(V[[3, 5, 7, 8, 10]], [np.inf, -np.inf, np.nan, np.nan, 0])


@SOLVERS
def test_policy_collects_reward_before_entering_zero_reward_cycle(solve):
    cells = {"A": {"on": "leave", "reward": 1, "teleport": [0, 4]}}
    env = make_grid("S.A#.", cells=cells, actions=["left", "right"])
    assert exact_values(env, gamma=1, policy=solve(env, gamma=1).pi.argmax(axis=1))[0] == 1


def test_value_iteration_finds_secondary_goal_without_linear_solves(monkeypatch):
    monkeypatch.setattr(QuotientMdp, "evaluate_policy", None)
    env = make_grid("T" + "." * 1500 + "S" + "." * 3000 + "G", cells={"T": {"reward": 0.9, "terminal": True}})
    assert value_iteration(env, gamma=0.999).start_value == pytest.approx(0.9 * 0.999**1500)


def test_slippery_corridor_needs_at_most_three_end_component_searches(monkeypatch):
    original_search = csgraph.connected_components
    calls = []
    monkeypatch.setattr(
        csgraph, "connected_components", lambda *args, **kwargs: calls.append(0) or original_search(*args, **kwargs)
    )
    env = make_grid("H" + "." * 200 + "S" + "." * 200 + "G", actions=["left", "right"], noise=0.5)
    assert value_iteration(env, gamma=1).start_value == pytest.approx(0.5)
    assert len(calls) <= 3
