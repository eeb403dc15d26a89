#include "plait/exec/cuda/libraries/cufft/api.h"

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {

const CufftApi& cufft_api() {
  static const CufftApi* const api = new CufftApi;
  return *api;
}

// cuFFT has no function that names a status.
void check(cufftResult status, const char* what) {
  switch (status) {
    case CUFFT_SUCCESS:
      return;
    case CUFFT_ALLOC_FAILED:
      fail_with(absl::StatusCode::kResourceExhausted, what, ": cuFFT is out of memory.");
    case CUFFT_INVALID_SIZE:
    case CUFFT_NOT_IMPLEMENTED:
    case CUFFT_NOT_SUPPORTED:
      fail_with(absl::StatusCode::kUnimplemented, what, ": cuFFT does not take these sizes.");
    default:
      fail_with(absl::StatusCode::kInternal, what, ": cuFFT failed with cufftResult ",
                static_cast<int>(status), ".");
  }
}

}  // namespace plait::internal::cuda
