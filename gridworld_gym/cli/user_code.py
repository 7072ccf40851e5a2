"""Loading of a user's class or function from a ``FILE.py:NAME`` reference."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

MODULE_NAME = "user_file"


def is_file_reference(text: str) -> bool:
    return ".py" in text.lower()


def split_reference(text: str) -> tuple[str, str]:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f"A file reference must have the form FILE.py:NAME, got {text!r}.")
    return file, name


def load_callable(text: str) -> Callable[..., Any]:
    """Execute FILE.py, without a sandbox, and return its class or function NAME."""
    file, name = split_reference(text)
    obj: Callable[..., Any] | None = _execute_file(file).get(name)
    if not callable(obj):
        raise ValueError(f"{file} defines no class or function {name}.")
    return obj


def _execute_file(file: str) -> dict[str, Any]:
    if not os.path.isfile(file):
        raise ValueError(f"{file}: no such file.")
    # Make sibling modules importable. Append rather than prepend, since one may be named agents.py.
    sys.path.append(str(Path(file).resolve().parent))
    original_argv = sys.argv
    sys.argv = [file]
    # Not runpy.run_path: it sets no __spec__, so Python warns when it formats a traceback of that code.
    loader = SourceFileLoader(MODULE_NAME, file)
    module = sys.modules[MODULE_NAME] = module_from_spec(ModuleSpec(MODULE_NAME, loader))
    module.__file__ = file
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
        return vars(module)
    except (Exception, SystemExit) as error:
        raise ValueError(
            f"{_find_error_location(error, [file]) or file} failed to execute: {_summarize_error(error)}"
        ) from None
    finally:
        sys.argv = original_argv
        # cloudpickle then pickles the code by value, so workers do not need the file.
        del sys.modules[MODULE_NAME]


@contextmanager
def report_user_errors(references: Sequence[str]) -> Iterator[None]:
    """Convert an error in user code, or from calling it with the wrong arguments, to a one-line ValueError."""
    try:
        yield
    except Exception as error:
        if location := _find_error_location(error, [split_reference(reference)[0] for reference in references]):
            raise ValueError(f"{location}: {_summarize_error(error)}") from None
        if references and isinstance(error, TypeError):
            raise ValueError(
                f"{error}. An agent must define __init__(self, env, gamma, alpha) "
                "and update(self, state, action, reward, next_state, terminated, truncated)."
            ) from None
        raise


def _find_error_location(error: BaseException, files: Sequence[str]) -> str | None:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None


def _summarize_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
