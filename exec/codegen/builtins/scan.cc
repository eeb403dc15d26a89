#include "absl/strings/substitute.h"
#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/codegen/expression.h"

namespace plait::internal {

// A warp takes a segment. It loads all of it first, and then scans 32 elements at a time.
KernelBody write_scan_segments(const CustomSignature& call) {
  constexpr int64_t kWarps = 4;
  const auto& [dtype, shape] = call.operands[0];
  const int64_t segment = call.attribute<int64_t>("segment");
  const int64_t segments = ceil_div(shape[1], segment);
  return {absl::Substitute(R"(  typedef $0 T;
  constexpr int TURNS = $1;
  const i64 warp = i64(blockIdx.x) * $2 + threadIdx.x / 32;
  if (warp >= $3) return;
  const int lane = threadIdx.x % 32;
  const i64 first = warp % $4 * TURNS * 32 + lane, at = warp / $4 * $5 + first;
  T sums[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) sums[turn] = first + turn * 32 < $5 ? p0[at + turn * 32] : 0;
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const T earlier = __shfl_up_sync(~0U, sums[turn], distance);
      if (lane >= distance) sums[turn] = op_add<T>(earlier, sums[turn]);
    }
    if (turn > 0) sums[turn] = op_add<T>(__shfl_sync(~0U, sums[turn - 1], 31), sums[turn]);
    if (first + turn * 32 < $5) p1[at + turn * 32] = sums[turn];
  }
)",
                           register_type(dtype), segment / kWarp, kWarps, shape[0] * segments,
                           segments, shape[1]),
          ceil_div(shape[0] * segments, kWarps), kWarps * kWarp};
}

}  // namespace plait::internal
