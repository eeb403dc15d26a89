#include "plait/exec/cuda/libraries/cublas/api.h"

#include <map>
#include <mutex>

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

absl::StatusCode status_code(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_ALLOC_FAILED:
      return absl::StatusCode::kResourceExhausted;
    case CUBLAS_STATUS_NOT_INITIALIZED:
    case CUBLAS_STATUS_ARCH_MISMATCH:
      return absl::StatusCode::kFailedPrecondition;
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return absl::StatusCode::kUnimplemented;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

CublasApi::CublasApi() { library.require_version(cublasLtGetVersion(), 120000); }

const CublasApi& cublas_api() {
  static const CublasApi* const api = new CublasApi;
  return *api;
}

cublasLtHandle_t cublas_handle() {
  const int device = current_device();

  // Never destroyed, since at exit the driver may already be gone.
  static auto* const handles = new std::map<int, cublasLtHandle_t>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!handles->contains(device)) {
    cublasLtHandle_t handle = nullptr;
    check(cublas_api().cublasLtCreate(&handle), "starting cuBLASLt");
    handles->emplace(device, handle);
  }
  return handles->at(device);
}

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_with(status_code(status), what, ": ", cublas_api().cublasLtGetStatusName(status));
}

Platform cublas_platform() {
  Platform platform = current_platform();
  platform.cublas = cublas_api().cublasLtGetVersion();
  return platform;
}

}  // namespace plait::internal::cuda
