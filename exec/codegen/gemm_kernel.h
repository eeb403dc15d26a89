// The kernel of a FusedGemm. It takes a tensor map in place of each factor's pointer.
#pragma once

#include "plait/exec/codegen/kernel_body.h"
#include "plait/exec/plan/ir/fused_gemm.h"

namespace plait::internal {

// Two blocks above one another share their rhs, unless that leaves one of them idle too often.
inline int64_t cluster_blocks(int64_t tiles_down, const Target& target) {
  return target.multiprocessors % 2 == 0 && (tiles_down % 2 == 0 || tiles_down > 16) ? 2 : 1;
}

KernelBody write_gemm_kernel(const FusedGemm& fused, const Target& target);

}  // namespace plait::internal
