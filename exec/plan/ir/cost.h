// The planner's one estimate of time: the slowest of a device's units, plus the launches.
#pragma once

#include <algorithm>

#include "plait/exec/plan/target.h"

namespace plait::internal {

// Between two kernels of a CUDA graph, with the time that one takes to fill and to leave the
// device.
inline constexpr double kLaunchSeconds = 2.5e-6;

struct Work {
  double bytes = 0;
  double half_flops = 0;  // on tensor cores
  double float_flops = 0;
  // The share of the device's arithmetic that the kernel reaches.
  double efficiency = 1;
};

inline double seconds(const Work& work, const Target& target) {
  constexpr double kMemoryEfficiency = 0.85;
  const double arithmetic =
      std::max(work.half_flops / target.half_flops, work.float_flops / target.float_flops);
  return kLaunchSeconds + std::max(work.bytes / (kMemoryEfficiency * target.memory_bytes),
                                   arithmetic / work.efficiency);
}

// The share of the device that is busy when `blocks` run in waves of `at_once`.
inline double occupancy(int64_t blocks, int64_t at_once) {
  const int64_t waves = (blocks + at_once - 1) / at_once;
  return static_cast<double>(blocks) / static_cast<double>(waves * at_once);
}

}  // namespace plait::internal
