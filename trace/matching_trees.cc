#include "plait/trace/matching_trees.h"

#include "absl/strings/str_join.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {

TreeType tree_type_of(const char* owner, const Leaves<Tensor>& leaves) {
  for (const Tensor& leaf : leaves.values) Trace::current().resolve(leaf);
  return {owner, leaves.paths, types_of(leaves.values)};
}

void check_same_tree(const TreeType& given, const TreeType& expected, bool floats_convert) {
  const Trace& trace = Trace::current();
  if (given.paths != expected.paths) {
    trace.fail_here(given.owner, " has the leaves {", absl::StrJoin(given.paths, ", "), "}, but ",
                    expected.owner, " has {", absl::StrJoin(expected.paths, ", "), "}.");
  }
  for (size_t i = 0; i < given.types.size(); ++i) {
    const TensorType& a = given.types[i];
    const TensorType& b = expected.types[i];
    const bool converts = floats_convert && is_float(a.dtype) && is_float(b.dtype);
    if (a.shape == b.shape && (a.dtype == b.dtype || converts)) continue;
    trace.fail_here("'", given.paths[i], "' is ", to_string(a), " in ", given.owner, ", but ",
                    to_string(b), " in ", expected.owner, ".\n",
                    a.shape == b.shape ? "Cast one of them." : "Give both the same shape.");
  }
}

}  // namespace plait::internal
