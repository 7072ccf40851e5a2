#!/usr/bin/env bash
# Run the gridworld command from a clone: scripts/run.sh evaluate --out values.png
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"
exec "$venv/bin/python" -P -m gridworld_gym "$@"
