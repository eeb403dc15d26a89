#!/usr/bin/env bash
# Which toolkit a build uses, and the reason that it gives for using none.
source tests/setup/common.sh
source "$checkout/tools/setup/common.sh"
source "$checkout/tools/setup/find_cuda.sh"

system=$(realpath "$TEST_TMPDIR")/system

# add_toolkit FOLDER VERSION
add_toolkit() {
  mkdir -p "$system/$1"/{include,lib64}
  touch "$system/$1"/{include/{cublasLt,cufft,cusolverDn,nvrtc}.h,lib64/libcudart_static.a}
  echo "#define CUDART_VERSION  $2" >"$system/$1/include/cuda_runtime_api.h"
}

# add_cudnn FOLDER MAJOR_VERSION
add_cudnn() {
  mkdir -p "$system/$1"
  echo "#define CUDNN_MAJOR $2" >"$system/$1/cudnn_version.h"
}

found() {
  find_cuda_under "$system" 2>&1
  echo "${PLAIT_CUDA_LIBRARY_DIR:-} ${PLAIT_CUDNN_INCLUDE_DIR:-}" | sed "s|$system/||g"
}

expect "$(found)" "*CPU only*no /usr/local/cuda*"

add_toolkit usr/local/cuda-12.3 12030
expect "$(found)" "*CPU only*is 12.3, and Plait needs 12.4*"

add_toolkit usr/local/cuda-12.4 12040
expect "$(found)" "*CPU only*cuDNN's headers*"
add_cudnn usr/include/x86_64-linux-gnu 8
expect "$(found)" "*CPU only*cuDNN 8, and Plait needs cuDNN 9*"
add_cudnn usr/include/x86_64-linux-gnu 9
expect "$(found)" "usr/local/cuda-12.4/lib64 usr/include/x86_64-linux-gnu"

add_toolkit usr/local/cuda-12.10 12100
expect "$(found)" "usr/local/cuda-12.10/lib64 *"
ln -s cuda-12.4 "$system/usr/local/cuda"
expect "$(found)" "usr/local/cuda-12.4/lib64 *"

# nvcc comes before those, unless its toolkit will not do.
add_toolkit other 11080
write_program "$PATH/nvcc" "echo '#\$ TOP=$system/other' >&2"
expect "$(found)" "usr/local/cuda-12.4/lib64 *"
add_toolkit other 13000
add_cudnn other/include 9
expect "$(found)" "other/lib64 other/include"

# CUDA_HOME is never passed over.
expect "$(CUDA_HOME=$system/usr/local/cuda-12.10 found)" "usr/local/cuda-12.10/lib64 *"
expect "$(CUDA_HOME=$system/usr/local/cuda-12.3 found)" "*CPU only*is 12.3*"
