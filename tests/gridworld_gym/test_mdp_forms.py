"""Every form that `Mdp-v0` accepts describes the same problem, and an ambiguous form is rejected."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import agents
from gridworld_gym import WorldError

make_mdp = partial(gym.make, "gridworld_gym/Mdp-v0")
GAMMA = 0.8


def solve_by_value_iteration(T, R):
    """Return V* of T[a, s, s′] and R[s, a], whose last state is terminal."""
    V = np.zeros(len(R))
    for _ in range(200):
        V[:-1] = (R + GAMMA * (T @ V).T).max(axis=1)[:-1]
    return V


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(2, 6), st.integers(1, 3))
def test_all_forms_have_same_optimal_values(seed, state_count, action_count):
    rng = np.random.default_rng(seed)
    T = rng.dirichlet(np.ones(state_count), (action_count, state_count))
    R = rng.normal(size=(state_count, action_count))
    is_illegal = rng.random(R.shape) < 0.4
    is_illegal[range(state_count), rng.integers(action_count, size=state_count)] = False
    R[is_illegal] = -np.inf
    terminal = [state_count - 1]

    def get_outcomes(state, get_name=int):
        return {
            action: [
                (p, get_name(next_state), R[state, action], False) for next_state, p in enumerate(T[action, state])
            ]
            for action in np.flatnonzero(~is_illegal[state]).tolist()
        }

    P = {state: get_outcomes(state) for state in range(state_count)}
    named_P = {f"s{state}": get_outcomes(state, "s{}".format) for state in range(state_count)}
    forms = {
        "dense": {"transitions": T, "rewards": R},
        "nested lists": {"transitions": T.tolist(), "rewards": R.tolist()},
        "sparse matrices": {"transitions": [sparse.csr_array(matrix) for matrix in T], "rewards": R},
        "sparse tensor": {"transitions": sparse.coo_array(T), "rewards": R},
        "dict": {"transitions": P},
        "list": {"transitions": list(P.values())},
        "JSON": {"transitions": json.loads(json.dumps(P))},
        "function": {"transitions": get_outcomes, "start": 0},
        "names": {"transitions": named_P, "terminal": [f"s{state_count - 1}"]},
    }
    expected = solve_by_value_iteration(T, R)
    for form, arguments in forms.items():
        env = make_mdp(**{"terminal": terminal} | arguments)
        solution = agents.value_iteration(env, gamma=GAMMA)
        np.testing.assert_allclose(solution.V, expected, atol=1e-8, err_msg=form)
        np.testing.assert_allclose(agents.policy_iteration(env, gamma=GAMMA).V, expected, atol=1e-8, err_msg=form)
        np.testing.assert_allclose(agents.exact_values(env, gamma=GAMMA, policy=solution), expected, atol=1e-8)


def test_state_reward_of_terminal_state_is_received_on_exit():
    env = make_mdp(transitions=[[0, 1, 0], [0, 0, 1], [0, 0, 1]], rewards=[0, 0, 1], terminal=[2])
    np.testing.assert_allclose(agents.exact_values(env, gamma=0.9), [0.81, 0.9, 1])
    env.reset(seed=0)
    assert [env.step(0)[1:3] for _ in range(3)] == [(0, False), (0, False), (1, True)]


@pytest.mark.parametrize("convert", [sparse.dok_array, sparse.lil_array, sparse.coo_array])
def test_sparse_formats_of_reward_process(convert):
    env = make_mdp(transitions=convert(np.array([[0.8, 0.2], [0.5, 0.5]])), rewards=[1, -1])
    np.testing.assert_allclose(agents.exact_values(env, gamma=0.5), [26 / 17, -14 / 17])


@pytest.mark.parametrize(
    ("axes", "advice"),
    [
        ((1, 0, 2), "T[s, a, s′], pass T.transpose(1, 0, 2)"),
        ((1, 2, 0), "T[s, s′, a], pass T.transpose(2, 0, 1)"),
        ((2, 1, 0), "T[s′, s, a], pass T.transpose(2, 1, 0)"),
    ],
)
def test_error_names_inverse_transposition(axes, advice):
    with pytest.raises(WorldError) as error:
        make_mdp(transitions=np.full((2, 3, 3), 1 / 3).transpose(axes), rewards=np.zeros(3))
    assert advice in str(error.value)


@pytest.mark.parametrize("terminated", ["False", np.nan])
def test_non_boolean_terminated_is_rejected(terminated):
    with pytest.raises(WorldError, match="terminated must be True or False"):
        make_mdp(transitions={"a": {"go": [(1, "a", 1, terminated)]}})


def test_integer_key_is_not_read_as_index_beside_equal_string_name():
    env = make_mdp(transitions={"high": {"1": [(1, "end", 1, True)], "2": [(1, "end", 100, True)]}, "end": {}})
    with pytest.raises(ValueError, match="key 1 is not among the actions"):
        agents.exact_values(env, gamma=1, policy={"high": 1})


@pytest.mark.parametrize("names", [(0.5, 0.25), (True, False)])
def test_json_round_trip_keeps_action_indices(names):
    env = make_mdp(transitions={0: {names[0]: [(1, 1, 1, False)], names[1]: [(1, 0, 0, False)]}, 1: {}})
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).unwrapped.P == env.unwrapped.P


def test_unknown_start_tuple_is_not_read_as_probabilities():
    with pytest.raises(WorldError, match="start must be a state"):
        make_mdp(transitions={(0, 0): {0: [(1, (1, 1), 1, False)]}, (1, 1): {}}, start=(0, 1))


def test_default_start_is_first_non_terminal_state():
    assert make_mdp(transitions={0: {}, 1: {0: [(1, 0, 3, True)]}}).reset(seed=0)[0] == 1


def test_reset_into_terminal_state_is_rejected():
    with pytest.raises(ValueError, match="non-terminal"):
        gym.make("gridworld_gym/Student-v0").reset(options={"start": "Sleep"})


def test_blackjack_accepts_start_tuple():
    env = gym.make("gridworld_gym/Blackjack-v0", start=(13, 2, 1))
    assert env.unwrapped.state_names[env.reset(seed=0)[0]] == (13, 2, 1)


def test_policy_may_have_zero_row_in_terminal_state():
    env = make_mdp(transitions=[[[0, 1], [0, 1]]] * 2, rewards=[[2, 6], [0, 0]], terminal=[1])
    assert agents.score([[0.25, 0.75], [0, 0]], env, gamma=1).value == pytest.approx(5)
