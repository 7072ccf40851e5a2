"""Arguments shared by the subcommands: WORLD, its discount factor and step limit, the seed, and policies."""

import argparse
import os
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import agents
from agents.utils import Env, Floats, check_unit_interval

from .. import lab
from ..lab.envs import DEFAULT_GAMMA, DEFAULT_STEP_LIMIT
from .agent_specs import AgentSpec

_LIST_FIELDS = ("actions", "wind", "teleport", "reward_schedule", "desc")


def add_problem_arguments(parser: argparse.ArgumentParser, optional: bool = True) -> None:
    parser.add_argument(
        "world",
        metavar="WORLD",
        nargs="?" if optional else None,
        default="book",
        help="a preset, a .txt or .toml file, or a Gymnasium id" + (" (default: book)" if optional else ""),
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="override a field of the world, as in slip=0.1 or cells.G.reward=10; repeatable",
    )
    parser.add_argument(
        "--gamma", type=float, help=f"discount factor (default: the world's gamma, else {DEFAULT_GAMMA})"
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step-limit",
        type=int,
        metavar="N",
        help=f"truncate episodes after N steps, or never if -1 (default: the env's limit, else {DEFAULT_STEP_LIMIT})",
    )
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        default="random",
        help="target policy: random (the default), optimal, or a policy file",
    )
    parser.add_argument(
        "--behavior", help="behavior policy of off-policy agents, in the same forms as --policy (default: random)"
    )


@dataclass
class ProblemConfig:
    """The env and discount factor that WORLD and its options specify."""

    name: str
    env: Env
    gamma: float

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> Self:
        step_limit = getattr(args, "step_limit", None)
        if step_limit is not None and step_limit < 1 and step_limit != -1:
            raise ValueError(f"--step-limit must be at least 1, or -1 for no limit, got {step_limit}.")
        env = lab.make_env(args.world, step_limit, **parse_fields(args.set))
        return cls(
            args.world, env, lab.default_gamma(env) if args.gamma is None else check_unit_interval("gamma", args.gamma)
        )

    def resolve_policies(self, args: argparse.Namespace, specs: list[AgentSpec]) -> dict[str, Floats | None]:
        """Return the `policy` and `behavior` keyword arguments, for the agents that accept them."""
        if args.behavior is not None:
            methods = [agents.METHODS[spec.name] for spec in specs if spec.name in agents.METHODS]
            if not any(method.accepts_behavior for method in methods):
                raise ValueError(
                    "--behavior requires an off-policy agent, such as off-policy-td or off-policy-mc. "
                    "Add one, or remove --behavior."
                )
        return {
            "policy": self._resolve_policy(args.policy),
            "behavior": self._resolve_policy(args.behavior or "random"),
        }

    def _resolve_policy(self, name: str) -> Floats | None:
        if name.lower() == "random":
            return None
        if name.lower() == "optimal":
            return agents.value_iteration(self.env, gamma=self.gamma).pi
        if not os.path.exists(name):
            raise ValueError(
                f"--policy and --behavior must be random, optimal or an existing policy file, got {name!r}."
            )
        return lab.read_policy(name, self.env)


def parse_fields(assignments: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        if not name or not text:
            raise ValueError(f"--set expects FIELD=VALUE, as in slip=0.1, got {assignment!r}.")
        if name.replace("-", "_") in ("world", "step_limit", "max_episode_steps"):
            raise ValueError(f"--set cannot change {name}. Use WORLD, or --step-limit.")
        if name.lower().startswith("cells.") and name[7:8] == ".":  # The symbol is one character, and may be a dot.
            cell_field = name[8:].lower()
            fields.setdefault("cells", {}).setdefault(name[6], {})[cell_field] = _parse_field_value(cell_field, text)
        elif name.lower().startswith("slip."):
            if not isinstance(fields.setdefault("slip", {}), dict):
                raise ValueError("--set specifies slip both as a scalar and by direction. Use only one form.")
            fields["slip"][name[5:]] = _parse_field_value("", text)
        else:
            fields[name.replace("-", "_")] = _parse_field_value(name.lower(), text)
    return fields


def _parse_field_value(name: str, text: str) -> object:
    """Parse `text` as a TOML value, with optional quotes for strings and optional brackets for lists."""
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        return [value] if name in _LIST_FIELDS and not isinstance(value, list) else value
    if text.lower() in (literals := {"none": None, "true": True, "false": False}):
        return literals[text.lower()]
    if name in _LIST_FIELDS:
        return [_parse_field_value("", item.strip()) for item in text.strip("[]()").split(",")]
    with suppress(ValueError):
        return float(text)  # For example .5, which is not valid TOML.
    return text
