# shellcheck shell=bash
# Tells third_party/nanobind.bzl which Python the extension is for.

# Exports the folders of an interpreter's headers and of the nanobind that it has installed.
# use_python_headers PYTHON
use_python_headers() {
  PLAIT_PYTHON_INCLUDE_DIR=$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')
  PLAIT_NANOBIND_DIR=$("$1" -c 'import nanobind; print(nanobind.__path__[0])')
  export PLAIT_PYTHON_INCLUDE_DIR PLAIT_NANOBIND_DIR
  if [[ $PLAIT_PYTHON_INCLUDE_DIR == /usr/include/* && ! -e $PLAIT_PYTHON_INCLUDE_DIR/Python.h ]]; then
    missing_packages+=("${PLAIT_PYTHON_INCLUDE_DIR##*/}-dev")
    install_missing_packages
  fi
}
