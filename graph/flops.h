// The arithmetic of matrix products, convolutions and attention, counted from types alone.
#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// Two for each multiply-add, and zero for any other op. Causal attention counts only the keys that
// each query sees. A double, since sizes from a file can overflow any integer.
double contraction_flops(const GraphData& graph, const Node& node);

}  // namespace plait::internal
