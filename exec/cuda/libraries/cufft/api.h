#pragma once

#include <cufft.h>

#include <string>

#include "plait/exec/cuda/libraries/shared_library.h"

namespace plait::internal::cuda {

// NOLINTBEGIN(readability-identifier-naming): these are the library's names.
struct CufftApi {
  SharedLibrary library{"cuFFT", "libcufft.so." + std::to_string(CUFFT_VER_MAJOR)};

  PLAIT_LIBRARY_FUNCTION(cufftCreate);
  PLAIT_LIBRARY_FUNCTION(cufftDestroy);
  PLAIT_LIBRARY_FUNCTION(cufftExecC2C);
  PLAIT_LIBRARY_FUNCTION(cufftExecC2R);
  PLAIT_LIBRARY_FUNCTION(cufftExecD2Z);
  PLAIT_LIBRARY_FUNCTION(cufftExecR2C);
  PLAIT_LIBRARY_FUNCTION(cufftExecZ2D);
  PLAIT_LIBRARY_FUNCTION(cufftExecZ2Z);
  PLAIT_LIBRARY_FUNCTION(cufftMakePlanMany64);
  PLAIT_LIBRARY_FUNCTION(cufftSetAutoAllocation);
  PLAIT_LIBRARY_FUNCTION(cufftSetStream);
  PLAIT_LIBRARY_FUNCTION(cufftSetWorkArea);
};
// NOLINTEND(readability-identifier-naming)

// Loads the library on the first call. Thread-safe.
const CufftApi& cufft_api();

void check(cufftResult status, const char* what);

}  // namespace plait::internal::cuda
