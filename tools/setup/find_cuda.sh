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

# macro_in HEADER NAME
macro_in() { sed -n "s/^#define $2  *\([0-9]*\).*/\1/p" "$1"; }

# nvcc on PATH may be a wrapper script, so ask it where its toolkit is.
toolkit_of_nvcc() {
  local top
  top=$(nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ TOP=//p')
  realpath "${top:-$(dirname "$(realpath "$(command -v nvcc)")")/..}"
}

# Prints where a toolkit may be, the preferred place first. NVIDIA's installers leave PATH alone.
# toolkit_candidates SYSTEM_ROOT
toolkit_candidates() {
  if [[ -n ${CUDA_HOME:-} ]]; then
    echo "$CUDA_HOME"
    return
  fi
  if have nvcc; then toolkit_of_nvcc; fi
  local home versioned
  mapfile -t versioned < <(printf '%s\n' "$1"/usr/local/cuda-* | sort --version-sort --reverse)
  for home in "$1/usr/local/cuda" "${versioned[@]}" "$1/opt/cuda"; do
    if [[ -d $home ]]; then realpath "$home"; fi
  done
}

# cuDNN is in the toolkit, in the conda environment around it, or among the system's headers.
# cudnn_include_directory TOOLKIT_INCLUDE SYSTEM_ROOT
cudnn_include_directory() {
  directory_with cudnn_version.h "$1" "${1%/targets/*}/include" && return
  # The last is for a compiler with a sysroot of its own, such as conda's.
  "${CXX:-c++}" -M -x c++ -include cudnn_version.h /dev/null 2>/dev/null |
    sed -n 's|^\(.* \)\?\(/[^ ]*\)/cudnn_version\.h.*|\2|p' | grep . ||
    directory_with cudnn_version.h "$2"/usr/include{/*-linux-gnu,}
}

# Exports the toolkit's directories, or sets `obstacle`.
# use_toolkit HOME SYSTEM_ROOT
use_toolkit() {
  local home=$1 include library cudnn version
  obstacle=
  if ! include=$(directory_with cuda_runtime_api.h "$home"/{,targets/*/}include); then
    obstacle="the CUDA Toolkit in $home has no cuda_runtime_api.h"
  elif version=$(macro_in "$include/cuda_runtime_api.h" CUDART_VERSION) && ((version < 12040)); then
    obstacle="the CUDA Toolkit in $home is $((version / 1000)).$((version % 1000 / 10))"
    obstacle+=", and Plait needs 12.4 or later"
  elif [[ ! -e $include/cublasLt.h || ! -e $include/nvrtc.h ]]; then
    obstacle="the CUDA Toolkit in $home lacks cublasLt.h or nvrtc.h"
  elif [[ ! -e $include/cufft.h || ! -e $include/cusolverDn.h ]]; then
    obstacle="the CUDA Toolkit in $home lacks cufft.h or cusolverDn.h"
  elif ! library=$(directory_with libcudart_static.a "$home"/{lib64,lib,targets/*/lib}); then
    obstacle="the CUDA Toolkit in $home has no libcudart_static.a"
  elif ! cudnn=$(cudnn_include_directory "$include" "$2"); then
    obstacle="cuDNN's headers are neither in $include nor on the system"
  elif version=$(macro_in "$cudnn/cudnn_version.h" CUDNN_MAJOR) && ((version != 9)); then
    obstacle="the headers in $cudnn are of cuDNN $version, and Plait needs cuDNN 9"
  else
    export PLAIT_CUDA_INCLUDE_DIR=$include PLAIT_CUDA_LIBRARY_DIR=$library
    export PLAIT_CUDNN_INCLUDE_DIR=$cudnn
  fi
}

# Exports the directories of CUDA's headers and libraries, or says why the build is CPU-only.
find_cuda() { find_cuda_under ""; }

# find_cuda_under SYSTEM_ROOT
find_cuda_under() {
  local homes home obstacle first_obstacle=
  unset PLAIT_CUDA_INCLUDE_DIR PLAIT_CUDA_LIBRARY_DIR PLAIT_CUDNN_INCLUDE_DIR
  mapfile -t homes < <(toolkit_candidates "$1")
  for home in "${homes[@]}"; do
    use_toolkit "$home" "$1"
    if [[ -z $obstacle ]]; then return; fi
    first_obstacle=${first_obstacle:-$obstacle}
  done
  say "building for the CPU only: ${first_obstacle:-CUDA_HOME is not set, nvcc is not on PATH, and there is no /usr/local/cuda}"
}
