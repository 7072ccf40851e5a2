"""``gridworld solve``: show the optimal values and policy."""

import argparse

from .. import lab
from .options import ProblemConfig, add_problem_arguments
from .output import add_output_arguments, check_picture_output, emit_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    add_output_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    problem = ProblemConfig.from_arguments(args)
    check_picture_output(args, problem)
    emit_summary(args, problem, f"optimal values, gamma {problem.gamma:g}", lab.solve(problem.env, gamma=problem.gamma))
