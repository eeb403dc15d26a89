// The values that a matmul's epilogue could compute.
#pragma once

#include <optional>
#include <vector>

#include "plait/exec/plan/ir/index.h"
#include "plait/exec/plan/ir/options.h"
#include "plait/graph/ir.h"

namespace plait::internal {

struct MatmulReader {
  ValueId result;
  Index position;  // of the result's element that each element reads, by its axis variables
};

// By value, in a lowered graph: those that are elementwise in the result of a matmul that may take
// an epilogue, and wait for no later library call or reduction. A matmul whose rows are reduced has
// none, since its readers are better off in that kernel.
std::vector<std::optional<MatmulReader>> find_matmul_readers(const GraphData& graph,
                                                             const PlanOptions& options);

}  // namespace plait::internal
