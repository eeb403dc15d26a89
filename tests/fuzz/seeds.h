// Inputs for the fuzzer to start from, made of the project's own samples.
#pragma once

#include <string>
#include <vector>

#include "plait/graph/io/graph_files.h"

namespace plait::internal::fuzz {

// The weights files that seeds name lie beside this graph.
inline constexpr const char* kSampleWithWeights = "tests/formats/version1/layer.pb";

// The files under `folders` that are small enough to be worth mutating, in order of their paths.
std::vector<std::string> small_files(const std::vector<std::string>& folders,
                                     const std::string& extension);

// The sample with weights, and a graph of one node for each op.
std::vector<std::string> graph_seeds(Form form);

// Each built-in pass, with the options that its help gives as examples.
std::vector<std::string> pipeline_seeds();

}  // namespace plait::internal::fuzz
