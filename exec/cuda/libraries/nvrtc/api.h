#pragma once

#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <string>

#include "plait/exec/cuda/libraries/shared_library.h"

namespace plait::internal::cuda {

struct NvrtcApi {
  NvrtcApi();

  SharedLibrary library{"NVRTC", "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000)};
  int version = 0;  // 13000 for 13.0

  PLAIT_LIBRARY_FUNCTION(nvrtcCompileProgram);
  PLAIT_LIBRARY_FUNCTION(nvrtcCreateProgram);
  PLAIT_LIBRARY_FUNCTION(nvrtcDestroyProgram);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetCUBIN);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetCUBINSize);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetErrorString);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetNumSupportedArchs);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetPTX);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetPTXSize);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetProgramLog);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetProgramLogSize);
  PLAIT_LIBRARY_FUNCTION(nvrtcGetSupportedArchs);
  PLAIT_LIBRARY_FUNCTION(nvrtcVersion);
};

// Loads the library on the first call. Thread-safe.
const NvrtcApi& nvrtc_api();

void check(nvrtcResult result, const char* what);

}  // namespace plait::internal::cuda
