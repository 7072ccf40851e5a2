import csv
import itertools
import random
import tracemalloc
from collections import defaultdict
from functools import partial

import gymnasium as gym
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import students
from helpers import make_grid, run_python

import agents
from agents import McAgent, QLearningAgent, TdAgent, compare, train
from agents.jit import dispatch
from agents.training.trainer import Trainer

DEFAULT_FACTORIES = {"td": partial(TdAgent, alpha=0.1), "mc": McAgent, "q": QLearningAgent}


def run_comparison(env="GridWorld-v0", factories=DEFAULT_FACTORIES, **options):
    return compare(env, factories, **{"gamma": 0.9, "runs": 5, "episodes": 8, "seed": 1} | options)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def run_comparison_on_backend(compiled, **options):
    """Run a comparison, and assert that all runs use the compiled loop if `compiled`, or else the Python loop."""
    if compiled:
        pytest.importorskip("numba")
    original_finish = Trainer.finish
    observed_backends = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "JIT_THRESHOLD", 0 if compiled else np.inf)
        patch.setattr(
            Trainer, "finish", lambda self, loop: observed_backends.add(loop is not None) or original_finish(self, loop)
        )
        result = run_comparison(n_jobs=1, **options)
    assert observed_backends == {compiled}
    return result


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.slow
def test_all_metrics_match_sequential_training(compiled):
    env = make_grid(slip=0.2)
    result = run_comparison_on_backend(compiled, env=env)
    is_nonterminal = env.unwrapped.world.live.ravel()
    for label, make_agent in DEFAULT_FACTORIES.items():
        exact_values = agents.value_iteration(env, gamma=0.9).V if label == "q" else agents.exact_values(env, gamma=0.9)
        deviations = np.zeros((5, 8, is_nonterminal.sum()))
        returns = np.zeros((5, 8))
        for run, seed in enumerate(np.random.SeedSequence(1).generate_state(5, np.uint64)):
            agent = make_agent(env, gamma=0.9, seed=int(seed) >> 32)
            env.reset(seed=int(seed))
            for episode in range(8):
                [returns[run, episode]] = train(agent, env, episodes=1).returns
                deviations[run, episode] = (agent.V - exact_values)[is_nonterminal]
        np.testing.assert_array_equal(result.returns[label], returns)
        np.testing.assert_allclose(result.errors[label], np.sqrt((deviations**2).mean(axis=2)))
        np.testing.assert_allclose(result.squared_bias[label], (deviations.mean(axis=0) ** 2).mean(axis=1))
        np.testing.assert_allclose(result.variance[label], deviations.var(axis=0).mean(axis=1), atol=1e-15)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_results_are_independent_of_worker_count(backend):
    with joblib.parallel_config(backend=backend):
        np.testing.assert_equal(vars(run_comparison(runs=50, n_jobs=2)), vars(run_comparison(runs=50, n_jobs=1)))


def test_unseeded_experiment_is_reproducible_from_recorded_seed():
    first = run_comparison(seed=None)
    np.testing.assert_equal(run_comparison(seed=first.seed).errors, first.errors)
    assert first.seed != run_comparison(seed=None).seed


@pytest.mark.slow
def test_classes_defined_in_main_are_sent_to_worker_processes():
    code = """
        import numpy as np, gridworld_gym, agents
        from agents import compare
        @agents.compilable
        class CustomAgent(agents.TdAgent):
            def eval(self, state, reward, next_state, done):
                self.V[state] += self.alpha * (reward + self.gamma * (not done) * self.V[next_state] - self.V[state])
        agents.jit.dispatch.JIT_THRESHOLD = 0
        factories = {"a": CustomAgent, "b": agents.TdAgent}
        result = compare("GridWorld-v0", factories, gamma=0.9, runs=4, episodes=9, n_jobs=2)
        print(np.allclose(result.errors["a"], result.errors["b"]))
    """
    assert run_python(code) == "True"


class StandaloneTdAgent:
    def __init__(self, env, gamma, seed=None):
        self.V = defaultdict(float)
        self.gamma = gamma
        self.rng = np.random.default_rng(seed)

    def get_action(self, state):
        return int(self.rng.random() * 4)

    def update(self, state, action, reward, next_state, terminated, truncated):
        self.V[state] += 0.1 * (reward + (0 if terminated else self.gamma * self.V[next_state]) - self.V[state])


def test_standalone_agent_matches_built_in_agent():
    result = run_comparison(factories={"custom": StandaloneTdAgent, "built-in": DEFAULT_FACTORIES["td"]})
    np.testing.assert_allclose(result.errors["custom"], result.errors["built-in"])


def test_agent_generator_is_independent_of_env_generator():
    class PrivateGeneratorAgent(StandaloneTdAgent):
        def __init__(self, env, gamma, seed):
            super().__init__(env, gamma)
            self.samplers = np.random.RandomState(seed).random, np.random.default_rng(seed).random

        def get_action(self, state):
            return int(self.samplers[1]() * 4)

    env = make_grid("frozen-lake")
    episode_count = 5 * 2000
    success_probability = agents.exact_values(env, gamma=1)[0]
    mean_return = run_comparison(env, {"a": PrivateGeneratorAgent}, episodes=2000).returns["a"].mean()
    assert abs(mean_return - success_probability) < 5 * np.sqrt(success_probability / episode_count)


def test_action_space_sampling_differs_by_run_and_is_reproducible():
    class ActionSpaceSamplingAgent(StandaloneTdAgent):
        def __init__(self, env, gamma):
            super().__init__(env, gamma)
            self.get_action = lambda state: env.action_space.sample()

    first, second = (run_comparison(factories={"a": ActionSpaceSamplingAgent}, runs=100).errors["a"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(set(first[:, -1])) == 100


def test_long_runs_are_recorded_at_checkpoints():
    env = make_grid("SG", step_reward=-1)
    result = run_comparison(env, {"td": TdAgent}, runs=1, episodes=2500)
    assert result.errors["td"].shape == (1, 1000)
    assert result.episodes[[0, 1, -1]].tolist() == [2, 5, 2500]
    seed = np.random.SeedSequence(1).generate_state(1, np.uint64)[0]
    returns = train(TdAgent(env, gamma=0.9), env, episodes=2500, seed=int(seed) >> 32).returns
    assert result.returns["td"][0, 1] == pytest.approx(returns[2:5].mean())
    assert result.average_over_episodes(result.returns["td"], "td") == pytest.approx(returns.mean())


def test_memory_does_not_grow_with_runs_times_states(monkeypatch):
    monkeypatch.setattr(dispatch, "JIT_THRESHOLD", np.inf)  # exclude numba's allocations
    env = make_grid(["S" + "." * 39] * 40, max_episode_steps=2)
    run_comparison(env, {"td": TdAgent}, runs=60, episodes=50)
    tracemalloc.start()
    run_comparison(env, {"td": TdAgent}, runs=60, episodes=50)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 60 * 50 * 1600 * 8 / 4


def test_env_without_model_records_only_returns():
    result = run_comparison("Blackjack-v1")
    assert (result.errors, result.returns["td"].shape) == ({}, (5, 8))
    assert "RMS" not in str(result)
    assert result.plot().axes[0].get_ylabel() == "Return per episode"
    with pytest.raises(ValueError, match="no model"):
        result.plot("bias-variance")
    with pytest.warns(UserWarning, match="TransformReward"):
        assert not run_comparison(gym.wrappers.TransformReward(make_grid(), abs)).errors


def test_plots_show_labels_means_and_confidence_bands():
    alpha_by_label = {"_$\\nonsense$": 0.1, "b": 0.3, "c": 0.2}
    result = run_comparison(factories={label: partial(TdAgent, alpha=alpha) for label, alpha in alpha_by_label.items()})
    figure, ax = plt.subplots()
    assert result.plot(ax=ax) is figure
    figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(alpha_by_label)
    final_errors = result.errors["b"][:, -1]
    band = ax.collections[1].get_paths()[0].vertices
    assert ax.lines[1].get_ydata()[-1] == pytest.approx(final_errors.mean())
    assert band[band[:, 0] == 8, 1].max() == pytest.approx(
        final_errors.mean() + 2.776 * final_errors.std(ddof=1) / 5**0.5, rel=1e-4
    )
    [line] = result.plot("alpha").axes[0].lines
    assert list(line.get_xdata()) == [0.1, 0.2, 0.3]
    assert line.get_ydata()[1] == pytest.approx(result.errors["c"].mean())
    assert len(result.plot("all").axes) == 3


def test_csv_has_one_row_per_checkpoint_and_escapes_labels(tmp_path):
    unsafe_labels = ["=1+1", "+1", "-x", "@x", "\t=1", "0.10", "1/2", "TRUE", "Mar-1"]
    safe_labels = ['α, "quoted"', "td"]
    result = run_comparison(factories=dict.fromkeys(unsafe_labels + safe_labels, TdAgent), runs=2, episodes=3)
    result.to_csv(tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows[::6]] == [f"'{label}" for label in unsafe_labels] + safe_labels
    expected_last_row = {
        "run": 1,
        "episode": 3,
        "return": result.returns["td"][1, 2],
        "rms_error": result.errors["td"][1, 2],
    }
    assert {key: float(rows[-1][key]) for key in expected_last_row} == expected_last_row


def test_failed_write_preserves_existing_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("original")
    result = run_comparison()
    del result.lengths["q"]
    with pytest.raises(KeyError):
        result.to_csv(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("original", [path])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs"),
        ({"runs": 10**9}, "Reduce runs"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"factories": {}}, "labels"),
        ({"factories": {"instance": TdAgent(make_grid(), gamma=0.9)}}, "labels"),
        ({"factories": {"a": partial(TdAgent, gamma=0.5)}}, "own gamma"),
        ({"factories": {"a": lambda env: TdAgent(env, gamma=0.5)}}, "own gamma"),
        ({"factories": {"a": TdAgent, "b": partial(TdAgent, alpha=7)}}, "alpha"),
    ],
)
def test_compare_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        run_comparison(**options)


@agents.compilable
class RandomInitAgent(QLearningAgent):
    def __init__(self, env, **options):
        super().__init__(env, **options)
        self.Q[:] = self.rng.normal(0, 0.01, self.Q.shape)


@agents.compilable
class UnseededRandomInitAgent(QLearningAgent):
    def __init__(self, env, gamma):
        super().__init__(env, gamma=gamma)
        self.Q[:] = self.rng.normal(0, 0.01, self.Q.shape) + env.action_space.sample()


@pytest.mark.parametrize("cls", [RandomInitAgent, UnseededRandomInitAgent])
@pytest.mark.slow
def test_random_initialization_matches_across_backends(cls):
    results = [
        run_comparison_on_backend(compiled, factories={"a": cls}, runs=70).errors["a"] for compiled in (False, True)
    ]
    np.testing.assert_array_equal(*results)
    assert len(set(results[0][:, 0])) == 70


class ActionValuePredictionAgent(agents.PredictionAgent):
    """Expected SARSA for a fixed policy."""

    def __init__(self, env, **options):
        super().__init__(env, alpha=0.02, **options)
        self.Q = np.zeros((self.n_states, self.n_actions))

    def update(self, s, a, r, s2, terminated, truncated):
        self.learn(self.Q, (s, a), r + (0 if terminated else self.gamma * self.pi[s2] @ self.Q[s2]))


class OffPolicyPredictionAgent(agents.PredictionAgent):
    def __init__(self, env, **options):
        super().__init__(env, policy=agents.value_iteration(env, gamma=0.9), alpha=0.1, **options)
        self.behavior = None

    def update(self, s, a, r, s2, terminated, truncated):
        if self.pi[s, a] > 0:
            self.learn(self.V, s, r + (0 if terminated else self.gamma * self.V[s2]))


@pytest.mark.parametrize("cls", [ActionValuePredictionAgent, OffPolicyPredictionAgent])
def test_error_is_measured_against_estimated_value_function(cls):
    assert run_comparison(factories={"a": cls}, runs=2, episodes=1500).errors["a"][:, -1].max() < 0.05


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("episodes", [10, 400])  # the values are large after 10 episodes, and overflow by 400
@pytest.mark.slow
def test_diverged_agent_is_flagged_and_omitted_from_plots(compiled, episodes):
    factories = {f"α={alpha}": partial(agents.TdLambdaAgent, lambda_=1, alpha=alpha) for alpha in (0.01, 1)}
    result = run_comparison_on_backend(
        compiled, env=make_grid("random-walk-19"), factories=factories, gamma=1, runs=3, episodes=episodes
    )
    assert {label: runs.tolist() for label, runs in result.diverged.items()} == {"α=0.01": [0] * 3, "α=1": [1] * 3}
    assert np.isinf(result.errors["α=1"]).all() == (episodes == 400)
    assert "diverged in 3 of 3 runs" in str(result)
    for ax in result.plot("all").axes:
        assert ax.get_ylim()[1] < 10
    assert "α=1" in result.plot().axes[0].get_title("left")


def test_nan_reward_raises_instead_of_counting_as_divergence():
    with pytest.warns(UserWarning, match="TransformReward"), pytest.raises(FloatingPointError, match="reward is NaN"):
        run_comparison(gym.wrappers.TransformReward(make_grid(), lambda reward: np.nan))


def test_wrapper_closure_refers_to_copied_env():
    inner_env = make_grid()
    env = gym.wrappers.TransformObservation(inner_env, lambda _: inner_env.unwrapped.s, inner_env.observation_space)
    np.testing.assert_equal(run_comparison(env).errors, run_comparison().errors)


def test_locked_output_file_falls_back_to_numbered_name(tmp_path, monkeypatch):
    def replace_unless_locked(temporary_path, target):
        assert temporary_path.parent == target.parent
        if target == path:
            raise PermissionError
        return original_replace(temporary_path, target)

    (path := tmp_path / "out.csv").write_text("original")
    original_replace = type(path).replace
    monkeypatch.setattr(type(path), "replace", replace_unless_locked)
    with pytest.warns(UserWarning, match="in use"):
        saved_path = run_comparison().to_csv(path)
    assert (path.read_text(), saved_path.name, saved_path.read_text()[:9]) == ("original", "out-2.csv", "label,run")


def test_overwritten_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "out.csv").write_text("original")
    path.chmod(0o600)
    mode = path.stat().st_mode
    assert run_comparison().to_csv(path).stat().st_mode == mode


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.slow
def test_step_based_runs_match_manual_training_loop(compiled):
    env = make_grid(slip=0.2, step_reward=-0.1, max_episode_steps=12)
    factories = {"mc": agents.McControlAgent}
    result = run_comparison_on_backend(compiled, env=env, factories=factories, episodes=None, steps=200, checkpoints=40)
    assert (result.episodes, result.steps.tolist()) == (None, list(range(5, 201, 5)))
    for run, seed in enumerate(np.random.SeedSequence(1).generate_state(5, np.uint64)):
        agent = agents.McControlAgent(env, gamma=0.9, seed=int(seed) >> 32)
        rewards = []
        episode_end_steps = [0]
        regrets = []
        state, _ = env.reset(seed=int(seed))
        for step in range(1, 201):
            next_state, reward, terminated, truncated, _ = env.step(action := agent.get_action(state))
            agent.update(state, action, reward, next_state, terminated, truncated or step == 200)
            rewards.append(reward)
            if terminated or truncated:
                episode_end_steps.append(step)
            state = env.reset()[0] if terminated or truncated else next_state
            if step % 5 == 0:
                regrets.append(agents.score(agent, env, gamma=0.9).regret)
        np.testing.assert_allclose(result.regrets["mc"][run], regrets, atol=1e-9)
        np.testing.assert_allclose(result.cumulative_rewards["mc"][run], np.cumsum(rewards)[4::5], atol=1e-9)
        for checkpoint_index, checkpoint_step in enumerate(result.steps):
            episodes = [
                rewards[start:end]
                for start, end in itertools.pairwise(episode_end_steps)
                if checkpoint_step - 5 < end <= checkpoint_step
            ] or [[np.nan]]
            assert result.returns["mc"][run, checkpoint_index] == pytest.approx(
                np.mean([sum(episode) for episode in episodes]), nan_ok=True
            )
        assert result.episodes_done["mc"][run, -1] == len(episode_end_steps) - 1
        assert result.average_over_episodes(result.lengths["mc"], "mc")[run] == pytest.approx(
            np.diff(episode_end_steps).mean()
        )


class SoftmaxAgent(QLearningAgent):
    @property
    def pi(self):
        return np.exp(self.Q) / np.exp(self.Q).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("cls", [QLearningAgent, agents.DoubleQAgent, SoftmaxAgent])
@pytest.mark.parametrize(("world", "gamma"), [("cliff", 1), ("aima-3e", 0.9)])
def test_recorded_regret_matches_score(cls, world, gamma):
    env = make_grid(world)
    result = run_comparison(env, {"a": cls, "td": TdAgent}, gamma=gamma, runs=1, episodes=30)
    seed = int(np.random.SeedSequence(1).generate_state(1, np.uint64)[0])
    agent = cls(env, gamma=gamma, seed=seed >> 32)
    scores = []
    env.reset(seed=seed)
    history = train(agent, env, episodes=30, callback=lambda *_: scores.append(agents.score(agent, env, gamma=gamma)))
    np.testing.assert_allclose(result.regrets["a"][0], [score.regret for score in scores], rtol=1e-8, atol=1e-9)
    np.testing.assert_array_equal(result.lengths["a"][0], history.lengths)
    assert list(result.regrets) == ["a"]


def test_shaped_env_is_scored_on_reference_env():
    base_env = make_grid("S..G")
    shaped_env = gym.wrappers.TransformReward(base_env, lambda reward: 1000 * reward)
    result = run_comparison(shaped_env, reference=base_env, episodes=50)
    unshaped_result = run_comparison(base_env, episodes=50)
    np.testing.assert_allclose(result.returns["q"], 1000 * unshaped_result.returns["q"])
    np.testing.assert_allclose(result.regrets["q"], unshaped_result.regrets["q"])
    assert result.errors["td"][:, -1].min() > 100
    assert not any(runs.any() for runs in result.diverged.values())
    assert run_comparison(make_grid("cliff"), {"q": QLearningAgent}, reference="gridworld_gym/Cliff-v0").regrets


def test_reference_accepts_value_table():
    env = make_grid("random-walk")
    true_values = np.array([0, 1, 2, 3, 4, 5, 0]) / 6
    expected_errors = run_comparison(env, {"td": TdAgent}, gamma=1).errors["td"]
    np.testing.assert_allclose(
        run_comparison(env, {"td": TdAgent}, gamma=1, reference=true_values).errors["td"], expected_errors
    )
    solution = agents.value_iteration(make_grid(), gamma=0.9)
    for table in (solution.V, solution.Q, dict(enumerate(solution.Q))):
        result = run_comparison(factories={"q": QLearningAgent}, reference=table)
        np.testing.assert_allclose(result.errors["q"], run_comparison().errors["q"])
        assert "the given values" in result.plot("errors").axes[0].get_ylabel()


def test_error_without_model_covers_only_reference_table_entries():
    unreachable_state = (3, 1, 0)  # two cards sum to at least 4
    multidimensional_table = np.full((32, 11, 2), np.nan)
    multidimensional_table[unreachable_state] = 0.25
    for table in (
        defaultdict(float, {unreachable_state: 0.25}),
        multidimensional_table,
        multidimensional_table.ravel(),
    ):
        assert (run_comparison("Blackjack-v1", {"td": TdAgent}, reference=table).errors["td"] == 0.25).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5}, "either episodes= or steps="),
        ({"episodes": None}, "either episodes= or steps="),
        ({"checkpoints": 0}, "checkpoints"),
        ({"checkpoints": 10**7, "episodes": 10**7}, "Reduce checkpoints"),
        ({"reference": make_grid("cliff")}, "observation_space"),
        ({"reference": gym.wrappers.TransformReward(make_grid(), abs)}, "reference must have a valid model"),
        ({"reference": np.zeros(5)}, "table of true values"),
        ({"reference": np.full(12, np.nan)}, "at least one reachable state"),
        ({"reference": np.zeros(12)}, "same value function"),
        ({"env": gym.make_vec("GridWorld-v0", 2)}, "vector env"),
    ],
)
def test_compare_rejects_invalid_run_lengths_and_references(options, message):
    with pytest.raises(ValueError, match=message):
        run_comparison(**options)


def test_agent_using_global_generators_is_reproducible(book):
    def get_episode_lengths(**options):
        factories = {"custom": partial(students.ActingQLearning, alpha=0.5, epsilon=0.5)}
        return compare(book, factories, gamma=0.9, runs=3, episodes=5, seed=0, **options).lengths["custom"]

    original_state = random.getstate()
    first = get_episode_lengths()
    assert random.getstate() == original_state
    random.random()
    with joblib.parallel_config("threading"):
        np.testing.assert_array_equal(get_episode_lengths(n_jobs=2), first)
    assert (first[0] != first[1]).any()


class DelayedRewardScaling(gym.Wrapper):
    steps = 0

    def step(self, action):
        state, reward, *rest = self.env.step(action)
        self.steps += 1
        return state, reward * (10 if self.steps > 100 else 1), *rest


@pytest.mark.parametrize("run_length", [{"episodes": 200}, {"episodes": None, "steps": 400}])
def test_every_run_starts_from_original_env_state(run_length):
    factories = {"built-in": QLearningAgent, "custom": lambda env, gamma: QLearningAgent(env, gamma=gamma)}
    result = run_comparison(
        DelayedRewardScaling(make_grid("SG")),
        factories,
        runs=70,
        checkpoints=10,
        reference=make_grid("SG"),
        **run_length,
    )
    for returns in result.returns.values():
        assert (set(returns[:, 0]), set(returns[:, -1])) == ({1}, {10})


def test_env_mutation_by_agent_is_isolated_to_its_run():
    def make_reward_doubling_agent(env, gamma):
        env.unwrapped.step_reward *= 2
        return TdAgent(env, gamma=gamma, policy=[3] * 3)

    result = run_comparison(make_grid("S.G", step_reward=-1), {"a": make_reward_doubling_agent}, runs=130, episodes=1)
    assert set(result.returns["a"].ravel()) == {-2 + 1}


@pytest.mark.parametrize("select_env", [lambda env: env, lambda env: env.unwrapped])
def test_compare_rejects_env_steps_in_constructor(select_env):
    def make_pretrained_agent(env, gamma):
        train(agent := QLearningAgent(env, gamma=gamma), select_env(env), steps=10)
        return agent

    with pytest.raises(ValueError, match="constructor must not step the env"):
        run_comparison(factories={"a": make_pretrained_agent})


@pytest.mark.parametrize("reference", [make_grid("corners"), None])
@pytest.mark.filterwarnings("ignore:.*Only returns are recorded")
def test_divergence_is_flagged_with_or_without_reference(reference):
    divergent_factory = partial(
        agents.OffPolicyTdAgent, alpha=0.9, policy=agents.value_iteration(make_grid("corners"), gamma=1)
    )
    env = gym.wrappers.TransformReward(make_grid("corners"), float)
    result = run_comparison(
        env,
        {"divergent": divergent_factory, "stable": partial(divergent_factory, alpha=0.1)},
        gamma=1,
        episodes=200,
        reference=reference,
    )
    assert (result.diverged["divergent"].all(), result.diverged["stable"].any()) == (True, False)


def test_zero_reward_env_is_not_flagged_as_diverged():
    assert not any(runs.any() for runs in run_comparison(make_grid("S..H")).diverged.values())
