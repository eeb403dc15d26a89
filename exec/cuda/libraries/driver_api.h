// What CUDA's runtime lacks, altogether or before 12.8.
#pragma once

#include <cuda.h>

#include "plait/exec/cuda/libraries/shared_library.h"

namespace plait::internal::cuda {

struct DriverApi {
  SharedLibrary library{"NVIDIA's driver", "libcuda.so.1"};

  PLAIT_LIBRARY_FUNCTION(cuCtxGetCurrent);
  PLAIT_LIBRARY_FUNCTION(cuCtxGetDevice);
  PLAIT_LIBRARY_FUNCTION(cuCtxSetCurrent);
  PLAIT_LIBRARY_FUNCTION(cuDevicePrimaryCtxGetState);
  PLAIT_LIBRARY_FUNCTION(cuFuncGetAttribute);
  PLAIT_LIBRARY_FUNCTION(cuFuncSetAttribute);
  PLAIT_LIBRARY_FUNCTION(cuGetErrorName);
  PLAIT_LIBRARY_FUNCTION(cuGetErrorString);
  PLAIT_LIBRARY_FUNCTION(cuKernelGetFunction);
  PLAIT_LIBRARY_FUNCTION(cuLaunchKernel);
  PLAIT_LIBRARY_FUNCTION(cuLibraryGetKernel);
  PLAIT_LIBRARY_FUNCTION(cuLibraryLoadData);
  PLAIT_LIBRARY_FUNCTION(cuLibraryUnload);
  PLAIT_LIBRARY_FUNCTION(cuStreamGetCtx);
  PLAIT_LIBRARY_FUNCTION(cuTensorMapEncodeTiled);
};

// Loads the library on the first call. Thread-safe.
const DriverApi& driver_api();

void check(CUresult result, const char* what);

}  // namespace plait::internal::cuda
