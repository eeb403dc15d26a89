#pragma once

#include <cudnn.h>

#include "plait/exec/cuda/libraries/platform.h"
#include "plait/exec/cuda/libraries/shared_library.h"

namespace plait::internal::cuda {

struct CudnnApi {
  CudnnApi();

  SharedLibrary library{"cuDNN", "libcudnn.so.9"};

  PLAIT_LIBRARY_FUNCTION(cudnnBackendCreateDescriptor);
  PLAIT_LIBRARY_FUNCTION(cudnnBackendDestroyDescriptor);
  PLAIT_LIBRARY_FUNCTION(cudnnBackendExecute);
  PLAIT_LIBRARY_FUNCTION(cudnnBackendFinalize);
  PLAIT_LIBRARY_FUNCTION(cudnnBackendGetAttribute);
  PLAIT_LIBRARY_FUNCTION(cudnnBackendSetAttribute);
  PLAIT_LIBRARY_FUNCTION(cudnnCreate);
  PLAIT_LIBRARY_FUNCTION(cudnnDestroy);
  PLAIT_LIBRARY_FUNCTION(cudnnGetErrorString);
  PLAIT_LIBRARY_FUNCTION(cudnnGetLastErrorString);
  PLAIT_LIBRARY_FUNCTION(cudnnGetVersion);
  PLAIT_LIBRARY_FUNCTION(cudnnSetStream);
};

// Loads the library on the first call. Thread-safe.
const CudnnApi& cudnn_api();

void check(cudnnStatus_t status, const char* what);

// False if cuDNN declined the request, so that another may be tried. Throws if memory ran out or
// the installation is broken, which would otherwise pass for a lack of engines.
bool accepted(cudnnStatus_t status, const char* what);

// The current device, with the versions of cuBLASLt and cuDNN.
Platform cudnn_platform();

}  // namespace plait::internal::cuda
