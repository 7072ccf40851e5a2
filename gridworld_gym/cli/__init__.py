"""The ``gridworld`` command. Each subcommand is a module that parses arguments, makes one call and prints."""

import argparse
import atexit
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import gymnasium as gym

from .. import __version__

COMMANDS = {
    "evaluate": "estimate a policy's values by TD and Monte Carlo, and compare them with the exact values",
    "solve": "show the optimal values, policy and action values",
    "train": "train a control agent, and report its exact score",
    "compare": "run several agents over many seeds, and plot their errors or regrets",
    "benchmark": "score agents and the built-in baselines on a fixed suite of worlds",
    "watch": "visualize agents as they learn, update by update",
    "play": "control the agent with the arrow keys",
    "check": "check or grade submissions, and diagnose their errors",
    "worlds": "list the preset worlds",
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _print_warning(message: object, *_: object, **__: object) -> None:
    """Print a warning to stderr, without Gymnasium's ANSI color codes and prefix."""
    print("warning:", re.sub(r"\x1b\[\d+m|WARN: ", "", str(message)), file=sys.stderr)


def _print_error(message: str, error: BaseException) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)


def _exit_on_signal(signal_number: int, _: object) -> NoReturn:
    """Raise SystemExit, so that workers are stopped and temporary files are removed, as on Ctrl-C."""
    sys.exit(128 + signal_number)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv`, or in `sys.argv` if it is None, and return the exit status."""
    if argv is None:  # Running as a program: garbage collection of imported objects is 10% of a short run.
        gc.freeze()
        atexit.register(gc.freeze)
        signal.signal(signal.SIGTERM, _exit_on_signal)
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _ArgumentParser(prog="gridworld", description="Textbook grid worlds and tabular agents.")
    parser.add_argument("--version", action="version", version=f"gridworld-gym {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv[:1] == [name]:  # Import only the selected subcommand.
            module = import_module(f".{name}", __name__)
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    args = parser.parse_args(argv or ["--help"])

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # User text may contain lone surrogates, which UTF-8 cannot encode.
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        try:
            exit_status = args.run_command(args) or 0
            sys.stdout.flush()
        except BrokenPipeError:  # For example, with `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (ValueError, OSError, RuntimeError, FloatingPointError, gym.error.Error) as error:
            _print_error(f"error: {error}", error)
            return 2
        except MemoryError:
            print("error: Out of memory. Reduce the size of the job.", file=sys.stderr)
            return 2
        except KeyboardInterrupt as error:
            _print_error("interrupted", error)
            return 130
        except SystemExit as error:
            _print_error("stopped", error)
            raise
    return exit_status
