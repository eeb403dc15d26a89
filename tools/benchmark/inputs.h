#pragma once

#include <filesystem>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::benchmark {

// Reads each input's raw bytes from the file of its name in `folder`. Without a folder, draws the
// same random values in every run.
std::vector<Array> make_inputs(const Graph& graph, Device device,
                               const std::filesystem::path& folder = {});

}  // namespace plait::benchmark
