// All that the rest of Plait sees of CUDA. In a build without it, each function fails and says so.
#pragma once

#include <memory>

#include "plait/exec/executable.h"
#include "plait/exec/options.h"
#include "plait/graph/array.h"
#include "plait/graph/graph.h"

namespace plait::internal::cuda {

// Fails unless programs can run on the device.
void open_device(int index);

// Waits for all work on the device, and fails if any of it did.
void wait_for_device(int index);

Array copy_to_device(const Array& array, int index);

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options);

}  // namespace plait::internal::cuda
