// Type rules of softmax, normalisation and losses.
#include "plait/graph/fail.h"
#include "plait/graph/type_rules.h"

namespace plait::internal {

Types softmax_type(const Types& operands, const Attributes& attributes) {
  check_axis(attributes.integer("axis"), operands.back());
  check_cotangent(operands.front(), operands.back());
  return {operands.back()};
}

Types norm_type(const Types& operands, const Attributes& attributes) {
  const TensorType& input = operands[0];
  const TensorType& scale = operands[1];
  check_axes(attributes.ints("axes"), input);
  if (!(attributes.real("epsilon") >= 0)) fail("epsilon must not be negative.");
  if (scale != operands[2] || scale.rank() != input.rank() ||
      broadcast_shapes(scale.shape, input.shape) != input.shape) {
    fail("the scale ", to_string(scale), " and the shift ", to_string(operands[2]),
         " need one shape, of the rank of ", to_string(input), ", that broadcasts to it.");
  }
  return {input};
}

Types norm_backward_type(const Types& operands, const Attributes& attributes) {
  check_cotangent(operands[0], norm_type({operands[1], operands[2], operands[2]}, attributes)[0]);
  return {operands[1], operands[2], operands[2]};
}

Types cross_entropy_type(const Types& operands, const Attributes&) {
  const TensorType& logits = operands[0];
  const TensorType& labels = operands[1];
  if (logits.rank() == 0 || head(logits.shape, logits.rank() - 1) != labels.shape) {
    fail("the logits are ", to_string(logits), " and the labels ", to_string(labels),
         ". The logits need the labels' shape and then an axis of classes.");
  }
  if (logits.shape.back() == 0) fail("the logits ", to_string(logits), " have no classes.");
  return {{logits.dtype, labels.shape}};
}

Types cross_entropy_backward_type(const Types& operands, const Attributes& attributes) {
  check_cotangent(operands[0], cross_entropy_type({operands[1], operands[2]}, attributes)[0]);
  return {operands[1]};
}

}  // namespace plait::internal
