# Shared by the scripts beside it, which set `root` and define `install_packages`.

find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    echo "palmtop needs Python 3.11 or newer. Install it, or name it in the PYTHON variable." >&2
    exit 1
}

pip_install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
}

# Sets `venv`. Installs again after an install that did not finish, a change to pyproject.toml, or a move of the clone.
ensure_venv() {
    venv=$1
    stamp="$root $(cksum <"$root/pyproject.toml")"
    if [ -x "$venv/bin/python" ] && [ "$(cat "$venv/installed" 2>/dev/null)" = "$stamp" ]; then
        return
    fi
    echo "Installing into $venv" >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        find_python
        "$python" -m venv "$venv" >&2
    fi
    install_packages
    echo "$stamp" >"$venv/installed"
}
