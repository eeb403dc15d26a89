# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache.
# Installs pinned Python packages into virtual environments in the cache.

readonly uv_version=0.13.15

# install_with_pip FOLDER REQUIREMENTS_FILE
install_with_pip() {
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# For a list that names every package. uv installs gigabytes several times faster than pip, and
# links files from its cache instead of copying them.
# install_with_uv FOLDER REQUIREMENTS_FILE
install_with_uv() {
  "$1/bin/pip" install --quiet --disable-pip-version-check "uv==$uv_version"
  local index # uv does not read pip's settings.
  index=${PIP_INDEX_URL:-$("$1/bin/pip" config get global.index-url 2>/dev/null || true)}
  "$1/bin/uv" pip install --quiet --system-certs --no-config --no-deps --python "$1/bin/python" \
    ${index:+--default-index "$index"} --requirement "$2"
}

# install_venv FOLDER REQUIREMENTS_FILE INSTALLER
install_venv() {
  if [[ -e $1/installed ]]; then return; fi
  say "installing the packages of ${2#"$root/"} into $1"
  python3 -m venv --clear "$1"
  "$3" "$1" "$2" >&2
  touch "$1/installed"
}

# Sets `venv` to an environment that has the requirements.
# ensure_venv NAME REQUIREMENTS_FILE [INSTALLER]
ensure_venv() {
  venv=$cache/$1-$(sha256sum <"$2" | cut -c1-8)
  if [[ -e $venv/installed ]]; then return; fi
  python3 -c 'import ensurepip' 2>/dev/null || missing_packages+=(python3-venv)
  install_missing_packages
  with_install_lock install_venv "$venv" "$2" "${3:-install_with_pip}"
}
