#include "plait/rewrite/decompose/decompose.h"

#include "plait/graph/core/element.h"
#include "plait/rewrite/decompose/rules.h"

namespace plait::internal {
namespace {

using Rule = Tensors (*)(const Tensors& operands, const Attributes& attributes);

Rule rule_of(Op op) {
#define PLAIT_COMPOSITE(name, ...) \
  if (op == Op::name) return decompositions::name;
#include "plait/graph/ops.def"
  fail_internal(info(op).name, " has no decomposition.");
}

}  // namespace

Tensors decompose(Op op, const Tensors& operands, const Attributes& attributes) {
  const Rule rule = rule_of(op);
  if (info(op).has(Trait::keeps_halves)) return rule(operands, attributes);

  Trace& trace = Trace::current();
  Types operand_types;
  Tensors widened;
  for (const Tensor& operand : operands) {
    operand_types.push_back(operand.type());
    widened.push_back(trace.cast_if_needed(operand, accumulator_type(operand.dtype()), kRuleCast));
  }
  Tensors results = rule(widened, attributes);
  const Types result_types = infer_types(op, operand_types, attributes);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = trace.cast_if_needed(results[i], result_types[i].dtype, kRuleCast);
  }
  return results;
}

}  // namespace plait::internal
