// Captures the independent steps of a plan as parallel branches of a CUDA graph.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <map>
#include <vector>

#include "plait/exec/cuda/compiled_plan.h"

namespace plait::internal::cuda {

class Branches {
 public:
  explicit Branches(const CompiledPlan& compiled);

  // Library calls that may overlap need a workspace each. This holds them all.
  size_t workspace_bytes() const { return workspace_bytes_; }

  // `stream` is being captured. `launch` puts a step on it, given the offset of its workspace.
  using LaunchStep = std::function<void(size_t step, size_t workspace_offset)>;
  void capture(cudaStream_t stream, const LaunchStep& launch) const;

  // The same for a round of a loop, whose calls all take the loop's workspace. Returns false, and
  // launches nothing, if that body is to run in order.
  bool capture_body(const Routine& body, cudaStream_t stream,
                    const std::function<void(size_t step)>& launch) const;

 private:
  using Dependencies = std::vector<std::vector<size_t>>;

  Dependencies dependencies_;
  std::map<const Routine*, Dependencies> of_bodies_;
  std::vector<size_t> workspace_offsets_;
  size_t workspace_bytes_ = 0;
};

}  // namespace plait::internal::cuda
