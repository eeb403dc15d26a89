# shellcheck shell=bash disable=SC2034 # Other scripts use the variables.
# What every set-up script needs: where things are, and how to talk to the user.

root=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd -P)
cache=$(realpath -m "${PLAIT_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/plait}")
readonly root cache

say() { echo "plait: $*" >&2; }

die() {
  say "$1"
  if (($# > 1)); then printf '    %s\n' "${@:2}" >&2; fi
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Runs a command that installs something, while no other checkout or shell does.
with_install_lock() {
  mkdir -p "$cache"
  {
    flock 9
    "$@"
  } 9>"$cache/install.lock"
}
