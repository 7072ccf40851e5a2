"""Integration tests of the env and the agents with third-party libraries. Run: scripts/test.sh tests/interop"""

import copy
import gc
from dataclasses import replace
from functools import partial

import gymnasium as gym
import joblib
import minari
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from dask.distributed import Client, LocalCluster, get_task_stream
from helpers import ROOT, make_grid
from manual import NEEDS_INTEROP, PAGES, read_code_blocks, run_examples
from moviepy import VideoFileClip
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import agents
from agents.experiments import AgentAdapter
from gridworld_gym import lab
from gridworld_gym.lab.suite.agent_runner import run_level
from gridworld_gym.rendering.colors import INITIAL_VALUE_COLOR
from gridworld_gym.wrappers import CellObservation, CoordinateObservation, PlanesObservation

torch.set_num_threads(1)  # tests run in parallel, so more threads would oversubscribe the cores


def wrap_one_hot(env):
    return gym.wrappers.DtypeObservation(gym.wrappers.FlattenObservation(env), np.float32)


def test_stable_baselines3_accepts_the_env():
    env = make_grid(slip=0.2, render_mode="rgb_array")
    check_env(env, warn=True, skip_render_check=False)
    assert env.reset()[0] == 8


@pytest.mark.parametrize(("seed", "wrap"), [(0, lambda env: env), (1, wrap_one_hot)])
def test_ppo_learns_optimal_policy_on_default_grid(seed, wrap):
    env = wrap(make_grid())
    model = PPO("MlpPolicy", env, gamma=0.9, seed=seed, device="cpu").learn(20_000)
    assert agents.score(model, env, gamma=0.9).regret < 1e-9


@pytest.fixture
def small_suite(monkeypatch, tmp_path):
    for ability, task in lab.SUITE.items():
        monkeypatch.setitem(lab.SUITE, ability, replace(task, steps=40))
    monkeypatch.chdir(tmp_path)


def test_documented_benchmark_runs_with_small_budgets(small_suite, tmp_path):
    [script] = [
        text for _, file, text in read_code_blocks(ROOT / "docs" / "benchmarking.md") if file == "benchmark_sb3.py"
    ]
    namespace = {}
    exec(script.replace("runs=3", "runs=2"), namespace)
    report = namespace["report"]
    assert list(report.scores) == ["PPO", "A2C", "DQN", *lab.BASELINES]
    assert all(map(report.is_finished, report.scores))
    assert (tmp_path / "benchmark.png").exists()
    assert report.notes == {}


def test_suite_accepts_vectorized_script_and_recurrent_policy():
    def train_ppo(make_env, gamma, steps, seed):
        return PPO("MlpPolicy", make_vec_env(make_env, 4), gamma=gamma, seed=seed, n_steps=50, batch_size=50).learn(
            steps
        )

    level = lab.SUITE["basics"].levels[0]
    result = run_level(AgentAdapter(lab.Script(train_ppo)), level, 4000, seed=0)
    assert result.scores[:2].mean() < 0.2 < 0.5 < result.scores[-1] <= result.final_score + 0.1
    recurrent_result = run_level(AgentAdapter(partial(RecurrentPPO, "MlpLstmPolicy")), level, 100, seed=0)
    assert np.isfinite(recurrent_result.scores).all()
    assert "history-dependent" in recurrent_result.notes[0]


class RegretCallback(BaseCallback):
    """Record the exact regret after each of `steps`, through the Stable-Baselines3 callback API."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.regrets = []

    def _on_step(self):
        if self.num_timesteps - 1 in self.steps:
            self.regrets.append(agents.score(self.model, self.model.get_env(), gamma=0.9).regret)
        return True


@pytest.mark.parametrize(
    "make_model",
    [
        partial(PPO, "MlpPolicy", n_steps=64, learning_rate=0.01),
        partial(DQN, "MlpPolicy", learning_rate=0.01, target_update_interval=50),
        lambda env, gamma, seed: A2C("MlpPolicy", CoordinateObservation(env), gamma=gamma, seed=seed),
        lambda env, gamma, seed: A2C(
            "MlpPolicy", VecNormalize(DummyVecEnv([lambda: wrap_one_hot(env)])), gamma=gamma, seed=seed
        ),
    ],
)
def test_compare_regrets_match_single_learn_call(make_model):
    # The env is deterministic, so its seed has no effect. The negative bump reward makes the policy change.
    env = make_grid(["S..", "..G"], step_reward=-0.1, bump_reward=-0.5)
    result = agents.compare(env, {"a": make_model}, gamma=0.9, runs=1, steps=1000, checkpoints=50, seed=0)
    seed = int(np.random.SeedSequence(0).generate_state(1, np.uint64)[0]) >> 32
    callback = RegretCallback(result.steps[:-1])
    make_model(env, gamma=0.9, seed=seed).learn(1000, callback)
    assert len(set(callback.regrets)) > 1
    np.testing.assert_allclose(result.regrets["a"][0, :-1], callback.regrets, atol=1e-9)


def test_stable_baselines3_and_built_in_results_are_independent_of_worker_count():
    factories = {"PPO": partial(PPO, "MlpPolicy", n_steps=64), "Q": agents.QLearningAgent}
    run_experiment = partial(
        agents.compare, make_grid(slip=0.2), factories, gamma=0.9, runs=2, steps=300, checkpoints=10, seed=0
    )
    torch.set_num_threads(2)
    original_rng_state = torch.get_rng_state()
    serial_result = run_experiment(n_jobs=1)
    assert (torch.get_num_threads(), torch.equal(original_rng_state, torch.get_rng_state())) == (2, True)
    torch.set_num_threads(1)
    np.testing.assert_equal(vars(run_experiment(n_jobs=2)), vars(serial_result))
    frame = pd.DataFrame(serial_result.to_dict())
    assert frame.groupby("label").regret.mean()["PPO"] == pytest.approx(serial_result.regrets["PPO"].mean())


@pytest.mark.filterwarnings("ignore:.*(image|resolution)")  # the checker treats any 3-D observation as an image
@pytest.mark.parametrize("wrap", [CellObservation, CoordinateObservation, PlanesObservation])
def test_stable_baselines3_accepts_the_observation_wrappers(wrap):
    check_env(env := wrap(make_grid()))
    result = agents.compare(env, {"A2C": partial(A2C, "MlpPolicy")}, gamma=0.9, runs=1, steps=50, checkpoints=2)
    assert np.isfinite(result.regrets["A2C"]).all()


@pytest.mark.parametrize("model_class", [A2C, DQN])
def test_recorded_regret_in_vec_env_matches_stochastic_policy_score(model_class):
    envs = make_vec_env(
        lambda: wrap_one_hot(make_grid()), 4, seed=0, wrapper_class=partial(agents.RecordRegret, gamma=0.9)
    )
    options = {"exploration_final_eps": 0.6} if model_class is DQN else {}
    model = model_class("MlpPolicy", envs, gamma=0.9, seed=0, device="cpu", **options).learn(1000)
    observations = envs.reset()
    regrets = []
    while len(regrets) < 600:
        observations, _, _, infos = envs.step(np.array([model.predict(observation)[0] for observation in observations]))
        regrets += [info["regret"] for info in infos if "regret" in info]
    exact_regret = agents.score(agents.StochasticPolicy(model), envs, gamma=0.9).regret
    assert abs(np.mean(regrets) - exact_regret) < 4 * np.std(regrets) / np.sqrt(600) < exact_regret / 3
    with pytest.raises(ValueError, match="PPO, A2C or DQN"):
        agents.StochasticPolicy(agents.QLearningAgent(make_grid(), gamma=0.9))


def test_one_hot_wrappers_produce_float32_observations_in_vector_env():
    envs = gym.make_vec("GridWorld-v0", 2, "sync", wrappers=[wrap_one_hot])
    observations, _ = envs.reset(seed=0)
    assert observations.dtype == envs.single_observation_space.dtype == np.float32
    np.testing.assert_array_equal(observations, np.eye(12)[[8, 8]])


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:moviepy")  # emitted when reading the video
def test_record_video_captures_value_updates(tmp_path):
    env = gym.wrappers.RecordVideo(
        make_grid("SXG", render_mode="rgb_array"), str(tmp_path / "videos"), lambda i: i == 0
    )
    agent = agents.TdAgent(env, gamma=0.9, alpha=1, policy=[3] * 3)
    env.unwrapped.overlay(agent)
    agents.train(agent, env, episodes=1)
    env.close()
    with VideoFileClip(next((tmp_path / "videos").glob("*.mp4"))) as clip:
        corner_pixels = [frame[8, 8].astype(int) for frame in clip.iter_frames()]
    assert corner_pixels[0] == pytest.approx(INITIAL_VALUE_COLOR, abs=10)  # gray initially, and red once V is −1
    assert corner_pixels[-1][0] - corner_pixels[-1][2] > 100


def test_async_vector_env_with_spawn_matches_sync():
    results = []
    for mode, options in [("async", {"context": "spawn"}), ("sync", {})]:
        envs = gym.make_vec("gridworld_gym/FrozenLake-v0", 2, mode, options)
        envs.reset(seed=0)
        results.append([envs.step(np.array([1, 2]))[:4] for _ in range(40)])
        envs.close()
    np.testing.assert_equal(*results)


def test_compare_on_dask_cluster_matches_serial_result():
    class LocalAgent(agents.TdAgent):
        pass

    factories = {"custom": LocalAgent, "q": partial(agents.QLearningAgent, alpha=0.5)}
    run_experiment = partial(
        agents.compare, "gridworld_gym/FrozenLake-v0", factories, gamma=0.99, runs=20, episodes=1000, seed=0
    )
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"), get_task_stream() as tasks:
        remote_result = run_experiment()
    assert len({task["worker"] for task in tasks.data}) == 2
    np.testing.assert_equal(vars(remote_result), vars(run_experiment(n_jobs=1)))


def test_benchmark_on_dask_cluster_matches_serial_result(small_suite):
    run_experiment = partial(
        lab.benchmark, {"custom": lambda env, gamma: agents.SarsaAgent(env, gamma=gamma)}, runs=2, seed=0
    )
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"), get_task_stream() as tasks:
        remote_result = run_experiment()
    assert len({task["worker"] for task in tasks.data}) == 2
    np.testing.assert_equal(vars(remote_result), vars(run_experiment(n_jobs=1)))


def test_tutorial_runs_without_display(tmp_path, monkeypatch):
    for name in ("DISPLAY", "MPLBACKEND", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    notebook = nbformat.read(ROOT / "docs" / "tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not [output for cell in code_cells for output in cell.outputs if "Warning" in output.get("text", "")]
    assert sum("image/png" in output.get("data", {}) for cell in code_cells for output in cell.outputs) >= 6
    assert any("image/png" in output.get("data", {}) for output in code_cells[-1].outputs)
    assert (
        sum(
            "gridworld-player" in output.get("data", {}).get("text/html", "")
            for cell in code_cells
            for output in cell.outputs
        )
        == 2
    )


def test_notebook_displays_one_frame_per_cell(tmp_path):
    sources = [
        "import gymnasium as gym, gridworld_gym; env = gym.make('GridWorld-v0', render_mode='human'); _ = env.reset()",
        "env.step(0); _ = env.step(0)",
        "env.unwrapped",
        "env.unwrapped.world",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.execute(notebook, cwd=tmp_path, timeout=60)
    [reset_image], [step_image], [env_image], [world_image] = (
        [output.data["image/png"].strip() for output in cell.outputs] for cell in notebook.cells
    )
    assert (step_image == env_image, len({reset_image, step_image, world_image})) == (True, 3)


@pytest.mark.parametrize("page", [page for page in PAGES if NEEDS_INTEROP.search(page.read_text(encoding="utf-8"))])
def test_documented_examples_with_third_party_libraries_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page, interop=True) > 0


def test_score_freezes_vec_normalize_statistics():
    normalized_env = VecNormalize(DummyVecEnv([lambda: wrap_one_hot(make_grid())]), gamma=0.9)
    model = PPO("MlpPolicy", normalized_env, gamma=0.9, seed=0, device="cpu").learn(10_000)
    statistics = copy.deepcopy(vars(normalized_env.obs_rms))
    normalized_env.training = False
    observation = normalized_env.reset()
    done = [False]
    value = 0.0
    discount = 1.0
    while not done[0]:
        observation, _, done, _ = normalized_env.step(model.predict(observation, deterministic=True)[0])
        value += discount * normalized_env.get_original_reward()[0]
        discount *= 0.9
    normalized_env.training = True
    assert value > 0.5
    for env in (model.get_env(), wrap_one_hot(make_grid())):
        assert agents.score(model, env, gamma=0.9).value == pytest.approx(value)
        assert agents.exact_values(env, gamma=0.9, policy=model)[8] == pytest.approx(value)
        assert agents.score(agents.policy_table(model, env), make_grid(), gamma=0.9).value == pytest.approx(value)
    np.testing.assert_equal(vars(normalized_env.obs_rms), statistics)
    with pytest.raises(agents.NoModelError, match="VecFrameStack"):
        agents.score(model, VecFrameStack(normalized_env, 2), gamma=0.9)


def test_score_accepts_env_wrapped_by_model():
    model = PPO("MlpPolicy", make_grid(), seed=0, device="cpu")
    assert agents.score(model, model.get_env(), gamma=0.9) == agents.score(model, make_grid(), gamma=0.9)


@pytest.mark.filterwarnings("ignore:.*is set to None")  # Minari warns about missing metadata, such as the author
@pytest.mark.filterwarnings("ignore:Implicitly cleaning up")  # its collector leaks a temporary directory
def test_minari_dataset_is_accepted_as_offline_data(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = make_grid(start="anywhere", max_episode_steps=20)
    collector = minari.DataCollector(env, data_format="arrow")
    trained_agent, replayed_agent = (agents.McAgent(env, gamma=0.9) for _ in range(2))
    agents.train(trained_agent, collector, episodes=200, seed=0)
    collector.create_dataset("gridworld/random-v0")
    collector.close()
    gc.collect()

    dataset = minari.load_dataset("gridworld/random-v0")
    assert dataset.recover_environment().unwrapped.world == env.unwrapped.world
    agents.replay(replayed_agent, dataset)
    np.testing.assert_array_equal(replayed_agent.V, trained_agent.V)
    solution = agents.value_iteration(env, gamma=0.9)
    np.testing.assert_allclose(agents.batch_values(dataset, env, gamma=0.9, method="td", policy=solution), solution.V)


def test_score_rejects_recurrent_model():
    model = RecurrentPPO("MlpLstmPolicy", make_grid(), seed=0, device="cpu")
    for policy in (model, agents.StochasticPolicy(model)):
        with pytest.raises(ValueError, match="returns a hidden state"):
            agents.score(policy, make_grid(), gamma=0.9)


def test_maskable_ppo_trains_and_is_scored_with_its_masks():
    env = gym.make("gridworld_gym/Student-v0", max_episode_steps=30)
    model = MaskablePPO("MlpPolicy", env, gamma=1, n_steps=256, seed=0, device="cpu").learn(6000)
    assert agents.score(model, env, gamma=1).value == pytest.approx(6)
    stochastic_policy = agents.policy_table(agents.StochasticPolicy(model), env)
    assert ((stochastic_policy > 0) == env.unwrapped.legal).all()

    taxi_env = gym.make("Taxi-v4")
    masked_env = agents.LegalActions(taxi_env, taxi_env.unwrapped.action_mask)
    factory = partial(MaskablePPO, "MlpPolicy", n_steps=64)
    result = agents.compare(masked_env, {"a": factory}, gamma=0.9, runs=1, steps=200, checkpoints=2, seed=0)
    assert np.isfinite([result.regrets["a"], result.cumulative_regrets["a"]]).all()


def test_score_rejects_maskable_model_without_action_masks():
    env = ActionMasker(make_grid(), lambda env: np.array([True, False, False, True]))
    model = MaskablePPO("MlpPolicy", env, seed=0, device="cpu")
    for env_without_masks in (env, gym.make("FrozenLake-v1", desc=["SFFF", "FFFF", "FFFG"])):
        with pytest.raises(ValueError, match="LegalActions"):
            agents.score(model, env_without_masks, gamma=0.9)


def test_vec_env_with_inaccessible_model_still_provides_its_spaces():
    vec_env = DummyVecEnv([make_grid, partial(make_grid, slip=0.1)])
    assert agents.QLearningAgent(vec_env, gamma=0.9).Q.shape == (12, 4)
    with pytest.raises(agents.NoModelError, match="different specs"):
        agents.exact_values(vec_env, gamma=0.9)


def test_functions_that_step_an_env_reject_a_vec_env():
    vec_env = DummyVecEnv([make_grid])
    agent = agents.TdAgent(vec_env, gamma=0.9)
    for call in (
        partial(agents.train, agent, vec_env, steps=1),
        partial(agents.compare, vec_env, {"td": agents.TdAgent}, gamma=0.9, runs=1, steps=1),
        partial(agents.RecordRegret, vec_env, gamma=0.9),
    ):
        with pytest.raises(ValueError, match="got DummyVecEnv"):
            call()


def test_vec_env_whose_large_matrices_differ_is_rejected():
    """The repr of the two specs is equal, since NumPy abbreviates a large array."""
    uniform, absorbing = np.full((2, 40, 40), 1 / 40)
    absorbing[20] = np.eye(40)[20]
    envs = DummyVecEnv([lambda P=P: gym.make("gridworld_gym/Mdp-v0", transitions=P) for P in (uniform, absorbing)])
    with pytest.raises(agents.NoModelError, match="different specs"):
        agents.exact_values(envs, gamma=0.9)
