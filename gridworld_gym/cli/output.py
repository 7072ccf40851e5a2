"""Output shared by the subcommands: text, JSON, image files and windows."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from agents.mdp import describe_env
from agents.utils import check_archive_type, check_writable

from .. import lab
from ..lab.envs import get_named_mdp
from ..rendering.picture import check_drawable, get_picture_format
from .options import ProblemConfig

FIGURE_SUFFIXES = (".pdf", ".png", ".svg", ".jpg", ".jpeg")


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of the subcommands that run experiments."""
    parser.add_argument("--jobs", type=int, help="number of cores to use (default: all, unless the job is small)")
    parser.add_argument("--out", metavar="FILE", help=f"save the figure ({', '.join(FIGURE_SUFFIXES)})")


def check_result_files(args: argparse.Namespace, archive_type: str) -> None:
    if args.out is not None and Path(args.out).suffix.lower() not in FIGURE_SUFFIXES:
        raise ValueError(f"--out must end with one of {', '.join(FIGURE_SUFFIXES)}, got {args.out!r}.")
    option_by_path: dict[Path, str] = {}
    for option in ("out", "csv", "save"):
        if (path := getattr(args, option, None)) is not None:
            check_writable(path)
            check_archive_type(path, archive_type if option == "save" else None)
            if (other_option := option_by_path.setdefault(Path(path).resolve(), option)) != option:
                raise ValueError(
                    f"--{other_option} and --{option} refer to the same file, {path}. Use different paths."
                )


def write_outputs(*outputs: tuple[str | None, Callable[[str], Path]]) -> None:
    """Call each writer whose path is set. If one fails, call the remaining ones before raising its error."""
    errors = []
    for path, write in outputs:
        if path:
            try:
                print(f"Saved {write(path)}")
            except (OSError, ValueError) as error:
                errors.append(error)
    for secondary_error in errors[1:]:
        print(secondary_error, file=sys.stderr)
    if errors:
        raise errors[0]


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE", help="save the panels as a picture (.png, .svg, .pdf)")
    parser.add_argument("--show", action="store_true", help="show the picture in a window")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def check_picture_output(args: argparse.Namespace, problem: ProblemConfig) -> None:
    """Validate --out and --show before the computation, to fail early."""
    if args.out is not None:
        get_picture_format(args.out)
        check_writable(args.out)
    if (args.out or args.show) and (world := lab.world_of(problem.env)):
        check_drawable(world.shape)


def emit_summary(
    args: argparse.Namespace, problem: ProblemConfig, heading: str, summary: lab.Summary, **extra_data: object
) -> None:
    """Print, save or show `summary`. With --json, `extra_data` is merged into its data."""
    if args.json:
        world = lab.world_of(problem.env)
        shape = world.shape if world else np.shape(summary.panels[0].V)  # type: ignore[arg-type]
        json_data = {"world": problem.name, "shape": shape, "gamma": problem.gamma} | summary.data | extra_data
        if mdp := get_named_mdp(describe_env(problem.env)):
            json_data |= {"state_names": mdp.state_names, "action_names": mdp.action_names}
        print(json.dumps(_to_json_value(json_data), allow_nan=False, default=str))
    else:
        print(summary.as_text(f"{problem.name}: {heading}"))
    if args.out or args.show:
        picture = summary.picture()
        if args.out:
            saved_path = picture.save(args.out)
            if not args.json:
                print(f"\nSaved {saved_path}")
        if args.show:
            picture.show()


def _to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. Infinity and NaN, which JSON lacks, become None."""
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray) and not np.isfinite(value).all():
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
