// The oracle: plain loops that share nothing with the planner. Each node is computed in double or
// int64, and then rounded or wrapped to its type.
#pragma once

#include <memory>
#include <vector>

#include "plait/exec/executable.h"
#include "plait/graph/ir.h"

namespace plait::internal {

std::unique_ptr<Executable> make_reference_executable(const Graph& graph);

// The operands are on the CPU. A result may share its data with an operand or an attribute.
std::vector<Array> evaluate_node(const GraphData& graph, const Node& node,
                                 const std::vector<Array>& operands);

}  // namespace plait::internal
