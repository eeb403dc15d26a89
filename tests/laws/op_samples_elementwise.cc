// Ops with one domain share a sample, which keeps the number of GPU compiles down.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"

namespace plait::test {
namespace {

Tensors compare(const Tensors& x) {
  return {x[0] == x[1], x[0] != x[1], (x[0] < x[1]), x[0] <= x[1], (x[0] > x[1]), x[0] >= x[1]};
}

Tensors integer_arithmetic(const Tensors& x) {
  return {x[0] + x[1],
          x[0] - x[1],
          x[0] * x[1],
          floor_divide(x[0], x[1]),
          remainder(x[0], x[1]),
          maximum(x[0], x[1]),
          minimum(x[0], x[1]),
          -x[0],
          abs(x[0]),
          sign(x[0]),
          square(x[0]),
          relu(x[0]),
          x[0] & x[1],
          x[0] | x[1],
          x[0] ^ x[1]};
}

Tensors cast_to_every_type(const Tensors& x) {
  Tensors results;
  for (const DType dtype : {f64, f32, f16, bf16, i64, i32, u32, u8, boolean}) {
    results.push_back(cast(x[0], dtype));
  }
  return results;
}

Tensors use_sources(const Tensors& x) {
  const DType dtype = x[0].dtype();
  const Tensor table = constant(make_array({dtype, {3}}, {0.5, -2, 3}));
  return {x[0] * table + full({2, 1}, 1.5, dtype), x[0] * iota(3, dtype), iota(5), exp(table),
          zeros({2}, i32)};
}

}  // namespace

Samples elementwise_samples() {
  const Input wide = {{2, 5}, -3, 3};
  return {
      {"signs", {wide}, PLAIT_RESULTS(-x[0], abs(x[0]), sign(x[0]), square(x[0]), relu(x[0]))},
      {"rounding", {wide}, PLAIT_RESULTS(floor(x[0]), ceil(x[0]), round(x[0]))},
      {"roots", {positive({7})}, PLAIT_RESULTS(reciprocal(x[0]), sqrt(x[0]), rsqrt(x[0]))},
      {"exponentials", {{{2, 4}}}, PLAIT_RESULTS(exp(x[0]), expm1(x[0]), sinh(x[0]), cosh(x[0]))},
      {"logarithms",
       {positive({7})},
       PLAIT_RESULTS(log(x[0]), log1p(x[0]), log2(x[0]), log10(x[0]))},
      {"trigonometry", {{{7}}}, PLAIT_RESULTS(sin(x[0]), cos(x[0]), tan(x[0]))},
      {"arcs", {{{7}, -0.8, 0.8}}, PLAIT_RESULTS(asin(x[0]), acos(x[0]), atan(x[0]))},
      {"sigmoids", {wide}, PLAIT_RESULTS(tanh(x[0]), erf(x[0]), sigmoid(x[0]))},
      {"classification", {wide}, PLAIT_RESULTS(is_nan(sqrt(x[0])), is_finite(1 / relu(x[0])))},
      {.name = "stop_gradient",
       .inputs = {wide},
       .fn = PLAIT_RESULTS(stop_gradient(x[0]) * x[0]),
       .has_exact_gradient = false},
      {"arithmetic",
       {{{2, 4}}, positive({2, 4})},
       PLAIT_RESULTS(x[0] + x[1], x[0] - x[1], x[0] * x[1], x[0] / x[1])},
      {"broadcasting",
       {{{2, 1, 4}}, positive({3, 1})},
       PLAIT_RESULTS(x[0] - x[1], x[0] / x[1], maximum(x[0] + 1, x[1]))},
      {"scalar_operand", {{{}}, {{5}}}, PLAIT_RESULTS(x[0] * x[1], x[1] + x[0], sin(x[0]))},
      {"empty_operand", {{{0, 3}}, {{1, 3}}}, PLAIT_RESULTS(tanh(x[0]) * x[1])},
      {"literals",
       {positive({5})},
       PLAIT_RESULTS(0.1 * x[0] + 0, 1 - x[0] * 1, 3 / x[0], x[0] / 3, pow(x[0], 2), pow(2, x[0]))},
      {"floored_division",
       {wide, positive({5})},
       PLAIT_RESULTS(floor_divide(x[0], x[1]), remainder(x[0], x[1]), remainder(x[0], -x[1]))},
      {"pow_and_atan2",
       {positive({2, 3}), {{3}}},
       PLAIT_RESULTS(pow(x[0], x[1]), atan2(x[1], x[0]))},
      {"extrema",
       {{{2, 5}}, {{5}}},
       PLAIT_RESULTS(maximum(x[0], x[1]), minimum(x[0], x[1]), clamp(x[0], -0.5, x[1]))},
      {"compare_floats", {{{2, 5}}, {{5}}}, compare},
      {"compare_integers", {{{2, 5}, -2, 2, i32}, indices({5}, 2, u8)}, compare},
      {"logic",
       {bools({3, 4}), bools({4})},
       PLAIT_RESULTS(logical_and(x[0], x[1]), logical_or(x[0], x[1]), !x[0], x[0] ^ x[1],
                     maximum(x[0], x[1]))},
      {"i64_arithmetic", {{{2, 4}, -4e18, 4e18, i64}, {{4}, -9e9, 9e9, i64}}, integer_arithmetic},
      {"i32_arithmetic", {{{2, 4}, -1e5, 1e5, i32}, {{4}, -9, -1, i32}}, integer_arithmetic},
      {"u32_arithmetic", {indices({2, 4}, 4e9, u32), {{4}, 1, 4e9, u32}}, integer_arithmetic},
      {"u8_arithmetic", {indices({2, 4}, 256, u8), {{4}, 1, 256, u8}}, integer_arithmetic},
      {"promotion",
       {{{2, 3}}, {{3}, -4, 4, i32}, bools({2, 1})},
       PLAIT_RESULTS(x[0] * x[1] + x[2], x[1] + x[2])},
      {.name = "mixed_floats",
       .inputs = {{{2, 3}}, {{3}, -1, 1, f16}},
       .fn = PLAIT_RESULTS(x[0] * x[1] + x[1]),
       .has_exact_gradient = false},
      {"where",
       {bools({2, 1, 3}), {{4, 3}}, {{3}}},
       PLAIT_RESULTS(where(x[0], x[1], x[2]), where(x[1] > 0, 0.5, x[1] * x[2]))},
      {.name = "cast_floats",
       .inputs = {{{9}, -300, 300}},
       .fn = cast_to_every_type,
       .has_exact_gradient = false},
      {.name = "cast_integers",
       .inputs = {{{9}, -3000, 3000, i32}},
       .fn = cast_to_every_type,
       .has_exact_gradient = false},
      {"inverse_hyperbolics",
       {{{7}, -0.8, 0.8}, {{7}, 1.2, 4}},
       PLAIT_RESULTS(asinh(x[0] * 4), acosh(x[1]), atanh(x[0]))},
      {"erfc_and_hypot",
       {wide, {{5}, -3, 3}},
       PLAIT_RESULTS(erfc(x[0]), hypot(x[0], x[1]), hypot(2, x[1]))},
      {"sources", {{{2, 3}}}, use_sources},
  };
}

}  // namespace plait::test
