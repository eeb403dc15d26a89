#pragma once

#include <string>

namespace plait::internal {

// The device functions that `kernels` call. Including CUDA's own headers would cost NVRTC more time
// than the kernels do.
std::string cuda_prelude(const std::string& kernels);

// Its start, which only a GPU can run.
extern const char* const kHardwarePrelude;
// Its part for matmul kernels.
extern const char* const kMatmulPrelude;
// Its parts for a FusedGemm: the order of tiles, and what only a GPU can run.
extern const char* const kGemmTilePrelude;
const std::string& gemm_hardware_prelude();

}  // namespace plait::internal
