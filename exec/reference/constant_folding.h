#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// `fold_constants` for a graph that will not be transformed again. Drops dead nodes.
GraphData fold_small_constants(GraphData graph);

}  // namespace plait::internal
