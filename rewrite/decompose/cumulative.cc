// Decompositions of products and running totals. They never divide, and never multiply by a mask,
// so zeros and infinities need no care, in derivatives of any order.
#include <ranges>

#include "plait/rewrite/decompose/blocks.h"
#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

// Each element of a block reads the whole block, and the planner unrolls so few terms.
constexpr int64_t kBlock = 8;

// The order of factors is not the user's, so a partial product could leave f32's range although no
// result does.
Tensor as_factors(const Tensor& x) {
  return is_float(x.dtype()) ? Trace::current().cast_if_needed(x, f64, kRuleCast) : x;
}

Tensor sum_along_last(const Tensor& x) {
  return record(Op::sum, {x}, {{"axes", Ints{x.rank() - 1}}});
}

// For a named length, by steps whose number only the bounds decide. Each doubles an element's
// reach.
Tensor running_totals_by_doubling(Tensor x, Op combine, int neutral) {
  const Dim length = x.dim(-1);
  for (int64_t reach = 1; reach < length.bounds().max; reach *= 2) {
    const Tensor earlier =
        slice(padded_along_last(x, min(length, reach), 0, neutral), -1, 0, length);
    x = record(combine, {earlier, x});
  }
  return x;
}

Tensor product_along_last(const Tensor& x) {
  if (x.dim(-1).is_named())
    return select(padded_along_last(running_totals_by_doubling(x, Op::multiply, 1), 1, 0, 1), -1,
                  -1);
  if (x.size(-1) == 0) return ones(head(x.shape(), x.rank() - 1), x.dtype());
  Tensor factors = x;
  while (factors.size(-1) > 1) {
    const Tensor halves = in_blocks(factors, ceil_div(factors.size(-1), 2), 1);
    const Tensor first = select(halves, -2, 0);
    factors = first * select(halves, -2, 1);
  }
  return squeeze(factors, -1);
}

struct Accumulation {
  int neutral;
  Op combine;
  Tensor (*along_last)(const Tensor&);
};

// The work is quadratic in the length of the last axis.
Tensor short_running_totals(const Tensor& x, const Accumulation& how) {
  const Tensor positions = iota(x.size(-1));
  const Tensor is_included = positions <= unsqueeze(positions, 1);
  return how.along_last(where(is_included, unsqueeze(x, -2), how.neutral));
}

// Running totals within blocks, then over the blocks' totals, and so on. On the way back, each
// block gets the total of those before it.
Tensor running_totals(const Tensor& x, int64_t axis, const Accumulation& how) {
  Tensors levels;
  Tensor totals = move_axis(x, axis, -1);
  if (totals.dim(-1).is_named())
    return move_axis(running_totals_by_doubling(totals, how.combine, how.neutral), -1, axis);
  while (totals.size(-1) > kBlock) {
    levels.push_back(short_running_totals(in_blocks(totals, kBlock, how.neutral), how));
    totals = select(levels.back(), -1, -1);
  }
  totals = short_running_totals(totals, how);
  for (const Tensor& blocks : std::views::reverse(levels)) {
    const Tensor earlier = slice(totals, -1, 0, blocks.size(-2) - 1);
    const Tensor offsets = unsqueeze(padded_along_last(earlier, 1, 0, how.neutral), -1);
    totals = flatten(record(how.combine, {offsets, blocks}), -2, -1);
  }
  return move_axis(slice(totals, -1, 0, x.size(axis)), -1, axis);
}

}  // namespace

Tensors prod(const Tensors& operands, const Attributes& attributes) {
  const Tensor x = as_factors(operands[0]);
  const Ints& axes = attributes.ints("axes");
  const Shape rows = joined(without(x.shape(), axes), {product(picked(x.shape(), axes))});
  const Ints order = joined(without(range(x.rank()), axes), axes);
  return {product_along_last(reshape(transpose(x, order), rows))};
}

Tensors cumsum(const Tensors& operands, const Attributes& attributes) {
  return {running_totals(operands[0], attributes.integer("axis"), {0, Op::add, sum_along_last})};
}

Tensors cumprod(const Tensors& operands, const Attributes& attributes) {
  return {running_totals(as_factors(operands[0]), attributes.integer("axis"),
                         {1, Op::multiply, product_along_last})};
}

}  // namespace plait::internal::decompositions
