// Kinds of graph that strain different stages, at any size.
#pragma once

#include <cstdint>
#include <span>

#include "plait/graph/graph.h"

namespace plait::test {

// Each graph takes the tree `p` and then `x`, and gives a scalar.
struct GraphShape {
  const char* name;
  Graph (*capture)(int64_t nodes);  // with about that many
};

std::span<const GraphShape> graph_shapes();

}  // namespace plait::test
