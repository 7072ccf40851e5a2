"""`check_file`: runs `check` in a subprocess, so that an infinite loop or a crash is reported as a failure."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import astuple
from multiprocessing.connection import Connection

import cloudpickle

from ..utils.validation import check_finite
from .checker import AlgorithmLike, Assignment, ShapeLike
from .loader import load_and_check
from .verdict import Report


def check_file(
    path: str | os.PathLike[str],
    name: str | None = None,
    like: AlgorithmLike = "td",
    shape: ShapeLike = None,
    *,
    timeout: float = 10,
) -> Report:
    """Check a class or function in a .py or .ipynb file.

    The file is executed without a sandbox. It runs in a subprocess, so a script must call this function under
    ``if __name__ == "__main__":``.

    Args:
        path: the submitted file.
        name: the class or function to check. By default, it is the only one that matches a supported interface.
        like: the reference algorithm, as in `check`.
        shape: the required interface or an adapter, as in `check`.
        timeout: the time limit in seconds, excluding subprocess startup.

    Returns:
        The report. A crash or a timeout has the result "could-not-run".

    Raises:
        ValueError: if `path` is not a file, or if `like`, `shape` or `timeout` is invalid.
        RuntimeError: if the subprocess fails to start.
    """
    if not os.path.isfile(path):
        raise ValueError(f"path must be an existing file, got {path}.")
    return check_in_subprocess(
        os.fspath(path), name, Assignment.read(like, shape), validate_timeout(timeout), is_quiet=False
    )


def validate_timeout(timeout: float) -> float:
    if not 0 < check_finite("timeout", timeout) < 1e6:
        raise ValueError(f"timeout must be a positive number of seconds below 1,000,000, got {timeout}.")
    return timeout


def check_in_subprocess(path: str, name: str | None, assignment: Assignment, timeout: float, is_quiet: bool) -> Report:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_run_worker, args=(sender, path, name, cloudpickle.dumps(assignment), is_quiet))
    worker.start()
    try:
        sender.close()
        try:
            receiver.recv()  # Wait for the worker's startup, which does not count toward the timeout.
        except EOFError:
            raise RuntimeError(
                'The grading subprocess failed to start. Call the grader under if __name__ == "__main__":'
            ) from None
        if not receiver.poll(timeout):
            return Report.from_error(
                f"timed out after {timeout:g} seconds. Look for an infinite loop or a long training run."
            )
        return Report(*receiver.recv())
    except EOFError:
        return Report.from_error(f"the process running {name or path} exited before the check finished.")
    finally:
        _kill_process_group(worker.pid)
        worker.kill()
        worker.join()
        receiver.close()


def _run_worker(sender: Connection, path: str, name: str | None, pickled_assignment: bytes, is_quiet: bool) -> None:
    if sys.platform != "win32":
        os.setsid()  # The submission's child processes then belong to this process group.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    assignment = pickle.loads(pickled_assignment)
    if is_quiet:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)  # Redirect stdout to stderr, so that the submission's output does not corrupt the report.
    sys.stdout = sys.stderr
    sys.argv = [path]
    os.environ["MPLBACKEND"] = "agg"  # With an interactive backend, plt.show() would block.
    sender.send("started")
    sender.send(astuple(load_and_check(path, name, assignment)))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        _kill_process_group(os.getpid())
        os._exit(1)


def _kill_process_group(leader_pid: int | None) -> None:
    if sys.platform != "win32" and leader_pid:
        with suppress(ProcessLookupError, PermissionError):  # The group has already exited.
            os.killpg(leader_pid, signal.SIGKILL)
