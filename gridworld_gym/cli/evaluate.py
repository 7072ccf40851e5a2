"""``gridworld evaluate``: Saitoh's policy evaluation experiment."""

import argparse

from agents.mdp import PolicyLike

from .. import lab
from .agent_specs import PREDICTION_AGENTS, AgentSpec, parse_specs
from .options import ProblemConfig, add_policy_arguments, add_problem_arguments, add_run_arguments
from .output import add_output_arguments, check_picture_output, emit_summary

DEFAULT_OFF_POLICY_AGENTS = "off-policy-td,off-policy-mc,off-policy-mc:sampling=ordinary"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument(
        "--agent",
        help=f"any of {', '.join(PREDICTION_AGENTS)}, as in td,n-step:n=8 "
        "(default: td,mc, or the off-policy agents with --behavior)",
    )
    parser.add_argument("--episodes", type=int, default=1000, help="number of episodes (default: 1000)")
    parser.add_argument("--alpha", type=float, help="step size (default: 0.01, and 1/N for mc)")
    parser.add_argument(
        "--variance", action="store_true", help="show the exact variance of each target instead of estimates"
    )
    add_policy_arguments(parser)
    add_run_arguments(parser)
    add_output_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    problem = ProblemConfig.from_arguments(args)
    specs = parse_specs(
        args.agent or ("td,mc" if args.behavior is None else DEFAULT_OFF_POLICY_AGENTS), PREDICTION_AGENTS
    )
    check_picture_output(args, problem)
    policies = problem.resolve_policies(args, specs)
    if args.variance:
        _show_variances(args, problem, policies["policy"], specs)
        return
    options = {"gamma": problem.gamma, "alpha": args.alpha, **policies}
    learners = {spec.title: spec.make_factory(**options)(problem.env) for spec in specs}
    summary = lab.evaluate(problem.env, learners, episodes=args.episodes, seed=args.seed)
    behavior_suffix = "" if args.behavior is None else f", {args.behavior} behavior"
    heading = (
        f"{args.policy} policy{behavior_suffix}, gamma {problem.gamma:g}, {args.episodes:,} episodes, seed {args.seed}"
    )
    estimates_by_label = {spec.label: summary.data["agents"][spec.title] for spec in specs}
    emit_summary(args, problem, heading, summary, policy=args.policy, agents=estimates_by_label)


def _show_variances(
    args: argparse.Namespace, problem: ProblemConfig, policy: PolicyLike, specs: list[AgentSpec]
) -> None:
    if any(spec.name not in ("td", "mc", "n-step") for spec in specs):
        raise ValueError(
            f"--variance supports only td, n-step and mc, got {', '.join(spec.name for spec in specs)}. "
            "Remove --behavior and the other agents."
        )
    n_values = sorted({spec.options["n"] for spec in specs if "n" in spec.options} - {1}) or [4]
    summary = lab.variances(problem.env, gamma=problem.gamma, policy=policy, n=[1, *n_values, None])
    heading = f"{args.policy} policy, gamma {problem.gamma:g}, the variance of each target at the exact values"
    emit_summary(args, problem, heading, summary, policy=args.policy)
