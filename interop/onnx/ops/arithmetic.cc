// Elementwise arithmetic, comparisons and casts.
#include <string>
#include <string_view>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

using Unary = Tensor (*)(const TensorArg&);
using Binary = Tensor (*)(const Operand&, const Operand&);

template <Unary function>
Results on_floats(Operation& op) {
  return function(op.floats(0));
}

template <Unary function>
Results on_any(Operation& op) {
  return function(op.input(0));
}

// Before opset 7, the second operand lined up with the first from a given axis.
Tensor second_operand(Operation& op) {
  Tensor b = op.input(1);
  if (op.opset() >= 7 || !op.flag("broadcast") || !op.has("axis")) return b;
  const int64_t rank = op.input(0).rank();
  const int64_t after = rank - axis_in(op.integer("axis"), rank) - b.rank();
  if (after < 0) fail(to_string(b.type()), " does not fit in the axes from 'axis' on.");
  return reshape(b, joined(b.shape(), Ints(after, 1)));
}

// A constant scalar becomes a plain number, as it was in the exported program. Under autocast it
// then takes the other operand's type instead of promoting that.
Operand weakly_typed(const Operation& op, const Tensor& x) {
  if (x.rank() > 0 || !is_float(x.dtype())) return x;
  const std::optional<Array> known = op.known_values().find(x);
  return known ? Operand(read_element(data_of(*known), x.dtype(), 0)) : Operand(x);
}

Tensor apply(const Operation& op, Binary function, const Tensor& a, const Tensor& b) {
  check_one_type({a, b});
  const Operand right = weakly_typed(op, b);
  return function(right.number() ? Operand(a) : weakly_typed(op, a), right);
}

template <Binary function>
Results on_two(Operation& op) {
  const Tensor a = op.input(0);
  return apply(op, function, a, second_operand(op));
}

Tensor fold_inputs(Operation& op, Binary function, bool widens) {
  const Tensors terms = as_tensors(op.values_from(0));
  check_one_type(terms);
  const auto term = [&](size_t i) { return widens ? wide(terms[i]) : terms[i]; };
  Tensor total = term(0);
  for (size_t i = 1; i < terms.size(); ++i) total = apply(op, function, total, term(i));
  return total;
}

Results convert_sum(Operation& op) { return as(fold_inputs(op, add, true), op.input(0).dtype()); }

Results convert_mean(Operation& op) {
  return as(fold_inputs(op, add, true) / op.input_count(), op.floats(0).dtype());
}

// Exporters write a linear layer as MatMul and Add. As one op, it stays in the half type under
// autocast, and its bias is added in the product's kernel.
Results convert_add(Operation& op) {
  for (const size_t side : {0, 1}) {
    const Value& product = op.value(side);
    const Value& bias = op.value(1 - side);
    if (op.opset() < 7 || product.factors.empty() || !bias.stored) continue;
    const Tensor& weight = product.factors[1];
    if (weight.rank() == 2 && bias.tensor.type() == TensorType{weight.dtype(), {weight.size(1)}} &&
        op.known_values().is_weight(weight) && !may_be_mask(op, bias)) {
      return affine(product.factors[0], weight, 0, bias.tensor);
    }
  }
  return on_two<add>(op);
}

Results convert_div(Operation& op) {
  const Tensor a = op.input(0);
  if (is_float(a.dtype())) return on_two<divide>(op);
  const Tensor b = second_operand(op);
  check_one_type({a, b});
  return divide_integers(a, checked_divisor(op, b));
}

Results convert_mod(Operation& op) {
  const Tensor a = op.input(0);
  const Tensor b = checked_divisor(op, op.input(1));
  if (!op.flag("fmod")) return apply(op, remainder, a, b);
  check_one_type({a, b});
  if (!is_float(a.dtype())) return a - divide_integers(a, b) * b;
  const Tensor size = abs(b);
  const Tensor is_negative = a < 0;
  return remainder(a, where(is_negative, -size, size));
}

// By squaring, since f64 holds only 53 bits.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  // Past 63 or below 0, only the bases 0, 1 and -1 have a result, for which parity is enough.
  const Tensor is_extreme = (exponent & ~int64_t{63}) != 0;
  const Tensor bits = where(is_extreme, (exponent & 1) + 62, exponent);
  Tensor factor = base;
  Tensor power = ones({}, base.dtype());
  for (int64_t bit = 1; bit < 64; bit *= 2) {
    const Tensor is_set = (bits & bit) != 0;
    power = where(is_set, power * factor, power);
    factor = factor * factor;
  }
  const Tensor is_large = abs(base) != 1;
  return where(logical_and(is_large, exponent < 0), 0, power);
}

Results convert_pow(Operation& op) {
  const Tensor base = op.input(0);
  const Tensor exponent = second_operand(op);
  if (!is_float(base.dtype()) && !is_float(exponent.dtype())) {
    return integer_power(base, as(exponent, i64));
  }
  const DType dtype = is_float(base.dtype()) ? promote_types(base.dtype(), exponent.dtype()) : f64;
  const Tensor x = wide(as(base, dtype));
  const Operand y = weakly_typed(op, as(exponent, x.dtype()));
  return as(y.number() && y.number()->to_double() == 2 ? square(x) : pow(x, y), base.dtype());
}

Results convert_bit_shift(Operation& op) {
  constexpr int64_t kBits = 64;
  check_one_type({op.input(0), op.input(1)});
  if (!is_integer(op.input(0).dtype())) fail("only integers can be shifted.");
  Ints powers(kBits + 1, 0);
  for (int bit = 0; bit < kBits; ++bit) powers[bit] = static_cast<int64_t>(uint64_t{1} << bit);
  const Tensor x = as(op.input(0), i64);
  const Tensor given = as(op.input(1), i64);
  const Tensor count = where((given & -kBits) != 0, kBits, given);
  const Tensor factor = take(constant_of(powers), 0, count);
  if (!op.has("direction")) fail("the attribute \"direction\" is missing.");
  if (op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") {
    return as(x * factor, op.input(0).dtype());
  }
  const Tensor sign_bits = where(x < 0, -1, 0);
  const Tensor shifted = floor_divide(x, factor);
  return as(where(count >= kBits - 1, sign_bits, shifted), op.input(0).dtype());
}

Results convert_bitwise_not(Operation& op) {
  const Tensor x = op.input(0);
  return x ^ convert(-1, x.dtype());
}

Results convert_is_inf(Operation& op) {
  const Tensor x = op.floats(0);
  Tensor found = zeros(x.shape(), boolean);
  if (op.flag("detect_positive", true)) found = logical_or(found, x == kInfinity);
  if (op.flag("detect_negative", true)) found = logical_or(found, x == -kInfinity);
  return found;
}

Results convert_where(Operation& op) {
  const Tensor a = op.input(1);
  const Tensor b = op.input(2);
  check_one_type({a, b});
  const Operand second = weakly_typed(op, b);
  return where(op.input(0), second.number() ? Operand(a) : weakly_typed(op, a), second);
}

Results convert_clip(Operation& op) {
  const DType dtype = op.input(0).dtype();
  const auto bound = [&](const char* name, size_t index) -> std::optional<Operand> {
    if (op.opset() < 11) return op.has(name) ? std::optional<Operand>(op.real(name)) : std::nullopt;
    if (!op.has_input(index)) return std::nullopt;
    check_one_type({op.input(0), op.input(index)});
    return weakly_typed(op, as_scalar(op.input(index)));
  };
  Tensor x = op.input(0);
  if (const auto low = bound("min", 1)) x = where(x < *low, *low, x);
  if (const auto high = bound("max", 2)) x = where(x > *high, *high, x);
  return as(x, dtype);
}

void ignore_float8_settings(Operation& op) {
  op.ignore("saturate");
  op.ignore("round_mode");
}

// Kept even where it changes nothing, since it says what must hold under autocast too.
Results convert_cast(Operation& op) {
  ignore_float8_settings(op);
  return cast(op.input(0), op.dtype("to"));
}

Results convert_cast_like(Operation& op) {
  ignore_float8_settings(op);
  return as(op.input(0), op.input(1).dtype());
}

}  // namespace

Converters arithmetic_converters() {
  Converters converters = {
      {"Add", 1, convert_add},
      {"BitShift", 11, convert_bit_shift},
      {"BitwiseNot", 18, convert_bitwise_not},
      {"Cast", 6, convert_cast},
      {"CastLike", 15, convert_cast_like},
      {"Clip", 1, convert_clip},
      {"Div", 1, convert_div},
      {"IsInf", 10, convert_is_inf},
      {"Max", 1, [](Operation& op) -> Results { return fold_inputs(op, maximum, false); }},
      {"Mean", 1, convert_mean},
      {"Min", 1, [](Operation& op) -> Results { return fold_inputs(op, minimum, false); }},
      {"Mod", 10, convert_mod},
      {"Pow", 1, convert_pow},
      {"Sum", 1, convert_sum},
      {"Where", 9, convert_where},
      {"Xor", 1, on_two<bitwise_xor>},
  };
  const auto add_counterpart = [&](std::string_view name, Results (*convert)(Operation&)) {
    if (name.empty()) return;
    const size_t dash = name.find('-');
    converters.push_back(
        {name.substr(0, dash), std::stoi(std::string(name.substr(dash + 1))), convert});
  };
#define PLAIT_UNARY(name, domain, result, cast_class, traits, aten, onnx, ...) \
  add_counterpart(onnx, Domain::domain == Domain::floating ? on_floats<name> : on_any<name>);
#define PLAIT_BINARY(name, domain, result, cast_class, traits, aten, onnx, ...) \
  add_counterpart(onnx, on_two<name>);
#include "plait/graph/elementwise.def"
  return converters;
}

}  // namespace plait::internal::onnx
