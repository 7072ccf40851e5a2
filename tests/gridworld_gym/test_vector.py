import gc
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers


def make_native_and_sync_envs(mode=AutoresetMode.NEXT_STEP, **options):
    return (
        gym.make_vec("GridWorld-v0", 5, autoreset_mode=mode.value, **options),
        gym.make_vec("GridWorld-v0", 5, "sync", vector_kwargs={"autoreset_mode": mode}, **options),
    )


def assert_results_equal(actual, expected):
    np.testing.assert_equal(actual, expected)
    assert [array.dtype for array in actual[:-1]] == [array.dtype for array in expected[:-1]]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("step_limit", [1, 7, -1, None])
@pytest.mark.parametrize("world", [["S.G", "X.H"], "cliff"])
def test_results_match_sync_vector_env(mode, step_limit, world):
    native_envs, sync_envs = make_native_and_sync_envs(mode, world=world, max_episode_steps=step_limit)
    assert native_envs.metadata["autoreset_mode"] is mode
    assert_results_equal(native_envs.reset(seed=0), sync_envs.reset(seed=0))
    for actions in np.random.default_rng(0).integers(4, size=(1100, 5)):
        result = native_envs.step(actions)
        assert_results_equal(result, sync_envs.step(actions))
        if mode is AutoresetMode.DISABLED and (done := result[2] | result[3]).any():
            options = {"reset_mask": done}
            assert_results_equal(native_envs.reset(options=options), sync_envs.reset(options=options))


def test_results_match_sync_vector_env_under_vector_wrappers():
    def apply_wrappers(envs):
        return wrappers.FlattenObservation(wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(envs)))

    native_envs, sync_envs = map(apply_wrappers, make_native_and_sync_envs(max_episode_steps=9))
    assert_results_equal(native_envs.reset(seed=[1, 2, 3, 4, 5]), sync_envs.reset(seed=0))
    episode_count = 0
    for actions in np.random.default_rng(0).integers(4, size=(60, 5)):
        results = native_envs.step(actions), sync_envs.step(actions)
        for result in results:
            episode_count += result[4].get("episode", {}).pop("t", None) is not None
        assert_results_equal(*results)
    assert episode_count > 0


@pytest.mark.parametrize("num_envs", [100, 5000])
def test_slip_matches_distribution_and_is_reproducible(num_envs):
    envs = gym.make_vec("GridWorld-v0", num_envs, slip=0.2)

    def sample_first_step(seed):
        envs.reset(seed=seed)
        return envs.step(np.zeros(num_envs, int))[0]

    states = np.concatenate([sample_first_step(seed) for seed in range(20_000 // num_envs)])
    assert np.bincount(states)[[4, 8, 9]] / 20_000 == pytest.approx([0.8, 0.1, 0.1], abs=5 * np.sqrt(0.16 / 20_000))
    np.testing.assert_array_equal(sample_first_step(0), states[:num_envs])


def test_reset_samples_initial_states_unless_start_is_specified():
    envs = gym.make_vec("gridworld_gym/Corners-v0", 500)
    assert set(envs.reset(seed=0)[0]) == set(range(1, 15))
    assert set(envs.reset(options={"start": (1, 1)})[0]) == {5}


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [0.0, 1.0], [0], 0])
def test_invalid_actions_leave_envs_unchanged(actions):
    envs = gym.make_vec("GridWorld-v0", 2)
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    initial_states, _ = envs.reset()
    with pytest.raises(ValueError, match="action"):
        envs.step(actions)
    assert envs.step(np.array([0, 3], np.uint8))[0].tolist() == [4, 9]
    assert initial_states.tolist() == [8, 8]


def test_disabled_autoreset_requires_explicit_reset():
    envs = gym.make_vec("GridWorld-v0", 2, world="SG", autoreset_mode=AutoresetMode.DISABLED)
    envs.reset()
    envs.step([3, 0])
    with pytest.raises(ResetNeeded, match="reset_mask"):
        envs.step([0, 0])
    assert gym.make_vec("GridWorld-v0").metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP


def test_render_returns_one_frame_per_sub_environment():
    frames = []
    for envs in make_native_and_sync_envs(render_mode="rgb_array"):
        envs.reset()
        envs.step(np.array([0, 1, 2, 3, 0]))
        frames.append(envs.render())
    assert isinstance(frames[0], tuple)
    np.testing.assert_array_equal(*frames)


def test_spec_without_step_limit_never_truncates():
    envs = gym.make_vec(gym.make("GridWorld-v0", max_episode_steps=-1).spec, 1)
    envs.reset()
    assert not any(envs.step([2])[3][0] for _ in range(1100))


def test_failed_constructor_causes_no_finalizer_error(monkeypatch):
    unraisable_errors = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)
    with pytest.raises(ValueError, match="preset"):
        gym.make_vec("GridWorld-v0", world="unknown")
    gc.collect()
    assert unraisable_errors == []


def test_assigning_world_updates_all_sub_environments():
    envs = gym.make_vec("GridWorld-v0", 50, world="S..")
    envs.reset(seed=0)
    envs.world = {"layout": "SG.", "slip": 0.5}
    assert set(envs.step([3] * 50)[1]) == {0, 1}


def test_outcome_buffer_is_discarded_when_generator_or_world_changes():
    def run_rollout():
        return [envs.step(np.full(4, 3))[0].tolist() for _ in range(9)]

    envs = gym.make_vec("GridWorld-v0", 4, slip=0.5)
    envs.reset(seed=0)
    expected = run_rollout()
    envs.reset(seed=0)
    assert run_rollout() == expected
    envs.np_random = np.random.default_rng(0)
    envs.reset()
    assert run_rollout() == expected
    envs.unwrapped.world = "book"
    envs.reset()
    assert run_rollout()[:3] == [[9] * 4, [10] * 4, [11] * 4]
