"""``gridworld watch``: show agents learning, in a window or a recording."""

import argparse
import re
from collections.abc import Iterator
from typing import Any

from agents import METHODS
from agents.utils import accepts_keyword, seed_global_generators

from .. import lab
from . import user_code
from .agent_specs import AgentSpec, parse_specs
from .options import ProblemConfig, add_policy_arguments, add_problem_arguments, add_run_arguments

AGENT_NAMES = [*METHODS, *lab.DP_METHODS]
PREDICTION_DEFAULTS = {"alpha": 0.1, "initial_value": 0.5}  # From 0, no value changes until the first reward.
CONTROL_DEFAULTS = {"alpha": 0.25}  # SARSA finds no path to the cliff's goal with a much lower or higher α.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument(
        "--agent",
        default="td",
        help=f"up to three of {', '.join(AGENT_NAMES)} or FILE.py:CLASS, as in td,mc (default: td)",
    )
    parser.add_argument("--alpha", type=float, help="step size (default: 0.1, or 0.25 for control)")
    parser.add_argument(
        "--initial-value",
        type=float,
        help="initial value of every estimate (default: 0.5, so that early updates are visible, or 0 for control)",
    )
    add_policy_arguments(parser)
    parser.add_argument("--same-walk", action="store_true", help="train all agents on the first agent's actions")
    add_run_arguments(parser)
    parser.add_argument("--view", choices=list(lab.VIEWS.values()), default="V", help="initial view (default: V)")
    parser.add_argument("--speed", type=float, default=8, help="steps per second (default: 8)")
    parser.add_argument("--paused", action="store_true", help="start paused")
    parser.add_argument("--out", metavar="FILE", help="record to a .gif or .html file, with no window")
    parser.add_argument("--frames", type=int, default=240, help="maximum frames in a recording (default: 240)")
    length_group = parser.add_mutually_exclusive_group()
    length_group.add_argument("--episodes", type=int, help="recording length in episodes")
    length_group.add_argument(
        "--steps", type=int, help="recording length in steps (default: derived from --frames and --speed)"
    )


def run_command(args: argparse.Namespace) -> None:
    if args.out is None and (args.episodes, args.steps) != (None, None):
        raise ValueError("--episodes and --steps apply only to recordings. Add --out FILE.html or FILE.gif.")
    problem = ProblemConfig.from_arguments(args)
    specs = list(_parse_agents(args.agent))
    policies = problem.resolve_policies(args, [spec for spec in specs if isinstance(spec, AgentSpec)])
    explicit_options = {"gamma": problem.gamma, "alpha": args.alpha, "initial_value": args.initial_value}
    explicit_options = {name: value for name, value in explicit_options.items() if value is not None}

    def build_agent(spec: AgentSpec | str) -> Any:
        if isinstance(spec, str):
            factory = user_code.load_callable(spec)
            with seed_global_generators(abs(args.seed)):
                options = {"alpha": PREDICTION_DEFAULTS["alpha"]} | explicit_options
                return factory(
                    problem.env, **{name: value for name, value in options.items() if accepts_keyword(factory, name)}
                )
        if spec.name in METHODS:
            defaults = (
                {} if spec.name == "r-max" else CONTROL_DEFAULTS if spec.method.is_control else PREDICTION_DEFAULTS
            )
            return spec.make_factory(**defaults | explicit_options, **policies)(problem.env)
        return lab.DynamicProgramming(spec.name, problem.gamma, policies["policy"])

    titles = [spec.title if isinstance(spec, AgentSpec) and spec.name in METHODS else "" for spec in specs]
    watch_options = {name: getattr(args, name) for name in ("steps", "episodes", "seed", "frames", "view", "speed")}
    with user_code.report_user_errors([spec for spec in specs if isinstance(spec, str)]):
        animation = lab.watch(
            problem.env, *map(build_agent, specs), titles=titles, same_walk=args.same_walk, **watch_options
        )
        if args.out is None:
            animation.show(args.paused)
        else:
            print(f"Saved {animation.save(args.out)}")


def _parse_agents(text: str) -> Iterator[AgentSpec | str]:
    """Yield an `AgentSpec` for each built-in agent, and the ``FILE.py:NAME`` string for each user agent."""
    for segment in filter(None, re.split(r"(?:^|,)([^,]*\.py(?::[^,]*)?)(?=,|$)", text, flags=re.IGNORECASE)):
        if user_code.is_file_reference(segment):
            yield segment.strip()
        else:
            yield from parse_specs(segment.removeprefix(","), AGENT_NAMES)
