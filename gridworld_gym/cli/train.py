"""``gridworld train``: train a control agent, and show its Q, greedy policy and exact score."""

import argparse

from .. import lab
from .agent_specs import CONTROL_AGENTS, parse_spec
from .options import ProblemConfig, add_problem_arguments, add_run_arguments
from .output import add_output_arguments, check_picture_output, emit_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument(
        "--agent",
        default="q-learning",
        help=f"one of {', '.join(CONTROL_AGENTS)}, as in sarsa:epsilon_decay=0.99 (default: q-learning)",
    )
    length_group = parser.add_mutually_exclusive_group()
    length_group.add_argument("--episodes", type=int, default=1000, help="number of episodes (default: 1000)")
    length_group.add_argument("--steps", type=int, help="number of steps, instead of --episodes")
    parser.add_argument("--alpha", type=float, help="step size (default: 0.1)")
    parser.add_argument("--epsilon", type=float, help="probability of a random action (default: 0.1)")
    add_run_arguments(parser)
    add_output_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    problem = ProblemConfig.from_arguments(args)
    spec = parse_spec(args.agent, CONTROL_AGENTS)
    check_picture_output(args, problem)
    agent = spec.make_factory(gamma=problem.gamma, alpha=args.alpha, epsilon=args.epsilon)(problem.env)
    episodes = args.episodes if args.steps is None else None
    summary = lab.train(agent, problem.env, episodes=episodes, steps=args.steps, seed=args.seed, title=spec.title)
    emit_summary(args, problem, f"{spec.title}, gamma {problem.gamma:g}, seed {args.seed}", summary, agent=spec.label)
