#include "plait/graph/op_names.h"

#include <vector>

#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"

namespace plait::internal {

Op op_named(const std::string& name) {
  if (const std::optional<Op> op = find_op(name)) return *op;
  std::vector<std::string> names;
  for (const OpInfo& op : all_ops()) names.emplace_back(op.name);
  fail("'", name, "' is not an op.", did_you_mean(name, names), "\nUse the names of the text ",
       "form, such as dot_general for matmul, or convolution for conv2d.");
}

}  // namespace plait::internal
