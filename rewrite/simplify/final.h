// Simplification of a graph that is about to be run.
#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// `simplify`, and also what would mislead a later transform: the result has no pins, literals,
// stop_gradients, bias_adds or idle casts, and its only nodes without elements are `full`s or have
// several results. If `relaxed`, a value that Plait itself rounded to a half type, only for every
// reader to widen it again, keeps its precision. Subgraphs are simplified too. Branches and loops
// lose what is unused, and a scan carries the sums over its steps instead of stacking their terms.
GraphData simplify_for_execution(GraphData graph, bool relaxed);

}  // namespace plait::internal
