#include "plait/exec/plan/ir/cost.h"

#include <algorithm>

#include "plait/graph/core/shape.h"

namespace plait::internal {

double memory_seconds(int64_t bytes, const Target& target) {
  return static_cast<double>(bytes) / (0.85 * target.memory_bytes);
}

double arithmetic_seconds(const Gemm& gemm, double efficiency, const Target& target) {
  const double flops =
      2 * static_cast<double>(gemm.batch * gemm.m * gemm.n) * static_cast<double>(gemm.k);
  return flops / (efficiency * (is_half(gemm.dtype) ? target.half_flops : target.float_flops));
}

int64_t bytes_of(const Gemm& gemm) {
  return gemm.batch * (gemm.k * (gemm.m + gemm.n) * size_of(gemm.dtype) +
                       gemm.m * gemm.n * size_of(gemm.result_dtype));
}

double library_seconds(const Gemm& gemm, const Target& target, bool is_aligned) {
  const double arithmetic = arithmetic_seconds(gemm, is_aligned ? 0.75 : 0.2, target);
  const double memory = memory_seconds(bytes_of(gemm), target);
  // Tensor cores hide their loads. Other cores spend instructions on them.
  const double exposed = is_half(gemm.dtype) ? 0.2 : 0.7;
  return kLaunchSeconds + std::max(arithmetic, memory) + exposed * std::min(arithmetic, memory);
}

double occupancy(int64_t blocks, int64_t at_once) {
  return static_cast<double>(blocks) / static_cast<double>(ceil_div(blocks, at_once) * at_once);
}

}  // namespace plait::internal
