# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache.
# Installs the pinned Python linters into a virtual environment in the cache.

readonly requirements=$root/tools/linters/requirements.txt
venv=$cache/python-linters-$(sha256sum <"$requirements" | cut -c1-8)
readonly venv

install_python_linters() {
  if [[ -e $venv/installed ]]; then return; fi
  say "installing $(xargs <"$requirements") into $venv"
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements"
  touch "$venv/installed"
}

ensure_python_linters() {
  if [[ -e $venv/installed ]]; then return; fi
  python3 -c 'import ensurepip' 2>/dev/null || missing_packages+=(python3-venv)
  install_missing_packages
  with_install_lock install_python_linters
}
