# shellcheck shell=bash disable=SC2034 # The tests use the variables.
# Each test starts among its runfiles, and does its work in a folder outside the checkout.
set -euo pipefail

runfiles=$PWD
consumer=$TEST_TMPDIR/consumer
mkdir "$consumer"
cp tests/packages/consumer/{loss.txt,main.cc} "$consumer"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# skip REASON
skip() {
  echo "<testsuites><testsuite><testcase name='$TEST_TARGET'><skipped message='$1'/>" \
    "</testcase></testsuite></testsuites>" >"$XML_OUTPUT_FILE"
  exit 0
}

# Makes `c++` the compiler that built Plait, with what docs/install.md says a sysroot needs.
use_same_compiler() {
  local compiler flags=
  compiler=$(command -v "${CXX:-c++}")
  # shellcheck disable=SC2046 # Each flag is a word.
  if ! "$compiler" -M -x c++ -include absl/base/config.h $(pkg-config --cflags absl_config) \
    /dev/null &>/dev/null; then
    local libraries
    libraries=$(pkg-config --variable=libdir absl_config)
    flags="-idirafter /usr/include -L$libraries -Wl,-rpath-link,$libraries"
  fi
  mkdir "$TEST_TMPDIR/bin"
  # shellcheck disable=SC2016 # The script expands it.
  printf '#!/bin/sh\nexec "%s" "$@" %s\n' "$compiler" "$flags" >"$TEST_TMPDIR/bin/c++"
  chmod +x "$TEST_TMPDIR/bin/c++"
  export PATH=$TEST_TMPDIR/bin:$PATH CXX=c++
}

# Sets `prefix` to an installation that has been moved since, to a folder of this name.
install_and_move() {
  tools/package/install "$TEST_TMPDIR/first"
  prefix=$TEST_TMPDIR/$1
  mv "$TEST_TMPDIR/first" "$prefix"
}

# fails_with TEXT COMMAND...
fails_with() {
  local output
  if output=$("${@:2}" 2>&1); then fail "this should have failed: ${*:2}"; fi
  [[ $output == *"$1"* ]] || fail "'$1' is not in: $output"
}

# Prints the first block of code that starts with this text, in docs/install.md or the given page.
block_in_manual() {
  awk -v start="$1" '/^```/ { if (found) exit; first = 1; next }
    first && index($0, start) == 1 { found = 1 }
    { first = 0 }
    found' "$runfiles/${2:-docs/install.md}" | grep '' || fail "the manual has no block '$1'"
}
