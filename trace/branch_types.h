// How the results of a cond's two branches come to have one type.
#pragma once

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// A branch's result that takes its float type from the other branch: a broadcast literal.
Tensor weak_zeros(const TensorType& type);
// By output: whether it is such a result.
Flags weak_outputs(const GraphData& branch);

// Casts float outputs to their common type. New nodes get the line and the pin of `like`.
void promote_outputs(GraphData& a, GraphData& b, const Node& like);
// Takes those casts away, for a rewrite that promotes the two afresh.
void undo_promotion(GraphData& a, GraphData& b);

}  // namespace plait::internal
