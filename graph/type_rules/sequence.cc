// Type rules of the composites that scan, order, measure or resample along axes.
#include <algorithm>
#include <cmath>

#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

// So that the product of two sizes, which positions are computed from, fits in an i64.
constexpr int64_t kMaxResizedSize = int64_t{1} << 30;

void check_order(const Attributes& attributes) {
  const double order = attributes.real("order");
  if (!(order >= 1)) fail("the order must be at least 1, or infinity, not ", order, ".");
}

}  // namespace

Types cumulative_type(const Types& operands, const Attributes& attributes) {
  check_axis(attributes.integer("axis"), operands[0]);
  return operands;
}

Types argsort_type(const Types& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  const int64_t count = attributes.integer("count");
  check_axis(axis, operands[0]);
  attributes.flag("descending");  // fails if there is none
  Shape shape = operands[0].shape;
  if (count < 0 || surely_less(shape[axis], count)) {
    fail("cannot take ", to_string(Dim(count)), " of the ", to_string(Dim(shape[axis])),
         " elements along axis ", axis, " of ", to_string(operands[0]), ".");
  }
  shape[axis] = count;
  return {{i64, shape}};
}

Types vector_norm_type(const Types& operands, const Attributes& attributes) {
  check_order(attributes);
  return sum_type(operands, attributes);
}

Types normalize_type(const Types& operands, const Attributes& attributes) {
  check_order(attributes);
  check_epsilon(attributes);
  return cumulative_type(operands, attributes);
}

Types cosine_similarity_type(const Types& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  check_axis(axis, operands[0]);
  check_epsilon(attributes);
  if (operands[0].shape != operands[1].shape) {
    fail("operands are ", to_string(operands[0]), " and ", to_string(operands[1]),
         ", which differ in shape.");
  }
  return {{operands[0].dtype, without(operands[0].shape, {axis})}};
}

Types resize_type(const Types& operands, const Attributes& attributes) {
  const TensorType& input = operands[0];
  const Ints& size = attributes.ints("size");
  const int64_t leading = input.rank() - std::ssize(size);
  if (size.empty() || leading < 0) {
    fail("the size ", bracketed(size), " must be that of one or more last axes of ",
         to_string(input), ".");
  }
  const auto is_allowed = [](int64_t value) {
    return is_named(value) || (value >= 1 && value <= kMaxResizedSize);
  };
  if (!std::ranges::all_of(joined(tail(input.shape, std::ssize(size)), size), is_allowed)) {
    fail("cannot resize the last axes of ", to_string(input), " to ", bracketed(size),
         ". The old and the new sizes must be from 1 to ", kMaxResizedSize, ".");
  }
  return {{input.dtype, joined(head(input.shape, leading), size)}};
}

Types upsample_linear_type(const Types& operands, const Attributes& attributes) {
  attributes.flag("align_corners");  // fails if there is none
  return resize_type(operands, attributes);
}

}  // namespace plait::internal
