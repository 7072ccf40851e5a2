"""Run the examples on a manual page in order, in one shared namespace."""

import re
import shlex
from pathlib import Path

from helpers import ROOT

from gridworld_gym.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_INTEROP = re.compile(r"^from (stable_baselines3|dask)|RecordVideo\(", re.M)


def read_code_blocks(page):
    """Return (language, filename, text) for each fenced code block. The filename is empty if the fence has none."""
    return re.findall(r"^```(\w+)(?: (\S+))?\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_examples(page, interop=False):
    """Run the examples on `page` and return their count. Skip commands that open a window (see test_windows.py)."""
    namespace = {"__name__": "example"}
    example_count = 0
    for language, filename, text in read_code_blocks(page):
        if filename:
            Path(filename).write_text(text, encoding="utf-8")
        elif language == "python" and (interop or not NEEDS_INTEROP.search(text)):
            Path("example.py").write_text(text, encoding="utf-8")
            exec(compile(text, "example.py", "exec"), namespace)
            example_count += 1
        elif language == "sh":
            for line in re.findall(r"^(?:gridworld|scripts/run\.sh) (.*)", text, re.M):
                argv = shlex.split(line, comments=True)
                if argv[0] not in ("watch", "play") or "--out" in argv:
                    assert main(argv) == int("# fails" in line), line
                    example_count += 1
    return example_count
