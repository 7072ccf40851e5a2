"""Tests of picture contents, and of agreement between the pygame and matplotlib backends."""

import io
import itertools
import sys
import uuid
import xml.etree.ElementTree as ElementTree
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_grid
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import agents
from gridworld_gym import lab, load_world
from gridworld_gym.rendering import colors, notebook, shapes
from gridworld_gym.rendering.color_scale import Scale
from gridworld_gym.rendering.drawing import Box, Line, Text, Tiles
from gridworld_gym.rendering.panels import Panel
from gridworld_gym.rendering.values import find_path_cells
from gridworld_gym.worlds.world import DIRECTIONS


def get_marks(picture, mark_type):
    return [mark for mark, _, _ in picture._drawing.iter_positioned_marks() if isinstance(mark, mark_type)]


def get_texts(picture):
    return [mark.text for mark in get_marks(picture, Text) if mark.text]


def get_cell_colors(picture):
    """Return the cell colors of each panel, excluding the colorbar."""
    return [tiles.colors for tiles in get_marks(picture, Tiles) if tiles.cell_size[0] == tiles.cell_size[1]]


def solve_world(world, gamma=0.9):
    env = make_grid(world)
    return env, agents.value_iteration(env, gamma=gamma)


@pytest.mark.parametrize("world", ["cs188-book", "forbidden", "windy"])
def test_matplotlib_output_matches_pygame_output(world):
    env, solution = solve_world(world)
    show_path = env.unwrapped.world.has_single_start
    picture = lab.side_by_side(
        [lab.picture(env, solution.V, policy=solution.pi, path=show_path), lab.picture(env, Q=solution.Q)]
    )
    pixels = np.asarray(picture)
    figure = Figure(figsize=(pixels.shape[1] / 100, pixels.shape[0] / 100), dpi=100)
    canvas = FigureCanvasAgg(figure)
    ax = picture.draw(figure.add_axes((0, 0, 1, 1)))
    canvas.draw()
    thumbnails = [
        np.asarray(Image.fromarray(image).convert("RGB").resize((80, 40), Image.BOX), float)
        for image in (pixels, np.asarray(canvas.buffer_rgba()))
    ]
    assert np.abs(thumbnails[0] - thumbnails[1]).mean() < 5  # Out of 255. The backends use different fonts.
    assert [text.get_text() for text in ax.texts] == get_texts(picture)
    font_size = ax.texts[0].get_fontsize()
    figure.set_size_inches(figure.get_size_inches() / 2)
    canvas.draw()
    assert ax.texts[0].get_fontsize() == pytest.approx(font_size / 2)


def test_svg_and_pdf_are_deterministic_vector_files_with_escaped_titles(book, tmp_path):
    picture = book.unwrapped.render_v(np.arange(12), title=r"$\nope$ <b>&-->")
    for name in ("a.svg", "b.SVG", "a.pdf", "b.pdf"):
        picture.save(tmp_path / name)
    tags = {element.tag.partition("}")[2] for element in ElementTree.parse(tmp_path / "a.svg").iter()}
    assert "path" in tags
    assert not tags & {"image", "b"}
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert (b"/Subtype /Image" in pdf, b"/Type3" in pdf, b"/FontFile2" in pdf) == (False, False, True)
    assert (pdf, (tmp_path / "a.svg").read_bytes()) == (
        (tmp_path / "b.pdf").read_bytes(),
        (tmp_path / "b.SVG").read_bytes(),
    )


def test_large_map_is_rasterized_in_svg(tmp_path):
    make_grid(["." * 300] * 300, start="anywhere").unwrapped.render_v(np.arange(90_000)).save(tmp_path / "v.svg")
    assert (tmp_path / "v.svg").stat().st_size < 200_000


@pytest.mark.parametrize(
    ("V", "labels"),
    [([1, 2, 0], ["2.00", "0"]), ([-1, -2, 0], ["0", "−2.00"]), ([-1, 2, 0], ["2.00", "−1.00", "0"])],
)
def test_colorbar_spans_value_range(V, labels):
    assert get_texts(make_grid(["S.G", "###", "###"]).unwrapped.render_v(V + [0] * 6))[-len(labels) :] == labels


def test_fixed_scale_maps_equal_values_to_equal_colors(book):
    first, second = (book.unwrapped.render_v([1] + [fill_value] * 11, scale=2) for fill_value in (0, 50))
    assert (
        get_cell_colors(first)[0][0, 0].tolist()
        == get_cell_colors(second)[0][0, 0].tolist()
        == [colors.apply_colormap(np.array(0.5), 1).tolist()]
    )
    assert ("≥ 2.00" in get_texts(first), "≥ 2.00" in get_texts(second)) == (False, True)
    assert lab.side_by_side([first, book.unwrapped.render_v(np.ones(12), scale=(0, 3))]).scale == (-2, 3)
    np.testing.assert_array_equal(
        Scale(5, 7).compute_colors(np.array([4, 5, 7])), colors.apply_colormap(np.array([0, 0, 1]), 1)
    )


@pytest.mark.parametrize("scale", [0, -1, (1, 1), (2, 1), (0, np.inf), "big", (1, 2, 3)])
def test_invalid_scale_raises_value_error(book, scale):
    with pytest.raises(ValueError, match="scale must be"):
        book.unwrapped.render_v(np.ones(12), scale=scale)


def test_side_by_side_shares_scale_across_worlds(book):
    pictures = [lab.picture(book, np.full(12, -1)), lab.picture(make_grid("cliff"), np.full(48, -2))] * 3
    wide_picture, tall_picture = (lab.side_by_side(pictures, columns=count) for count in (3, 2))
    assert [
        cell_colors[0, 0, 0].tolist() for cell_colors in get_cell_colors(tall_picture)[:2]
    ] == colors.apply_colormap(np.array([-1, -2]), 2).tolist()
    assert np.shape(wide_picture)[0] < np.shape(tall_picture)[0]


def test_colorbar_marks_action_values_beyond_scale(book):
    for env, exceeds_scale in [(book, False), (make_grid("cliff"), True)]:
        assert any(text[0] == "≤" for text in get_texts(lab.solve(env, gamma=0.9).picture())) == exceeds_scale


def test_policy_only_picture_has_no_values_or_colorbar(book):
    picture = book.unwrapped.render_v(policy=[3] * 12, title="Right")
    assert (sorted(get_texts(picture)), len(get_marks(picture, Tiles))) == (["+1", "R −1", "Right", "S"], 1)


def test_windy_greedy_path_matches_sutton_and_barto():
    env, solution = solve_world("windy", gamma=1)
    expected_path = [
        (3, 0),
        (3, 1),
        (3, 2),
        (3, 3),
        (2, 4),
        (1, 5),
        (0, 6),
        (0, 7),
        (0, 8),
        (0, 9),
        (1, 9),
        (2, 9),
        (3, 9),
    ]
    expected_path += [(4, 9), (4, 8), (3, 7)]
    for panel in (
        Panel(policy=solution.pi, path=True),
        Panel(path=expected_path),
        Panel(path=np.array(expected_path) @ [10, 1]),
    ):
        assert find_path_cells(env.unwrapped.world, panel) == expected_path
    assert len(get_marks(env.unwrapped.render_q(solution.Q, path=True), Line)[0].points) == 16


def test_cyclic_path_stops_at_first_repeated_state():
    assert find_path_cells(load_world("S..G", slip=0.9), Panel(policy=[3, 3, 2, 0], path=True)) == [
        (0, 0),
        (0, 1),
        (0, 2),
        (0, 1),
    ]


@pytest.mark.parametrize(
    ("path", "message"),
    [(True, "requires policy or Q"), ([12], "state must be an integer"), ([(3, 0)], "must be a cell"), (5, "a list")],
)
def test_invalid_path_raises_value_error(book, path, message):
    with pytest.raises(ValueError, match=message):
        book.unwrapped.render_v(np.ones(12), path=path)


def test_train_picture_shows_greedy_path_and_gray_unlearned_entries():
    env = make_grid("cliff")
    agent = agents.QLearningAgent(env, gamma=1, alpha=0.5)
    early_picture = lab.train(agent, env, steps=10, seed=0).picture()
    assert [tuple(cell_colors[0, 11, 0]) for cell_colors in get_cell_colors(early_picture)] == [
        colors.INITIAL_VALUE_COLOR
    ] * 2
    assert "initial" in get_texts(early_picture)
    late_picture = lab.train(agent, env, episodes=2000, seed=0).picture()
    assert (len(get_marks(late_picture, Line)[0].points), "initial" in get_texts(late_picture)) == (14, False)


def test_greedy_action_is_outlined_when_rounded_values_tie():
    env = make_grid("S.G", actions=["left", "right"])
    picture = env.unwrapped.render_q([[0.501, 0.502], [0.3, 0.3], [0, 0]])
    left, right = (mark for mark in get_marks(picture, Text) if mark.text == "0.50" and mark.align == "center")
    [(x, _, width, _)] = [box.rect for box in get_marks(picture, Box) if box.line_width and box.color != colors.LINE]
    assert left.position[0] < x < right.position[0] < x + width


def test_exit_cell_has_one_value_label():
    env, solution = solve_world("cs188-book")
    assert [text for text in get_texts(env.unwrapped.render_q(solution.Q))[:-3] if text[:2] == "−1"] == ["−1.00"]


@given(st.lists(st.sampled_from([offset for offset in DIRECTIONS.values() if any(offset)]), min_size=1, unique=True))
def test_wedge_areas_sum_to_cell_area(directions):
    def compute_area(vertices):
        return abs(sum(x * v - y * u for (x, y), (u, v) in itertools.pairwise([*vertices, vertices[0]]))) / 2

    assert sum(map(compute_area, shapes.compute_wedges(tuple(directions)))) == pytest.approx(1)


def test_opposite_actions_split_cell_in_half():
    assert [sorted({x for x, _ in half}) for half in shapes.compute_wedges(((0, -1), (0, 1)))] == [[-0.5, 0], [0, 0.5]]


def test_blackjack_plots_player_sum_by_dealer_card_in_two_panels():
    env = gym.make("Blackjack-v1")
    picture = lab.picture(
        env,
        defaultdict(float, {(20, 1, True): 1, (4, 10, False): -1}),
        policy=lambda observation: int(observation[0] < 20),
    )
    with_ace, without_ace = (cell_colors[:, :, 0] != colors.FLOOR for cell_colors in get_cell_colors(picture))
    assert (with_ace.shape[:2], without_ace.shape[:2]) == ((10, 10), (18, 10))
    assert [np.argwhere(cell_colors.any(axis=-1)).tolist() for cell_colors in (with_ace, without_ace)] == [
        [[1, 0]],
        [[17, 9]],
    ]
    assert {"Usable ace", "No usable ace", "Player's sum", "Dealer showing"} <= set(get_texts(picture))
    assert get_texts(picture).count("stick") == 40
    assert "Q: hit, Usable ace" in get_texts(lab.picture(env, Q={((20, 1, True), 1): 0.5}))


def test_dict_space_uses_its_keys_as_axes():
    env = gym.Env()
    env.action_space = gym.spaces.Discrete(2)
    sizes = {"bell": (2, 0), "floor": (3, -1), "load": (4, 0)}
    env.observation_space = gym.spaces.Dict(
        {key: gym.spaces.Discrete(count, start=low) for key, (count, low) in sizes.items()}
    )
    V = np.zeros((2, 3, 4))
    V[1, 0, 3] = 1
    picture = lab.picture(env, V)
    assert {"bell = 0", "bell = 1", "floor", "load", "-1"} <= set(get_texts(picture))
    np.testing.assert_array_equal(np.array(get_cell_colors(picture))[..., 0, 0] != colors.FLOOR[0], V)


def test_taxi_is_drawn_by_row_and_column():
    env = gym.make("Taxi-v4")
    V = np.zeros(500)
    V[env.unwrapped.encode(3, 1, 4, 2)] = 1
    picture = lab.picture(env, V)
    assert np.argwhere(np.array(get_cell_colors(picture))[..., 0, 0] != colors.FLOOR[0]).tolist() == [[18, 3, 1]]
    assert picture.parts[18][1].title == "passenger = in taxi, destination = Y"


def test_states_reindexed_by_wrapper_are_not_drawn_on_map(book):
    env = gym.wrappers.TransformObservation(book, lambda state: 11 - state, book.observation_space)
    assert (lab.world_of(env), "state" in get_texts(lab.picture(env, np.ones(12)))) == (None, True)


def test_repr_png_of_world_and_env_shows_map():
    env = make_grid(render_mode="rgb_array")
    map_only_png = env.unwrapped._repr_png_()
    env.reset()
    with Image.open(io.BytesIO(env.unwrapped._repr_png_())) as image:
        np.testing.assert_array_equal(image, env.render())
    assert load_world("book")._repr_png_() == map_only_png != env.unwrapped._repr_png_()


@pytest.mark.parametrize("policy", [lambda observation: -1, {5: -1, 6: {-1: 1.0}}, defaultdict(lambda: [1, 0, 0])])
def test_policy_actions_respect_action_space_start(policy):
    env = gym.Env()
    env.observation_space = gym.spaces.Discrete(2, start=5)
    env.action_space = gym.spaces.Discrete(3, start=-1)
    assert get_texts(lab.picture(env, policy=policy))[:2] == ["-1", "-1"]


def test_path_ending_in_self_loop_outlines_cell():
    picture = make_grid("S.G").unwrapped.render_v(policy=[2, 3, 3], path=True)
    assert [box.rect[:2] for box in get_marks(picture, Box) if box.color == colors.AGENT] == [(0, 0)]


CELLS = list(itertools.product(range(3), range(4)))
VALID_POLICIES = [
    dict.fromkeys(CELLS, 3),
    {state: state % 4 for state in range(12)},
    {cell: {0: 0.25, 2: 0.75} for cell in CELLS},
    {cell: defaultdict(lambda: 0.3, {1: 0.1}) for cell in CELLS},
    defaultdict(lambda: defaultdict(lambda: 0.25), {(0, 0): 1}),
    defaultdict(lambda: 2),
    {state: [0.5, 0, 0.5, 0] for state in range(12)},
    np.arange(12).reshape(3, 4) % 3,
    np.tile([0.1, 0.2, 0.3, 0.4], (3, 4, 1)),
]
INVALID_POLICIES = [
    dict.fromkeys(CELLS, -1),
    dict.fromkeys(CELLS, 4),
    dict.fromkeys(CELLS, 0.5),
    dict.fromkeys(CELLS[1:], 0),
    {cell: {-1: 1.0} for cell in CELLS},
    {cell: {0: 0.5} for cell in CELLS},
    {(3, 0): 0},
    [-1] * 12,
    np.ones((12, 4)),
    np.tile([2, -1, 0, 0], (12, 1)),
]


@pytest.mark.parametrize("policy", VALID_POLICIES)
def test_env_and_agents_parse_policy_identically(book, policy):
    expected = book.unwrapped.render_v(policy=agents.policy_table(policy, book))
    for picture in (book.unwrapped.render_v(policy=policy), lab.picture(book, policy=policy)):
        np.testing.assert_array_equal(picture, expected)


@pytest.mark.parametrize("policy", INVALID_POLICIES)
def test_env_and_agents_reject_same_policies(book, policy):
    with pytest.raises(ValueError, match="policy"):
        agents.policy_table(policy, book)
    for draw in (book.unwrapped.render_v, partial(lab.picture, book)):
        with pytest.raises(ValueError, match=r"policy|must be a cell"):
            draw(policy=policy)


@pytest.mark.parametrize(
    "Q",
    [
        {(0, 1): 5.0},
        {((0, 1), 2): 5.0},
        {(0, 1): defaultdict(lambda: 2.0, {0: 1.0})},
        defaultdict(lambda: [1, 2, 3, 4]),
    ],
)
def test_env_and_agents_parse_q_identically(book, Q):
    render_q = book.unwrapped.render_q
    np.testing.assert_array_equal(render_q(Q), render_q(agents.value_table("Q", Q, book)))


def test_control_characters_are_replaced_in_svg(book, tmp_path):
    book.unwrapped.render_v(title="a\x00b\x1b\ufffe").save(tmp_path / "picture.svg")
    result = agents.compare(book, {"a\x1bb": agents.TdAgent}, gamma=0.9, runs=1, episodes=1)
    for path in (tmp_path / "picture.svg", result.save_plot(tmp_path / "plot.svg")):
        ElementTree.parse(path)
        assert "a?b" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("connection_file", "is_inline"),
    [("kernel-4242.json", False), ("kernel-0a1b2c3d4e5f.json", False), (f"kernel-{uuid.UUID(int=7)}.json", True)],
)
def test_can_animate_distinguishes_notebook_from_qt_console(monkeypatch, connection_file, is_inline):
    shell = SimpleNamespace(kernel=None, config={"IPKernelApp": {"connection_file": f"/run/{connection_file}"}})
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    assert notebook.can_animate() == is_inline
