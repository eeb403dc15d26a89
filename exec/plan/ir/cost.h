// The planner's one estimate of time: the slowest of a device's units, plus the launch. The shares
// of each peak were measured on an H100.
#pragma once

#include <cstdint>

#include "plait/exec/plan/ir/library_call.h"
#include "plait/exec/plan/target.h"

namespace plait::internal {

// Between two kernels of a CUDA graph, with the time that one takes to fill and to leave the
// device.
inline constexpr double kLaunchSeconds = 2.5e-6;

double memory_seconds(int64_t bytes, const Target& target);
// Of a matmul that reaches this share of the peak for its type.
double arithmetic_seconds(const Gemm& gemm, double efficiency, const Target& target);

// A kernel that memory bounds.
inline double pass_seconds(int64_t bytes, const Target& target) {
  return kLaunchSeconds + memory_seconds(bytes, target);
}

// Of both factors and the result.
int64_t bytes_of(const Gemm& gemm);

// In cuBLASLt, whose fast kernels need rows of halves that start at multiples of 16 bytes.
double library_seconds(const Gemm& gemm, const Target& target, bool is_aligned = true);

// The share of the device that is busy when `blocks` run in waves of `at_once`.
double occupancy(int64_t blocks, int64_t at_once);

}  // namespace plait::internal
