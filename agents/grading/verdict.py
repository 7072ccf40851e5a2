"""The report that `check` returns."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

TERMINATION_NOT_CHECKED = "termination handling, since terminal states in these tests are absorbing and have value 0"
SKIPPED_CELLS_HEADING = "These cells were not run:"


class InterfaceMismatchError(Exception):
    """A submission does not implement the expected interface. The message names the part that differs."""


@dataclass(frozen=True)
class Report:
    """The result of checking one submission. It is truthy if the submission passed, and prints as `message`.

    Args:
        passed: whether the submission passed every check.
        message: the full text of the report.
        mistake: the description of the known error that explains the failure, or None if none does.
        ran: False if the submission crashed, timed out or does not match a supported interface.
    """

    passed: bool
    message: str
    mistake: str | None = None
    ran: bool = True

    @classmethod
    def from_success(cls, summary: str, unchecked: Sequence[str]) -> Self:
        """Create the report of a submission that passed.

        Args:
            summary: what was verified, without a final period.
            unchecked: the behaviors that were not checked.

        Returns:
            A report whose `result` is "pass".
        """
        return cls(True, f"PASSED: {summary}.\nNot checked: {'; '.join(unchecked)}.")

    @classmethod
    def from_failure(cls, details: str, mistake: str | None) -> Self:
        """Create the report of a submission that ran and produced an incorrect result.

        Args:
            details: the test case, with its expected and actual values.
            mistake: the description of the matching known error, or None.

        Returns:
            A report whose `result` is "wrong".
        """
        return cls(False, f"FAILED: {details}" + (f"\nThis looks like {mistake}." if mistake else ""), mistake)

    @classmethod
    def from_error(cls, reason: str) -> Self:
        """Create the report of a submission that could not be run.

        Args:
            reason: a description of the exception, timeout or interface mismatch.

        Returns:
            A report whose `result` is "could-not-run".
        """
        return cls(False, f"FAILED: {reason}", ran=False)

    @property
    def result(self) -> str:
        """The outcome: "pass", "wrong" or "could-not-run"."""
        return "pass" if self.passed else "wrong" if self.ran else "could-not-run"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.message


def format_submission_traceback(error: BaseException) -> str:
    """Format the traceback of `error`, omitting the frames of this package and of frozen modules."""
    package_directory = Path(__file__).parents[1]
    summary = traceback.TracebackException.from_exception(error)
    internal_frames = [frame for frame in summary.stack if Path(frame.filename).is_relative_to(package_directory)]
    summary.stack[:] = [
        frame for frame in summary.stack if frame not in internal_frames and "<frozen" not in frame.filename
    ]
    return "".join(summary.format(chain=False)).rstrip()
