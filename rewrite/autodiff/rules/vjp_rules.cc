#include "plait/rewrite/autodiff/rules/vjp_rules.h"

#include <array>
#include <string>
#include <utility>

#include "plait/graph/core/element.h"
#include "plait/rewrite/autodiff/rules/collective_rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

VjpTable all_rules() {
  VjpTable rules = elementwise_vjp_rules();
  rules.merge(linear_vjp_rules());
  rules.merge(reduction_vjp_rules());
  rules.merge(contraction_vjp_rules());
  rules.merge(linalg_vjp_rules());
  rules.merge(composite_vjp_rules());
  rules.merge(subgraph_vjp_rules());
  rules.merge(collective_vjp_rules());
  for (const OpInfo& op : all_ops()) {
    if (op.family == Family::composite && !op.has(Trait::flat)) {
      rules.try_emplace(op.op, decomposition_vjp_rule(op));
    }
  }
  return rules;
}

}  // namespace

const VjpRule* find_vjp_rule(Op op) {
  // Never destroyed, since another thread may still be tracing at exit.
  static const VjpTable& rules = *new VjpTable(all_rules());
  const auto entry = rules.find(op);
  return entry == rules.end() ? nullptr : &entry->second;
}

bool has_vjp_rule(Op op) {
  return has_zero_derivative(op) || has_sparse_cotangent(op) || find_vjp_rule(op) != nullptr;
}

VjpRule partials(Partial first, Partial second, Partial third) {
  return [by_operand = std::array{std::move(first), std::move(second), std::move(third)}](Site s) {
    Cotangents result(s.operands.size());
    for (size_t i = 0; i < result.size(); ++i) {
      if (s.needed[i]) result[i] = by_operand.at(i)(s);
    }
    return result;
  };
}

Tensor sum_to_shape(const Tensor& x, const Shape& shape) {
  const Shape aligned = joined(Ints(x.rank() - std::ssize(shape), 1), shape);
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != aligned[axis]) axes.push_back(axis);
  }
  return reshape(axes.empty() ? x : record(Op::sum, {x}, {{"axes", axes}}), shape);
}

Tensor rule_cast(const Tensor& x, DType dtype) {
  return record(Op::cast, {x}, {{"dtype", dtype}, {"reason", std::string(kRuleCast)}});
}

Tensor widened(const Tensor& x) { return rule_cast(x, accumulator_type(x.dtype())); }

}  // namespace plait::internal
