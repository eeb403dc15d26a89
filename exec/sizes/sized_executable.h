// One executable for all values of a graph's named sizes.
#pragma once

#include <functional>
#include <memory>

#include "plait/exec/executable.h"

namespace plait::internal {

using MakeExecutable = std::function<std::unique_ptr<Executable>(const Graph&, SharedMemory*)>;

// It compiles, with `make`, when a call needs a plan. The inputs must fit the graph's types.
std::unique_ptr<Executable> make_sized_executable(const Graph& graph, const CompileOptions& options,
                                                  MakeExecutable make);

}  // namespace plait::internal
