"""``gridworld benchmark``: score agents and the built-in baselines on the suite."""

import argparse
import shlex
from collections.abc import Callable
from typing import Any

from .. import lab
from . import user_code
from .agent_specs import CONTROL_AGENTS, parse_specs
from .output import add_result_arguments, check_result_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "agents",
        metavar="AGENT",
        nargs="*",
        help="FILE.py:NAME, a lab.Script, or a class or function called as NAME(env, gamma=, seed=); "
        "or a built-in agent, as in sarsa:alpha=0.5",
    )
    parser.add_argument("--runs", type=int, default=10, help="runs per agent and level (default: 10)")
    parser.add_argument("--abilities", metavar="NAMES", help=f"comma-separated abilities to run: {','.join(lab.SUITE)}")
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")
    add_result_arguments(parser)
    parser.add_argument("--save", metavar="FILE.npz", help="save runs as they finish; append if the file exists")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="keep these agents' runs in the --save file, and execute only the missing runs",
    )


def run_command(args: argparse.Namespace) -> int:
    check_result_files(args, "benchmark report")
    factories: dict[str, Callable[..., Any]] = {}
    for text in args.agents:
        if user_code.is_file_reference(text):
            factories[text] = user_code.load_callable(text)
        else:
            factories |= {spec.label: spec.make_factory() for spec in parse_specs(text, CONTROL_AGENTS)}
    abilities = None if args.abilities is None else args.abilities.lower().replace(",", " ").split()
    try:
        report = lab.benchmark(
            factories,
            runs=args.runs,
            abilities=abilities,
            seed=args.seed,
            file=args.save,
            resume=args.resume,
            n_jobs=args.jobs,
        )
    except BaseException as error:
        if saved_path := getattr(error, "saved_report", None):
            options = {name: getattr(args, name) for name in ("runs", "abilities", "seed", "jobs", "out")}
            options["save"] = saved_path
            option_args = [
                token for name, value in options.items() if value is not None for token in (f"--{name}", str(value))
            ]
            command = shlex.join(["gridworld", "benchmark", *args.agents, *option_args, "--resume"])
            error.__notes__[-1] = f"The finished runs are in {saved_path}. To resume:\n  {command}"
        raise
    print(report)
    if args.out:
        print(f"Saved {report.save_plot(args.out)}")
    return 1 if report.failures.keys() & factories.keys() else 0
