// From a cuDNN operation graph to something that runs: list the engines, build one, execute it.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plait/exec/cuda/libraries/cudnn/descriptor.h"

namespace plait::internal::cuda {

// A family of kernels with its knobs set.
struct Engine {
  Descriptor config;
  int64_t family = 0;
  std::bitset<64> numerical_notes = {};  // by cudnnBackendNumericalNote_t
  std::bitset<64> behavior_notes = {};   // by cudnnBackendBehaviorNote_t
};

struct CudnnPlan {
  Descriptor descriptor;
  size_t workspace_bytes = 0;
};

// What cuDNN's heuristics suggest, best first. Not all of them will build.
std::vector<Engine> suggest_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode);

std::optional<CudnnPlan> build_plan(cudnnHandle_t handle, const Engine& engine);

// `tensors[i]` is the memory of the graph's tensor whose id is i.
void execute(cudnnHandle_t handle, const CudnnPlan& plan, std::span<void* const> tensors,
             void* workspace, cudaStream_t stream);

}  // namespace plait::internal::cuda
