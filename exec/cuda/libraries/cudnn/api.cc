#include "plait/exec/cuda/libraries/cudnn/api.h"

#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/nvrtc/api.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

absl::StatusCode status_code(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED:
    case CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED:
      return absl::StatusCode::kResourceExhausted;
    case CUDNN_STATUS_NOT_INITIALIZED:
    case CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH:
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED
                 ? absl::StatusCode::kUnimplemented
                 : absl::StatusCode::kInternal;
  }
}

}  // namespace

CudnnApi::CudnnApi() {
  // cuDNN opens these two by soname alone. Loading them first lets it find them wherever we do, and
  // makes their absence an error of ours.
  cublas_api();
  nvrtc_api();
  library.require_version(cudnnGetVersion(), 90100);
}

const CudnnApi& cudnn_api() {
  static const CudnnApi* const api = new CudnnApi;
  return *api;
}

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[1024] = {};
  cudnn_api().cudnnGetLastErrorString(detail, sizeof(detail) - 1);
  fail_with(status_code(status), what, ": ", cudnn_api().cudnnGetErrorString(status),
            detail[0] != '\0' ? "\n" : "", detail);
}

bool accepted(cudnnStatus_t status, const char* what) {
  const absl::StatusCode code = status_code(status);
  if (code == absl::StatusCode::kResourceExhausted ||
      code == absl::StatusCode::kFailedPrecondition) {
    check(status, what);
  }
  return status == CUDNN_STATUS_SUCCESS;
}

Platform cudnn_platform() {
  Platform platform = cublas_platform();
  platform.cudnn = cudnn_api().cudnnGetVersion();
  return platform;
}

}  // namespace plait::internal::cuda
