#include "plait/exec/cuda/libraries/driver_api.h"

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

absl::StatusCode status_code(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

const DriverApi& driver_api() {
  static const DriverApi* const api = new DriverApi;
  return *api;
}

void check(CUresult result, const char* what) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  const char* name = nullptr;
  driver_api().cuGetErrorString(result, &text);
  driver_api().cuGetErrorName(result, &name);
  fail_with(status_code(result), what, ": ", text != nullptr ? text : "unknown error", " (",
            name != nullptr ? name : std::to_string(result), ")");
}

}  // namespace plait::internal::cuda
