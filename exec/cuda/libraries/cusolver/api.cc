#include "plait/exec/cuda/libraries/cusolver/api.h"

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {

const BlasApi& blas_api() {
  static const BlasApi* const api = new BlasApi;
  return *api;
}

const SolverApi& solver_api() {
  static const SolverApi* const api = new SolverApi;
  return *api;
}

void check(cusolverStatus_t status, const char* what) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  const absl::StatusCode code =
      status == CUSOLVER_STATUS_ALLOC_FAILED      ? absl::StatusCode::kResourceExhausted
      : status == CUSOLVER_STATUS_NOT_INITIALIZED ? absl::StatusCode::kFailedPrecondition
                                                  : absl::StatusCode::kInternal;
  fail_with(code, what, ": cuSOLVER's status is ", static_cast<int>(status), ".");
}

}  // namespace plait::internal::cuda
