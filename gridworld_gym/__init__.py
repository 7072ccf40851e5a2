"""Textbook grid worlds for Gymnasium. Importing this package registers ``GridWorld-v0``."""

from functools import partial

import gymnasium as gym

from . import wrappers
from .worlds.loading import PRESETS, get_preset_id, load_world
from .worlds.mazes import random_maze
from .worlds.validation import WorldError
from .worlds.world import World

__version__ = "0.4.0"
__all__ = ["PRESETS", "World", "WorldError", "load_world", "random_maze", "wrappers"]


_register_env = partial(
    gym.register,
    entry_point="gridworld_gym.env:GridWorldEnv",
    vector_entry_point="gridworld_gym.vector:GridWorldVectorEnv",
    max_episode_steps=1000,  # Prevents a non-terminating policy from hanging a third-party evaluator.
    disable_env_checker=True,  # The env performs these checks itself, with less overhead.
    order_enforce=False,
)
_REWARD_THRESHOLDS = {"frozen-lake": 0.70, "frozen-lake-8x8": 0.85}  # The same as in Gymnasium.

_register_env("GridWorld-v0")
_register_env("gridworld_gym/GridWorld-v0")  # Gymnasium's tutorial also registers the id without a namespace.
for _name in PRESETS:
    _register_env(get_preset_id(_name), kwargs={"world": _name}, reward_threshold=_REWARD_THRESHOLDS.get(_name))
_register_env("gridworld_gym/Mdp-v0", entry_point="gridworld_gym.mdp:MdpEnv", vector_entry_point=None)

_CLASSIC_NAMES = "student gambler car_rental blackjack river_swim deep_sea random_walk_1000 boyan_chain baird"
for _name in _CLASSIC_NAMES.split():
    _register_env(
        get_preset_id(_name.replace("_", "-")),
        entry_point=f"gridworld_gym.classics:{_name}",
        vector_entry_point=None,
        max_episode_steps=20 if _name == "river_swim" else 1000,
    )
