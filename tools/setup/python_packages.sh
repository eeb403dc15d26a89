# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache.
# Installs pinned Python packages into virtual environments in the cache.

# install_venv FOLDER REQUIREMENTS_FILE
install_venv() {
  if [[ -e $1/installed ]]; then return; fi
  say "installing $(xargs <"$2") into $1"
  python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2" >&2
  touch "$1/installed"
}

# Sets `venv` to an environment that has the requirements.
# ensure_venv NAME REQUIREMENTS_FILE
ensure_venv() {
  venv=$cache/$1-$(sha256sum <"$2" | cut -c1-8)
  if [[ -e $venv/installed ]]; then return; fi
  python3 -c 'import ensurepip' 2>/dev/null || missing_packages+=(python3-venv)
  install_missing_packages
  with_install_lock install_venv "$venv" "$2"
}
