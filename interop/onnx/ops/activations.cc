// Activations, softmax and dropout.
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

// For a formula of several steps.
template <Tensor (*formula)(Operation&, const Tensor&)>
Results rounded_once(Operation& op) {
  const Tensor x = op.floats(0);
  return as(formula(op, wide(x)), x.dtype());
}

Tensor celu(Operation& op, const Tensor& x) {
  const double alpha = op.real("alpha", 1);
  return elu(x / alpha) * alpha;
}

Tensor selu(Operation& op, const Tensor& x) {
  const bool is_old = op.opset() < 6;
  const Tensor y = elu(x, op.real("alpha", is_old ? 1.6732F : 1.67326319217681884765625F));
  return y * op.real("gamma", is_old ? 1.0507F : 1.05070102214813232421875F);
}

Tensor hard_sigmoid(Operation& op, const Tensor& x) {
  return clamp(x * op.real("alpha", 0.2F) + op.real("beta", 0.5F), 0, 1);
}

Tensor hard_swish(Operation& /*op*/, const Tensor& x) { return x * clamp(x + 3, 0, 6) / 6; }
Tensor mish(Operation& /*op*/, const Tensor& x) { return x * tanh(softplus(x)); }
Tensor softsign(Operation& /*op*/, const Tensor& x) { return x / (abs(x) + 1); }

Tensor shrink(Operation& op, const Tensor& x) {
  const double bias = op.real("bias", 0);
  const double threshold = op.real("lambd", 0.5F);
  const Tensor is_high = x > threshold;
  const Tensor high = where(is_high, x - bias, 0);
  const Tensor is_low = x < -threshold;
  return where(is_low, x + bias, high);
}

Tensor thresholded_relu(Operation& op, const Tensor& x) {
  return where(x > op.real("alpha", 1), x, 0);
}

Tensor swish(Operation& op, const Tensor& x) {
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? silu(x) : x * sigmoid(x * alpha);
}

Tensor gelu_as_set(Operation& op, const Tensor& x) {
  return op.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(x) : gelu(x);
}

template <Tensor (*gate)(Operation&, const Tensor&)>
Tensor gated(Operation& op, const Tensor& x) {
  check_one_type({op.input(0), op.input(1)});
  check_has_shape(op.input(1), x.shape(), "input 1");
  const Tensor opening = gate(op, x);
  return opening * wide(op.input(1));
}

Results convert_prelu(Operation& op) {
  const Tensor x = op.input(0);
  Tensor slope = op.input(1);
  check_one_type({x, slope});
  // Before broadcasting was defined, a vector had one slope for each channel.
  if (op.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = along(slope, 1, x.rank());
  check_broadcasts_to(slope, x.shape(), "the slope");
  const Tensor is_positive = x > 0;
  return where(is_positive, x, x * slope);
}

Tensor hardmax(const TensorArg& x, int64_t axis) {
  if (x.type().num_elements() == 0) return x;
  const Tensor winner = argmax(x, axis, true);
  return as(winner == along(iota(x.size(axis)), axis, x.rank()), x.dtype());
}

// Before opset 13, these worked on all axes from `axis` on, taken together.
template <Tensor (*function)(const TensorArg&, int64_t)>
Results along_an_axis(Operation& op) {
  const Tensor x = op.floats(0);
  const bool is_old = op.opset() < 13;
  const int64_t axis = axis_in(op.integer("axis", is_old ? 1 : -1), x.rank());
  return reshape(function(is_old ? flatten(x, axis) : x, axis), x.shape());
}

bool drops_elements(Operation& op) {
  op.ignore("seed");
  if (op.opset() < 12) {
    const double ratio = op.real("ratio", 0.5F);
    return op.opset() < 7 && !op.flag("is_test") && ratio != 0;
  }
  op.ignore_input(1);
  if (!op.has_input(2) || op.known_int(2) == 0) return false;
  return !op.has_input(1) || op.known_scalar(1).to_double() != 0;
}

Results convert_dropout(Operation& op) {
  const Tensor x = op.input(0);
  if (drops_elements(op)) {
    refuse("training mode is not supported, since random numbers need a key.\n",
           "Export the model in evaluation mode.");
  }
  return Tensors{x, ones(x.shape(), op.opset() < 10 ? x.dtype() : boolean)};
}

}  // namespace

Converters activation_converters() {
  return {
      {"Celu", 12, rounded_once<celu>},
      {"Dropout", 1, convert_dropout},
      {"Elu", 1, [](Operation& op) -> Results { return elu(op.floats(0), op.real("alpha", 1)); }},
      {"GeGLU", 29, rounded_once<gated<gelu_as_set>>},
      {"Gelu", 20, [](Operation& op) -> Results { return gelu_as_set(op, op.floats(0)); }},
      {"HardSigmoid", 1, rounded_once<hard_sigmoid>},
      {"HardSwish", 14, rounded_once<hard_swish>},
      {"Hardmax", 1, along_an_axis<hardmax>},
      {"LeakyRelu", 1,
       [](Operation& op) -> Results { return leaky_relu(op.floats(0), op.real("alpha", 0.01F)); }},
      {"LogSoftmax", 1, along_an_axis<precise_log_softmax>},
      {"Mish", 18, rounded_once<mish>},
      {"PRelu", 1, convert_prelu},
      {"Selu", 1, rounded_once<selu>},
      {"Shrink", 9, rounded_once<shrink>},
      {"Softmax", 1, along_an_axis<softmax>},
      {"Softplus", 1, [](Operation& op) -> Results { return softplus(op.floats(0)); }},
      {"Softsign", 1, rounded_once<softsign>},
      {"SwiGLU", 28, rounded_once<gated<swish>>},
      {"Swish", 24, rounded_once<swish>},
      {"ThresholdedRelu", 10, rounded_once<thresholded_relu>},
  };
}

}  // namespace plait::internal::onnx
