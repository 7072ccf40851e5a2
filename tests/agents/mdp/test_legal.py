"""Agents, solvers and offline datasets respect the action mask."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import ALL_AGENTS, PREDICTION_AGENTS, generate_worlds, make_grid, make_grid_without_warnings
from hypothesis import given
from hypothesis import strategies as st

import agents
from agents import LegalActions
from gridworld_gym import lab
from gridworld_gym.rendering.drawing import Text


def mask_blocked_moves(env):
    model = env.unwrapped.transition_model()
    return LegalActions(env, model["next_state"][:, :, 0] != np.arange(env.observation_space.n)[:, None])


def make_student_env():
    return gym.make("gridworld_gym/Student-v0", max_episode_steps=15)


@pytest.mark.parametrize("name", ALL_AGENTS)
@pytest.mark.parametrize("compiled_options", [[False], pytest.param([False, True], marks=pytest.mark.slow)])
def test_every_agent_selects_only_legal_actions(name, compiled_options):
    """Both envs raise on an illegal action. Rewards are negative, so an unmasked Q of 0 would be the maximum."""
    for env in (make_student_env(), mask_blocked_moves(make_grid(step_reward=-1, max_episode_steps=30))):
        action_mask = env.get_wrapper_attr("legal")
        tables = []
        for compiled in compiled_options:
            agents.train(agent := ALL_AGENTS[name](env, gamma=0.9), env, steps=600, seed=0, compiled=compiled)
            tables.append(getattr(agent, "Q", agent.V))
        np.testing.assert_array_equal(tables[0], tables[-1])
        assert np.isfinite(agent.V).all()
        assert not agent.pi[~action_mask].any()
        assert name in PREDICTION_AGENTS or (np.isfinite(agent.Q) == action_mask).all()
        result = agents.compare(env, {"a": ALL_AGENTS[name]}, gamma=0.9, runs=2, steps=40, checkpoints=2, seed=0)
        assert np.isfinite([metric["a"] for metric in (result.errors, result.cumulative_regrets)]).all()
        assert not result.diverged["a"].any()


def test_epsilon_greedy_explores_uniformly_over_legal_actions():
    agent = agents.ExpectedSarsaAgent(make_student_env(), gamma=1, epsilon=0.5, seed=0)
    agent.Q[0, :2] = 4, 8
    assert (agent.expected_value(0), agent.action_probability(0, 0)) == (0.5 * 6 + 0.5 * 8, 0.25)
    assert np.bincount([agent.get_action(0) for _ in range(4000)]) == pytest.approx([1000, 3000], abs=140)


def test_training_restores_mask_after_q_is_overwritten():
    agent = agents.DoubleQAgent(env := make_student_env(), gamma=1)
    agent.Q[:] = 100
    agents.train(agent, env, episodes=20, seed=0)
    assert (np.isfinite(agent.Q) == env.unwrapped.legal).all()


@given(generate_worlds(), st.integers(0, 99))
def test_solvers_match_masked_reference_sweeps(world, seed):
    grid = make_grid_without_warnings(world)
    rng = np.random.default_rng(seed)
    action_mask = rng.random(grid.unwrapped.legal.shape) < 0.5
    n_states, n_actions = action_mask.shape
    action_mask[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    env = LegalActions(grid, action_mask)
    matrices = agents.dense_matrices(grid)
    T = matrices["transitions"][:, :-1, :-1]
    R = matrices["rewards"][:-1]
    V = uniform_V = np.zeros(n_states)
    for _ in range(60):
        V = (Q := np.where(action_mask, R + 0.5 * (T @ V).T, -np.inf)).max(axis=1)
        uniform_V = (R + 0.5 * (T @ uniform_V).T).mean(axis=1, where=action_mask)
    np.testing.assert_allclose(agents.exact_values(env, gamma=0.5), uniform_V, atol=1e-9)
    *_, final_solution = agents.policy_iteration_steps(env, gamma=0.5)
    for solution in (agents.value_iteration(env, gamma=0.5), agents.policy_iteration(env, gamma=0.5), final_solution):
        np.testing.assert_allclose(solution.Q, Q, atol=1e-9)
        np.testing.assert_allclose(agents.exact_values(env, gamma=0.5, policy=solution), V, atol=1e-9)
    for sweeps, expected in [(agents.evaluation_sweeps, uniform_V), (agents.value_iteration_sweeps, V)]:
        iterates = sweeps(env, gamma=0.5, in_place=seed % 9 == 0)
        [*_, final_V] = (values for values, _ in zip(iterates, range(50), strict=False))
        np.testing.assert_allclose(final_V, expected, atol=1e-9)


def test_illegal_zero_reward_self_loop_is_ignored_at_gamma_one():
    env = mask_blocked_moves(make_grid("ST", cells={"T": {"reward": -1, "terminal": True}}))
    *_, final_solution = agents.policy_iteration_steps(env, gamma=1)
    for solution in (agents.value_iteration(env, gamma=1), final_solution):
        assert (solution.start_value, solution.pi[0].tolist()) == (-1, [0, 0, 0, 1])


def test_legal_actions_enforces_taxi_action_mask():
    taxi = gym.make("Taxi-v4")
    env = LegalActions(taxi, taxi.unwrapped.action_mask)
    state, info = env.reset(seed=0)
    assert info["action_mask"].tolist() == env.action_masks().tolist() == taxi.unwrapped.action_mask(state).tolist()
    with pytest.raises(ValueError, match="not legal"):
        env.step(info["action_mask"].argmin())
    assert agents.score(None, env, gamma=0.99).optimal_value == pytest.approx(6.3275, abs=5e-5)
    assert min(episode.rewards.min() for episode in agents.record(env, episodes=3, seed=0)) == -1


def test_action_mask_is_read_from_transition_model():
    class MaskedEnv(gym.Env):
        observation_space = gym.spaces.Discrete(1)
        action_space = gym.spaces.Discrete(2)

        def transition_model(self):
            outcomes = {"next_state": [[[0], [0]]], "reward": [[[9], [1]]], "terminated": [[[1], [1]]]}
            return {"probability": [[[0], [1]]], "legal": [[False, True]], **outcomes}

    assert agents.value_iteration(MaskedEnv(), gamma=1).Q.tolist() == [[-np.inf, 1]]
    assert agents.TdAgent(MaskedEnv(), gamma=1).get_action(0) == 1


def test_action_mask_is_reindexed_by_observation_wrapper():
    inner_env = mask_blocked_moves(make_grid())
    env = gym.wrappers.TransformObservation(inner_env, lambda state: 11 - state, inner_env.observation_space)
    agents.train(agent := agents.QLearningAgent(env, gamma=0.9), env, episodes=100, seed=0)
    is_non_terminal = make_grid().unwrapped.world.live.ravel()
    assert (np.isfinite(agent.Q[::-1]) == inner_env.legal)[is_non_terminal].all()
    np.testing.assert_allclose(agents.exact_values(env, gamma=0.9)[::-1], agents.exact_values(inner_env, gamma=0.9))


def test_datasets_agents_and_policies_are_validated_against_mask(book):
    env = mask_blocked_moves(book)
    dataset = agents.record(book, episodes=3, seed=0)
    with pytest.raises(ValueError, match="the action is not legal"):
        agents.replay(agents.QLearningAgent(env, gamma=0.9), dataset)
    with pytest.raises(ValueError, match="action mask allows actions that are illegal"):
        agents.train(agents.QLearningAgent(book, gamma=0.9), env, steps=1)
    with pytest.raises(ValueError, match="where it is not legal"):
        agents.score([0] * 12, env, gamma=0.9)
    dataset = agents.record(env, episodes=200, seed=0)
    uniform_policy = agents.policy_table(None, env)
    V = agents.batch_values(dataset, env, gamma=0.9, method="td", policy=uniform_policy)
    np.testing.assert_allclose(V, agents.exact_values(env, gamma=0.9))


@pytest.mark.slow
def test_compiled_loop_rejects_illegal_action():
    pytest.importorskip("numba")
    env = mask_blocked_moves(make_grid())
    agent = agents.compilable(type("ConstantActionAgent", (agents.TdAgent,), {"get_action": lambda self, s: 0}))(
        env, gamma=0.9
    )
    with pytest.raises(ValueError, match="not legal"):
        agents.train(agent, env, steps=100, seed=0, compiled=True)


@pytest.mark.parametrize(
    ("legal", "message"),
    [
        (np.ones((12, 3)), "12 states × 4 actions"),
        (lambda s: [0, 1, 2, 3], "True or False"),
        (np.zeros((12, 4)), "no action"),
    ],
)
def test_invalid_action_mask_is_rejected(book, legal, message):
    with pytest.raises(ValueError, match=message):
        LegalActions(book, legal)


def test_pictures_omit_illegal_actions(book):
    env = mask_blocked_moves(book)
    marks = [mark for mark, _, _ in lab.picture(env, Q=np.full((12, 4), 0.25))._drawing.iter_positioned_marks()]
    label_count = sum(isinstance(mark, Text) and mark.text == "0.25" for mark in marks)
    assert label_count == env.legal[book.unwrapped.world.live.ravel()].sum() + 1  # The color bar has one label.
    assert lab.watch(env, agents.SarsaAgent(env, gamma=0.9), steps=30, frames=3, view="Q", seed=0)._repr_html_()
