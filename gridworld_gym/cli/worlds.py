"""``gridworld worlds``: list the presets."""

import argparse

from agents.utils import format_columns

from ..worlds.loading import PRESETS, get_preset_id, load_world


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: this subcommand has no arguments."""


def run_command(args: argparse.Namespace) -> None:
    rows = [("name", "size", "gamma", "id", "source")]
    for name in PRESETS:
        world = load_world(name)
        rows.append((name, f"{world.height}x{world.width}", f"{world.gamma:g}", get_preset_id(name), world.source))
    print(format_columns(rows))
