// The kernel of a FusedGemm. It takes a tensor map in place of each factor's pointer.
#pragma once

#include <vector>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/codegen/kernel_body.h"
#include "plait/exec/plan/ir/fused_gemm.h"

namespace plait::internal {

std::vector<TensorMapShape> tensor_map_shapes(const FusedGemm& fused, const Target& target);

KernelBody write_gemm_kernel(const FusedGemm& fused, const Target& target);

}  // namespace plait::internal
