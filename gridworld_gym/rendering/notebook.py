"""Inline display in Jupyter and Colab. IPython is used only if it is already imported."""

import re
import sys
import time
from typing import Any

from .colors import Pixels
from .image_io import encode


def _get_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def is_running() -> bool:
    return hasattr(_get_shell(), "kernel")  # A terminal IPython shell has no kernel.


def can_animate() -> bool:
    """Return whether the front end is a notebook, which can render HTML and update an image in place.

    A Qt console, such as Spyder's, also has a kernel but can do neither. A kernel cannot query its front end, so
    check the connection file's name: consoles use a single number, and notebooks do not.
    """
    if not is_running() or "spyder_kernels" in sys.modules:
        return False
    connection_file = _get_shell().config.get("IPKernelApp", {}).get("connection_file", "")
    return not re.search(r"kernel-[0-9a-f]+\.json$", connection_file)


def display(obj: object, **options: Any) -> Any:
    return sys.modules["IPython.display"].display(obj, **options)


class InlineWindow:
    """A notebook replacement for `Window`: one image per cell output, updated on every frame."""

    is_open = True

    def __init__(self) -> None:
        self._display_handle: Any = None
        self._cell_id: object = None
        self._last_wait_time = 0.0

    def show(self, pixels: Pixels) -> None:
        frame = {"image/png": encode(pixels, "png"), "text/plain": "<a frame of the env>"}
        cell_id = _get_shell().parent_header.get("msg_id")
        if self._display_handle is None or cell_id != self._cell_id:
            self._display_handle = display(frame, raw=True, display_id=True)
            self._cell_id = cell_id
        else:
            self._display_handle.update(frame, raw=True)

    def wait(self, seconds: float) -> None:
        time.sleep(max(0.0, self._last_wait_time + seconds - time.monotonic()))
        self._last_wait_time = time.monotonic()

    def warn_if_headless(self) -> None:
        """Do nothing, since inline output needs no display."""

    def close(self) -> None:
        """Do nothing, so that the last frame stays in the notebook."""
