"""Check that both packages validate scalars, read tables and write files identically.

The env cannot import `agents`, so each package has its own implementation.
"""

import os
from collections import defaultdict
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import make_grid

import agents
from agents.utils import io, validation
from gridworld_gym.rendering import value_tables
from gridworld_gym.rendering.image_io import write_atomically
from gridworld_gym.worlds import validation as world_validation

NON_NUMBERS = [None, "1", [1], np.array([1, 1]), 1j]
NON_FINITE = [np.nan, np.inf, -np.inf, 10**400, Fraction(10**400)]
SCALAR_CASES = {
    "finite": (
        [validation.check_finite, world_validation.check_finite],
        [(-2, -2.0), (np.float32(0.5), 0.5), (np.int8(3), 3.0), (Fraction(1, 4), 0.25)],
        [*NON_NUMBERS, *NON_FINITE, True, np.True_],
    ),
    "unit interval": (
        [validation.check_unit_interval, world_validation.check_unit_interval],
        [(0, 0.0), (1, 1.0), (np.float32(0.5), 0.5)],
        [*NON_NUMBERS, *NON_FINITE, True, -1e-9, 1.001],
    ),
    "integer": (
        [partial(validation.check_integer, minimum=1), partial(world_validation.check_integer, minimum=1)],
        [(1, 1), (np.uint8(7), 7), (np.array(3), 3)],
        [*NON_NUMBERS, True, 0, 2.0, np.array(2.0)],
    ),
    "boolean": (
        [validation.check_boolean, world_validation.check_boolean],
        [(True, True), (np.False_, False), (1, True), (0, False)],
        [None, "no", [1], np.array([1, 1]), 2, np.nan],
    ),
}


@pytest.mark.parametrize(("validators", "valid_cases", "invalid_values"), SCALAR_CASES.values(), ids=SCALAR_CASES)
def test_validators_accept_and_reject_the_same_scalars(validators, valid_cases, invalid_values):
    for validate in validators:
        for value, expected in valid_cases:
            result = validate("parameter", value)
            assert (result, type(result)) == (expected, type(expected))
        for value in invalid_values:
            with pytest.raises(ValueError, match=r"^parameter must"):
                validate("parameter", value)


ENV = make_grid(["S.", ".."], actions=["left", "right"])


def read_for_rendering(name, table):
    if name == "V":
        return value_tables.read_state_values(ENV.unwrapped.world, table).reshape(4)
    return value_tables.read_action_values(ENV.unwrapped.world, table).reshape(4, 2)


TABLE_READERS = pytest.mark.parametrize(
    "read_table", [partial(agents.value_table, env=ENV), read_for_rendering], ids=["agents", "env"]
)


@TABLE_READERS
@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("V", [1, 2, 3, 4], [1, 2, 3, 4]),
        ("V", [[1, 2], [3, 4]], [1, 2, 3, 4]),
        ("V", {np.int64(1): 2, (1, 0): 3}, [0, 2, 3, 0]),
        ("V", defaultdict(lambda: 9, {0: 1}), [1, 9, 9, 9]),
        ("Q", np.arange(8).reshape(2, 2, 2), [[0, 1], [2, 3], [4, 5], [6, 7]]),
        ("Q", {0: [1, 2], (0, 1): {1: 3}}, [[1, 2], [0, 3], [0, 0], [0, 0]]),
        ("Q", {(2, 1): 5, ((1, 1), 0): 6}, [[0, 0], [0, 0], [0, 5], [6, 0]]),
        ("Q", defaultdict(lambda: defaultdict(lambda: 7), {0: {0: 1}}), [[1, 0], [7, 7], [7, 7], [7, 7]]),
        ("Q", defaultdict(lambda: np.array([1, 2])), [[1, 2]] * 4),
    ],
)
def test_readers_accept_the_same_tables(read_table, name, table, expected):
    assert read_table(name, table).tolist() == expected


@TABLE_READERS
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("V", [1, 2, 3]),
        ("V", {4: 1}),
        ("V", {-1: 1}),
        ("V", {1.5: 1}),
        ("V", {"a": 1}),
        ("V", {(2, 0): 1}),
        ("V", {0: [1, 2]}),
        ("V", {0: {0: 1}}),
        ("V", {0: object()}),
        ("Q", [1, 2, 3, 4]),
        ("Q", {0: 1}),
        ("Q", {0: {2: 1}}),
        ("Q", {(0, -1): 1}),
        ("Q", {0: [1, 2, 3]}),
    ],
)
def test_readers_reject_the_same_tables(read_table, name, table):
    with pytest.raises(ValueError, match=f"^(Cannot read )?{name}"):
        read_table(name, table)


def write_with_agents(path, data):
    return io.write_atomically(path, lambda temporary_path: temporary_path.write_bytes(data))


@pytest.fixture(params=[write_with_agents, write_atomically], ids=["agents", "env"])
def write_file(request):
    return request.param


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "result.png"
    path.write_bytes(b"old")
    return path


def test_write_replaces_the_file_and_keeps_its_mode(write_file, existing_path):
    existing_path.chmod(0o640)
    mode = existing_path.stat().st_mode
    assert write_file(existing_path, b"new") == existing_path
    assert (existing_path.read_bytes(), existing_path.stat().st_mode) == (b"new", mode)
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_write_follows_a_symlink(write_file, existing_path):
    link = existing_path.with_name("link.png")
    link.symlink_to(existing_path)
    write_file(link, b"new")
    assert (link.is_symlink(), existing_path.read_bytes()) == (True, b"new")


def test_write_expands_the_home_directory(write_file, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert write_file("~/result.png", b"new") == tmp_path / "result.png"
    assert (tmp_path / "result.png").read_bytes() == b"new"
    monkeypatch.chdir(tmp_path)
    assert write_file("~draft.png", b"new") == Path("~draft.png")


def test_failed_write_names_the_path_and_keeps_the_old_file(write_file, existing_path, monkeypatch):
    def write_partially(path, data):
        path.write_text("partial")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match=r"No space.*result\.png"):
        write_file(existing_path, b"new")
    assert (list(existing_path.parent.iterdir()), existing_path.read_bytes()) == ([existing_path], b"old")


def test_write_uses_fallback_name_for_a_locked_file(write_file, existing_path, monkeypatch):
    def replace_unless_locked(source, target):
        if target == existing_path:
            raise PermissionError
        return original_replace(source, target)

    original_replace = Path.replace
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.warns(UserWarning, match="in use"):
        saved_path = write_file(existing_path, b"new")
    assert (saved_path.name, saved_path.read_bytes(), existing_path.read_bytes()) == ("result-2.png", b"new", b"old")


def test_write_rejects_a_read_only_file(write_file, existing_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != existing_path)  # root ignores the file's mode
    with pytest.raises((ValueError, OSError), match=r"(?i)permission denied"):
        write_file(existing_path, b"new")
    assert existing_path.read_bytes() == b"old"


@pytest.mark.parametrize("name", ["directory.png", "missing/result.png"])
def test_write_rejects_a_path_that_cannot_be_a_file(write_file, tmp_path, name):
    (tmp_path / "directory.png").mkdir()
    with pytest.raises((ValueError, OSError), match=Path(name).name):
        write_file(tmp_path / name, b"new")
    assert [path.name for path in tmp_path.rglob("*")] == ["directory.png"]
