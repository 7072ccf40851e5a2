"""Frames, pictures, windows and recordings. pygame is imported lazily, on the first draw."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # pygame's import banner would corrupt JSON output.
