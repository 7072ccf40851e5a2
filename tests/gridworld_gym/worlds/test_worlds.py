import re
import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from helpers import make_grid
from hypothesis import given, settings
from hypothesis import strategies as st
from textbook_tables import TABLES

import agents
from gridworld_gym import PRESETS, World, WorldError, load_world, random_maze
from gridworld_gym.worlds.policy_files import parse_policy, read_policy
from gridworld_gym.worlds.world import DIRECTIONS

DEFAULT_LAYOUT = ["...G", ".#.X", "S..."]
SEED_0_MAZE_LAYOUT = ("S....#.", "####.#.", "...#.#.", ".#.#.#.", ".#....G")


@pytest.mark.parametrize(("name", "quantity", "options", "tolerance", "values"), TABLES)
def test_preset_values_match_reference_tables(name, quantity, options, tolerance, values):
    env = make_grid(name)
    world = load_world(name)
    if quantity == "v_random":
        results = [agents.exact_values(env, gamma=world.gamma)]
    elif quantity.endswith("sweep"):
        sweeps = getattr(agents, f"{quantity}s")(env, gamma=world.gamma, in_place=options["in_place"])
        results = [next(islice(sweeps, options["sweep"] - 1, None))]
    else:
        results = [solve(env, gamma=world.gamma).V for solve in (agents.value_iteration, agents.policy_iteration)]
    expected = np.array(values, float).ravel()
    for V in results:
        actual = V[world.starts.ravel()] if quantity.endswith("at_start") else V
        assert np.nanmax(abs(actual - expected)) <= tolerance
        assert np.isfinite(actual).all()


def test_every_preset_has_source_and_reference_table():
    assert len(PRESETS) == 22
    assert {name for name, *_ in TABLES} == {name for name in PRESETS if load_world(name).source}


def test_load_world_accepts_all_description_types(tmp_path):
    (toml_path := tmp_path / "a.TOML").write_text(
        f"\ufefflayout = {DEFAULT_LAYOUT}\r\ngamma = 0.9\r\n", encoding="utf-8"
    )
    descriptions = [
        "Book",
        DEFAULT_LAYOUT,
        "\n".join(DEFAULT_LAYOUT),
        {"layout": DEFAULT_LAYOUT},
        World(DEFAULT_LAYOUT),
        toml_path,
        str(toml_path),
        list(map(list, DEFAULT_LAYOUT)),
    ]
    for description in descriptions:
        assert load_world(description) == load_world("book")
        assert load_world(description, slip=0.1) == World(DEFAULT_LAYOUT, slip=0.1)
    assert load_world("S.G").shape == (1, 3)


def generate_text_variants(rows):
    yield from (newline.join(rows) + newline for newline in ("\n", "\r\n", "\r"))
    yield "\ufeff" + "\n".join(rows)
    yield "\n\n" + "\n \n".join(rows) + "\n\n\n"
    yield "\n".join(" " * i + f"\t{row}  " for i, row in enumerate(rows))
    yield "\n".join(rows).lower()
    yield from ("\n".join(map(separator.join, rows)) for separator in (" ", "  ", "\t", ",", ";", ", ", "\xa0"))
    yield ",,,,,\n" + "".join(f",{','.join(row)},\n" for row in rows) + ",,,,,\n"
    yield "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


@pytest.mark.parametrize("text", list(generate_text_variants(DEFAULT_LAYOUT)))
@pytest.mark.parametrize("name", ["map.TXT", "my map é.csv", "book"])
def test_map_parser_accepts_formatting_variants(tmp_path, text, name):
    (tmp_path / name).write_bytes(text.encode())
    assert load_world(str(tmp_path / name)) == load_world(text) == load_world("book")


@pytest.mark.parametrize("text", list(generate_text_variants([">>>G", "^#UV", "↑L*<"])))
def test_policy_parser_accepts_formatting_variants(tmp_path, text):
    (tmp_path / "policy.txt").write_bytes(text.encode())
    pi = read_policy(tmp_path / "policy.txt", load_world("book"))
    assert pi[[0, 1, 2, 4, 6, 7, 8, 9, 11]].argmax(axis=1).tolist() == [3, 3, 3, 0, 0, 1, 0, 2, 2]
    assert pi[10].tolist() == [0.25] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [(">>>G\n^#^^\nS>^<", "row 2, column 0"), (">>>G\n^#^^\n^↗^<", "row 2, column 1"), (">>>G", "shape 3x4, got 1x4")],
)
def test_invalid_policy_map_raises(text, message):
    with pytest.raises(WorldError, match=message):
        parse_policy(text, load_world("book"))


def test_field_names_and_choices_are_case_insensitive():
    mixed_case_fields = {"Layout": "A.G", "START": "Anywhere", "Actions": ["LEFT"], "cells": {"A": {"On": "Leave"}}}
    assert load_world(mixed_case_fields) == World(
        "A.G", start="anywhere", actions=["left"], cells={"A": {"on": "leave"}}
    )


def test_defined_lowercase_symbol_is_not_uppercased():
    assert load_world("sgG", cells={"g": {"reward": 3}}).layout == ("SgG",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"My maze\nS..\n..G", "row 0, column 0.*title"),
        (b"Maze\nS...\n...G", "row 0, column 0.*title"),
        (b"S..\n\n..\n..G", r"row 1, column 2 \(0-based; line 3\).*2 cells"),
        (b"S..\n.?G", r"row 1, column 1.*unknown symbol '\?'"),
        (b"S,,G\n.,,.", "row 0, column 1.*empty"),
        (b"S,.,\n,.,G", "row 1, column 0.*empty"),
        (b"S . .G\n. . . .", "row 0, column 2.*must be one symbol"),
        (b"S   #\n# G", "row 1, column 3.*3 cells"),
        (b"S%G", r"Declare it in cells: \{'%': \{'wall': True\}\}"),
        (b"...\n..G", "no start"),
        (b" \n", "empty"),
        (b"S.\n\xe9G", "line 2 is not UTF-8"),
        ("S.G".encode("utf-16"), "not UTF-8"),
        ("S.G".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_invalid_map_error_reports_path_and_position(tmp_path, content, message):
    (path := tmp_path / "map.txt").write_bytes(content)
    with pytest.raises(WorldError, match=f"^{re.escape(str(path))}: .*{message}"):
        make_grid(path)


@pytest.mark.parametrize(
    ("world", "fields", "message"),
    [
        ("clif", {}, "Did you mean 'cliff'"),
        ("missing.txt", {}, "no such file"),
        ("book", {"slipp": 0.1}, "Did you mean 'slip'"),
        ({"layout": DEFAULT_LAYOUT, "gama": 1}, {}, "Did you mean 'gamma'"),
        ({"slip": 0}, {}, "layout is missing"),
        (7, {}, "layout must be"),
        ("book", {"step_reward": float("nan")}, "step_reward must be a finite"),
        ("book", {"bump_reward": 10**400}, "bump_reward must be a finite"),
        ("book", {"slip": "0.1"}, "slip must be a finite"),
        ("book", {"slip": 1.5}, r"slip must be in \[0, 1\]"),
        ("book", {"wind": [1]}, "each of the 4 columns"),
        ("book", {"wind": [0.5] * 4}, "list of integers"),
        ("book", {"noise": 0.1, "slip": 0.1}, "noise and slip"),
        ("book", {"noise": 0.1, "actions": ["up"]}, "at least 2 actions"),
        ("book", {"reward_noise": -1}, "reward_noise"),
        ("book", {"gusts": True}, "requires wind"),
        ("book", {"actions": ["up", "up"]}, "twice"),
        ("book", {"actions": ["rihgt"]}, "Did you mean 'right'"),
        ("book", {"start": "anywere"}, "Did you mean 'anywhere'"),
        ("book", {"cells": {"X": {"rewards": 1}}}, "cells.X: .*Did you mean 'reward'"),
        ("book", {"cells": {"X": {"reward": float("inf")}}}, "cells.X.reward"),
        ("book", {"cells": {"X": {"terminal": "no"}}}, "cells.X.terminal"),
        ("book", {"cells": {"X": {"on": "exit"}}}, "cells.X.on"),
        ("book", {"cells": {"X": {"teleport": [1, 1]}}}, "cells.X.teleport.*wall"),
        ("book", {"cells": {"X": {"teleport": [-1, 0]}}}, "cells.X.teleport.*outside the"),
        ("book", {"cells": {"S": {"terminal": True}}}, "a start cell must not"),
        ("book", {"cells": {"slip": 0.1}}, "move it above"),
        ("book", {"cells": {"X": {"wall": True, "reward": 1}}}, "cells.X: a wall"),
        ([[0, 1]], {}, "unknown symbol '0'.*wall"),
        ([[0, 10]], {"cells": {0: {}}}, "must be one symbol, got '10'"),
        ("book", {"is_slippery": False}, "gridworld_gym/FrozenLake-v0"),
        ("frozen-lake", {"is_slippery": False, "slip": 0.1}, "slip is specified twice"),
        ("frozen-lake", {"map_name": "5x5"}, "4x4, 8x8"),
        ("frozen-lake", {"reward_schedule": (1, 0)}, "goal, hole, ice"),
        ("book", {"cells": {",": {}}}, "one character"),
    ],
)
def test_invalid_description_error_reports_field(world, fields, message):
    with pytest.raises(WorldError, match=message):
        make_grid(world, **fields)


def test_invalid_toml_error_reports_path_and_line(tmp_path):
    (path := tmp_path / "w.toml").write_text("layout = S.G")
    with pytest.raises(WorldError, match=r"w\.toml: .*line 1"):
        load_world(path)


@pytest.mark.parametrize("build_world", [lambda: World(["S" * 3000] * 3000), lambda: random_maze(10**5, 10**5)])
def test_oversized_map_is_rejected_before_allocation(build_world):
    tracemalloc.start()
    with pytest.raises(WorldError, match="4,000,000"):
        build_world()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1_000_000


@settings(max_examples=400)
@given(st.text() | st.text('SsG.#x ,;"\t\r\n\ufeff\x0c\u2028\0'))
def test_arbitrary_text_returns_world_or_raises_world_error(text):
    for load in (World, load_world):
        try:
            world = load(text)
        except WorldError:
            continue
        assert world.starts.any()
        assert load_world(world, layout=world.layout) == world


@given(st.integers(1, 14), st.integers(2, 14), st.integers(0, 2**40), st.booleans())
def test_mazes_are_solvable(height, width, seed, is_transposed):
    shape = (width, height) if is_transposed else (height, width)
    maze = random_maze(*shape, seed=seed)
    assert maze.shape == shape
    assert agents.value_iteration(make_grid(maze), gamma=1).V[0] == pytest.approx(1)


def test_maze_layout_is_stable_for_fixed_seed():
    assert random_maze(5, 7, seed=0).layout == SEED_0_MAZE_LAYOUT
    assert random_maze(5, 7, seed=1).layout != SEED_0_MAZE_LAYOUT


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["S  #", "#  G"], ["S..#", "#..G"]),
        (["#####", "#S G#", "#####"], ["#####", "#S.G#", "#####"]),
        (["S  ", "   ", "  G"], ["S..", "...", "..G"]),
        (["S # ", "   G"], ["S.#.", "...G"]),
        (["#####", "#S .#", "#. G#"], ["#####", "#S..#", "#..G#"]),
        (["S X  G"], ["S.X..G"]),
        (["S . G"], ["S.G"]),
        (["S  .", ".  G"], ["S.", ".G"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The map contains both")
def test_spaces_are_floor_unless_they_separate_the_cells(rows, expected):
    indented = "\r\n" + "".join(f"    {row}  \r\n" for row in rows) + "    "
    for layout in (rows, "\n".join(rows), indented):
        assert list(World(layout).layout) == expected


@pytest.mark.parametrize(
    "rows",
    [["      ", "      ", "SXXXXG"], ["   G", "   X", "   S"], ["S#", "  ", "  ", "XG"], ["S #", "G# "], ["SG "]],
)
def test_list_layout_preserves_blank_rows_and_columns(rows):
    assert list(load_world(rows).layout) == [row.replace(" ", ".") for row in rows]


@pytest.mark.parametrize(
    "rows", [["S G"], ["S # X", "X X G"], ["S  X  G"], ["S.G", "   "], [" S.G", " ..."], ["S . G", "     "]]
)
def test_ambiguous_layout_raises_for_list_and_ignores_spaces_in_file(rows, tmp_path):
    rows_with_floor = [row.replace(" ", ".") for row in rows]
    rows_without_spaces = [row.replace(" ", "") for row in rows if row.strip()]
    with pytest.raises(WorldError, match=f"{re.escape(str(rows_with_floor))}.*{re.escape(str(rows_without_spaces))}"):
        load_world(rows)
    (tmp_path / "w.toml").write_text(f"layout = {rows}")
    assert (
        list(load_world(tmp_path / "w.toml").layout) == list(load_world("\n".join(rows)).layout) == rows_without_spaces
    )


def test_space_is_floor_when_dot_is_redefined():
    world = World(["%%%%%", "%S .%", "%%%%%"], cells={"%": {"wall": True}, ".": {"reward": 1}})
    assert (world.layout[1], world.walls.sum()) == ("%SF.%", 12)
    assert World([list("S G")]).layout == ("S.G",)


@pytest.mark.parametrize("convert_layout", [list, np.array, np.float32, np.bool_])
def test_layout_accepts_numeric_arrays(convert_layout):
    world = load_world(convert_layout([[0, 1], [0, 0]]), cells={0: {}, "1": {"wall": True}}, start="anywhere")
    assert world.walls.tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize(
    ("effects", "expected_value"),
    [({"reward": 10}, 9), ({"reward": 10, "terminal": False}, 90), ({"terminal": True}, 0), ({}, 0)],
)
@pytest.mark.parametrize("symbol", "GH")
def test_overriding_reward_keeps_cell_terminal(symbol, effects, expected_value):
    env = make_grid([f"S.{symbol}"], cells={symbol: effects})
    assert agents.value_iteration(env, gamma=0.9).start_value == pytest.approx(expected_value)


@pytest.mark.parametrize("world", ["cliff", load_world("cliff")])
def test_cells_keyword_merges_by_symbol(world):
    env = make_grid(world, cells={"G": {"reward": 10}})
    assert (env.unwrapped.P[36][3], env.unwrapped.P[35][1]) == ([(1, 36, -100, False)], [(1, 47, 10, True)])


@pytest.mark.parametrize("name", PRESETS)
def test_reward_only_override_preserves_other_effects(name):
    for symbol, cell in load_world(name).symbols.items():
        if not cell.wall:
            assert load_world(name, cells={symbol: {"reward": 7}}).symbols[symbol] == replace(cell, reward=7)


def test_wall_reward_is_rejected_in_override_but_allowed_in_definition():
    with pytest.raises(WorldError, match="bump_reward"):
        load_world("book", cells={"#": {"reward": -1}})
    world = load_world({"layout": "S#G", "cells": {"#": {"reward": -1}, "G": {"reward": 5, "on": "leave"}}})
    assert (world.walls.any(), world.symbols["G"].terminal) == (False, True)


def test_invalid_override_error_omits_file_path():
    with pytest.raises(WorldError, match=r"^slip must be"):
        make_grid("cliff", slip="x")


def test_world_exceeding_outcome_limit_raises():
    with pytest.raises(WorldError, match="limit of 120,000,000"):
        make_grid(["S" * 2000] * 2000, actions=list(DIRECTIONS), slip=0.2, gusts=True, wind=[1] * 2000)
