// Looking into graphs.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::test {

enum class Sameness : uint8_t {
  exact,
  // A cast may stand before or after a view.
  up_to_casts_around_views,
};

// Whether the outputs are the same expressions of the inputs, both taken by position. The order of
// nodes, dead and repeated nodes, names, provenance, pins and the reasons of casts do not count.
::testing::AssertionResult is_same_graph(const Graph& a, const Graph& b,
                                         Sameness sameness = Sameness::exact);

// The nodes of `op` that an output depends on, in order.
std::vector<internal::Node> nodes_of(const Graph& graph, internal::Op op);

// The element type of the first result of each of those nodes.
std::vector<DType> result_dtypes(const Graph& graph, internal::Op op);

// The least precise float type of any value, or f64 if there is none.
DType narrowest_float(const Graph& graph);

}  // namespace plait::test
