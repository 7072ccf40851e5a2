"""Run the ``gridworld`` command as ``python -m gridworld_gym``."""

import os
import sys

from .cli import main

if __name__ == "__main__":
    if sys.path[0] == os.getcwd():  # An agents.py in the working directory must not shadow the agents package.
        sys.path.append(sys.path.pop(0))
    raise SystemExit(main())
