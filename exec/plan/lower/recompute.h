#pragma once

#include <optional>

#include "plait/graph/ir.h"

namespace plait::internal {

// Where a library call reads a value long after another did, and later nodes read what the value
// was made from anyway, gives the call a copy of the elementwise nodes in between. The value then
// need not wait in memory. `graph` is lowered, and must not be simplified afterwards. Empty if
// there is no such value.
std::optional<GraphData> with_activations_recomputed(const GraphData& graph);

}  // namespace plait::internal
