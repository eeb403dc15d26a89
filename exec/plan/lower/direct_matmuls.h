#pragma once

#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// Where only views and a widening cast stand between a product and an output or the start of a
// scatter_add, lets the library write that itself. A transpose exchanges the operands. The cast
// goes only if numerics are relaxed, since the product is then never rounded to its half type.
GraphData write_products_directly(const GraphData& graph, const PlanOptions& options);

}  // namespace plait::internal
