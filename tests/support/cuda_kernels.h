// Checking generated CUDA code on a machine without a GPU.
#pragma once

#include <gtest/gtest.h>

#include "plait/exec/plan/ir/options.h"
#include "plait/graph/graph.h"

namespace plait::test {

// Whether this build has CUDA. If not, skip a test that calls the next function.
bool has_nvrtc();

// Plans `graph` for CUDA, generates its kernels and compiles them with NVRTC for an H100.
::testing::AssertionResult cuda_kernels_compile(const Graph& graph, bool fuse = true);
// The same for the GPU that `options` name.
::testing::AssertionResult cuda_kernels_compile(const Graph& graph,
                                                const internal::PlanOptions& options);

}  // namespace plait::test
