// Ops that make a tensor from attributes and shapes.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

Results convert_constant(Operation& op) {
  if (op.has("value_int")) return full({}, op.integer("value_int"), i64);
  if (op.has("value_ints")) return constant_of(op.ints("value_ints"));
  if (op.has("value_float")) return full({}, op.real("value_float"), f32);
  if (op.has("value_floats")) return constant_of(op.reals("value_floats"), f32);
  if (!op.has("value")) op.check_all_was_read();
  return initializer(op.array("value"));
}

Results convert_constant_of_shape(Operation& op) {
  const Shape shape = op.known_sizes(0);
  if (!op.has("value")) return zeros(shape, f32);
  const Array value = op.array("value");
  if (value.type().num_elements() != 1) {
    fail("the value is ", to_string(value.type()), ", but must be one number.");
  }
  return full(shape, read_element(data_of(value), value.dtype(), 0), value.dtype());
}

Results convert_shape(Operation& op) {
  const Tensor x = op.input(0);
  const auto bound = [&](const char* name, int64_t fallback) {
    const int64_t axis = op.integer(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = bound("start", 0);
  return constant_of(picked(x.shape(), range(start, std::max(start, bound("end", x.rank())))));
}

Results convert_eye_like(Operation& op) {
  const Tensor x = op.input(0);
  check_rank(x, 2, 2);
  const Tensor rows = unsqueeze(iota(x.size(0)), 1);
  return as(iota(x.size(1)) - rows == op.integer("k", 0), op.dtype("dtype", x.dtype()));
}

Dim count_in_range(Dim first, Dim last, int64_t delta) {
  if (first.is_named() || last.is_named()) {
    checked_number(delta, "the delta", -kMaxElements);
    return divided_up(max(delta > 0 ? last - first : first - last, 0), std::abs(delta));
  }
  const int64_t start = first;
  const int64_t limit = last;
  const bool is_empty = delta > 0 ? limit <= start : limit >= start;
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b));
  };
  const uint64_t count = is_empty ? 0 : (distance(start, limit) - 1) / distance(delta, 0) + 1;
  if (count > kMaxElements) fail("the range has too many elements.");
  return static_cast<int64_t>(count);
}

Tensor integer_range(Dim start, Dim limit, int64_t delta) {
  Tensor values = iota(count_in_range(start, limit, delta));
  if (delta != 1) values = values * delta;
  return start.code() == 0 ? values : values + start;
}

Tensor float_range(double start, double limit, double delta, DType dtype) {
  // ONNX's definition rounds each step of the count.
  const auto rounded = [&](double x) { return convert(x, accumulator_type(dtype)).to_double(); };
  const double count = std::ceil(rounded(rounded(limit - start) / delta));
  if (std::isnan(count) || count > static_cast<double>(kMaxElements))
    fail("the range has too many elements.");
  return iota(static_cast<int64_t>(std::max(count, 0.0)), f64) * delta + start;
}

Results convert_range(Operation& op) {
  op.ignore("stash_type");  // Each element is rounded once.
  const Tensors bounds = as_tensors(op.values_from(0));
  check_one_type(bounds);
  if (bounds.size() != 3) fail("it needs a start, a limit and a delta.");
  const DType dtype = bounds[0].dtype();
  const double delta = op.known_scalar(2).to_double();
  if (delta == 0) fail("the delta is 0.");
  const auto is_sized = [&](size_t index) { return op.known_values().is_sized(bounds[index]); };
  const auto is_whole = [&](size_t index) {
    if (is_sized(index)) return true;
    const std::optional<Fraction> number = as_fraction(op.known_scalar(index).to_double());
    return number && number->bottom == 1;
  };
  if (!is_float(dtype) ||
      ((is_sized(0) || is_sized(1)) && is_whole(0) && is_whole(1) && is_whole(2))) {
    const Dim start = op.known_size(0);
    return as(integer_range(start, op.known_size(1), op.known_int(2)), dtype);
  }
  const double start = op.known_scalar(0).to_double();
  return as(float_range(start, op.known_scalar(1).to_double(), delta, dtype), dtype);
}

// The sum of weights[k] * cos(2 pi k n / period).
Tensor cosine_window(Operation& op, const Reals& weights) {
  const int64_t size = checked_number(op.known_int(0), "the size", 0);
  const auto period = static_cast<double>(op.flag("periodic", true) ? size : size - 1);
  const Tensor angles = unsqueeze(iota(size, f64), 1) * (2 * std::numbers::pi / period);
  const Tensor waves = cos(angles * iota(std::ssize(weights), f64));
  return as(sum(waves * constant_of(weights, f64), 1), op.dtype("output_datatype", f32));
}

Results convert_hamming_window(Operation& op) {
  if (op.opset() < 29) return cosine_window(op, {25.0 / 46, -21.0 / 46});
  return cosine_window(op, {op.real("alpha", 0.54F), -op.real("beta", 0.46F)});
}

}  // namespace

Converters creation_converters() {
  return {
      {"BlackmanWindow", 17,
       [](Operation& op) -> Results { return cosine_window(op, {0.42, -0.5, 0.08}); }},
      {"Constant", 1, convert_constant},
      {"ConstantOfShape", 9, convert_constant_of_shape},
      {"EyeLike", 9, convert_eye_like},
      {"HammingWindow", 17, convert_hamming_window},
      {"HannWindow", 17, [](Operation& op) -> Results { return cosine_window(op, {0.5, -0.5}); }},
      {"Range", 11, convert_range},
      {"Shape", 1, convert_shape},
      {"Size", 1,
       [](Operation& op) -> Results { return full({}, op.input(0).type().num_elements(), i64); }},
  };
}

}  // namespace plait::internal::onnx
