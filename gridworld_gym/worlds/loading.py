"""Converts any supported form of the ``world=`` argument to a `World`."""

import os
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import frozen_lake
from .cells import DEFAULT_CELLS, parse_cells
from .maps import read_text
from .validation import AmbiguousMapError, UnknownKeywordError, WorldError, check_field_names, make_unknown_name_error
from .world import World

WorldLike = World | str | os.PathLike[str] | Sequence[str] | Mapping[str, Any]

_PRESET_DIRECTORY = Path(__file__).parents[1] / "presets"
PRESETS = tuple(sorted(path.stem for path in _PRESET_DIRECTORY.glob("*.toml")))


def get_preset_id(name: str) -> str:
    """Return the Gymnasium id of a preset, such as ``gridworld_gym/RandomWalk-v0`` for ``random-walk``."""
    return f"gridworld_gym/{''.join(word.capitalize() for word in name.split('-'))}-v0"


def load_world(world: WorldLike = "book", **fields: Any) -> World:
    """Load a world from a preset name, a map, a file, a dict or a `World`.

    A map may have any line endings, blank lines and indentation. A lowercase symbol that the world does not define is
    read as uppercase. Cells may be separated by spaces, tabs, commas or semicolons. In a map without ``.`` or ``F``,
    spaces can represent floor cells, as in ``["#####", "#S G#", "#####"]``. An ambiguous list, such as ``["S G"]``, is
    rejected; in strings and files, such uniform gaps are separators.

    An env warns if its world's goal is unreachable. The goal is ``G`` or, if there is none, the terminal cell with the
    largest reward.

    Args:
        world: A name in `PRESETS`, a map as a string or a list of rows, the path of a map or ``.toml`` file, a dict of
            fields, or a `World`.
        **fields: Overrides of the world's fields. `cells` is merged by symbol. A world with FrozenLake's action order
            also accepts FrozenLake's keywords.

    Returns:
        The validated `World`.

    Raises:
        WorldError: If the preset or file does not exist, a field is invalid, or the map has a title line, a ragged row,
            an empty cell or an unknown symbol. Rows and columns in the message are 0-based. For an unknown keyword,
            the error is also a TypeError.
    """
    lake_kwargs = {name: fields.pop(name) for name in frozen_lake.KEYWORDS if name in fields}
    try:
        fields = check_field_names(fields, World)
    except WorldError as error:
        raise UnknownKeywordError(str(error).replace("unknown field", "unexpected keyword argument")) from None
    if not lake_kwargs:
        return _load_with_overrides(world, fields)

    lake_fields = frozen_lake.translate_keywords(lake_kwargs)
    if "layout" not in lake_fields and "map_name" in lake_kwargs:
        lake_fields["layout"] = load_world(frozen_lake.get_preset_name(lake_kwargs["map_name"])).layout
    if duplicates := (lake_fields.keys() & fields.keys()) - {"cells"}:
        raise WorldError(f"{duplicates.pop()} is specified twice: directly, and through {', '.join(lake_kwargs)}.")
    loaded_world = _load_with_overrides(world, _merge_fields(lake_fields, fields))
    if loaded_world.actions != frozen_lake.ACTIONS and "actions" not in fields:
        raise WorldError(
            f"FrozenLake's keywords ({', '.join(lake_kwargs)}) require its action order {frozen_lake.ACTIONS}, "
            f'got {loaded_world.actions}. Use the id gridworld_gym/FrozenLake-v0, or world="frozen-lake".'
        )
    return loaded_world


def _merge_fields(base_fields: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    fields = {**base_fields, **overrides}
    if "cells" in overrides:
        cells = parse_cells(base_fields.get("cells", {}))
        fields["cells"] = cells | parse_cells(overrides["cells"], base_cells=DEFAULT_CELLS | cells)
    return fields


def _load_with_overrides(world: WorldLike, overrides: Mapping[str, Any]) -> World:
    if isinstance(world, World):
        return replace(world, **_merge_fields({"cells": world.cells}, overrides)) if overrides else world
    if isinstance(world, Mapping):
        return _build_world(world, overrides)
    if isinstance(world, os.PathLike):
        return _load_file(Path(world), overrides)
    if isinstance(world, str):
        if world.lower() in PRESETS:
            return _load_file(_PRESET_DIRECTORY / f"{world.lower()}.toml", overrides)
        if os.path.exists(os.path.expanduser(world)):
            return _load_file(Path(world), overrides)
        if not _is_map_text(world, overrides):
            if Path(world).suffix or os.sep in world:
                raise WorldError(f"{world}: no such file.")
            raise make_unknown_name_error("preset", world, PRESETS)
    return _build_world({"layout": world}, overrides)


def _is_map_text(text: str, overrides: Mapping[str, Any]) -> bool:
    """Distinguish a map from a misspelled name. A single line is a map if at least half its characters are symbols."""
    if "\n" in text or "\r" in text:
        return True
    if text.lower().endswith((".txt", ".toml", ".csv")):
        return False
    custom_cells = overrides.get("cells")
    symbols = {*DEFAULT_CELLS, *map(str, custom_cells if isinstance(custom_cells, Mapping) else ()), *" \t,;"}
    unknown_count = sum(text.count(char) for char in set(text) if not {char, char.upper()} & symbols)
    return 2 * unknown_count <= len(text)


def _load_file(path: Path, overrides: Mapping[str, Any]) -> World:
    description = None
    try:
        text = read_text(path.expanduser())
        description = tomllib.loads(text) if path.suffix.lower() == ".toml" else {"layout": text}
        return _build_file_world(description, overrides)
    except tomllib.TOMLDecodeError as error:
        raise WorldError(f"{path}: invalid TOML: {error}.") from None
    except WorldError as error:
        message = f"{path}: {error}"
        with suppress(WorldError):
            if overrides and description and _build_file_world(description, {}):
                message = str(error)  # The file is valid, so an override caused the error.
        raise WorldError(message) from None


def _build_file_world(description: Mapping[str, Any], overrides: Mapping[str, Any]) -> World:
    """Build a world from a file's fields. If the file's map is ambiguous, treat spaces as separators, as in strings."""
    try:
        return _build_world(description, overrides)
    except AmbiguousMapError as error:
        if "layout" in overrides:
            raise
        return _build_world(description, {**overrides, "layout": error.rows_without_spaces})


def _build_world(description: Mapping[str, Any], overrides: Mapping[str, Any]) -> World:
    fields = _merge_fields(check_field_names(description, World), overrides)
    if "layout" not in fields:
        raise WorldError("the field layout is missing. Provide the map's rows, such as layout = ['S.G'].")
    world = World(**fields)
    if not world.cells.keys() & {".", "F"} and all(any(symbol in row for row in world.layout) for symbol in ".F"):
        warnings.warn(
            "The map contains both '.' and 'F', and both are read as floor. Declare 'F' in cells: {'F': {}} for floor, "
            "or {'F': {'reward': 1, 'terminal': True}} for a finish line.",
            stacklevel=2,
        )
    return world
