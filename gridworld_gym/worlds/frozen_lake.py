"""Translates the keyword arguments of Gymnasium's FrozenLake to world fields."""

import reprlib
from collections.abc import Mapping
from typing import Any

lazy from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from . import validation
from .validation import WorldError, make_unknown_name_error

KEYWORDS = ("desc", "map_name", "is_slippery", "success_rate", "reward_schedule")
ACTIONS = ("left", "down", "right", "up")
PRESET_BY_MAP_NAME = {"4x4": "frozen-lake", "8x8": "frozen-lake-8x8"}
DEFAULT_SLIP = 2 / 3


def get_preset_name(map_name: object) -> str:
    if map_name not in PRESET_BY_MAP_NAME:
        raise make_unknown_name_error("map_name", map_name, PRESET_BY_MAP_NAME)
    return PRESET_BY_MAP_NAME[map_name]


def translate_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the world fields equivalent to `keywords`. The caller resolves a `map_name` that names a preset."""
    fields: dict[str, Any] = {}
    if keywords.get("desc") is not None:
        fields["layout"] = keywords["desc"]
    elif keywords.get("map_name", "") is None:  # As in FrozenLake, map_name=None generates a random map.
        fields["layout"] = generate_random_map()

    if "success_rate" in keywords:
        fields["slip"] = 1 - validation.check_unit_interval("success_rate", keywords["success_rate"])
    if "is_slippery" in keywords:
        is_slippery = validation.check_boolean("is_slippery", keywords["is_slippery"])
        fields["slip"] = fields.get("slip", DEFAULT_SLIP) if is_slippery else 0.0

    if "reward_schedule" in keywords:
        schedule = keywords["reward_schedule"]
        if not validation.is_list_like(schedule) or len(schedule) != 3:
            raise WorldError(
                f"reward_schedule must be the three rewards (goal, hole, ice), got {reprlib.repr(schedule)}."
            )
        goal_reward, hole_reward, fields["step_reward"] = (
            validation.check_finite("reward_schedule", reward) for reward in schedule
        )
        fields["cells"] = {"G": {"reward": goal_reward}, "H": {"reward": hole_reward}}
    return fields
