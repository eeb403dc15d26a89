#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <string>

#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/shared_library.h"

namespace plait::internal::cuda {

// A routine for f32 and its twin for f64.
template <class Single, class Double>
struct Routine32And64 {
  // Calls the one for the type of the first argument, which it is not given.
  template <class... Arguments>
  auto operator()(float /*type*/, Arguments... arguments) const {
    return for_f32(arguments...);
  }
  template <class... Arguments>
  auto operator()(double /*type*/, Arguments... arguments) const {
    return for_f64(arguments...);
  }

  Single for_f32;
  Double for_f64;
};

#define PLAIT_ROUTINE(prefix, name)                                                      \
  Routine32And64<decltype(&::prefix##S##name), decltype(&::prefix##D##name)> name = {    \
      reinterpret_cast<decltype(&::prefix##S##name)>(library.symbol(#prefix "S" #name)), \
      reinterpret_cast<decltype(&::prefix##D##name)>(library.symbol(#prefix "D" #name))}

// NOLINTBEGIN(readability-identifier-naming): these are the libraries' names.
struct BlasApi {
  SharedLibrary library{"cuBLAS", "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)};

  PLAIT_LIBRARY_FUNCTION(cublasCreate_v2);
  PLAIT_LIBRARY_FUNCTION(cublasSetStream_v2);
  PLAIT_LIBRARY_FUNCTION(cublasSetWorkspace_v2);
  PLAIT_ROUTINE(cublas, geqrfBatched);
  PLAIT_ROUTINE(cublas, getrfBatched);
  PLAIT_ROUTINE(cublas, trsmBatched);
  PLAIT_ROUTINE(cublas, trsm_v2);
};

struct SolverApi {
  SharedLibrary library{"cuSOLVER", "libcusolver.so." + std::to_string(CUSOLVER_VER_MAJOR)};

  PLAIT_LIBRARY_FUNCTION(cusolverDnCreate);
  PLAIT_LIBRARY_FUNCTION(cusolverDnCreateGesvdjInfo);
  PLAIT_LIBRARY_FUNCTION(cusolverDnCreateSyevjInfo);
  PLAIT_LIBRARY_FUNCTION(cusolverDnSetStream);
  PLAIT_ROUTINE(cusolverDn, geqrf);
  PLAIT_ROUTINE(cusolverDn, geqrf_bufferSize);
  PLAIT_ROUTINE(cusolverDn, gesvd);
  PLAIT_ROUTINE(cusolverDn, gesvd_bufferSize);
  PLAIT_ROUTINE(cusolverDn, gesvdjBatched);
  PLAIT_ROUTINE(cusolverDn, gesvdjBatched_bufferSize);
  PLAIT_ROUTINE(cusolverDn, getrf);
  PLAIT_ROUTINE(cusolverDn, getrf_bufferSize);
  PLAIT_ROUTINE(cusolverDn, orgqr);
  PLAIT_ROUTINE(cusolverDn, orgqr_bufferSize);
  PLAIT_ROUTINE(cusolverDn, potrf);
  PLAIT_ROUTINE(cusolverDn, potrfBatched);
  PLAIT_ROUTINE(cusolverDn, potrf_bufferSize);
  PLAIT_ROUTINE(cusolverDn, syevd);
  PLAIT_ROUTINE(cusolverDn, syevd_bufferSize);
  PLAIT_ROUTINE(cusolverDn, syevjBatched);
  PLAIT_ROUTINE(cusolverDn, syevjBatched_bufferSize);
};
// NOLINTEND(readability-identifier-naming)

#undef PLAIT_ROUTINE

// Each loads its library on the first call. Thread-safe.
const BlasApi& blas_api();
const SolverApi& solver_api();

void check(cusolverStatus_t status, const char* what);

}  // namespace plait::internal::cuda
