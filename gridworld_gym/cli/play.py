"""``gridworld play``: the user takes one step per key press, and an agent can learn from the transitions."""

import argparse

from agents import METHODS

from .. import lab
from .agent_specs import parse_spec
from .options import ProblemConfig, add_problem_arguments, add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--agent", help=f"agent that learns from your actions: one of {', '.join(METHODS)}")
    parser.add_argument(
        "--alpha", type=float, default=0.5, help="step size (default: 0.5, since manual play produces few steps)"
    )
    add_run_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    problem = ProblemConfig.from_arguments(args)
    spec = parse_spec(args.agent, METHODS) if args.agent else None
    agent = spec.make_factory(gamma=problem.gamma, alpha=args.alpha)(problem.env) if spec else None
    lab.play(problem.env, agent, seed=args.seed, title=spec.title if spec else "")
