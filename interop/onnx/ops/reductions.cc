// Reductions, running totals, and the positions of extremes.
#include "plait/graph/core/element.h"
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

// The axes were an attribute until `opset`.
template <Tensor (*formula)(const Tensor&, const Ints&), int64_t opset = 18>
Results reduction(Operation& op) {
  const Tensor x = op.input(0);
  Ints axes = axes_in(op.moved_ints("axes", 1, opset), x.rank());
  if (!op.flag("noop_with_empty_axes") && axes.empty()) axes = range(x.rank());
  const Tensor y = as(formula(x, axes), x.dtype());
  return op.flag("keepdims", true) ? reshape(y, with_ones_at(x.shape(), axes)) : y;
}

int64_t count_of(const Tensor& x, const Ints& axes) { return product(picked(x.shape(), axes)); }
Tensor in_floats(const Tensor& x) { return is_float(x.dtype()) ? x : as(x, f64); }

// The result where there is nothing to choose from.
Tensor filled_with(double infinity, const Tensor& x, const Ints& axes) {
  const Scalar value = x.dtype() == boolean ? Scalar(infinity > 0) : convert(infinity, x.dtype());
  return full(without(x.shape(), axes), value, x.dtype());
}

Tensor total(const Tensor& x, const Ints& axes) { return sum(x, axes); }
Tensor product_of(const Tensor& x, const Ints& axes) { return prod(x, axes); }
Tensor l1_norm(const Tensor& x, const Ints& axes) { return sum(abs(x), axes); }
Tensor l2_norm(const Tensor& x, const Ints& axes) { return norm2(in_floats(x), axes); }
Tensor sum_of_squares(const Tensor& x, const Ints& axes) { return sum(square(wide(x)), axes); }
Tensor log_sum(const Tensor& x, const Ints& axes) { return log(sum(wide(in_floats(x)), axes)); }

Tensor log_sum_exp(const Tensor& x, const Ints& axes) {
  return count_of(x, axes) == 0 ? filled_with(-kInfinity, x, axes) : logsumexp(in_floats(x), axes);
}

Tensor largest(const Tensor& x, const Ints& axes) {
  return count_of(x, axes) == 0 ? filled_with(-kInfinity, x, axes) : amax(x, axes);
}

Tensor smallest(const Tensor& x, const Ints& axes) {
  return count_of(x, axes) == 0 ? filled_with(kInfinity, x, axes) : amin(x, axes);
}

Tensor average(const Tensor& x, const Ints& axes) {
  return is_float(x.dtype()) ? mean(x, axes) : divide_integers(sum(x, axes), count_of(x, axes));
}

template <Tensor (*find)(const TensorArg&, int64_t, bool)>
Results position(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const bool keeps_axis = op.flag("keepdims", true);
  if (!op.flag("select_last_index")) return find(x, axis, keeps_axis);
  return Dim(x.size(axis)) - 1 - find(flip(x, axis), axis, keeps_axis);
}

// Moves the elements `count` places on, and lets `neutral` in.
Tensor delayed(const Tensor& x, int64_t axis, int64_t count, Scalar neutral) {
  Ints low(x.rank(), 0);
  Ints high(x.rank(), 0);
  low[axis] = count;
  high[axis] = -count;
  return pad_or_crop(x, low, high, neutral);
}

template <Tensor (*accumulate)(const TensorArg&, int64_t), int neutral>
Results running(Operation& op) {
  Tensor x = op.input(0);
  const int64_t axis = axis_in(op.known_int(1), x.rank());
  const bool is_reversed = op.flag("reverse");
  if (is_reversed) x = flip(x, axis);
  if (op.flag("exclusive")) x = delayed(x, axis, 1, neutral);
  const Tensor y = as(accumulate(x, axis), x.dtype());
  return is_reversed ? flip(y, axis) : y;
}

// Each round doubles the span of a total.
Results convert_log_cum_sum_exp(Operation& op) {
  Tensor x = wide(op.floats(0));
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const int64_t size = fixed_size(x.size(axis), "the size of the axis");
  for (int64_t span = 1; span < size; span *= 2) {
    x = logsumexp(stack({x, delayed(x, axis, span, -kInfinity)}), 0);
  }
  return as(x, op.input(0).dtype());
}

Results convert_top_k(Operation& op) {
  op.ignore("sorted");  // Any order will do where it is off.
  const int64_t k = op.opset() < 10 ? op.integer("k") : op.known_size(1).code();
  const auto [values, indices] =
      top_k(op.input(0), k, {.axis = op.integer("axis", -1), .largest = op.flag("largest", true)});
  return Tensors{values, indices};
}

}  // namespace

Converters reduction_converters() {
  return {
      {"ArgMax", 1, position<argmax>},
      {"ArgMin", 1, position<argmin>},
      {"CumProd", 26, running<cumprod, 1>},
      {"CumSum", 11, running<cumsum, 0>},
      {"LogCumSumExp", 29, convert_log_cum_sum_exp},
      {"ReduceL1", 1, reduction<l1_norm>},
      {"ReduceL2", 1, reduction<l2_norm>},
      {"ReduceLogSum", 1, reduction<log_sum>},
      {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
      {"ReduceMax", 1, reduction<largest>},
      {"ReduceMean", 1, reduction<average>},
      {"ReduceMin", 1, reduction<smallest>},
      {"ReduceProd", 1, reduction<product_of>},
      {"ReduceSum", 1, reduction<total, 13>},
      {"ReduceSumSquare", 1, reduction<sum_of_squares>},
      {"TopK", 1, convert_top_k},
  };
}

}  // namespace plait::internal::onnx
