from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse import csr_array

import agents
from agents import LinearMcAgent, LinearTdAgent, LstdAgent, TdcAgent, features
from gridworld_gym import lab

GRID_ENV = gym.make("GridWorld-v0")
BAIRD_ENV = gym.make("gridworld_gym/Baird-v0")
TWO_STATE_ENV = gym.make("gridworld_gym/Mdp-v0", transitions=[np.full((2, 2), 0.5)] * 2, rewards=[0, 0])
X = [[1.0, 0.0], [1.0, 2.0]]
AGENT_FACTORIES = [
    LinearMcAgent,
    LinearTdAgent,
    partial(LinearTdAgent, lambda_=0.7),
    TdcAgent,
    partial(LstdAgent, lambda_=0.5),
]


def test_linear_td_lambda_matches_worked_example():
    agent = LinearTdAgent(TWO_STATE_ENV, gamma=0.5, features=X, lambda_=0.5, alpha=0.5, initial_weights=1)
    agent.update(0, 0, 1.0, 1, False, False)  # δ = 1 + 1.5 − 1, and z = (1, 0)
    assert agent.w.tolist() == [1.75, 1]
    agent.update(1, 0, 1.75, 0, True, False)  # δ = 1.75 − 3.75, and z = (1.25, 2)
    assert agent.w.tolist() == [0.5, -1]


def test_linear_monte_carlo_matches_worked_example():
    agent = LinearMcAgent(TWO_STATE_ENV, gamma=0.5, features=X, alpha=0.5)
    agent.update(0, 0, 1.0, 1, False, False)
    agent.update(1, 0, 2.0, 0, True, False)  # Both returns are 2, and the first update sets v̂(1) = 1.
    assert agent.w.tolist() == [1.5, 1]


def test_tdc_matches_worked_example():
    agent = TdcAgent(
        TWO_STATE_ENV, gamma=0.5, features=X, policy=[0, 0], behavior=np.full((2, 2), 0.5), alpha=0.25, beta=0.5
    )
    agent.update(0, 0, 1.0, 1, False, False)  # ρ = 2, and δ = 1
    assert (agent.w.tolist(), agent.v.tolist()) == ([0.5, 0], [1, 0])
    agent.update(0, 0, 1.0, 1, False, False)  # δ = 0.75, and xᵀv = 1
    assert (agent.w.tolist(), agent.v.tolist()) == ([0.625, -0.5], [0.75, 0])


def test_lstd_with_one_hot_features_matches_batch_td():
    dataset = agents.record(GRID_ENV, episodes=30, seed=0)
    agent = LstdAgent(GRID_ENV, gamma=0.9, features=np.eye(12))
    agents.replay(agent, dataset)
    np.testing.assert_allclose(agent.V, agents.batch_values(dataset, GRID_ENV, gamma=0.9, method="td"), atol=1e-9)


def test_linear_td_with_one_hot_features_matches_tabular_td():
    linear = LinearTdAgent(GRID_ENV, gamma=0.9, features=np.eye(12))
    tabular = agents.TdAgent(GRID_ENV, gamma=0.9, alpha=0.01)
    for agent in (linear, tabular):
        agents.train(agent, GRID_ENV, episodes=100, seed=0)
    assert tabular.V.any()
    np.testing.assert_allclose(linear.V, tabular.V, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("factory", AGENT_FACTORIES)
def test_compiled_and_python_loops_produce_equal_weights(factory):
    pytest.importorskip("numba")
    env = gym.make("GridWorld-v0", slip=0.2, max_episode_steps=15)
    learners = [factory(env, gamma=0.9, features=features.tiles(env, 2, 3)) for _ in range(2)]
    for agent, compiled in zip(learners, (False, True), strict=True):
        agents.train(agent, env, episodes=300, seed=0, compiled=compiled)
    assert learners[0].w.any()
    np.testing.assert_array_equal(learners[0].w, learners[1].w)


@pytest.mark.parametrize(
    ("invalid_features", "message"),
    [(np.ones((11, 2)), "a row for each of the 12"), (np.ones(12), "shape"), (np.full((12, 2), np.nan), "NaN")],
)
def test_invalid_features_raise_value_error(invalid_features, message):
    with pytest.raises(ValueError, match=message):
        LinearTdAgent(GRID_ENV, gamma=0.9, features=invalid_features)


def test_feature_functions_return_expected_matrices():
    corridor = gym.make("GridWorld-v0", world="S...G")
    assert features.aggregation(corridor, 2).toarray().argmax(axis=1).tolist() == [0, 0, 0, 1, 1]
    assert features.tiles(GRID_ENV, 2, tilings=3).sum(axis=1).tolist() == [3] * 12
    assert features.polynomial(corridor, 2)[2].tolist() == [1, 0.5, 0.25]
    np.testing.assert_allclose(features.fourier(corridor, 2)[2], [1, 0, -1], atol=1e-15)
    assert features.fourier(GRID_ENV, 2).shape == (12, 9)


@pytest.mark.parametrize(
    ("lambda_", "expected_weight", "expected_error"),
    [(0, -0.693224, 0.116735), (0.8, -0.801488, 0.060015), (1, -0.830053, 0.054377)],
)
def test_td_fixed_point_matches_reference_on_1000_state_random_walk(lambda_, expected_weight, expected_error):
    env = gym.make("gridworld_gym/RandomWalk1000-v0")
    group_features = features.aggregation(env, 10)
    mu = agents.state_distribution(env)
    w = agents.td_fixed_point(env, group_features, gamma=1, lambda_=lambda_)
    actual = mu[499], w[0], agents.rms_error(group_features @ w, env, gamma=1, weights=mu)
    assert actual == pytest.approx((0.013692, expected_weight, expected_error), abs=1e-6)


def test_td_fixed_point_is_exact_on_boyan_chain():
    env = gym.make("gridworld_gym/BoyanChain-v0")
    w = agents.td_fixed_point(env, env.unwrapped.features, gamma=1)
    assert w == pytest.approx([-24, -16, -8, 0], abs=1e-9)
    assert agents.projected_bellman_error(w, env, env.unwrapped.features, gamma=1) < 1e-9


def test_state_distribution_is_stationary_for_non_terminating_chain():
    env = gym.make("gridworld_gym/Mdp-v0", transitions=[[0, 1, 0], [0, 0.8, 0.2], [0, 0.5, 0.5]], rewards=[0, 0, 0])
    assert agents.state_distribution(env) == pytest.approx([0, 5 / 7, 2 / 7])


@pytest.mark.parametrize("lambda_", [0, 0.8])
def test_duplicated_features_preserve_fixed_point_values(lambda_):
    env = gym.make("GridWorld-v0", world=["S" + "." * 19, *["." * 20] * 18, "." * 19 + "G"], slip=0.2)
    original = features.tiles(env, 3, 4)
    duplicated = csr_array(np.tile(original.toarray(), 4))
    values = [x @ agents.td_fixed_point(env, x, gamma=0.95, lambda_=lambda_) for x in (original, duplicated)]
    np.testing.assert_allclose(*values, atol=1e-8)


def make_baird_factory(factory, **options):
    baird_options = {"features": BAIRD_ENV.unwrapped.features, "policy": [1] * 7, "behavior": [[6 / 7, 1 / 7]] * 7}
    return partial(factory, initial_weights=[1, 1, 1, 1, 1, 1, 10, 1], **baird_options, **options)


def test_td_diverges_with_finite_weights_on_baird_counterexample():
    agent = make_baird_factory(LinearTdAgent)(BAIRD_ENV, gamma=0.99)
    with pytest.raises(FloatingPointError):
        agents.train(agent, BAIRD_ENV, steps=5000, seed=0)
    assert 1000 < np.abs(agent.w).max() < np.inf


def test_tdc_minimizes_only_projected_error_on_baird_counterexample():
    agent = make_baird_factory(TdcAgent, alpha=0.005, beta=0.05)(BAIRD_ENV, gamma=0.99)
    agents.train(agent, BAIRD_ENV, steps=5000, seed=0)
    options = {"gamma": 0.99, "policy": agent.pi}
    assert agents.projected_bellman_error(agent.w, BAIRD_ENV, agent.features, behavior=agent.behavior, **options) < 0.05
    assert 1.5 < agents.rms_error(agent.V, BAIRD_ENV, **options) < 2.5


def test_compare_flags_and_plots_divergence(tmp_path):
    factories = {"TD": make_baird_factory(LinearTdAgent), "TDC": make_baird_factory(TdcAgent, alpha=0.005, beta=0.05)}
    result = agents.compare(BAIRD_ENV, factories, gamma=0.99, runs=3, steps=1000, seed=0)
    assert result.diverged["TD"].all()
    assert not result.diverged["TDC"].any()
    figure = result.plot("errors")
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["TDC", "TD (diverges)"]
    result.save(tmp_path / "baird.npz")
    assert agents.Comparison.load(tmp_path / "baird.npz").limits == result.limits


@pytest.mark.slow
@pytest.mark.parametrize("max_episode_steps", [-1, 30])
@pytest.mark.parametrize("lambda_", [0, 0.8])
def test_lstd_converges_to_asymptotic_error_reported_by_compare(max_episode_steps, lambda_):
    env = gym.make("gridworld_gym/RandomWalk19-v0", max_episode_steps=max_episode_steps)
    lstd = {"LSTD": partial(LstdAgent, features=features.aggregation(env, 4), lambda_=lambda_)}
    mu = agents.state_distribution(env)
    result = agents.compare(env, lstd, gamma=1, runs=6, steps=300_000, checkpoints=2, weights=mu, seed=0)
    errors = result.errors["LSTD"][:, -1]
    assert abs(errors.mean() - result.limits["LSTD"]) < 4 * errors.std(ddof=1) / np.sqrt(6) < 0.05


@pytest.mark.parametrize("factory", AGENT_FACTORIES)
def test_linear_agents_support_watch_and_picture(factory, tmp_path):
    agent = factory(GRID_ENV, gamma=0.9, features=features.fourier(GRID_ENV, 1))
    lab.watch(GRID_ENV, agent, frames=60, seed=0).save(tmp_path / "watch.gif")
    agents.train(agent, GRID_ENV, episodes=20, seed=0)
    lab.picture(GRID_ENV, agent.V).save(tmp_path / "V.png")
    assert all(path.stat().st_size > 1000 for path in tmp_path.iterdir())


def test_lstd_respects_action_mask():
    env = gym.make("gridworld_gym/Student-v0")
    n_states = env.observation_space.n
    agent = LstdAgent(env, gamma=1, features=np.eye(n_states))
    agents.train(agent, env, episodes=3000, seed=0)
    assert agents.rms_error(agent.V, env, gamma=1) < 0.5


def test_weights_are_assignable_and_features_are_read_only():
    agent = LinearTdAgent(GRID_ENV, gamma=0.9, features=np.eye(12))
    agent.w = np.zeros(12, int)
    agents.train(agent, GRID_ENV, episodes=3, seed=0)
    assert agent.w.any()
    with pytest.raises(AttributeError, match="Create a new agent"):
        agent.features = 2 * np.eye(12)


def test_compare_omits_asymptotic_error_without_convergence_guarantee():
    truncated_env = gym.make("GridWorld-v0", max_episode_steps=2)
    td = partial(LinearTdAgent, features=np.eye(12), initial_weights=5)
    assert not agents.compare(truncated_env, {"TD": td}, gamma=0.9, runs=2, episodes=2, seed=0).limits
    padded_features = np.hstack([BAIRD_ENV.unwrapped.features, np.zeros((7, 200))])
    td = partial(make_baird_factory(LinearTdAgent), features=padded_features, initial_weights=1)
    assert not agents.compare(BAIRD_ENV, {"TD": td}, gamma=0.99, runs=2, steps=10, seed=0).limits


def test_fixed_point_values_are_invariant_to_feature_scaling():
    env = gym.make("gridworld_gym/RandomWalk1000-v0")
    unscaled = features.tiles(env, 40)
    scaled = unscaled.toarray() * 10 ** np.random.default_rng(7).uniform(-8, 8, unscaled.shape[1])
    values = [x @ agents.td_fixed_point(env, x, gamma=0.99, lambda_=0.7) for x in (unscaled, scaled)]
    np.testing.assert_allclose(*values, atol=1e-7)


@pytest.mark.parametrize("lambda_", [0, 1])
def test_ill_conditioned_features_preserve_fixed_point_values(lambda_):
    env = gym.make("gridworld_gym/RandomWalk1000-v0")
    s = np.arange(1000)
    for well_conditioned, ill_conditioned in [
        (np.c_[np.ones(1000), s], np.c_[np.ones(1000), s + 1e9]),
        (np.polynomial.legendre.legvander(s / 499.5 - 1, 12), features.polynomial(env, 12)),
    ]:
        values = [
            x @ agents.td_fixed_point(env, x, gamma=1, lambda_=lambda_) for x in (well_conditioned, ill_conditioned)
        ]
        np.testing.assert_allclose(*values, atol=1e-6)


def test_compare_omits_asymptotic_error_when_value_error_is_undefined():
    env = gym.make("GridWorld-v0", world="teleports", max_episode_steps=20)
    td = {"TD": partial(LinearTdAgent, features=np.eye(25), lambda_=0.5)}
    assert agents.compare(env, td, gamma=1, horizon=20, runs=2, episodes=3, seed=0).limits == {}


def test_float32_rounding_error_does_not_increase_feature_rank():
    env = gym.make("GridWorld-v0")
    independent = np.random.default_rng(0).random((12, 3))
    with_sum_column = np.c_[independent, independent.sum(axis=1)].astype(np.float32)
    values = [x @ agents.td_fixed_point(env, x, gamma=0.9) for x in (independent, with_sum_column)]
    np.testing.assert_allclose(*values, atol=1e-5)


def test_features_may_exceed_float32_range():
    env = gym.make("GridWorld-v0")
    unscaled = np.random.default_rng(0).random((12, 3))
    values = [x @ agents.td_fixed_point(env, x, gamma=0.9) for x in (unscaled, 1e60 * unscaled)]
    np.testing.assert_allclose(*values)
