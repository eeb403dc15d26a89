// Type rules of the composites that networks are made of.
#include <cmath>

#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

void check_finite(const Attributes& attributes, const char* name) {
  const double value = attributes.real(name);
  if (!std::isfinite(value)) fail(name, " must be finite, not ", value, ".");
}

void check_positive(const Attributes& attributes, const char* name) {
  check_finite(attributes, name);
  const double value = attributes.real(name);
  if (value <= 0) fail(name, " must be positive, not ", value, ".");
}

void check_mask(const TensorType& mask, const TensorType& input) {
  if (mask.shape != input.shape) {
    fail("the mask ", to_string(mask), " needs the shape of ", to_string(input), ".");
  }
}

void check_parameter(const char* name, const TensorType& parameter, const TensorType& input) {
  if (parameter.rank() != input.rank() ||
      broadcast_shapes(parameter.shape, input.shape) != input.shape) {
    fail("the ", name, " ", to_string(parameter), " needs the rank of ", to_string(input),
         ", and must broadcast to it.");
  }
}

}  // namespace

void check_epsilon(const Attributes& attributes) {
  if (!(attributes.real("epsilon") >= 0)) fail("epsilon must not be negative.");
}

Types softmax_type(const Types& operands, const Attributes& attributes) {
  check_axis(attributes.integer("axis"), operands.back());
  check_cotangent(operands.front(), operands.back());
  return {operands.back()};
}

Types norm_type(const Types& operands, const Attributes& attributes) {
  const TensorType& input = operands[0];
  const TensorType& scale = operands[1];
  check_axes(attributes.ints("axes"), input);
  check_epsilon(attributes);
  check_parameter("scale", scale, input);
  if (operands.size() > 2 && operands[2].shape != scale.shape) {
    fail("the scale ", to_string(scale), " and the shift ", to_string(operands[2]),
         " need one shape.");
  }
  return {input};
}

Types norm_backward_type(const Types& operands, const Attributes& attributes) {
  check_cotangent(operands[0], norm_type({operands[1], operands[2], operands[2]}, attributes)[0]);
  return {operands[1], operands[2], operands[2]};
}

Types rms_norm_backward_type(const Types& operands, const Attributes& attributes) {
  check_cotangent(operands[0], norm_type({operands[1], operands[2]}, attributes)[0]);
  return {operands[1], operands[2]};
}

Types batch_norm_eval_type(const Types& operands, const Attributes& attributes) {
  check_epsilon(attributes);
  check_parameter("scale", operands[1], operands[0]);
  check_parameter("shift", operands[2], operands[0]);
  check_parameter("mean", operands[3], operands[0]);
  check_parameter("variance", operands[4], operands[0]);
  return {operands[0]};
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

Types loss_type(const Types& operands, const Attributes& attributes) {
  if (operands[0].shape != operands[1].shape) {
    fail("the prediction is ", to_string(operands[0]), " and the target ", to_string(operands[1]),
         ", which differ in shape.\nReshape one of them, or use broadcast_to if that is meant.");
  }
  attributes.flag("mean");  // fails if there is none
  return sum_type(operands, attributes);
}

Types huber_loss_type(const Types& operands, const Attributes& attributes) {
  check_positive(attributes, "delta");
  return loss_type(operands, attributes);
}

Types variance_type(const Types& operands, const Attributes& attributes) {
  if (attributes.integer("correction") < 0) fail("the correction must not be negative.");
  return sum_type(operands, attributes);
}

Types masked_mean_type(const Types& operands, const Attributes& attributes) {
  check_mask(operands[1], operands[0]);
  return sum_type(operands, attributes);
}

Types softplus_type(const Types& operands, const Attributes& attributes) {
  check_positive(attributes, "beta");
  return operands;
}

Types elu_type(const Types& operands, const Attributes& attributes) {
  check_finite(attributes, "alpha");
  return operands;
}

Types leaky_relu_type(const Types& operands, const Attributes& attributes) {
  check_finite(attributes, "slope");
  return operands;
}

Types logit_type(const Types& operands, const Attributes& attributes) {
  const double epsilon = attributes.real("epsilon");
  if (!(epsilon >= 0 && epsilon <= 0.5)) fail("epsilon must be in [0, 0.5], not ", epsilon, ".");
  return operands;
}

Types random_bits_type(const Types& operands, const Attributes& attributes) {
  const TensorType& keys = operands[0];
  if (keys.dtype != u32 || keys.rank() == 0 || keys.shape.back() != 2) {
    fail("keys must be u32[...,2], not ", to_string(keys), ".");
  }
  // Any values will do, but they have to be there.
  attributes.integer("offset");
  attributes.integer("stream");
  return {{u32, joined(head(keys.shape, keys.rank() - 1), {attributes.integer("size")})}};
}

Types check_type(const Types& operands, const Attributes& attributes) {
  if (attributes.text("message").empty()) fail("the message is empty.");
  check_mask(operands[1], operands[0]);
  return {operands[0]};
}

Types tap_type(const Types& operands, const Attributes& attributes) {
  if (attributes.text("name").empty()) fail("the name is empty.");
  if (operands.back().shape != operands[0].shape) fail("the operands differ in shape.");
  return {operands[0]};
}

Types dropout_type(const Types& operands, const Attributes& attributes) {
  const double rate = attributes.real("rate");
  if (std::isnan(rate) || rate < 0 || rate > 1) fail("the rate must be in [0, 1], not ", rate, ".");
  check_mask(operands[1], operands[0]);
  return {operands[0]};
}

}  // namespace plait::internal
