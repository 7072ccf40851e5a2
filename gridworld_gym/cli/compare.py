"""``gridworld compare``: run several agents over many seeds."""

import argparse

import agents
from agents import METHODS

from .agent_specs import parse_specs
from .options import ProblemConfig, add_policy_arguments, add_problem_arguments, add_run_arguments
from .output import add_result_arguments, check_result_files, write_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser, optional=False)
    parser.add_argument(
        "agents",
        metavar="AGENT",
        nargs="+",
        help=f"agent spec, such as td:alpha=0.05,0.1 or n-step:n=2,4:alpha=0.1; the agents are {', '.join(METHODS)}",
    )
    parser.add_argument("--runs", type=int, default=100, help="runs per agent (default: 100)")
    length_group = parser.add_mutually_exclusive_group()
    length_group.add_argument("--episodes", type=int, default=100, help="episodes per run (default: 100)")
    length_group.add_argument("--steps", type=int, help="steps per run, instead of --episodes")
    parser.add_argument(
        "--checkpoints", type=int, help="number of checkpoints per run (default: 1,000, or 100 with --steps)"
    )
    parser.add_argument("--horizon", type=int, help="regret horizon, in steps (default: unlimited)")
    parser.add_argument("--initial-value", type=float, help="initial value of every estimate (default: 0)")
    add_policy_arguments(parser)
    add_run_arguments(parser)
    add_result_arguments(parser)
    parser.add_argument("--plot", choices=agents.Comparison.PLOTS, default="all", help="plot type (default: all)")
    parser.add_argument("--csv", metavar="FILE", help="save a CSV row per agent, run and checkpoint")
    parser.add_argument("--save", metavar="FILE.npz", help="save the full result, for Comparison.load")


def run_command(args: argparse.Namespace) -> None:
    check_result_files(args, "comparison")
    problem = ProblemConfig.from_arguments(args)
    specs = [spec for text in args.agents for spec in parse_specs(text, METHODS)]
    policies = problem.resolve_policies(args, specs)
    if policies["policy"] is not None and all(spec.method.is_control for spec in specs):
        raise ValueError("--policy requires a prediction agent, got only control agents. Remove --policy.")
    factories = {spec.label: spec.make_factory(initial_value=args.initial_value, **policies) for spec in specs}

    if args.plot in ("regret", "cumulative-regret", "errors", "bias-variance") and not agents.has_model(problem.env):
        raise ValueError(f"--plot {args.plot} requires exact values, but {problem.name} has no model.")
    if args.plot == "regret" and not any(spec.method.is_control for spec in specs):
        raise ValueError("--plot regret requires a control agent, such as q-learning.")
    if args.plot == "alpha" and not any(
        factory(problem.env, gamma=problem.gamma).alpha for factory in factories.values()
    ):
        raise ValueError("--plot alpha requires agents with a constant alpha, as in mc:alpha=0.01,0.02.")

    run_length = {"episodes": args.episodes} if args.steps is None else {"steps": args.steps}
    run_options = {"runs": args.runs, "checkpoints": args.checkpoints, "horizon": args.horizon, **run_length}
    comparison = agents.compare(
        problem.env, factories, gamma=problem.gamma, seed=args.seed, n_jobs=args.jobs, **run_options
    )
    print(f"{problem.name}: gamma {problem.gamma:g}, seed {args.seed}, {comparison}")
    write_outputs(
        (args.csv, comparison.to_csv),
        (args.save, comparison.save),
        (args.out, lambda path: comparison.save_plot(path, args.plot)),
    )
