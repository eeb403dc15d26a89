// A graph's named sizes, and the graph for some values of them. docs/named_sizes.md is the manual.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/graph/core/dim.h"
#include "plait/graph/graph.h"

namespace plait {

// Empty for a graph of fixed shapes.
std::map<std::string, DimBounds> named_sizes(const Graph& graph);

// The graph with these values in the place of their names. Any other names stay.
absl::StatusOr<Graph> specialize(const Graph& graph, const DimValues& values);

// The values at which inputs of the types `expected` have the types `given`. An error names the
// size that is out of its bounds, or on which two inputs disagree.
absl::StatusOr<DimValues> infer_sizes(const std::vector<NamedType>& expected,
                                      const std::vector<TensorType>& given);

namespace internal {

struct Node;

// Fails if one name has two sets of bounds.
std::map<std::string, DimBounds> names_in(const GraphData& graph);
// In a type, an attribute or a subgraph of the node.
bool touches_a_name(const GraphData& graph, const Node& node);
// Fails in the name of `caller` if the graph has any.
void require_fixed_sizes(const char* caller, const GraphData& graph);

GraphData specialized(const GraphData& graph, const DimValues& values);
TensorType specialized(TensorType type, const DimValues& values);

std::vector<NamedType> specialized(std::vector<NamedType> values, const DimValues& sizes);
// As `infer_sizes`.
DimValues sizes_of(const std::vector<NamedType>& expected, const std::vector<Array>& given);
// Fails in the name of `caller` if a size is in no input's shape.
void require_sizes_in_inputs(const char* caller, const Graph& graph);

}  // namespace internal
}  // namespace plait
