// Casts, and the ops of graph/elementwise.def.
#include <cmath>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/interop/stablehlo/rules.h"

namespace plait::internal::stablehlo {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value bitcast(Builder& b, const Value& x, DType dtype) {
  return b.typed("stablehlo.bitcast_convert " + x.name, {x}, {{dtype, x.shape()}})[0];
}

// StableHLO leaves the conversion of NaN, and of numbers out of range, open.
Value saturated(Builder& b, const Value& x, DType dtype) {
  const int64_t lowest = float_to_integer(-kInfinity, dtype);
  const int64_t highest = float_to_integer(kInfinity, dtype);
  Value result = b.convert(x, dtype);
  const auto replace = [&](const Value& condition, int64_t value) {
    result = b.select(condition, b.like(result, value), result);
  };
  replace(b.compare("LE", x, lowest), lowest);
  replace(b.compare("GE", x, highest), highest);  // the bound rounds up, if at all
  replace(b.compare("NE", x, x), 0);
  return result;
}

// As round_to_odd of graph/core/half.h. XLA narrows an f64 through f32, which rounds twice.
Value rounded_to_odd(Builder& b, const Value& x) {
  const Value nearest = b.convert(x, f32);
  const Value back = b.convert(nearest, f64);
  const Value magnitude = b.apply("abs", {x});
  const Value went_up = b.compare("GT", b.apply("abs", {back}), magnitude);
  const Value truncated = b.apply("subtract", {bitcast(b, nearest, u32), b.convert(went_up, u32)});
  return bitcast(b, b.apply("or", {truncated, b.convert(b.compare("NE", back, x), u32)}), f32);
}

// Where the floored quotient is one below the truncated one.
Value signs_differ(Builder& b, const Value& truncated_remainder, const Value& divisor) {
  const Value differ =
      b.apply("xor", {b.compare("LT", truncated_remainder, 0), b.compare("LT", divisor, 0)});
  return b.apply("and", {differ, b.compare("NE", truncated_remainder, 0)});
}

// These two follow exec/formula.h. StableHLO truncates, and leaves x / 0 and MIN / -1 open.
Value floored_integers(Builder& b, Op op, const Value& x, const Value& y) {
  const bool is_signed = !is_unsigned(x.dtype());
  const Value by_zero = b.compare("EQ", y, 0);
  const Value is_special = is_signed ? b.apply("or", {by_zero, b.compare("EQ", y, -1)}) : by_zero;
  const Value divisor = b.select(is_special, b.like(y, 1), y);
  if (op == Op::remainder) {
    Value rest = b.apply("remainder", {x, divisor});
    if (is_signed) {
      const Value wraps = signs_differ(b, rest, divisor);
      rest = b.select(wraps, b.apply("add", {rest, divisor}), rest);
    }
    return b.select(by_zero, x, rest);
  }
  Value quotient = b.apply("divide", {x, divisor});
  if (is_signed) {
    const Value wraps = signs_differ(b, b.apply("remainder", {x, divisor}), divisor);
    quotient = b.apply("subtract", {quotient, b.convert(wraps, x.dtype())});
  }
  return b.select(is_special, b.apply("multiply", {x, y}), quotient);
}

Value floored_floats(Builder& b, Op op, const Value& x, const Value& y) {
  const Value rest = b.apply("remainder", {x, y});
  const Value wraps = signs_differ(b, rest, y);
  if (op == Op::remainder) {
    const Value floored = b.select(wraps, b.apply("add", {rest, y}), rest);
    const Value zero = b.apply("multiply", {b.apply("sign", {y}), b.like(y, 0)});
    return b.select(b.compare("EQ", rest, 0), zero, floored);
  }
  const Value truncated = b.apply("divide", {b.apply("subtract", {x, rest}), y});
  const Value floored = b.apply("subtract", {truncated, b.convert(wraps, x.dtype())});
  const Value whole = b.apply("round_nearest_even", {floored});
  const Value plain = b.apply("divide", {x, y});
  const Value zero = b.apply("multiply", {plain, b.like(plain, 0)});
  const Value quotient = b.select(b.compare("EQ", whole, 0), zero, whole);
  return b.select(b.compare("EQ", y, 0), plain, quotient);
}

// On a GPU, XLA's `power` is not exact enough to tell this.
Value is_a_power_of_two(Builder& b, const Value& x) {
  const bool is_long = x.dtype() == f64;
  const Value bits = bitcast(b, x, is_long ? i64 : i32);
  const int64_t fraction = (int64_t{1} << (is_long ? 52 : 23)) - 1;
  return b.compare("EQ", b.apply("and", {bits, b.like(bits, fraction)}), 0);
}

// Exact at the powers of the base, where a quotient of logarithms may fall just short.
Value logarithm(Builder& b, const Value& x, double base) {
  const Value scaled = b.apply("multiply", {b.apply("log", {x}), b.like(x, 1 / std::log(base))});
  const Value whole = b.apply("round_nearest_even", {scaled});
  const Value is_whole = base == 2 ? is_a_power_of_two(b, x)
                                   : b.compare("EQ", b.apply("power", {b.like(x, base), whole}), x);
  return b.select(is_whole, whole, scaled);
}

// From the ratio of the operands, whose squares could overflow. An infinity wins over a NaN.
Value hypotenuse(Builder& b, const Values& operands) {
  const Values sizes = {b.apply("abs", {operands[0]}), b.apply("abs", {operands[1]})};
  const Value larger = b.apply("maximum", sizes);
  const Value ratio = b.apply("divide", {b.apply("minimum", sizes), larger});
  const Value squares = b.apply("add", {b.apply("multiply", {ratio, ratio}), b.like(ratio, 1)});
  Value result = b.apply("multiply", {larger, b.apply("sqrt", {squares})});
  result = b.select(b.compare("EQ", larger, 0), larger, result);
  for (const Value& size : sizes) result = b.select(b.compare("EQ", size, kInfinity), size, result);
  return result;
}

// The op's counterpart in the table.
Value same_op(Builder& b, Op op, const Values& operands) {
  const char* counterpart = "";
#define PLAIT_UNARY(name, domain, result, cast_class, traits, aten, onnx, hlo, ...) \
  if (op == Op::name) counterpart = hlo;
#define PLAIT_BINARY PLAIT_UNARY
#include "plait/graph/elementwise.def"
  if (*counterpart == '\0') {
    fail_with(absl::StatusCode::kUnimplemented, info(op).name,
              ": this op cannot be exported to StableHLO.\nWrite it with other ops.");
  }
  if (!absl::StartsWith(counterpart, "chlo.")) return b.apply(counterpart, operands);
  const TensorType& type = operands[0].type;
  return b.emit({type}, absl::StrCat(counterpart, " ", name_list(operands), " : ",
                                     type_list(types_of(operands)), " -> ", type_text(type)))[0];
}

// The ops that must work in f32 for a half type to be rounded once.
Value function(Builder& b, Op op, const Values& operands) {
  const Value& x = operands[0];
  switch (op) {
    case Op::log2:
      return logarithm(b, x, 2);
    case Op::log10:
      return logarithm(b, x, 10);
    case Op::hypot:
      return hypotenuse(b, operands);
    case Op::floor_divide:
    case Op::remainder:
      return is_float(x.dtype()) ? floored_floats(b, op, x, operands[1])
                                 : floored_integers(b, op, x, operands[1]);
    default:
      return same_op(b, op, operands);
  }
}

const char* direction_of(Op op) {
  switch (op) {
    case Op::equal:
      return "EQ";
    case Op::not_equal:
    case Op::is_nan:
      return "NE";
    case Op::less:
      return "LT";
    case Op::less_equal:
      return "LE";
    case Op::greater:
      return "GT";
    case Op::greater_equal:
      return "GE";
    default:
      return nullptr;
  }
}

}  // namespace

Value cast(Builder& b, const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == boolean) return b.compare("NE", x, 0);
  if (is_float(x.dtype()) && is_integer(dtype)) return saturated(b, b.widen(x), dtype);
  // An integer that f32 cannot hold is infinite in f16.
  const bool is_long = is_integer(x.dtype()) && !is_narrow_integer(x.dtype());
  if ((x.dtype() == f64 && is_half(dtype)) || (is_long && dtype == bf16)) {
    return b.convert(rounded_to_odd(b, b.convert(x, f64)), dtype);
  }
  return b.convert(x, dtype);
}

Value elementwise(Builder& b, Op op, Values operands, const TensorType& result) {
  for (Value& operand : operands) operand = b.broadcast(operand, result.shape);
  const Value& x = operands[0];
  if (const char* direction = direction_of(op)) return b.compare(direction, x, operands.back());
  switch (op) {
    case Op::check_index:
      return cast(b, x, result.dtype);
    case Op::where:
      return b.select(x, operands[1], operands[2]);
    case Op::stop_gradient:
      return x;
    case Op::divide:
      return b.apply("divide", operands);
    case Op::bias_add:
      return b.apply("add", operands);
    case Op::abs:
      return is_unsigned(x.dtype()) ? x : b.apply("abs", operands);
    case Op::sign:
      return is_unsigned(x.dtype()) ? b.apply("minimum", {x, b.like(x, 1)})
                                    : b.apply("sign", operands);
    case Op::square:
      return b.apply("multiply", {x, x});
    case Op::relu:
      return b.apply("maximum", {x, b.like(x, 0)});
    case Op::reciprocal:
      return b.apply("divide", {b.like(x, 1), x});
    case Op::is_finite:
      return b.typed("stablehlo.is_finite " + x.name, operands, {result})[0];
    default:
      break;
  }
  // Plain arithmetic rounds a half type once as it is.
  const OpInfo& row = info(op);
  const bool is_plain = row.domain != Domain::floating || row.has(Trait::flat);
  if (is_plain && op != Op::floor_divide && op != Op::remainder) return same_op(b, op, operands);
  for (Value& operand : operands) operand = b.widen(operand);
  return b.convert(function(b, op, operands), result.dtype);
}

}  // namespace plait::internal::stablehlo
