# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache.
# Installs the Debian packages that are missing. Each is looked for by what it provides, so a copy
# from another source counts.

missing_packages=()

# need_program PROGRAM PACKAGE
need_program() { have "$1" || missing_packages+=("$2"); }

# need_module PKG_CONFIG_MODULE PACKAGE
need_module() {
  # pkgconf 1.8 takes seconds to walk Abseil's modules.
  PKG_CONFIG_MAXIMUM_TRAVERSE_DEPTH=1 pkg-config --exists "$1" 2>/dev/null ||
    missing_packages+=("$2")
}

# Prints why packages cannot be installed from here, if they cannot.
apt_obstacle() {
  if ! have apt-get; then
    echo "this system has no apt-get"
  elif ((EUID != 0)) && ! have sudo; then
    echo "you are not root and there is no sudo"
  elif ((EUID != 0)) && [[ ! -t 0 ]] && ! sudo -n true 2>/dev/null; then
    echo "sudo needs a password and there is no terminal"
  fi
}

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then apt=(sudo "${apt[@]}"); fi
  say "installing with apt-get: $*"
  # One unreachable source fails the update, but the others may have what is needed.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

install_missing_packages() {
  ((${#missing_packages[@]} > 0)) || return 0
  local obstacle
  obstacle=$(apt_obstacle)
  if [[ -n $obstacle ]] || ! apt_install "${missing_packages[@]}"; then
    die "packages are missing, and ${obstacle:-apt-get failed}. Install these, or their equivalents:" \
      "sudo apt-get install ${missing_packages[*]}"
  fi
  missing_packages=()
}

# The build works without these, so each is tried once and a failure only gets a note.
# install_optional_package PACKAGE PURPOSE
install_optional_package() {
  local tried=$cache/tried-$1
  if [[ -e $tried ]]; then return; fi
  if [[ -n $(apt_obstacle) ]] || ! apt_install "$1"; then
    say "going on without $2. To get it: sudo apt-get install $1"
    mkdir -p "$cache" && touch "$tried"
  fi
}

ensure_build_packages() {
  [[ -n ${CXX:-}${CC:-} ]] || need_program c++ g++
  need_program pkg-config pkg-config
  need_program protoc protobuf-compiler
  need_program python3 python3
  need_module absl_statusor libabsl-dev
  need_module eigen3 libeigen3-dev
  need_module gmock libgmock-dev
  need_module gtest libgtest-dev
  need_module nlohmann_json nlohmann-json3-dev
  need_module protobuf libprotobuf-dev
  need_module zlib zlib1g-dev
  install_missing_packages

  have ld.lld || install_optional_package lld "the faster linker"
  [[ -d /usr/share/datasets/fashion-mnist ]] ||
    install_optional_package dataset-fashion-mnist "the examples' data set"
}
