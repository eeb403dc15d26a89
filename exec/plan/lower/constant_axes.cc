#include "plait/exec/plan/lower/constant_axes.h"

#include <algorithm>
#include <optional>

#include "plait/graph/core/shape.h"

namespace plait::internal {
namespace {

constexpr int kMaxVisits = 256;

// The axis of `from` that a reshape leaves whole, as `axis` of `to`.
std::optional<int64_t> axis_before_reshape(const Shape& from, const Shape& to, int64_t axis) {
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    if (from[i] == to[axis] && product(head(from, i)) == product(head(to, axis))) return i;
  }
  return std::nullopt;
}

bool search(const DefUse& links, ValueId value, int64_t axis, int& visits) {
  const Shape& shape = links.type(value).shape;
  if (axis < 0 || shape[axis] == 1) return true;
  const Node* node = links.producer(value);
  if (node == nullptr || ++visits > kMaxVisits) return false;
  if (node->op == Op::full) return true;
  if (node->op == Op::broadcast || info(node->op).family == Family::elementwise) {
    return std::ranges::all_of(node->operands, [&](ValueId operand) {
      return search(links, operand, axis + links.type(operand).rank() - std::ssize(shape), visits);
    });
  }
  if (node->op == Op::reshape) {
    const auto before = axis_before_reshape(links.type(node->operands[0]).shape, shape, axis);
    return before && search(links, node->operands[0], *before, visits);
  }
  if (node->op != Op::amax) return false;
  const Ints kept =
      without(range(links.type(node->operands[0]).rank()), node->attributes.ints("axes"));
  return search(links, node->operands[0], kept[axis], visits);
}

}  // namespace

bool is_constant_along(const DefUse& links, ValueId value, int64_t axis) {
  int visits = 0;
  return search(links, value, axis, visits);
}

}  // namespace plait::internal
