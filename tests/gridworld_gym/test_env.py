import copy
import pickle
from bisect import bisect

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from helpers import DOWN, LEFT, RIGHT, UP, make_grid, run_python

import agents
import gridworld_gym
from gridworld_gym.worlds.loading import get_preset_id


def run_rollout(env, n_steps=20):
    trajectory = []
    for step_index in range(n_steps):
        trajectory.append(env.step(step_index * 7 % 4)[:4])
        if any(trajectory[-1][2:]):
            trajectory.append(env.reset()[0])
    return trajectory


@pytest.mark.parametrize("name", gridworld_gym.PRESETS)
def test_preset_is_registered_and_passes_check_env(name):
    env = gym.make(get_preset_id(name))
    assert env.unwrapped.world == gridworld_gym.load_world(name)
    assert env.spec.max_episode_steps == 1000
    assert gym.envs.registration.EnvSpec.from_json(env.spec.to_json()).kwargs == {"world": name}
    check_env(env.unwrapped, skip_render_check=name != "book")


def test_missing_display_warns_in_human_mode_but_not_in_check_env():
    code = """
        import os, warnings, gymnasium as gym, gridworld_gym
        from gymnasium.utils.env_checker import check_env
        for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
            os.environ.pop(name, None)
        with warnings.catch_warnings(record=True) as warning_records:
            warnings.simplefilter("always")
            check_env(gym.make("GridWorld-v0").unwrapped)
            print(len(warning_records))
            env = gym.make("GridWorld-v0", render_mode="human")
            env.reset(), env.step(0), env.step(0)
            import pygame
            print(len(warning_records) == (pygame.display.get_driver() in ("offscreen", "dummy")))
    """
    assert run_python(code).split() == ["0", "True"]


@pytest.mark.parametrize("action", [0, np.int64(0), np.array(0), np.uint8(0)])
def test_step_accepts_integer_types_and_returns_python_scalars(book, action):
    assert book.reset() == (8, {})
    result = book.step(action)
    assert result == (4, 0.0, False, False, {})
    assert list(map(type, result)) == [int, float, bool, bool, dict]


@pytest.mark.parametrize("action", [-1, 4, 1.5, 1.0, "up", None, np.array([0, 1])])
def test_invalid_action_leaves_env_unchanged(action):
    env = make_grid(slip=0.5)
    reference_env = make_grid(slip=0.5)
    env.reset(seed=1)
    reference_env.reset(seed=1)
    with pytest.raises(ValueError, match=r"Invalid action.*3 \(right\)"):
        env.step(action)
    assert run_rollout(env) == run_rollout(reference_env)


def test_step_and_render_require_reset():
    env = make_grid(render_mode="ansi")
    for method in (lambda: env.step(0), env.render):
        with pytest.raises(ResetNeeded):
            method()


def test_penalty_cell_is_non_terminal_and_repeats_reward_on_blocked_move(book):
    book.reset(options={"start": (1, 2)})
    assert [book.step(action)[:3] for action in (RIGHT, RIGHT, UP)] == [(7, -1, False), (7, -1, False), (3, 1, True)]


@pytest.mark.parametrize(("world", "start", "action"), [("book", (0, 2), RIGHT), ("aima-3e", (0, 3), LEFT)])
def test_step_after_termination_warns_once(world, start, action):
    env = make_grid(world)
    env.reset(options={"start": start})
    assert env.step(action)[:3] == (3, 1, True)
    with pytest.warns(UserWarning, match="reset") as warning_records:
        assert [env.step(DOWN)[:3] for _ in range(3)] == [(3, 0, True)] * 3
    assert len(warning_records) == 1


@pytest.mark.parametrize("start", [(1, 1), (0, 3), (3, 0), (-1, 0), (0.5, 0), 8, "S"])
def test_invalid_start_option_raises(book, start):
    with pytest.raises(ValueError, match=r"start|must be a cell"):
        book.reset(options={"start": start})


def test_to_state_and_to_cell_convert_and_validate(book):
    env = book.unwrapped
    assert (env.to_state(2, 1), env.to_cell(np.int64(9))) == (9, (2, 1))
    with pytest.raises(ValueError, match=r"in \[0, 12\), got 12"):
        env.to_cell(12)


def test_max_episode_steps_truncates_episode():
    env = make_grid(max_episode_steps=2)
    env.reset()
    assert [env.step(LEFT)[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("mode", ["rgb_array", "human", "ansi"])
@pytest.mark.parametrize("world", ["book", ["S" + "." * 39] * 40])
def test_copied_env_produces_same_trajectory(clone, mode, world):
    env = clone(make_grid(world, slip=0.4, render_mode=mode))
    env.metadata["render_fps"] = 10_000
    env.reset(seed=0)
    run_rollout(env, 7)
    env.render()
    env_copy = clone(env)
    assert run_rollout(env_copy) == run_rollout(env)
    assert np.array_equal(env_copy.render(), env.render())
    env.close()
    env_copy.close()


def test_seeded_reset_discards_buffered_samples():
    env = make_grid(slip=0.5)
    env.reset(seed=3)
    expected = run_rollout(env, 50)
    env.reset(seed=3)
    assert run_rollout(env, 50) == expected


@pytest.mark.parametrize("bit_generator_cls", [np.random.PCG64, np.random.MT19937])
def test_buffered_sampling_matches_unbuffered_sampling(bit_generator_cls):
    env = make_grid(["..."] * 3, start="anywhere", slip=0.5)
    reference_rng = np.random.Generator(bit_generator_cls(5))
    env.np_random = np.random.Generator(bit_generator_cls(5))
    for _ in range(30):
        env.reset(options={"start": (1, 1)})
        assert env.step(UP)[0] == (1, 5, 3)[bisect([0.5, 0.75], reference_rng.random())]
    assert env.np_random.random() == reference_rng.random()


def test_samples_drawn_externally_are_not_reused():
    env = make_grid(slip=0.5)
    env.reset(seed=0)
    user_rng = env.np_random
    run_rollout(env, 10)
    assert user_rng.random() not in env.np_random.random(100)


def test_assigning_world_updates_dynamics_rendering_and_p():
    new_world = gridworld_gym.load_world(["G..S", "....", "X..#"], slip=0.2, step_reward=-1)
    env = make_grid(render_mode="rgb_array")
    reference_env = make_grid(new_world, render_mode="rgb_array")
    env.reset(seed=0)
    # Populate the frame cache and the cached P, which the assignment must invalidate.
    env.render()
    _ = env.unwrapped.P
    env.unwrapped.world = new_world
    reference_env.reset(seed=0, options={"start": (2, 0)})
    assert run_rollout(env) == run_rollout(reference_env)
    np.testing.assert_array_equal(env.render(), reference_env.render())
    assert (env.unwrapped.P, env.reset()) == (reference_env.unwrapped.P, (3, {}))
    with pytest.raises(gridworld_gym.WorldError, match="spaces of 12 cells and 4 actions"):
        env.unwrapped.world = "cliff"
    assert env.unwrapped.world == new_world


@pytest.mark.parametrize(
    "statement",
    [
        "env.P[0][0] = []",
        "env.P[0][0].append(0)",
        "env.P[0][0][0] = 0",
        "env.P[0].update({})",
        "del env.P[0]",
        "env.P = {}",
        "env.initial_state_distrib = 0",
        "env.initial_state_distrib[0] = 1",
        "env.desc[0, 0] = b'H'",
        "env.world.cells['G'] = {}",
        "env.world.grid[0, 0] = '#'",
        "env.world.walls[0, 0] = True",
        "env.transition_model()['reward'][0] = 1",
    ],
)
def test_mutating_read_only_attribute_raises(book, statement):
    assert book.unwrapped.P
    for env in (book.unwrapped, pickle.loads(pickle.dumps(book.unwrapped))):
        with pytest.raises((TypeError, ValueError), match=r"assign a new world|read-only"):
            exec(statement, {"env": env})


def test_deep_copy_of_p_is_mutable(book):
    P = copy.deepcopy(book.unwrapped.P)
    assert P == book.unwrapped.P
    P[0][0].clear()
    P[1].clear()
    P.pop(2)
    assert book.unwrapped.P[0][0] == [(1, 0, 0, False)]


def test_assigning_state_resumes_terminated_episode(book):
    book.reset(options={"start": (0, 2)})
    assert book.step(RIGHT)[2]
    book.unwrapped.s = np.int64(8)
    assert book.step(UP)[:3] == (4, 0, False)
    for state, message in [
        (99, r"\[0, 12\), got 99"),
        (-1, r"\[0, 12\), got -1"),
        (1.5, "must be an integer"),
        (5, "must not be a wall"),
    ]:
        with pytest.raises(ValueError, match=message):
            book.unwrapped.s = state
    assert book.unwrapped.s == 4


def test_render_mode_is_assignable(book):
    book.reset()
    book.unwrapped.render_mode = "ansi"
    assert "@" in book.render()


def test_assigning_field_updates_world(book):
    book.reset()
    book.unwrapped.step_reward = -2
    assert (book.step(UP)[1], book.unwrapped.step_reward, book.unwrapped.world.step_reward) == (-2, -2, -2)
    for env in (book.unwrapped, type("CustomEnv", (type(book.unwrapped),), {})(), gym.make_vec("GridWorld-v0", 2)):
        env.slip = 0.5
        env.start = "anywhere"
        env.gamma = 0.5
        assert (env.world.slip, env.world.start, env.world.gamma) == (0.5, "anywhere", 0.5)
        with pytest.raises(ValueError, match="wind must be"):
            env.wind = "north"
    lake_env = make_grid("frozen-lake").unwrapped
    lake_env.is_slippery = False
    assert lake_env.P[0][1] == [(1, 4, 0, False)]


def test_subclass_setting_field_before_init_raises(book):
    with pytest.raises(TypeError, match="has no effect on the world"):
        type("CustomEnv", (type("SlipMixin", (), {"slip": 0.5}), type(book.unwrapped)), {})()
    with pytest.raises(AttributeError, match="before the env is initialized"):
        type("CustomEnv", (type(book.unwrapped),), {"__init__": lambda self: setattr(self, "slip", 0.5)})()


def test_reading_np_random_preserves_random_stream():
    def sample_after_steps(reads_np_random):
        env = make_grid(slip=0.2)
        env.reset(seed=0)
        rng = env.np_random
        rng.integers(3)  # Leaves a cached 32-bit value in the bit generator.
        for _ in range(3):
            env.step(UP)
        return (env.np_random if reads_np_random else rng).integers(2**31)

    assert sample_after_steps(reads_np_random=True) == sample_after_steps(reads_np_random=False)


def test_spec_rebuilds_world_after_assignment():
    env = gym.make("GridWorld-v0")
    env.unwrapped.slip = 0.4
    spec = gym.envs.registration.EnvSpec.from_json(env.spec.to_json())
    assert gym.make(spec).unwrapped.world == env.unwrapped.world


@pytest.mark.parametrize("env_id", ["GridWorld-v0", "gridworld_gym/Student-v0"])
def test_reset_ignores_minari_autoseed_option(env_id):
    env = gym.make(env_id)
    assert env.reset(seed=0, options={"minari_autoseed": False})[0] == env.reset(seed=0)[0]


@pytest.mark.parametrize("policy_form", ["solution", "function"])
def test_render_v_accepts_policy_that_is_not_a_table(policy_form):
    env = gym.make("GridWorld-v0")
    policy = agents.value_iteration(env, gamma=0.9) if policy_form == "solution" else lambda state: 0
    expected = env.unwrapped.render_v(policy=agents.policy_table(policy, env))
    np.testing.assert_array_equal(env.unwrapped.render_v(policy=policy), expected)


@pytest.mark.parametrize(("layout", "message"), [("S.F", "both '.' and 'F'"), ("#####\n#S .#\n# #G#\n#####", "spaces")])
def test_map_with_two_floor_symbols_warns(layout, message):
    with pytest.warns(UserWarning, match=message):
        gym.make("GridWorld-v0", layout=layout)


def test_reward_matrix_as_map_is_rejected():
    with pytest.raises(ValueError, match="Define each symbol's reward in cells"):
        gym.make("GridWorld-v0", layout="0, 0, 10\n0, -1, 0")
