import io
import sys
import time
from functools import partial

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import ALL_AGENTS, CONTROL_AGENTS, LEFT, PREDICTION_AGENTS, make_grid

import agents
from agents import McAgent, TdAgent, exact_values, train
from agents.jit import dispatch
from agents.jit.scalars import convert_to_python_scalars
from agents.training import trainer
from agents.utils import progress


@pytest.mark.parametrize("name", PREDICTION_AGENTS)
@pytest.mark.parametrize("max_episode_steps", [20, 1000])
@pytest.mark.slow
def test_estimates_match_exact_values_within_five_standard_errors(name, max_episode_steps):
    """Treating truncation at 20 steps as termination would cause a bias of at least 0.07, far above this bound."""
    pytest.importorskip("numba")
    env = make_grid(max_episode_steps=max_episode_steps)
    seed_count = 30
    expected_values = exact_values(env, gamma=0.9)
    non_terminal_mask = env.unwrapped.world.live.ravel()
    errors = []
    for seed in range(seed_count):
        agent = PREDICTION_AGENTS[name](env, gamma=0.9, alpha=0.002)
        train(agent, env, steps=200_000, seed=seed, compiled=True)
        run_errors = []  # With a constant α the estimates do not converge, so average them over time.
        for _ in range(20):
            train(agent, env, steps=10_000, compiled=True)
            run_errors.append(agent.V - expected_values)
        errors.append(np.mean(run_errors, axis=0)[non_terminal_mask])
    bound = 5 * np.std(errors, axis=0, ddof=1) / np.sqrt(seed_count)
    assert bound.max() < 0.025
    assert (abs(np.mean(errors, axis=0)) < bound).all()


def test_monte_carlo_evaluates_stochastic_policy_on_frozen_lake():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    policy = np.random.default_rng(0).dirichlet([1, 4, 4, 1], size=16)
    initial_state_values = []
    for seed in range(20):
        agent = McAgent(env, gamma=0.9, policy=policy, visits="first")
        train(agent, env, episodes=500, seed=seed)
        initial_state_values.append(agent.V[0])
    assert abs(np.mean(initial_state_values) - exact_values(env, gamma=0.9, policy=policy)[0]) < 5 * np.std(
        initial_state_values
    ) / np.sqrt(20)


@pytest.mark.parametrize("name", CONTROL_AGENTS)
@pytest.mark.slow
def test_control_agents_reach_zero_regret_on_default_grid(book, name):
    regrets = []
    for seed in range(10):
        agent = CONTROL_AGENTS[name](book, gamma=0.9)
        train(agent, book, episodes=500, seed=seed)
        regrets.append(agents.score(agent, book, gamma=0.9).regret)
    assert np.median(regrets) < 1e-9


@pytest.mark.parametrize("name", ALL_AGENTS)
def test_train_matches_reference_loop(name):
    env = make_grid(slip=0.2, max_episode_steps=15)
    reference_agent = ALL_AGENTS[name](env, gamma=0.9, seed=4)
    trained_agent = ALL_AGENTS[name](env, gamma=0.9)
    episodes = []
    for episode in range(30):
        state, _ = env.reset(seed=None if episode else 4)
        rewards = []
        done = False
        while not done:
            action = reference_agent.get_action(state)
            next_state, reward, terminated, truncated, _ = env.step(action)
            reference_agent.update(state, action, reward, next_state, terminated, truncated)
            state = next_state
            done = terminated or truncated
            rewards.append(reward)
        episodes.append((sum(rewards), len(rewards), not terminated))
    history = train(trained_agent, env, episodes=30, seed=4)
    np.testing.assert_array_equal(trained_agent.V, reference_agent.V)
    assert list(zip(history.returns, history.lengths, history.truncated, strict=True)) == episodes


def test_training_by_steps_truncates_last_episode():
    env = make_grid("teleports", max_episode_steps=-1)
    agent = McAgent(env, gamma=0.9)
    history = train(agent, env, steps=700, seed=0)
    assert (history.lengths.tolist(), history.truncated.tolist()) == ([700], [True])
    assert agent.N.sum() == 700


def test_history_records_more_episodes_than_buffer_capacity():
    env = make_grid("SG", actions=["right"])
    assert train(TdAgent(env, gamma=1), env, steps=40_000).returns.tolist() == [1] * 40_000


def test_seed_determines_result_and_agent_and_env_streams_differ(book):
    results = []
    for global_seed in (1, 2):
        np.random.seed(global_seed)
        agent = TdAgent(book, gamma=0.9)
        train(agent, book, episodes=20, seed=np.int64(7))
        results.append(agent.V)
        assert np.random.random() == np.random.RandomState(global_seed).random()
    np.testing.assert_array_equal(*results)
    book.reset(seed=7)
    assert TdAgent(book, gamma=0.9, seed=7).rng.random() != book.np_random.random()


@pytest.mark.parametrize("method", ["eval", "update"])
def test_train_calls_overridden_method(book, method):
    calls = []
    agent = type("UserAgent", (TdAgent,), {method: lambda self, *args: calls.append(args)})(book, gamma=0.9)
    assert not train(agent, book, steps=50_000).compiled
    assert len(calls) == 50_000
    assert not agent.V.any()


def test_interrupt_keeps_values_and_discards_unfinished_episode(book):
    class InterruptingWrapper(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps > 1000 and len(agent.episode) > 0:
                raise KeyboardInterrupt
            return super().step(action)

    agent = McAgent(book, gamma=0.9)
    with pytest.raises(KeyboardInterrupt):
        train(agent, InterruptingWrapper(book), episodes=10**8, seed=0)
    visit_count = agent.N.sum()
    assert agent.V.any()
    train(agent, book, steps=10)
    assert agent.N.sum() == visit_count + 10


@pytest.mark.parametrize("is_tty", [True, False])
def test_progress_bar_appears_during_long_step_only_on_tty(book, monkeypatch, is_tty):
    class SlowAgent(TdAgent):
        def update(self, *step):
            deadline = time.monotonic() + (30 if is_tty else 0.3)
            while "/1 " not in stream.getvalue() and time.monotonic() < deadline:
                time.sleep(0.01)

    stream = io.StringIO()
    stream.isatty = lambda: is_tty
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    train(SlowAgent(book, gamma=0.9), book, steps=1)
    assert ("0/1 " in stream.getvalue()) == is_tty


@pytest.mark.parametrize(
    ("make_env", "options", "message"),
    [
        (lambda: make_grid("cliff"), {"episodes": 1}, "built for 12 states"),
        (lambda: make_grid(actions=["up", "right"]), {"episodes": 1}, "4 actions"),
        (lambda: gym.make_vec("GridWorld-v0", 2), {"episodes": 1}, "vector env"),
        (lambda: gym.make("CartPole-v1"), {"episodes": 1}, "Box"),
        (lambda: gym.make("Blackjack-v1"), {"episodes": 1}, r"Indexed\(env\)"),
        (lambda: "GridWorld-v0", {"episodes": 1}, "gym.make"),
        (make_grid, {}, "either episodes"),
        (make_grid, {"episodes": 1, "steps": 1}, "either episodes"),
        (make_grid, {"episodes": -1}, "episodes must"),
        (make_grid, {"episodes": 400_000_000}, "at most 100,000,000 episodes"),
        (make_grid, {"steps": 2.5}, "steps must"),
        (make_grid, {"steps": 1, "seed": "a"}, "seed must"),
    ],
)
def test_train_rejects_invalid_arguments(book, make_env, options, message):
    agent = TdAgent(book, gamma=0.9)
    with pytest.raises(ValueError, match=message):
        train(agent, make_env(), **options)
    assert not agent.V.any()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("V", np.zeros(12, int), "must have a float dtype, got int"),
        ("alpha", 5, "alpha"),
        ("V", np.zeros(5), "5 states"),
    ],
)
def test_train_rejects_invalid_agent_attributes(book, name, value, message):
    agent = TdAgent(book, gamma=0.9)
    setattr(agent, name, value)
    with pytest.raises(ValueError, match=message):
        train(agent, book, steps=1)


@pytest.mark.parametrize("compiled", [False, None])
def test_non_terminating_episode_raises(compiled):
    env = make_grid(max_episode_steps=-1)
    with pytest.raises(RuntimeError, match=r"1,000,000 steps.*max_episode_steps"):
        train(TdAgent(env, gamma=0.9, policy=[LEFT] * 12), env, episodes=1, compiled=compiled)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("compiled", [False, None])
def test_overflow_raises_floating_point_error(compiled):
    env = make_grid(step_reward=1e308)
    with pytest.raises(FloatingPointError, match="overflow"):
        train(TdAgent(env, gamma=1, alpha=1), env, episodes=100, seed=0, compiled=compiled)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("length", [{"steps": 100}, {"episodes": 100}])
@pytest.mark.parametrize("name", ["mc", "n-step sarsa"])
def test_read_only_callback_runs_at_interval_and_preserves_results(name, length, compiled):
    if compiled:
        pytest.importorskip("numba")
    env = make_grid(slip=0.2, start="anywhere", max_episode_steps=9)
    snapshots = {}
    reference_agent, callback_agent = (ALL_AGENTS[name](env, gamma=0.9) for _ in range(2))
    expected = train(reference_agent, env, seed=0, compiled=compiled, **length)

    def record_snapshot(agent, done):
        snapshots[done] = agent.V.copy()

    history = train(callback_agent, env, seed=0, compiled=compiled, callback=record_snapshot, every=7, **length)
    np.testing.assert_equal((vars(history), callback_agent.V), (vars(expected), reference_agent.V))
    assert list(snapshots) == list(range(7, 100, 7))
    assert not np.array_equal(snapshots[49], snapshots[98])


def test_callback_can_modify_agent_and_env_in_both_backends():
    pytest.importorskip("numba")

    def train_with_callback(compiled):
        def update_agent_and_env(agent, done):
            agent.epsilon = 10 / done
            env.unwrapped.step_reward = -done
            agent.watcher = (lambda update: None) if done == 30_000 and compiled is None else None

        env = make_grid(max_episode_steps=7)
        agent = agents.QLearningAgent(env, gamma=0.9)
        return train(agent, env, steps=300_000, seed=0, compiled=compiled, callback=update_agent_and_env, every=30_000)

    python_history = train_with_callback(False)
    default_history = train_with_callback(None)
    assert default_history.compiled
    assert python_history.returns[-2] < -200_000
    np.testing.assert_equal(
        (default_history.returns, default_history.lengths), (python_history.returns, python_history.lengths)
    )


def test_callback_can_step_env_only_between_episodes():
    env = make_grid("S.G", step_reward=-1)

    def run_evaluation(agent, done):
        train(TdAgent(env, gamma=1), env, episodes=1)

    history = train(TdAgent(env, gamma=1, policy=[3] * 3), env, episodes=3, callback=run_evaluation)
    assert history.lengths.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="separate env"):
        train(TdAgent(env, gamma=1), env, steps=3, callback=run_evaluation)


@pytest.mark.parametrize("options", [{"every": 3}, {"callback": 3}, {"callback": print, "every": 0}])
def test_train_rejects_invalid_callback_arguments(book, options):
    with pytest.raises(ValueError, match=r"(callback|every) must"):
        train(TdAgent(book, gamma=0.9), book, steps=3, **options)


def test_history_prints_summary_and_plots_bin_means():
    history = agents.History(np.arange(401.0), np.full(401, 2), np.arange(401) < 3, compiled=False)
    assert str(history).splitlines() == [
        "History of 401 episodes (3 truncated), 802 steps",
        "mean return: 20 in the first 41, and 380 in the last 41",
        "mean length: 2 in the first 41, and 2 in the last 41",
    ]
    figure = history.plot()
    assert figure.axes[0].lines[0].get_xydata()[[0, -1]].tolist() == [[3, 1], [401, 399.5]]
    plt.close(figure)


@pytest.mark.parametrize("method", agents.METHODS.values(), ids=agents.METHODS)
def test_python_scalars_preserve_results_and_rng_state(method, monkeypatch):
    results = []
    scalar_backend_calls = []
    for threshold in (10**9, 0):
        monkeypatch.setattr(trainer, "SCALARS_THRESHOLD", threshold)
        monkeypatch.setattr(
            dispatch,
            "convert_to_python_scalars",
            lambda agent: scalar_backend_calls.append(1) or convert_to_python_scalars(agent),
        )
        env = make_grid(slip=0.2)
        agent = method.agent_class(env, gamma=0.9, seed=0, **method.defaults)
        agent.rng.integers(9, dtype=np.uint32)  # The generator now has a cached uint32.
        env.reset(seed=0)
        history = agents.train(agent, env, steps=1500, compiled=False)
        results.append((history.returns, getattr(agent, method.table_name).copy(), agent.rng.bit_generator.state))
    assert scalar_backend_calls == [1]
    np.testing.assert_equal(*results)


def test_custom_wrapper_disables_python_scalars():
    agent = agents.TdAgent(make_grid(), gamma=0.9)
    env = gym.wrappers.TransformReward(make_grid(), lambda reward: reward + 0 * agent.V.max() * agent.rng.normal())
    assert agents.train(agent, env, steps=2 * dispatch.SCALARS_THRESHOLD, seed=0).lengths.sum() == 6000


def test_divergence_raises_and_keeps_values():
    env = make_grid("corners")
    make_diverging_agent = partial(
        agents.OffPolicyTdAgent, env, gamma=1, alpha=0.9, policy=agents.value_iteration(env, gamma=1)
    )
    dataset = agents.record(env, episodes=200, seed=0)
    for learn in (partial(train, env=env, episodes=200, seed=0), partial(agents.replay, episodes=dataset)):
        with pytest.raises(FloatingPointError, match="diverged"):
            learn(agent := make_diverging_agent())
        assert 1e10 < abs(agent.V).max() < np.inf


@pytest.mark.parametrize("make_container", [np.array, list, lambda values: dict(enumerate(values))])
@pytest.mark.parametrize("final_value", [np.nan, -np.inf, 1e12])
def test_divergence_is_detected_in_array_list_and_dict_values(book, make_container, final_value):
    class UserAgent:
        value = 0.0
        V = property(lambda self: make_container([self.value] * 12))

        def get_action(self, state):
            return 0

        def update(self, *step):
            self.value = final_value

    with pytest.raises(FloatingPointError, match="diverged"):
        train(UserAgent(), book, steps=5)


@pytest.mark.parametrize(
    ("make_agent", "env_options"),
    [
        (partial(agents.QLearningAgent, initial_value=1e9), {}),
        (type("LargeTargetAgent", (agents.QLearningAgent,), {"best_value": lambda self, state: 1e8}), {}),
        (agents.QLearningAgent, {"step_reward": 1e9}),
        (partial(agents.DynaQAgent, planning_steps=5, bonus=1e6), {}),
    ],
)
def test_legitimately_large_values_pass_divergence_check(make_agent, env_options):
    train(agent := make_agent(env := make_grid(**env_options), gamma=0.9), env, steps=500, seed=0)
    assert agent.Q.max() > 1e6


def test_divergence_is_detected_across_many_short_calls():
    env = make_grid("corners")
    agent = agents.OffPolicyTdAgent(env, gamma=1, alpha=0.9, policy=agents.value_iteration(env, gamma=1))
    with pytest.raises(FloatingPointError, match="diverged"):
        for seed in range(3000):
            train(agent, env, steps=1, seed=seed)
    agent.V[:] = 1e30  # Values that the user assigns count as initial values.
    train(agent, env, steps=1)
