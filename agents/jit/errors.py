"""The errors for a job that cannot be JIT-compiled, and one-sentence summaries of numba's error messages."""

import re

_SUMMARIES_BY_SUBSTRING = {
    "'super'": "it calls super()",
    "LOAD_SUPER_ATTR": "it calls super()",
    "GeneratorType_integers": "rng.integers requires both bounds, as in rng.integers(0, n)",
    "'choice'": "rng.choice is not supported; use int(rng.random() * n)",
    "has no attribute 'args'": "operand types are incompatible, as in adding floats to an integer array in place",
    "getiter": "it loops over a non-iterable object; index a Memory with range(len(...))",
}


class NotCompilable(ValueError):
    """Raised by ``train(..., compiled=True)`` if the job cannot be JIT-compiled. The message gives the reason."""


class RuleNotCompilable(NotCompilable):
    """The agent is marked `compilable`, but its code cannot be compiled. Falling back to Python emits a warning."""


def make_compilation_error(method_name: str, cause: Exception | str) -> NotCompilable:
    return NotCompilable(
        f"{method_name} cannot be compiled: {_summarize_error(cause)}. Compiled code supports scalars, NumPy arrays, "
        "self.rng, agents.Memory, methods and Python functions. Use only those, or remove @compilable."
    )


def _summarize_error(cause: Exception | str) -> str:
    """Return the line of numba's error message that states the cause, with the source line number if known."""
    lines = [re.sub(r"\x1b\[\d+m", "", line).strip(" >.") for line in str(cause).splitlines()]
    lines = [line for line in lines if line and not line.startswith("Failed in ")] or [repr(cause)]
    summary = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    message = " ".join(lines)
    summary = next((text for substring, text in _SUMMARIES_BY_SUBSTRING.items() if substring in message), summary)
    line_number = getattr(getattr(cause, "loc", None), "line", None)
    return re.sub(r"play_[0-9a-f]{24}(\.agent|_)?", "self", summary) + (f" (line {line_number})" if line_number else "")
