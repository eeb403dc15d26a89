// Arrays as the commands read, write and show them.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "plait/debug/values/compare.h"
#include "plait/graph/io/array_forms.h"
#include "plait/tools/cli/graph_streams.h"

namespace plait::internal::cli {

NamedArrays read_arrays(const std::string& path);
// Whichever the file holds.
std::variant<Graph, NamedArrays> read_graph_or_arrays(const std::string& path,
                                                      Reading reading = Reading::now);

NamedArrays by_name(const std::vector<NamedType>& names, const std::vector<Array>& arrays);

// Fails on what would keep write_arrays from working. A stream gets safetensors.
void check_arrays_output(const std::vector<NamedType>& arrays, const std::string& path);
void write_arrays(const NamedArrays& arrays, const std::string& path);

// A row with the type and a summary of each. They are on the CPU.
std::string arrays_as_table(const std::vector<NamedType>& names, const std::vector<Array>& arrays);
// The elements of those that `wanted` or its trees name.
std::string arrays_in_full(const NamedArrays& arrays, const std::vector<std::string>& wanted);

// --rtol and --atol.
std::vector<Flag> tolerance_flags();
CompareOptions read_tolerance(const Arguments& arguments);

}  // namespace plait::internal::cli
