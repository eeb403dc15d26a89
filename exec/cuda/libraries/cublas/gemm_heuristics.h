// Picks the kernel that cuBLASLt likes best among those with no known fault.
#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <optional>

#include "plait/exec/cuda/libraries/vendor_faults.h"

namespace plait::internal::cuda {

// What NVIDIA recommends for Hopper. Most kernels need none of it.
inline constexpr size_t kMaxGemmWorkspaceBytes = size_t{32} << 20;

// A product as cuBLASLt has it described.
struct GemmQuery {
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t a;
  cublasLtMatrixLayout_t b;
  cublasLtMatrixLayout_t result;
  cublasLtMatmulPreference_t preference;
};

// `query` describes `gemm`, or a part of its batch.
std::optional<cublasLtMatmulHeuristicResult_t> choose_gemm_kernel(const Platform& platform,
                                                                  const Gemm& gemm,
                                                                  const GemmQuery& query);

GemmKernel describe_kernel(const cublasLtMatmulAlgo_t& algorithm);

}  // namespace plait::internal::cuda
