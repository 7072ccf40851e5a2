"""`check_folder`: grades a directory of submissions in parallel."""

import csv
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..utils.formatting import escape_csv_cell, format_columns, replace_control_characters
from ..utils.io import write_atomically
from ..utils.parallel import check_n_jobs, run_parallel
from ..utils.progress import Progress
from .checker import AlgorithmLike, Assignment, ShapeLike
from .isolation import check_in_subprocess, validate_timeout
from .loader import read_code_cells
from .verdict import SKIPPED_CELLS_HEADING, Report

_IGNORED_NAMES = ("__MACOSX", "__pycache__", "__init__.py")
_ASCII_TRANSLATION = str.maketrans(
    {"α": "alpha", "γ": "gamma", "ε": "epsilon", "θ": "theta", "λ": "lambda", "π": "pi", "ρ": "rho"}
    | {"′": "'", "−": "-", "←": "<-", "ₐ": "_a"}
)
MAX_CSV_CELL_LENGTH = 30_000  # In characters. A spreadsheet overflows a longer cell into the next row.


class Grades(dict[str, Report]):
    """A mapping from each file's relative path to its report. It prints as a table.

    Attributes:
        missing: the students' subdirectories or top-level files that contain no submission to grade.
    """

    missing: Sequence[str] = ()

    def __repr__(self) -> str:
        rows = [
            [*map(replace_control_characters, (file, report.result, _summarize_report(report)))]
            for file, report in self.items()
        ]
        counts = Counter(report.result for report in self.values())
        totals = ", ".join(f"{counts[result]} {result}" for result in ("pass", "wrong", "could-not-run"))
        return f"{format_columns([['file', 'result', 'why'], *rows])}\n{totals}{self.missing_summary}"

    @property
    def missing_summary(self) -> str:
        """A line that lists `missing`, preceded by a newline, or "" if `missing` is empty."""
        return f"\nNothing to grade in: {replace_control_characters(', '.join(self.missing))}" if self.missing else ""

    def to_csv(self, path: str | os.PathLike[str]) -> Path:
        """Write a CSV file with the columns file, result, mistake and message.

        Each entry of `missing` gets a row with the result "could-not-run".

        Args:
            path: the output file, which is replaced atomically.

        Returns:
            The path of the written file. It differs from `path`, with a warning, if another program has locked `path`.

        Raises:
            ValueError: if `path` is not writable.
            OSError: if writing fails.
        """
        return write_atomically(path, self._write_csv)

    def _write_csv(self, path: Path) -> None:
        # Spreadsheets need the byte-order mark to decode a name such as "Zoë".
        encoding = "utf-8" if all(map(str.isascii, [*self, *self.missing])) else "utf-8-sig"
        with path.open("w", newline="", encoding=encoding, errors="backslashreplace") as csv_file:
            writer = csv.writer(csv_file)
            writer.writerow(["file", "result", "mistake", "message"])
            for file, report in (self | dict.fromkeys(self.missing, Report.from_error("nothing to grade."))).items():
                message = _to_ascii(report.message)[:MAX_CSV_CELL_LENGTH]
                cells = [file, report.result, _to_ascii(report.mistake or ""), message]
                writer.writerow([escape_csv_cell(cell) if cell else "" for cell in cells])


def _to_ascii(text: str) -> str:
    """Transliterate `text` to ASCII, so that a report alone never makes the CSV file need a byte-order mark."""
    return text.translate(_ASCII_TRANSLATION).encode("ascii", "backslashreplace").decode()


def _summarize_report(report: Report) -> str:
    if report.passed:
        return "some cells were not run" if SKIPPED_CELLS_HEADING in report.message else ""
    reason = report.mistake.partition(":")[0] if report.mistake else report.message.splitlines()[report.ran]
    return reason.removeprefix("FAILED: ")


def check_folder(
    folder: str | os.PathLike[str],
    name: str | None = None,
    like: AlgorithmLike = "td",
    shape: ShapeLike = None,
    *,
    timeout: float = 10,
    n_jobs: int | None = None,
) -> Grades:
    """Run `check_file` on every .py and .ipynb file in a directory tree, except hidden files.

    The files are executed without a sandbox. Each runs in a subprocess, so a script must call this function under
    ``if __name__ == "__main__":``.

    Args:
        folder: the directory of submissions.
        name: the class or function to check. If given, only the files that define it are run and graded.
        like: the reference algorithm, as in `check`.
        shape: the required interface or an adapter, as in `check`.
        timeout: the time limit for each file, in seconds.
        n_jobs: the number of files to check concurrently. The default is one per core.

    Returns:
        A dict from each file's path, relative to `folder`, to its `Report`. It prints as a table, has a `to_csv`
        method, and lists the students without a submission in `missing`.

    Raises:
        ValueError: if `folder` is not a directory or contains no .py or .ipynb file, or if `like`, `shape`,
            `timeout` or `n_jobs` is invalid.
        RuntimeError: if a subprocess fails to start.
    """
    if not os.path.isdir(folder):
        raise ValueError(f"folder must be an existing directory, got {folder}.")
    assignment = Assignment.read(like, shape)
    timeout = validate_timeout(timeout)
    check_n_jobs(n_jobs)
    all_files = sorted(_find_submission_files(Path(folder)))
    if not all_files:
        raise ValueError(f"folder must contain a .py or .ipynb file, but {folder} contains none.")
    files = [file for file in all_files if name is None or _contains_definition(os.path.join(folder, file), name)]
    grades = Grades()
    grades.missing = _find_missing_submissions(files, Path(folder), all_files)
    jobs = [(os.path.join(folder, file), name, assignment, timeout, True) for file in files]
    with Progress(len(files), "file") as progress:
        # Threads suffice, because each only waits for its subprocess.
        for file, report in zip(files, run_parallel(check_in_subprocess, jobs, "threads", n_jobs), strict=True):
            grades[file] = report
            progress.done += 1
    return grades


def _contains_definition(path: str, name: str) -> bool:
    """Search the source text for a definition of `name`, so that a file with a syntax error is still graded.

    An unreadable file counts as a match, so that it also gets a report.
    """
    with suppress(OSError, ValueError):
        is_notebook = path.lower().endswith(".ipynb")
        source = "\n".join(read_code_cells(path).values()) if is_notebook else Path(path).read_text("utf-8-sig")
        return bool(re.search(rf"^\s*(def|class)\s+{re.escape(name)}\b|^{re.escape(name)}\s*=", source, re.MULTILINE))
    return True


def _find_missing_submissions(graded_files: list[str], directory: Path, all_files: list[str]) -> list[str]:
    """Return the students who have no file in `graded_files`.

    Each subdirectory represents a student. So does each top-level file, unless all graded files are in subdirectories.
    """
    students = {path.name for path in directory.iterdir() if path.is_dir() and not _is_ignored(path)}
    if not students or any("/" not in file for file in graded_files):
        students |= {file for file in all_files if "/" not in file}
    return sorted(students - {file.partition("/")[0] for file in graded_files})


def _find_submission_files(directory: Path) -> list[str]:
    files = []
    for parent, subdirectories, file_names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not _is_ignored(Path(parent, name))]
        paths = [Path(parent, name) for name in file_names if name.lower().endswith((".py", ".ipynb"))]
        files += [path.relative_to(directory).as_posix() for path in paths if not _is_ignored(path)]
    return files


def _is_ignored(path: Path) -> bool:
    """Return whether `path` is hidden (.ipynb_checkpoints), is in `_IGNORED_NAMES`, or is a virtual environment."""
    return path.name.startswith(".") or path.name in _IGNORED_NAMES or (path / "pyvenv.cfg").exists()
