"""``gridworld check``: check a submission against the textbook algorithm."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from functools import partial
from typing import Any

import agents
from agents import METHODS
from agents.grading import SHAPES, SUPPORTED_ALGORITHMS, Assignment, Grades, generate_starter
from agents.utils import check_writable

from . import user_code
from .agent_specs import parse_spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "submission",
        metavar="PATH[:NAME]",
        nargs="?",
        help="a .py or .ipynb file, or a directory of them, and the class or function name. "
        "The code is executed without a sandbox",
    )
    mode_group = parser.add_mutually_exclusive_group(required=True)
    mode_group.add_argument(
        "--like",
        help=f"reference algorithm: one of {', '.join(SUPPORTED_ALGORITHMS)}; with any options, as in mc:visits=first",
    )
    mode_group.add_argument("--starter", metavar="LIKE", help="print starter code for this algorithm")
    parser.add_argument(
        "--shape",
        help=f"submission interface: {', '.join(SHAPES)}, or an adapter as FILE.py:NAME (default: auto-detect)",
    )
    parser.add_argument("--timeout", type=float, default=10, help="timeout per file, in seconds (default: 10)")
    parser.add_argument("--jobs", type=int, help="number of files to check in parallel (default: one per core)")
    parser.add_argument("--csv", metavar="FILE", help="save the grades as CSV, one row per file")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run_command(args: argparse.Namespace) -> int:
    spec = parse_spec(args.starter if args.like is None else args.like, SUPPORTED_ALGORITHMS)
    like: Any = partial(spec.method.agent_class, **spec.explicit_options) if spec.name in METHODS else spec.name
    if args.starter is not None:
        if args.submission or args.shape or args.csv or args.json:
            raise ValueError(
                "--starter cannot be combined with PATH, --shape, --csv or --json. "
                "It prints starter code with the standard interface: redirect it to a file with >."
            )
        print(generate_starter(Assignment.read(like, None), args.starter), end="")
        return 0
    if args.submission is None:
        raise ValueError("PATH is required with --like. Pass the file or directory to check.")
    has_name = not os.path.exists(args.submission) and args.submission.rpartition(":")[2].isidentifier()
    path, name = args.submission.rsplit(":", 1) if has_name and ":" in args.submission else (args.submission, None)
    shape = (
        user_code.load_callable(args.shape) if args.shape and user_code.is_file_reference(args.shape) else args.shape
    )
    if args.csv is not None:
        if not args.csv.lower().endswith(".csv"):  # This also prevents overwriting a submission.
            raise ValueError(f"--csv must end with .csv, got {args.csv!r}.")
        check_writable(args.csv)

    json_data: object
    if os.path.isdir(path):
        grades = agents.check_folder(path, name, like, shape, timeout=args.timeout, n_jobs=args.jobs)
        text = str(grades)
        json_data = {file: _report_to_dict(report) for file, report in grades.items()}
    else:
        report = agents.check_file(path, name, like, shape, timeout=args.timeout)
        grades = Grades({path: report})
        text = report.message
        json_data = _report_to_dict(report)
    try:
        saved_path = None if args.csv is None else grades.to_csv(args.csv)
    finally:  # Printing first would lose the file if stdout is a closed pipe.
        print(json.dumps(json_data) if args.json else text)
    if saved_path and not args.json:
        print(f"Saved {saved_path}")
    if args.json and grades.missing:
        print(grades.missing_summary.strip(), file=sys.stderr)
    return 0 if all(grades.values()) and not grades.missing else 1


def _report_to_dict(report: agents.Report) -> dict[str, object]:
    return {"result": report.result, **asdict(report)}
