#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "plait/exec/cuda/branches.h"
#include "plait/exec/cuda/compiled_plan.h"
#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/graph_cache.h"
#include "plait/exec/cuda/launcher.h"
#include "plait/exec/cuda/memory.h"
#include "plait/exec/executable.h"

namespace plait::internal::cuda {

// A compiled plan with its memory. One thread uses it at a time, and its device must be current
// for every call, the constructor and the destructor included.
class Runner {
 public:
  Runner(Context& context, const Graph& graph, const CompileOptions& options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  std::vector<Array> run(const std::vector<Array>& inputs);
  // The events that measure a step add a microsecond or two.
  std::vector<StepTime> profile(const std::vector<Array>& inputs);

 private:
  // Fills `addresses_`, and returns the outputs that the steps will write.
  std::vector<Array> bind(const std::vector<Array>& inputs);
  void* bind_input(size_t position, const Array& input);
  Frame frame() const { return {addresses_, constant_addresses_, arena_.get()}; }
  Launcher launcher(cudaStream_t stream, size_t workspace_offset = 0) {
    return {context_, compiled_, static_cast<std::byte*>(workspace_.get()) + workspace_offset,
            first_site_, stream};
  }
  void launch_in_order(cudaStream_t stream);
  void capture(cudaStream_t stream);
  bool checks_indices() const { return !compiled_.plan.index_errors.empty(); }

  Context& context_;
  CompiledPlan compiled_;
  bool uses_graphs_;
  std::optional<Branches> branches_;
  int first_site_ = 0;

  DeviceMemory arena_;
  DeviceMemory workspace_;
  std::vector<DeviceMemory> constants_;
  std::vector<void*> constant_addresses_;
  std::vector<DeviceMemory> staging_;  // for each input; null until it comes from elsewhere
  std::vector<std::shared_ptr<OutputPool>> output_pools_;
  GraphCache graphs_;

  std::vector<void*> addresses_;  // of the inputs, then the outputs
};

}  // namespace plait::internal::cuda
