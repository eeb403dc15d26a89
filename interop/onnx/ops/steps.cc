#include "plait/interop/onnx/ops/steps.h"

#include <algorithm>
#include <cmath>

#include "plait/graph/core/element.h"

namespace plait::internal::onnx {
namespace {

constexpr int64_t kLargestSetting = int64_t{1} << 30;
constexpr int64_t kElementsForAUnit = 4096;

}  // namespace

Tensor as(const Tensor& x, DType dtype) {
  return Trace::current().cast_if_needed(x, dtype, kRuleCast);
}

Tensor wide(const Tensor& x) { return as(x, accumulator_type(x.dtype())); }

Tensor as_scalar(const Tensor& x) {
  if (x.type().num_elements() != 1) fail("one number is needed, not ", to_string(x.type()), ".");
  return reshape(x, {});
}

Tensor along(const Tensor& vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape.at(axis) = vector.type().num_elements();
  return reshape(vector, shape);
}

Tensor constant_of(const Ints& values) {
  if (any_named(values)) {
    Tensors elements;
    for (const int64_t value : values) elements.push_back(full({1}, value, i64));
    return concat(elements);
  }
  return constant(value_or_throw(Array::from_values({i64, {std::ssize(values)}}, values)));
}

Tensor constant_of(const Reals& values, DType dtype) {
  return constant(value_or_throw(Array::from_values({dtype, {std::ssize(values)}}, values)));
}

void check_one_type(const Tensors& operands) {
  if (operands.empty()) fail("it has no inputs.");
  for (const Tensor& operand : operands) {
    if (operand.dtype() == operands[0].dtype()) continue;
    fail("inputs are ", to_string(operands[0].type()), " and ", to_string(operand.type()),
         ", which differ in element type.");
  }
}

void check_rank(const Tensor& x, int64_t least, int64_t most) {
  if (x.rank() < least) fail(to_string(x.type()), " needs at least ", least, " axes.");
  if (x.rank() > most) fail(to_string(x.type()), " may have at most ", most, " axes.");
}

void check_has_shape(const Tensor& x, const Shape& shape, const std::string& what) {
  if (x.shape() == shape) return;
  fail(what, " is ", to_string(x.type()), ", but must have the shape ", bracketed(shape), ".");
}

void check_broadcasts_to(const Tensor& x, const Shape& shape, const std::string& what) {
  if (broadcast_shapes(x.shape(), shape) == shape) return;
  fail(what, " is ", to_string(x.type()), ", but must broadcast to ", bracketed(shape), ".");
}

int64_t checked_number(int64_t value, const std::string& what, int64_t least) {
  fixed_size(value, what);
  least = std::max(least, -kLargestSetting);
  if (value < least) fail(what, " has ", value, ", but must be at least ", least, ".");
  if (value > kLargestSetting) fail(what, " has ", value, ", which is too large.");
  return value;
}

Ints checked_list(Ints values, const std::string& what, int64_t count, int64_t least) {
  for (const int64_t value : values) fixed_size(value, what);
  return checked_sizes(std::move(values), what, count, least);
}

Ints checked_sizes(Ints values, const std::string& what, int64_t count, int64_t least) {
  if (std::ssize(values) != count) {
    fail(what, " has ", values.size(), " numbers, but needs ", count, ".");
  }
  for (const int64_t value : values) {
    if (!is_named(value)) checked_number(value, what, least);
  }
  return values;
}

int64_t axis_in(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis ", axis, " is out of range for ", rank, " axes.");
  return axis < 0 ? axis + rank : axis;
}

Ints axes_in(const Ints& axes, int64_t rank) {
  if (rank > kMaxRank) fail("a tensor has at most ", kMaxRank, " axes, not ", rank, ".");
  Ints result;
  for (const int64_t given : axes) {
    const int64_t axis = axis_in(given, rank);
    if (contains(result, axis)) fail("axis ", axis, " is named twice.");
    result.push_back(axis);
  }
  return result;
}

Tensor from_start(const Operation& op, const Tensor& indices, Dim size) {
  if (!is_integer(indices.dtype())) {
    fail("the indices are ", to_string(indices.type()), ", but must be integers.");
  }
  Tensor given = as(indices, i64);
  if (const std::optional<Array> known = op.known_values().find(given)) {
    const Ints values = value_or_throw(known->to_vector<int64_t>());
    if (std::ranges::none_of(values, [](int64_t index) { return index < 0; })) return given;
  }
  // One that is out of range stays as it is, for the run's error to show.
  const Tensor is_negative = given < 0;
  return where(logical_and(is_negative, given >= -size), given + size, given);
}

Tensor pad_or_crop(const Tensor& x, const Ints& low, const Ints& high, Scalar value) {
  const int64_t first = x.rank() - std::ssize(low);
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  bool grows = false;
  for (size_t i = 0; i < low.size(); ++i) {
    if (surely_less(Dim(x.shape()[first + i]) + low[i] + high[i], 0)) {
      fail("the padding removes more than all of ", to_string(x.type()), ".");
    }
    widths[first + i] = {max(Dim(low[i]), 0), max(Dim(high[i]), 0)};
    grows = grows || widths[first + i].first != 0 || widths[first + i].second != 0;
  }
  Tensor y = grows ? pad(x, widths, value) : x;
  for (int64_t i = 0; i < std::ssize(low); ++i) {
    if (surely_at_most(0, low[i]) && surely_at_most(0, high[i])) continue;
    // Without clipping, so that it is an error at a named size that is too small.
    Ints starts(y.rank(), 0);
    Ints stops = y.shape();
    starts[first + i] = max(-Dim(low[i]), 0);
    stops[first + i] = stops[first + i] + min(Dim(high[i]), 0);
    y = record(Op::slice, {y}, {{"start", starts}, {"step", Ints(y.rank(), 1)}, {"stop", stops}});
  }
  return y;
}

Tensor checked_divisor(const Operation& op, const Tensor& x) {
  if (!is_integer(x.dtype())) return x;
  if (const std::optional<Array> known = op.known_values().find(x)) {
    if (!contains(value_or_throw(known->to_vector<int64_t>()), 0)) return x;
  }
  return record(Op::check, {x, x != 0}, {{"message", std::string("integer division by zero.")}});
}

Tensor divide_integers(const Tensor& a, const Operand& b) {
  const Tensor floored = floor_divide(a, b);
  const Tensor is_inexact = remainder(a, b) != 0;
  return where(logical_and(is_inexact, floored < 0), floored + 1, floored);
}

Tensor precise_log_softmax(const TensorArg& x, int64_t axis) {
  const Tensor y = log_softmax(wide(x), axis);
  const Tensor rough = stop_gradient(y);
  // At most one probability is this large, and it is 1 less the others.
  const Tensor is_large = rough > -0.5;
  const Tensor others = sum(where(is_large, 0, exp(rough)), axis, true);
  const Tensor precise = log1p(-minimum(others, 0.5));
  const Tensor large = where(is_large, y, 0);
  const Tensor nothing = large - stop_gradient(large);  // which carries the gradient
  return as(where(is_large, precise + nothing, y), x.dtype());
}

bool may_be_mask(const Operation& op, const Value& addend) {
  // Masks start at about 100.
  constexpr double kLargestBias = 64;
  if (addend.as_tensor().dtype() != f32) return false;
  const std::optional<Array> known =
      addend.stored ? addend.stored : op.known_values().find(addend.tensor);
  if (!known) return true;
  op.budget().spend(known->type().num_elements() / kElementsForAUnit);
  return std::ranges::any_of(value_or_throw(known->to_vector<float>()),
                             [](float element) { return std::abs(element) > kLargestBias; });
}

Tensor affine(const Tensor& x, const Tensor& matrix, int64_t inner, const Tensor& bias) {
  return record(Op::linear, {x, matrix, bias},
                {{"lhs_batch", Ints()},
                 {"lhs_contract", Ints{x.rank() - 1}},
                 {"rhs_batch", Ints()},
                 {"rhs_contract", Ints{inner}}});
}

}  // namespace plait::internal::onnx
