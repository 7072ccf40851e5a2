# Sourced by run.sh and test.sh: creates .venv on first use, and updates it when pyproject.toml changes.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv="$root/.venv"

is_supported_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null
}

find_python() {
    local name
    for name in "${PYTHON:-python$(<"$root/.python-version")}" python3 python; do
        if is_supported_python "$name"; then
            echo "$name"
            return
        fi
    done
    echo "error: gridworld-gym requires Python 3.15 or later. Install it, or set PYTHON to its path." >&2
    return 1
}

pip_install() {
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2)
}

# run_once NAME COMMAND...: run COMMAND unless it has already succeeded for this checkout path and pyproject.toml.
run_once() {
    local stamp_file="$venv/.installed-$1" fingerprint
    fingerprint="$root $(cksum <"$root/pyproject.toml")"
    shift
    if [ "$(cat "$stamp_file" 2>/dev/null)" != "$fingerprint" ]; then
        "$@"
        echo "$fingerprint" >"$stamp_file"
    fi
}

install_project() {
    echo "Setting up $venv; this happens once." >&2
    local python
    python=$(find_python)
    { is_supported_python "$venv/bin/python" && "$venv/bin/python" -m pip --version >/dev/null 2>&1; } ||
        "$python" -m venv --clear "$venv"
    # numba is optional, and its support for new Python versions lags, so fall back to installing without it.
    pip_install --editable ".[fast]" || pip_install --editable .
}

# install_group NAME [PIP OPTION...]
install_group() {
    run_once "$1" pip_install --group "$@"
}

run_once project install_project
