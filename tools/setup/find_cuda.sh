# shellcheck shell=bash
# Finds the CUDA Toolkit and cuDNN. third_party/cuda.bzl builds on the variables exported here.

# Prints the first of the directories that holds the file.
directory_with() {
  local file=$1 directory
  for directory in "${@:2}"; do
    if [[ -e $directory/$file ]]; then
      echo "$directory"
      return
    fi
  done
  return 1
}

# nvcc on PATH may be a wrapper script, so ask it where its toolkit is.
toolkit_of_nvcc() {
  local top
  top=$(nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ TOP=//p')
  realpath "${top:-$(dirname "$(realpath "$(command -v nvcc)")")/..}"
}

# cuDNN is either unpacked into the toolkit or installed on the compiler's search path.
cudnn_include_directory() {
  directory_with cudnn.h "$1" && return
  c++ -M -x c++ -include cudnn_version.h /dev/null 2>/dev/null |
    sed -n 's|^\(.* \)\?\(/[^ ]*\)/cudnn_version\.h.*|\2|p' | grep .
}

# Exports the directories of CUDA's headers and libraries, or says why the build is CPU-only.
find_cuda() {
  local home=${CUDA_HOME:-} include library cudnn
  unset PLAIT_CUDA_INCLUDE_DIR PLAIT_CUDA_LIBRARY_DIR PLAIT_CUDNN_INCLUDE_DIR
  if [[ -z $home ]] && have nvcc; then home=$(toolkit_of_nvcc); fi

  if [[ -z $home ]]; then
    say "building for the CPU only: CUDA_HOME is not set and nvcc is not on PATH"
  elif ! include=$(directory_with cuda_runtime_api.h "$home"/{,targets/*/}include); then
    say "building for the CPU only: the CUDA Toolkit in $home has no cuda_runtime_api.h"
  elif ! library=$(directory_with libcudart_static.a "$home"/{lib64,lib,targets/*/lib}); then
    say "building for the CPU only: the CUDA Toolkit in $home has no libcudart_static.a"
  elif ! cudnn=$(cudnn_include_directory "$include"); then
    say "building for the CPU only: cuDNN's headers are neither in $include nor on the system"
  else
    export PLAIT_CUDA_INCLUDE_DIR=$include PLAIT_CUDA_LIBRARY_DIR=$library
    export PLAIT_CUDNN_INCLUDE_DIR=$cudnn
  fi
}
