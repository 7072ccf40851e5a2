import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from helpers import LEFT, RIGHT, make_grid

import agents
from gridworld_gym import WorldError, lab, random_maze
from gridworld_gym.lab.viewer.viewer import Viewer
from gridworld_gym.wrappers import CellObservation, CoordinateObservation, PlanesObservation, ResampleWorld, SwitchWorld


def make_world_fields(reward):
    return {"layout": "S.G", "step_reward": reward}


def make_switching_env():
    return SwitchWorld(make_grid("S.G", max_episode_steps=2), {3: make_world_fields(-1), 4: make_world_fields(-2)})


def collect_rewards(env, n_steps):
    rewards = []
    for _ in range(n_steps):
        _, reward, _, truncated, _ = env.step(LEFT)
        rewards.append(reward)
        if truncated:
            env.reset()
    return rewards


def test_switch_world_follows_schedule_and_seeded_reset_restarts_it():
    for env in (make_switching_env(), gym.make(EnvSpec.from_json(make_switching_env().spec.to_json()))):
        for _ in range(2):
            env.reset(seed=0)
            assert collect_rewards(env, 6) == [0, 0, 0, -1, -2, -2]


@pytest.mark.parametrize(
    "worlds", [[make_world_fields(-1), make_world_fields(-2)], lambda rng: make_world_fields(-1 - int(rng.integers(2)))]
)
def test_resample_world_samples_per_reset_and_is_reproducible(worlds):
    env = ResampleWorld(make_grid("S.G", max_episode_steps=1), worlds)
    reward_sequences = []
    for seed in (0, 0, 1):
        env.reset(seed=seed)
        reward_sequences.append(collect_rewards(env, 400))
    assert reward_sequences[0] == reward_sequences[1] != reward_sequences[2]
    assert np.mean(reward_sequences[0]) == pytest.approx(-1.5, abs=5 * 0.5 / 20)


def make_resampled_maze_env():
    return ResampleWorld(make_grid(random_maze(5, 5)), lambda rng: random_maze(5, 5, seed=rng.integers(2**32)))


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize("make_env", [make_switching_env, make_resampled_maze_env])
def test_changing_world_has_no_model_unless_unwrapped(make_env):
    env = make_env()
    check_env(env, skip_render_check=True, skip_close_check=True)
    assert not agents.train(agents.QLearningAgent(env, gamma=0.9), env, steps=10, seed=0).compiled
    with pytest.raises(agents.NoModelError, match=r"changes the world.*env\.unwrapped"):
        agents.value_iteration(env, gamma=0.9)
    with pytest.warns(UserWarning, match="Only returns"):
        assert not agents.compare(env, {"q": agents.QLearningAgent}, gamma=0.9, runs=2, episodes=2).errors
    expected = agents.exact_values(make_grid(env.unwrapped.world), gamma=0.9)
    np.testing.assert_array_equal(agents.exact_values(env.unwrapped, gamma=0.9), expected)


def test_viewer_shows_current_world():
    env = make_switching_env()
    viewer = Viewer(env, [agents.TdAgent(env, gamma=0.9)], seed=0)
    for _ in range(3):
        viewer.advance()
    assert viewer.build_scenes()[0].world.step_reward == -1


@pytest.mark.parametrize(
    ("wrap_env", "message"),
    [
        (lambda env: SwitchWorld(env, {5: "cliff"}), "must match the env's spaces"),
        (lambda env: SwitchWorld(env, {-1: "book"}), "step count"),
        (lambda env: SwitchWorld(env, ["book"]), "must map step counts"),
        (lambda env: ResampleWorld(env, ["book", "cliff"]), "must match the env's spaces"),
        (lambda env: ResampleWorld(env, "book"), "list of worlds"),
        (lambda env: ResampleWorld(gym.make("FrozenLake-v1"), ["book"]), "to be a GridWorldEnv"),
    ],
)
def test_constructor_rejects_invalid_worlds(book, wrap_env, message):
    with pytest.raises((ValueError, WorldError), match=message):
        wrap_env(book)


def test_episode_truncates_when_agent_cell_becomes_wall():
    env = SwitchWorld(make_grid(["S.G", "..."]), {1: ["S#G", "..."]})
    env.reset()
    assert env.step(RIGHT)[:4] == (1, 0, False, True)


def test_evaluate_omits_exact_values_for_changing_world():
    env = make_switching_env()
    summary = lab.evaluate(env, {"TD": agents.TdAgent(env, gamma=0.9)}, episodes=2)
    assert (summary.data["exact"], "changes the world" in repr(summary)) == (None, True)


OBSERVATION_WRAPPERS = [CellObservation, CoordinateObservation, PlanesObservation]


def test_observation_wrappers_encode_default_world(book):
    cell, coordinates, planes = (
        wrapper_cls(book).reset(options={"start": (1, 2)})[0] for wrapper_cls in OBSERVATION_WRAPPERS
    )
    assert (cell.tolist(), coordinates.tolist()) == ([1, 2], [0.5, np.float32(2 / 3)])
    assert [np.argwhere(plane).tolist() for plane in planes[:3]] == [[[1, 2]], [[1, 1]], [[0, 3]]]
    assert planes[3].tolist() == [[0, 0, 0, 1], [0, 0, 0, -1], [0, 0, 0, 0]]
    assert CoordinateObservation(make_grid("G.S")).reset()[0].tolist() == [0, 1]


def test_planes_observation_updates_when_world_changes():
    env = PlanesObservation(SwitchWorld(make_grid("S..G"), {1: {"layout": "SG#H", "step_reward": -7}}))
    planes_before = env.reset(seed=0)[0]
    planes_after = env.step(LEFT)[0]
    assert planes_before[:, 0].tolist() == [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1]]
    assert planes_after[:, 0].tolist() == [[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 1], [-7, 1, 0, 0]]
    assert planes_after in env.observation_space
    env.unwrapped.world = ["S.", ".G"]
    with pytest.raises(ValueError, match="Wrap the env again"):
        env.reset()


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize("wrap_env", OBSERVATION_WRAPPERS)
def test_observation_wrappers_pass_check_env_and_preserve_solver_results(wrap_env):
    base_env = make_grid(slip=0.2)
    env = gym.make(EnvSpec.from_json(wrap_env(make_grid(slip=0.2)).spec.to_json()))
    check_env(env, skip_render_check=True)
    solution = agents.value_iteration(base_env, gamma=0.9)
    action_by_observation = {
        env.observation(state).tobytes(): action for state, action in enumerate(solution.pi.argmax(axis=1))
    }

    def select_action(observation):
        return action_by_observation[observation.tobytes()]

    assert agents.score(select_action, env, gamma=0.9).regret < 1e-9
    np.testing.assert_allclose(agents.exact_values(env, gamma=0.9, policy=select_action), solution.V)
    np.testing.assert_array_equal(
        agents.policy_iteration(env, gamma=0.9).V, agents.policy_iteration(base_env, gamma=0.9).V
    )
    np.testing.assert_array_equal(agents.target_variance(env, gamma=0.9), agents.target_variance(base_env, gamma=0.9))
    np.testing.assert_equal(agents.dense_matrices(env), agents.dense_matrices(base_env))
    assert agents.rms_error(solution.V, env, gamma=0.9, policy=select_action) < 1e-9


@pytest.mark.parametrize("wrap_env", OBSERVATION_WRAPPERS)
def test_observation_wrappers_require_unmodified_grid_observations(wrap_env, book):
    with pytest.raises(ValueError, match="to be a GridWorldEnv"):
        wrap_env(gym.make("Blackjack-v1"))
    with pytest.raises(ValueError, match="Apply TransformObservation outside"):
        wrap_env(gym.wrappers.TransformObservation(book, lambda state: 11 - state, book.observation_space))
