// StableHLO has Cholesky factors and triangular solves, and no other linear algebra.
#include <limits>

#include "absl/strings/str_cat.h"
#include "plait/interop/stablehlo/rules.h"

namespace plait::internal::stablehlo {
namespace {

// StableHLO leaves the upper triangle open, and what a failure gives. XLA gives NaNs throughout, so
// the info of a failure is 1 there.
Values cholesky(Builder& b, const Value& a, const TensorType& info_type) {
  if (a.type.num_elements() == 0) return {a, b.full(info_type, 0)};
  const Value wide = b.widen(a);
  const Value factor = b.generic("cholesky", {wide}, "lower = true", {}, {wide.type})[0];
  const int64_t rank = a.type.rank();
  const Value rows = b.iota({i32, a.shape()}, rank - 2);
  const Value columns = b.iota({i32, a.shape()}, rank - 1);
  const Value is_positive = b.compare("GT", factor, 0);
  const Value is_fine = b.apply("or", {is_positive, b.compare("NE", rows, columns)});
  const Value none = b.like(rows, a.shape().back());
  const Value first =
      b.reduce("minimum", b.select(is_fine, none, rows), a.shape().back(), {rank - 2, rank - 1});
  const Value failed = b.compare("LT", first, a.shape().back());
  const Value order = b.apply("add", {first, b.like(first, 1)});
  const Value info = b.select(failed, order, b.like(first, 0));
  const Value zeros = b.like(factor, 0);
  const Value lower = b.select(b.compare("GE", rows, columns), factor, zeros);
  const Value nans = b.like(factor, std::numeric_limits<double>::quiet_NaN());
  const Value spread = b.broadcast(b.reshape(failed, joined(failed.shape(), {1, 1})), a.shape());
  return {b.convert(b.select(spread, nans, lower), a.dtype()), info};
}

Value triangular_solve(Builder& b, const Attributes& attributes, const Values& operands) {
  if (operands[1].type.num_elements() == 0) return operands[1];
  const auto flag = [&](const char* name) { return attributes.flag(name) ? "true" : "false"; };
  const Value a = b.widen(operands[0]);
  const Value right = b.widen(operands[1]);
  const std::string how =
      absl::StrCat("left_side = true, lower = ", flag("lower"),
                   ", transpose_a = #stablehlo<transpose NO_TRANSPOSE>, unit_diagonal = ",
                   flag("unit_diagonal"));
  return b.convert(b.generic("triangular_solve", {a, right}, how, {}, {right.type})[0],
                   operands[1].dtype());
}

}  // namespace

std::optional<Values> linear_algebra(Builder& b, const Node& node, const Values& operands,
                                     const Types& results) {
  if (node.op == Op::cholesky) return cholesky(b, operands[0], results[1]);
  if (node.op != Op::triangular_solve) return std::nullopt;
  return Values{triangular_solve(b, node.attributes, operands)};
}

}  // namespace plait::internal::stablehlo
