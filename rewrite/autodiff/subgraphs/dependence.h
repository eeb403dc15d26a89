// Which values depend on which, result by result, also through subgraphs.
#pragma once

#include <cstdint>

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"

namespace plait::internal {

enum class Flow : uint8_t {
  values,       // as a batch axis does, under vmap
  derivatives,  // only through floats, and not through an op whose derivative is zero
};

// By value and by output: whether it is reached from the flagged inputs.
Flags reached_values(const GraphData& graph, const Flags& inputs, Flow flow);
Flags reached_outputs(const GraphData& graph, const Flags& inputs, Flow flow);

// By input of the body of a scan or a while_loop: whether it is reached from the flagged operands,
// in some step. A carry may be reached only from another one, several steps later.
Flags reached_loop_inputs(const Attributes& loop, Flags operands, Flow flow);

}  // namespace plait::internal
