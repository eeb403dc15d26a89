// How much work a graph holds, counted from its types alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "plait/graph/ir.h"

namespace plait::internal::cli {

// In doubles, since loops within loops can overflow any integer.
struct Work {
  double product_flops = 0;  // of matrix products and convolutions: two for each multiply-add
  double other_flops = 0;    // one for each element that is computed or reduced
  double bytes_read = 0;     // as if no node were fused with another
  double bytes_written = 0;
};

struct Costs {
  std::map<DType, Work> by_dtype;
  // Then the counts hold one iteration of each.
  bool has_while_loop = false;
};

// Of the nodes that an output depends on. A composite does the arithmetic of its decomposition, in
// its first operand's type. A scan counts every step, and a cond its costlier branch.
Costs count_costs(const GraphData& graph);

// The nodes of each op, those in subgraphs included.
std::map<std::string, int64_t> count_ops(const GraphData& graph);

}  // namespace plait::internal::cli
