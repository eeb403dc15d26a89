#pragma once

#include <cublasLt.h>

#include <string>

#include "plait/exec/cuda/libraries/platform.h"
#include "plait/exec/cuda/libraries/shared_library.h"

namespace plait::internal::cuda {

struct CublasApi {
  CublasApi();

  SharedLibrary library{"cuBLASLt", "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR)};

  PLAIT_LIBRARY_FUNCTION(cublasLtCreate);
  PLAIT_LIBRARY_FUNCTION(cublasLtGetStatusName);
  PLAIT_LIBRARY_FUNCTION(cublasLtGetVersion);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmul);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulAlgoCheck);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulAlgoConfigGetAttribute);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulAlgoConfigSetAttribute);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulDescCreate);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulDescDestroy);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulDescSetAttribute);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulPreferenceCreate);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulPreferenceDestroy);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatrixLayoutCreate);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatrixLayoutDestroy);
  PLAIT_LIBRARY_FUNCTION(cublasLtMatrixLayoutSetAttribute);
};

// Loads the library on the first call. Thread-safe.
const CublasApi& cublas_api();

// The current device's handle. It holds no stream or workspace, so all threads share it.
cublasLtHandle_t cublas_handle();

void check(cublasStatus_t status, const char* what);

// The current device, with the version of cuBLASLt.
Platform cublas_platform();

}  // namespace plait::internal::cuda
