"""A progress bar that appears after a delay, and only in a terminal or a notebook."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

lazy from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 1.0
REFRESH_INTERVAL_SECONDS = 0.2

_bars_disabled = ContextVar("bars_disabled", default=False)


class Progress:
    """A progress bar context. Update `done` as the job advances. Without `total`, it shows only the elapsed time.

    A nested bar is hidden. A background thread draws the bar, so the elapsed time updates during a long call.
    """

    def __init__(self, total: int | None = None, unit: str = "") -> None:
        self.done = 0
        self._total = total
        self._unit = unit
        self._draw_thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        if not _bars_disabled.get() and _is_interactive():
            self._finished = threading.Event()
            self._draw_thread = threading.Thread(target=self._draw, daemon=True)
            self._draw_thread.start()
        self._token = _bars_disabled.set(True)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _bars_disabled.reset(self._token)
        if self._draw_thread is not None:
            self._finished.set()
            self._draw_thread.join()

    def _draw(self) -> None:
        if self._finished.wait(DISPLAY_DELAY_SECONDS):
            return
        with tqdm(
            total=self._total,
            initial=self.done,
            unit=self._unit,
            unit_scale=(self._total or 0) >= 100_000,
            bar_format=None if self._total else "solving [{elapsed}]",
            file=_NotebookStream() if _is_notebook() else None,
            miniters=0,
            leave=False,
        ) as bar:
            while not self._finished.wait(REFRESH_INTERVAL_SECONDS):
                bar.update(self.done - bar.n)


class _NotebookStream:
    """A stream that overwrites one notebook output, which is empty at the end. stderr would leave a pink block."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output = sys.modules["IPython.display"].display({}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        self._output.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        pass


@contextmanager
def disable_progress_bars() -> Iterator[None]:
    """Hide progress bars inside the block. A worker needs this, since it does not inherit its parent's context."""
    token = _bars_disabled.set(True)
    try:
        yield
    finally:
        _bars_disabled.reset(token)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _is_notebook() -> bool:
    """Return whether outputs can be updated in place. Spyder's console also has a kernel, but cannot update them."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel") and "spyder_kernels" not in sys.modules
