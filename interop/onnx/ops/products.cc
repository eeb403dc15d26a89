// Matrix products, and the quantisation around those of 8-bit integers.
#include <cmath>

#include "plait/graph/core/element.h"
#include "plait/interop/onnx/ops/steps.h"
#include "plait/trace/ops/linalg.h"

namespace plait::internal::onnx {
namespace {

Results convert_matmul(Operation& op) {
  const Tensors factors = {op.input(0), op.input(1)};
  check_one_type(factors);
  Value result = matmul(factors[0], factors[1]);
  result.factors = factors;
  return result;
}

Results convert_gemm(Operation& op) {
  op.ignore("broadcast");  // Before opset 7, it allowed what is now always allowed.
  Tensor a = op.input(0);
  Tensor b = op.input(1);
  check_one_type({a, b});
  check_rank(a, op.opset() < 29 ? 2 : 1, op.opset() < 29 ? 2 : kMaxRank);
  check_rank(b, 2, 2);
  if (op.flag("transA") && a.rank() > 1) a = swap_axes(a, -1, -2);
  const int64_t inner = op.flag("transB") ? 1 : 0;
  const double alpha = op.real("alpha", 1);
  const double beta = op.real("beta", 1);
  std::optional<Tensor> c = op.optional_input(2);
  if (c) check_one_type({a, *c});
  if (beta == 0) c.reset();
  const bool is_bias = c && std::abs(beta) <= 1 && !may_be_mask(op, op.value(2));
  if (is_bias && alpha == 1 && beta == 1 && c->shape() == Shape{b.size(1 - inner)}) {
    return affine(a, b, inner, *c);
  }

  const DType dtype = a.dtype();
  const bool is_scaled = alpha != 1 || (c && beta != 1);
  const auto roomy = [&](const Tensor& x) {
    return is_float(dtype) ? (is_scaled || c ? wide(x) : x) : as(x, is_scaled ? f64 : dtype);
  };
  a = roomy(a);
  b = roomy(b);
  Tensor y = inner == 1 ? linear(a, b) : matmul(a, b);
  if (alpha != 1) y = y * alpha;
  if (c) {
    check_broadcasts_to(*c, y.shape(), "input 2");
    const Tensor addend = beta == 1 ? roomy(*c) : roomy(*c) * beta;
    y = is_bias ? record(Op::bias_add, {y, addend}) : y + addend;
  }
  return as(y, dtype);
}

Results convert_einsum(Operation& op) {
  const Tensors operands = as_tensors(op.values_from(0));
  check_one_type(operands);
  std::string equation = op.text("equation");
  std::erase(equation, ' ');
  return as(einsum(equation, operands), operands[0].dtype());
}

// A scale or a zero point in a shape that broadcasts with `x`.
Tensor spread_over(Operation& op, const Tensor& setting, const Tensor& x) {
  const int64_t given_axis = op.integer("axis", 1);
  const int64_t block = checked_number(op.integer("block_size", 0), "block_size", 0);
  if (setting.type().num_elements() == 1) return as_scalar(setting);
  const int64_t axis = axis_in(given_axis, x.rank());
  if (block == 0) {
    check_has_shape(setting, {x.size(axis)}, "a scale or zero point");
    return along(setting, axis, x.rank());
  }
  Shape shape = x.shape();
  shape[axis] = divided_up(shape[axis], block);
  check_has_shape(setting, shape, "a scale or zero point");
  return take(setting, axis, floor_divide(iota(x.size(axis)), block));
}

// 0 means that it is not set.
DType dtype_or(Operation& op, const char* name, DType fallback) {
  return op.integer(name, 0) == 0 ? fallback : op.dtype(name);
}

// The cast to the type of `zero` saturates.
Tensor quantized(const Tensor& x, const Tensor& scale, const Tensor& zero) {
  const Tensor steps = wide(round(x / scale));
  return as(steps + zero, zero.dtype());
}

Results convert_quantize(Operation& op) {
  op.ignore("saturate");  // It is for 8-bit floats.
  const Tensor x = op.input(0);
  const DType dtype = dtype_or(op, "output_dtype", op.has_input(2) ? op.input(2).dtype() : u8);
  const Tensor zero = op.has_input(2) ? spread_over(op, op.input(2), x) : zeros({}, dtype);
  if (!is_narrow_integer(dtype) || zero.dtype() != dtype) {
    refuse("the result and its zero point must both be uint8, int8 or int16.");
  }
  const DType precision = dtype_or(op, "precision", op.floats(1).dtype());
  const Tensor scale = as(spread_over(op, op.input(1), x), precision);
  return quantized(as(x, precision), scale, zero);
}

Results convert_dequantize(Operation& op) {
  Tensor x = op.input(0);
  if (!is_integer(x.dtype())) fail("input 0 is ", to_string(x.type()), ", but must be integers.");
  const Tensor scale = spread_over(op, op.floats(1), x);
  x = as(x, i32);
  if (op.has_input(2)) x = x - spread_over(op, op.input(2), x);
  return as(x * wide(scale), dtype_or(op, "output_dtype", scale.dtype()));
}

Results convert_dynamic_quantize(Operation& op) {
  constexpr double kSteps = 255;
  const Tensor x = op.floats(0);
  const Tensor low = minimum(amin(x), 0);
  const Tensor span = maximum(amax(x), 0) - low;
  const Tensor scale = where(span == 0, kSteps, span) / kSteps;
  const Tensor zero = as(round(-low / scale), u8);
  return Tensors{quantized(x, scale, zero), scale, zero};
}

Results convert_matmul_integer(Operation& op) {
  Tensors factors;
  for (const size_t side : {0, 1}) {
    const DType dtype = op.input(side).dtype();
    if (dtype != u8 && dtype != i8) fail("input ", side, " must be uint8 or int8.");
    factors.push_back(as(op.input(side), i32));
    if (!op.has_input(2 + side)) continue;
    // A vector has one for each row on the left, and for each column on the right.
    const Tensor given = op.input(2 + side);
    const Tensor zero = given.type().num_elements() == 1 ? as_scalar(given)
                        : side == 0 && given.rank() == 1 ? unsqueeze(given, 1)
                                                         : given;
    check_broadcasts_to(zero, factors[side].shape(), "a zero point");
    factors[side] = factors[side] - zero;
  }
  return matmul(factors[0], factors[1]);
}

Results convert_det(Operation& op) { return linalg::det(op.input(0)); }

}  // namespace

Converters product_converters() {
  return {
      {"DequantizeLinear", 10, convert_dequantize},
      {"Det", 11, convert_det},
      {"DynamicQuantizeLinear", 11, convert_dynamic_quantize},
      {"Einsum", 12, convert_einsum},
      {"Gemm", 1, convert_gemm},
      {"MatMul", 1, convert_matmul},
      {"MatMulInteger", 10, convert_matmul_integer},
      {"QuantizeLinear", 10, convert_quantize},
  };
}

}  // namespace plait::internal::onnx
