#!/usr/bin/env bash
# Run the fast tests. Arguments are passed to pytest: `-m slow` selects the slow tests, and `-m ''` all tests.
# `scripts/test.sh tests/interop` also installs the `interop` and `video` dependency groups.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"
install_group test
if [[ "$*" == *tests/interop* ]]; then
    install_group interop
    install_group video --no-deps
fi
cd "$root"
# Many tests start a subprocess, which would compile the sources again if PYTHONDONTWRITEBYTECODE is set.
"$venv/bin/python" -m compileall -q agents gridworld_gym
export OPENBLAS_NUM_THREADS=1 # The xdist workers already use every core.
exec "$venv/bin/python" -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not slow' "$@"
