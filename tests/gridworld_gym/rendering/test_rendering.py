import io
import pickle
from collections import defaultdict

import numpy as np
import pygame
import pytest
from helpers import UP, make_grid, run_python
from PIL import Image

import agents
from gridworld_gym import PRESETS, random_maze
from gridworld_gym.rendering import colors
from gridworld_gym.rendering.board import Board
from gridworld_gym.rendering.color_scale import Scale
from gridworld_gym.rendering.colors import TEXT_COLOR
from gridworld_gym.rendering.panels import Panel
from gridworld_gym.rendering.pygame_backend import rasterize
from gridworld_gym.rendering.values import draw_panel


def render_cell(env, panel, row, col, cell_size=100):
    board = Board(env.unwrapped.world, 10_000, 10_000, cell_size)
    pixels = rasterize(draw_panel(board, panel, panel.read_table(board.world), Scale(-1, 1)))
    return pixels[row * cell_size + 2 : (row + 1) * cell_size, col * cell_size + 2 : (col + 1) * cell_size]


def contains_color(pixels, color):
    return (pixels == color).all(axis=-1).any()


@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (10, 12), (3, 4), (301, 77), (1, 3001)])
def test_frame_is_new_array_with_even_dimensions_and_agent_at_state(shape):
    height, width = shape
    env = make_grid(["." * width] * height, start="anywhere", render_mode="rgb_array")
    env.reset(options={"start": (height - 1, width // 2)})
    frame = env.render()
    assert (frame.dtype, frame.shape[0] % 2, frame.shape[1] % 2, frame.shape[2]) == (np.uint8, 0, 0, 3)
    assert not np.shares_memory(frame, env.render())
    cell = min(frame.shape[0] // height, frame.shape[1] // width)
    center = np.argwhere((frame == colors.AGENT).all(axis=-1)).mean(axis=0)
    assert center == pytest.approx([(height - 0.5) * cell, (width // 2 + 0.5) * cell], abs=3)


def test_ansi_frame_marks_agent_position():
    env = make_grid(render_mode="ansi")
    env.reset()
    env.step(UP)
    assert env.render() == "...G\n@#.X\nS...\n"


def test_colormap_is_centered_on_zero_from_red_to_blue():
    low, zero, high = colors.apply_colormap(np.array([-2.0, 0, 2]), 2.0).astype(int)
    assert tuple(zero) == colors.FLOOR
    assert low[0] - low[2] > 100
    assert high[2] - high[0] > 100


def test_walls_and_terminals_are_masked(book):
    V = np.zeros(12)
    V[[3, 5]] = np.nan, 1e9
    np.testing.assert_array_equal(book.unwrapped.render_v(V), book.unwrapped.render_v(np.zeros((3, 4))))
    assert contains_color(render_cell(book, Panel(V=V), 0, 3), colors.GOAL_STAR)
    assert (render_cell(book, Panel(V=V), 1, 1) == colors.WALL).all()


def test_value_labels_are_omitted_in_small_cells(book):
    panel = Panel(V=np.full(12, 0.12))
    assert contains_color(render_cell(book, panel, 0, 0), TEXT_COLOR)
    assert len(np.unique(render_cell(book, panel, 0, 0, cell_size=14).reshape(-1, 3), axis=0)) == 1


def test_all_tied_actions_have_arrows(book):
    cell = render_cell(book, Panel(V=np.zeros(12), policy=[[0.4, 0.1, 0.1, 0.4]] * 12), 0, 0)
    assert [contains_color(side, TEXT_COLOR) for side in (cell[:18], cell[-18:], cell[:, :18], cell[:, -18:])] == [
        1,
        0,
        0,
        1,
    ]


def test_wedge_colors_match_action_values():
    env = make_grid("frozen-lake")  # left, down, right, up
    values = np.array([-1, -0.3, 0.3, 1])
    cell = render_cell(env, Panel(Q=np.tile(values, (16, 1))), 0, 1)
    np.testing.assert_array_equal(cell[[30, 95, 30, 1], [2, 30, 95, 30]], colors.apply_colormap(values, 1))


@pytest.mark.parametrize(
    "world", [*PRESETS, random_maze(60, 201, seed=0), {"layout": "S.G", "actions": ["stay", "right"]}]
)
def test_every_world_can_be_drawn(world):
    env = make_grid(world)
    solution = agents.value_iteration(env, gamma=0.9)
    for picture in (env.unwrapped.render_v(solution.V, solution.pi), env.unwrapped.render_q(solution.Q)):
        pixels = np.asarray(picture)
        assert max(pixels.shape) < 2000
        map_pixels = pixels[:, :-140]  # Exclude the colorbar.
        assert any(
            contains_color(map_pixels, extreme_color)
            for extreme_color in colors.apply_colormap(np.array([-1.0, 1.0]), 1.0)
        )


def test_saitoh_style_dicts_render_like_arrays(book):
    V = np.arange(12.0)
    policy = np.arange(12) % 4
    expected = book.unwrapped.render_v(V, policy)
    dict_tables = (
        {divmod(state, 4): V[state] for state in range(12)},
        {divmod(state, 4): {state % 4: 1.0} for state in range(12)},
    )
    np.testing.assert_array_equal(book.unwrapped.render_v(*dict_tables), expected)
    Q = np.zeros((12, 4))
    Q[9, 2] = 1
    np.testing.assert_array_equal(book.unwrapped.render_q({((2, 1), 2): 1}), book.unwrapped.render_q(Q))


@pytest.mark.parametrize(
    ("V", "policy", "message"),
    [
        (np.zeros(11), None, "shape"),
        (np.full(12, np.nan), None, "must not contain NaN"),
        (np.zeros(12), [4] * 12, "0 to 3"),
    ],
)
def test_invalid_table_raises_value_error(book, V, policy, message):
    with pytest.raises(ValueError, match=message):
        book.unwrapped.render_v(V, policy)


def test_saved_and_inline_png_match_pixels(book, tmp_path):
    picture = book.unwrapped.render_v(np.arange(12))
    picture.save(tmp_path / "v.PNG")
    for source in (tmp_path / "v.PNG", io.BytesIO(picture._repr_png_())):
        with Image.open(source) as image:
            np.testing.assert_array_equal(image, picture)
    with pytest.raises(ValueError, match=r"\.png"):
        picture.save(tmp_path / "v.doc")


@pytest.mark.parametrize("table", ["V", "Q"])
def test_overlay_tracks_table_updates_and_preserves_frame_size(table):
    env = make_grid(render_mode="rgb_array")
    agent = agents.QLearningAgent(env, gamma=0.9)
    env.reset()
    frame_without_overlay = env.render()
    env.unwrapped.overlay(agent, table)
    initial_frame = env.render()
    agent.Q[0] = 1
    assert frame_without_overlay.shape == initial_frame.shape
    assert (env.render() != initial_frame).any()
    env.unwrapped.overlay(None)
    np.testing.assert_array_equal(env.render(), frame_without_overlay)
    with pytest.raises(ValueError, match="no 'Q'"):
        env.unwrapped.overlay(agents.TdAgent(env, gamma=0.9), "Q")


def test_rendering_works_after_close_and_pygame_quit():
    code = """
        import gymnasium as gym, gridworld_gym, numpy as np, pygame
        rgb_env = gym.make("GridWorld-v0", render_mode="rgb_array")
        rgb_env.reset()
        expected_frame = rgb_env.render()
        assert not pygame.display.get_init() and not pygame.mixer.get_init()
        first_env, second_env = (gym.make("GridWorld-v0", render_mode="human") for _ in range(2))
        first_env.reset(), second_env.reset()
        restart_display = lambda: (pygame.display.quit(), pygame.display.init())
        shutdowns = [first_env.close, rgb_env.close]
        shutdowns += [pygame.quit, pygame.display.quit, pygame.font.quit, restart_display]
        for exponent, shutdown in enumerate(shutdowns):
            shutdown()
            second_env.step(2), first_env.reset()
            rgb_env.unwrapped.render_v(np.arange(12) * 10.0**exponent)
            assert (rgb_env.render() == expected_frame).all()
        print(len(gridworld_gym.rendering.window.Window._open_windows))
    """
    assert run_python(code) == "2"


def test_failed_save_preserves_existing_file(book, tmp_path, monkeypatch):
    def write_partially_then_fail(file, data):
        original_write_bytes(file, data[:10])
        raise OSError(28, "No space left on device")

    (path := tmp_path / "v.png").write_bytes(b"existing")
    original_write_bytes = type(path).write_bytes
    monkeypatch.setattr(type(path), "write_bytes", write_partially_then_fail)
    with pytest.raises(OSError, match=r"v\.png"):
        book.unwrapped.render_v(np.arange(12)).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"existing")


def test_infinite_value_is_clipped_without_changing_other_colors(book):
    V = np.linspace(-1, 1, 12).clip(-0.5)
    finite, infinite = (np.asarray(book.unwrapped.render_v(values)) for values in (V, [-np.inf, *V[1:]]))
    assert (finite != infinite).any()
    np.testing.assert_array_equal(finite[:, 200:-140], infinite[:, 200:-140])  # Exclude the colorbar, which gains a ≤.


def test_defaultdict_is_drawn_with_default_value(book):
    V = defaultdict(lambda: 0.5, {(0, 0): 1})
    policy = defaultdict(lambda: {3: 1.0}, {(0, 0): {1: 1.0}})
    np.testing.assert_array_equal(
        book.unwrapped.render_v(V, policy), book.unwrapped.render_v([1] + [0.5] * 11, [1] + [3] * 11)
    )


def test_oversized_map_raises_value_error():
    with pytest.raises(ValueError, match="over 200,000 cells"):
        make_grid("S" + "." * 200_000).unwrapped.render_v(np.zeros(200_001))


def test_quit_closes_every_window():
    envs = [make_grid(render_mode="human") for _ in range(2)]
    for env in envs:
        env.reset()
    pygame.event.post(pygame.Event(pygame.QUIT))
    envs[0].step(UP)
    assert [env.unwrapped._renderer._window.is_open for env in envs] == [False, False]


def test_pickle_omits_cached_frames():
    env = make_grid("cliff", render_mode="rgb_array")
    env.reset(seed=0)
    expected_size = len(pickle.dumps(env))
    env.render()
    assert len(pickle.dumps(env)) < 1.1 * expected_size
