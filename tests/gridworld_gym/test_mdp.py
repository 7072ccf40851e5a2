import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from helpers import generate_worlds, make_grid_without_warnings
from hypothesis import given
from scipy.sparse import csr_array, csr_matrix

import agents
from gridworld_gym import WorldError

# The forest management MDP. The state is the age class. Action 0 waits, with a risk of fire, and action 1 cuts.
T = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
R = np.array([[0, 0], [0, 1], [4, 2]])


def make_mdp(transitions=T, rewards=R, **options):
    return gym.make("gridworld_gym/Mdp-v0", transitions=transitions, rewards=rewards, **options)


@pytest.mark.parametrize(
    "mdp_args",
    [
        (T, R),
        (T.tolist(), R.tolist()),
        (T.astype(np.float32), R.T[:, :, None].repeat(3, axis=2)),
        ([csr_matrix(matrix) for matrix in T], R),
        ([csr_array(matrix) for matrix in T], [csr_array(rewards[:, None].repeat(3, axis=1)) for rewards in R.T]),
        (
            {
                s: {a: [(T[a, s, next_s], next_s, R[s, a], False) for next_s in range(3)] for a in range(2)}
                for s in range(3)
            },
            None,
        ),
    ],
)
def test_all_input_formats_yield_same_optimal_values(mdp_args):
    env = make_mdp(*mdp_args)
    wait_policy_values = np.linalg.solve(np.eye(3) - 0.9 * T[0], R[:, 0])
    assert agents.value_iteration(env, gamma=0.9).V == pytest.approx(wait_policy_values) == [26.244, 29.484, 33.484]
    assert env.unwrapped.P[2][1] == [(1, 0, 2, False)]
    check_env(env.unwrapped, skip_render_check=True)


def test_gambler_from_matrices_matches_reference_values():
    transitions = np.zeros((50, 101, 101))
    rewards = np.zeros((50, 101, 101))
    for action, capital in np.ndindex(50, 101):
        stake = min(action + 1, capital, 100 - capital)
        transitions[action, capital, [capital + stake, capital - stake]] = 0.4, 0.6
    rewards[:, :, 100] = 1
    V = agents.value_iteration(make_mdp(transitions, rewards, start=50, terminal=(0, 100)), gamma=1).V
    assert V[[0, 25, 50, 75, 100]] == pytest.approx([0, 0.16, 0.4, 0.64, 0])


def test_sampled_transitions_and_initial_states_match_distributions():
    env = make_mdp(start=[0.2, 0, 0.8], terminal=[1])
    counts = np.zeros((3, 3))
    env.reset(seed=0)
    for _ in range(10_000):
        state = env.reset()[0]
        next_state, _, terminated, *_ = env.step(0)
        counts[state, next_state] += 1
        assert terminated == (next_state == 1)
    expected = 10_000 * T[0] * [[0.2], [0], [0.8]]
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all()
    assert env.reset(options={"start": 2})[0] == 2


def test_jit_training_on_copied_env_is_bitwise_identical():
    pytest.importorskip("numba")
    env = make_mdp(start=[0.5, 0.5, 0], max_episode_steps=20)
    tables = []
    for env_copy, compiled in [(env, False), (copy.deepcopy(env), True), (pickle.loads(pickle.dumps(env)), True)]:
        agent = agents.QLearningAgent(env_copy, gamma=0.9)
        agents.train(agent, env_copy, episodes=100, seed=0, compiled=compiled)
        tables.append(agent.Q)
    np.testing.assert_array_equal(tables[1:], [tables[0]] * 2)


@given(generate_worlds())
def test_world_round_trips_through_matrices_and_p(world):
    env = make_grid_without_warnings(world)
    matrices = agents.dense_matrices(env)
    solution = agents.value_iteration(env, gamma=0.9)
    np.testing.assert_allclose(matrices["transitions"].sum(axis=2), 1)
    V = np.append(solution.V, 0)
    np.testing.assert_allclose((matrices["rewards"].T + 0.9 * matrices["transitions"] @ V).max(axis=0), V, atol=1e-11)
    for rebuilt_env in (
        make_mdp(**matrices),
        make_mdp(env.unwrapped.P, None, start=env.unwrapped.initial_state_distrib),
    ):
        assert agents.value_iteration(rebuilt_env, gamma=0.9).start_value == pytest.approx(
            solution.start_value, abs=1e-11
        )


def test_dense_matrices_convert_taxi_termination_to_absorbing_state():
    matrices = agents.dense_matrices(gym.make("Taxi-v4"))
    assert agents.value_iteration(make_mdp(**matrices), gamma=0.99).start_value == pytest.approx(6.3275, abs=5e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transitions": T.transpose(1, 0, 2)}, r"T.transpose\(1, 0, 2\)"),
        ({"transitions": T[0]}, r"R\[s\] with shape \(3,\)"),
        ({"transitions": T[0, :2]}, "must be a square matrix P"),
        ({"transitions": T.transpose(0, 2, 1)}, "state 0, action 0: the probabilities must sum to 1, got 0.3"),
        ({"transitions": T + np.array([1, -1, 0])}, "negative"),
        ({"transitions": T * np.nan}, "NaN"),
        ({"transitions": "T"}, "arrays of numbers"),
        ({"rewards": R.T}, r"shape \(2, 3\)"),
        ({"rewards": R * np.array([1, np.nan])}, "action 1: a reward is not finite"),
        ({"rewards": None}, "transitions must map each state"),
        ({"transitions": {0: {0: [(1, 0, 0, True)]}}}, "rewards must be None"),
        ({"transitions": {0: {0: [(1, 1, 0, True)]}}, "rewards": None}, "next state 1 is not a key"),
        ({"transitions": {0: {0: []}}, "rewards": None}, "must sum to 1, got 0"),
        ({"start": 3}, "start must"),
        ({"start": [0.5, 0.4, 0]}, "start must"),
        ({"terminal": [0], "start": 0}, "start must .* got the terminal state 0"),
        ({"terminal": [-1]}, "terminal must"),
        ({"terminal": [False, False, True]}, "terminal must"),
    ],
)
def test_invalid_definition_raises(options, message):
    with pytest.raises(WorldError, match=message):
        make_mdp(**options)


def test_spec_round_trips_through_json():
    for env in (make_mdp(T.tolist(), R.tolist()), make_mdp(make_mdp().unwrapped.P, None)):
        assert gym.make(EnvSpec.from_json(env.spec.to_json())).unwrapped.P == make_mdp().unwrapped.P


def test_state_action_rewards_accept_sparse_matrix():
    from scipy.sparse import csr_array

    env = gym.make("gridworld_gym/Mdp-v0", transitions=[np.eye(3)] * 2, rewards=csr_array([[0, 1], [2, 0], [0, 0]]))
    np.testing.assert_allclose(agents.value_iteration(env, gamma=0.5).V, [2, 4, 0])


def test_reward_process_uses_reward_of_source_state():
    """David Silver's student Markov reward process. The states are C1, C2, C3, Pass, Pub, Facebook and Sleep."""
    P = np.zeros((7, 7))
    P[[0, 0, 1, 1, 2, 2, 3], [1, 5, 2, 6, 3, 4, 6]] = 0.5, 0.5, 0.8, 0.2, 0.6, 0.4, 1
    P[4, :3] = 0.2, 0.4, 0.4
    P[5, [0, 5]] = 0.1, 0.9
    P[6, 6] = 1
    rewards = np.array([-2, -2, -2, 10, 1, -1, 0])
    for matrix in (P, P.tolist(), csr_array(P)):
        V = agents.exact_values(make_mdp(matrix, rewards), gamma=0.9)
        np.testing.assert_allclose(V, np.linalg.solve(np.eye(7) - 0.9 * P, rewards), atol=1e-12)
    assert agents.exact_values(make_mdp(T, [1, 2, 3]), gamma=0).tolist() == [1, 2, 3]


def test_negative_infinite_reward_marks_action_illegal():
    transitions = T.copy()
    transitions[0, 2] = 0  # The row of an illegal action is ignored.
    env = make_mdp(transitions, [[0, 0], [0, 1], [-np.inf, 2]])
    assert (env.unwrapped.legal.tolist(), list(env.unwrapped.P[2])) == ([[1, 1], [1, 1], [0, 1]], [1])
    solution = agents.value_iteration(env, gamma=0.9)
    for rebuilt_env in (make_mdp(**agents.dense_matrices(env)), make_mdp(env.unwrapped.P, None)):
        np.testing.assert_allclose(agents.value_iteration(rebuilt_env, gamma=0.9).Q[:3], solution.Q)


NAMED_TRANSITIONS = {
    "hall": {"open": [(0.5, 7, 0, False), (0.5, -2, 1, False)], 3: [(1, "out", 5, True)]},
    7: {1: [(1, "hall", 2, False)]},
    -2: {},
}


@pytest.mark.parametrize("transitions", [NAMED_TRANSITIONS, NAMED_TRANSITIONS.__getitem__])
def test_dict_and_function_support_named_states_and_actions(transitions):
    env = make_mdp(transitions, None, start={"hall": 0.25, 7: 0.75})
    base_env = env.unwrapped
    assert (base_env.state_names, base_env.action_names) == ((-2, 7, "hall", "out"), (1, 3, "open"))
    assert base_env.legal.tolist() == [[1, 1, 1], [1, 0, 0], [0, 1, 1], [1, 1, 1]]
    assert base_env.initial_state_distrib.tolist() == [0, 0.75, 0.25, 0]
    state, info = env.reset(options={"start": "hall"})
    assert (state, info["action_mask"].tolist(), base_env.action_masks().tolist()) == (2, [0, 1, 1], [0, 1, 1])
    with pytest.raises(ValueError, match=r"not legal in state 'hall'.*1 \(3\), 2 \('open'\)"):
        env.step(0)
    assert env.step(1)[:3] == (3, 5, True)

    V = agents.exact_values(env, gamma=1, policy={"hall": "open", 7: {1: 1.0}})
    assert V.tolist() == pytest.approx([0, 5, 3, 0])  # V(hall) = ½ + ½ V(7), and V(7) = 2 + V(hall)
    assert agents.rms_error({7: 5, "hall": 3}, env, gamma=1, policy={"hall": "open", 7: 1}) < 1e-12
    for policy, message in [({"hall": 1, 7: 1}, "action 1 in state 'hall'"), ({"hall": 3}, "state 7 is missing")]:
        with pytest.raises(ValueError, match=message):
            agents.exact_values(env, gamma=1, policy=policy)


@pytest.mark.parametrize(
    ("transitions", "start", "message"),
    [
        (
            {"a": {"go": [(0.5, "a", 0, False)]}},
            "a",
            "state 'a', action 'go': the probabilities must sum to 1, got 0.5",
        ),
        ({"a": {"go": [(1, "b", 0, False)]}}, "a", "state 'a': next state 'b' is not a key of transitions"),
        ({"a": {"go": [(1, "a", 0)]}}, "a", "state 'a', action 'go'"),
        ({"a": {"go": [(1, ["a"], 0, False)]}}, "a", "unhashable"),
        (NAMED_TRANSITIONS, "hal", "start must be a state.*got 'hal'"),
        (NAMED_TRANSITIONS, -2, "terminal state -2"),
        (NAMED_TRANSITIONS.get, None, "start must be a state .* if transitions is a function"),
        (lambda state: None, "a", "state 'a'"),
        (lambda n: {"double": [(1, 2 * n, 0, False)]}, 1, "may be infinite"),
        pytest.param(lambda n: {"on": [(1, n + 1, 0, False)]}, 0, "may be infinite", marks=pytest.mark.slow),
    ],
)
def test_errors_report_state_and_action_names(transitions, start, message):
    with pytest.raises(WorldError, match=message):
        make_mdp(transitions, None, start=start)


def test_spec_with_named_states_round_trips_through_json():
    for P, start in [({"a": {"go": [(1, "a", 1, False)]}}, "a"), ({-1: {5: [(1, 3, 1, True)]}, 3: {}}, {-1: 1})]:
        env = make_mdp(P, None, start=start)
        rebuilt_env = gym.make(EnvSpec.from_json(env.spec.to_json())).unwrapped
        assert (rebuilt_env.P, rebuilt_env.state_names) == (env.unwrapped.P, env.unwrapped.state_names)


def test_assigning_mdp_attribute_raises():
    with pytest.raises(AttributeError, match="Create a new env"):
        make_mdp().unwrapped.start = 1


class LabeledArray:
    """An array-like that yields its column labels when iterated, as a DataFrame does."""

    def __init__(self, values):
        self.values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return self.values.astype(dtype or float)

    def __iter__(self):
        return iter(range(self.values.shape[-1]))


def test_labels_of_array_like_are_not_read_as_rewards():
    assert make_mdp(T, LabeledArray(R)).unwrapped.P == make_mdp().unwrapped.P
    for rewards in ({0: 10, 1: 20, 2: 30}, -1):
        with pytest.raises(WorldError, match="rewards"):
            make_mdp(T, rewards)


@pytest.mark.parametrize("start", [LabeledArray([0, 1, 0]), tuple(np.float32([0, 1, 0])), tuple(np.int64([0, 1, 0]))])
def test_start_accepts_array_like_distribution(start):
    assert make_mdp(start=start).reset()[0] == 1


def test_default_start_is_first_key_or_lowest_numeric_key():
    def get_initial_state(*states):
        env = make_mdp({state: {"stay": [(1, state, 0, False)]} for state in states}, None)
        return env.unwrapped.state_names[env.reset()[0]]

    assert (get_initial_state("here", 2, 1), get_initial_state(2, 1), get_initial_state(1.0, 0.0)) == ("here", 1, 0)


@pytest.mark.parametrize("outcome", [(1, 7, 0, False), (1, None, 0, True), (1, 1, None, True)])
def test_transitions_of_terminal_state_are_ignored(outcome):
    env = make_mdp({0: {0: [(1, 1, 5, False)]}, 1: {0: [outcome]}}, None, terminal=[1])
    assert agents.exact_values(env, gamma=1).tolist() == [5, 0]


def test_digit_string_names_remain_strings():
    env = make_mdp({"a": {name: [(1, "a", len(name), True)] for name in ("01", "1")}}, None)
    assert agents.exact_values(env, gamma=1, policy={"a": "01"}).tolist() == [2]


@pytest.mark.parametrize("first_state", [0, "begin"])
def test_mixed_type_names_keep_indices_through_json(first_state):
    actions = {"stop": [(1, "end", 3, True)], 2: [(1, 1, 2, False)], 1: [(1, first_state, 1, False)]}
    env = make_mdp({first_state: actions, 1: actions}, None)
    rebuilt_env = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert rebuilt_env.unwrapped.P == env.unwrapped.P
    assert rebuilt_env.reset()[0] == env.reset()[0]


def test_callable_policy_uses_indices_and_dict_policy_uses_names():
    env = make_mdp({0: {a: [(1, 0, 10 * a, True)] for a in (-1, 0, 1)}}, None)
    policies = [{0: 1}, {0: {1: 1.0}}, [1], lambda state: 1, lambda state: {1: 1.0}]
    assert [agents.exact_values(env, gamma=1, policy=policy)[0] for policy in policies] == [10, 10, 0, 0, 0]


def test_classic_problem_accepts_start_and_gamma_overrides():
    env = gym.make("gridworld_gym/Gambler-v0", start=10, gamma=0.5).unwrapped
    assert (env.state_names[env.reset()[0]], env.gamma) == (10, 0.5)
