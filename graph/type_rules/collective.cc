// Type rules of the ops that join ranks.
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

constexpr int64_t kMaxRanks = int64_t{1} << 24;

int64_t ranks_of(const Attributes& attributes) {
  const int64_t ranks = attributes.integer("ranks");
  if (ranks < 1 || ranks > kMaxRanks) {
    fail("the number of ranks must be from 1 to ", kMaxRanks, ", not ", ranks, ".");
  }
  return ranks;
}

}  // namespace

Types own_copy_type(const Types& operands, const Attributes& attributes) {
  ranks_of(attributes);
  return operands;
}

Types all_reduce_type(const Types& operands, const Attributes& attributes) {
  attributes.flag("counts_once");  // fails if there is none
  return own_copy_type(operands, attributes);
}

Types all_gather_type(const Types& operands, const Attributes& attributes) {
  TensorType result = all_reduce_type(operands, attributes)[0];
  const int64_t axis = attributes.integer("axis");
  check_axis(axis, result);
  check_graph_shape({result.shape[axis], ranks_of(attributes)});
  result.shape[axis] = Dim(result.shape[axis]) * ranks_of(attributes);
  return {result};
}

Types shard_type(const Types& operands, const Attributes& attributes) {
  TensorType result = operands[0];
  const int64_t axis = attributes.integer("axis");
  const int64_t ranks = ranks_of(attributes);
  check_axis(axis, result);
  if (!exact_quotient(result.shape[axis], ranks)) {
    fail("axis ", axis, " of ", to_string(result), " does not divide among ", ranks, " ranks.");
  }
  result.shape[axis] = Dim(result.shape[axis]) / ranks;
  return {result};
}

}  // namespace plait::internal
