# Sourced by the other scripts. Creates virtual environments in the checkout with uv.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python_version=$(<"$root/.python-version")

# uv installs no bytecode, and compiling the libraries at each start takes seconds. This cache lies
# beside the environments, so it writes nothing into source directories.
export PYTHONPYCACHEPREFIX=$root/.bytecode_cache
unset PYTHONDONTWRITEBYTECODE

ensure_uv() {
    uv=$(command -v uv) && return
    uv=$root/.venv-uv/bin/uv
    if [[ ! -x $uv ]]; then
        # Inside the checkout, pyenv's python3 would require the version in .python-version.
        (cd / && python3 -m venv "$root/.venv-uv")
        "$root/.venv-uv/bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
    fi
}

# Usage: ensure_environment DIRECTORY PYTHON_VERSION PROFILE UV_PIP_INSTALL_ARGUMENTS...
# Each profile is installed once for each change of pyproject.toml.
ensure_environment() {
    local directory=$root/$1 version=$2 stamp=$root/$1/installed-$3
    shift 3
    if ! grep -qsE "^version_info = $version(\.|$)" "$directory/pyvenv.cfg"; then
        ensure_uv
        # PYENV_VERSION exposes an interpreter that pyenv has but does not select.
        PYENV_VERSION=$version "$uv" venv --quiet --no-project --clear --python "$version" "$directory"
    fi
    if [[ ! $stamp -nt $root/pyproject.toml ]]; then
        ensure_uv
        echo "Installing packages into $directory, once." >&2
        (cd "$root" && "$uv" pip install --quiet --upgrade --python "$directory" "$@")
        touch "$stamp"
    fi
}
