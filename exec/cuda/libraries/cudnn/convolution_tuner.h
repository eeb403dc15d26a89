#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "plait/exec/cuda/libraries/cudnn/engine.h"
#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

enum class Trial : uint8_t { timed, untimed };

// Runs the plans on scratch memory, and returns the index of one that answers a `TestVectors`
// correctly, if there is one. A timed trial picks the fastest that can be captured. An untimed one
// picks the first, and fails rather than pass over a plan for lack of memory.
std::optional<size_t> best_plan(cudnnHandle_t handle, const Convolution& convolution,
                                std::span<const CudnnPlan> plans, Trial trial);

}  // namespace plait::internal::cuda
