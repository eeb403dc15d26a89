// Derivatives of the composites: through a backward op, or else through the decomposition.
#include <vector>

#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

Cotangents by_decomposition(Site s) {
  return pull_back_through(decomposition_graph(s.node, "grad", types_of(s.operands)), s.operands,
                           s.needed, s.cotangents);
}

// With casts that keep the arithmetic in f32 if a later autocast turns the operands into halves.
Cotangents by_widened_decomposition(Site s) {
  VjpSite wide = s;
  for (Tensor& operand : wide.operands) {
    if (is_float(operand.dtype())) operand = widened(operand);
  }
  for (Cotangent& cotangent : wide.cotangents) {
    if (cotangent.has_value()) cotangent = widened(*cotangent);
  }
  return by_decomposition(wide);
}

Tensor backward_op(Op op, const std::vector<Operand>& operands, Site s) {
  return record(op, operands, s.node.attributes);
}

Tensor softmax_cotangent(Site s) { return backward_op(Op::softmax_backward, {s.g, s.y}, s); }

Tensor log_softmax_cotangent(Site s) {
  return backward_op(Op::log_softmax_backward, {s.g, s.y}, s);
}

Tensor max_pool_cotangent(Site s) { return backward_op(Op::max_pool_backward, {s.g, s.a}, s); }

Tensor cross_entropy_cotangent(Site s) {
  return backward_op(Op::cross_entropy_backward, {s.g, s.a, s.b}, s);
}

Tensor under_same_mask(Site s) { return backward_op(s.node.op, {s.g, s.b}, s); }

Cotangents tap_rule(Site s) {
  Cotangents terms(s.operands.size());
  terms[0] = record(Op::tap, {s.g, s.y}, {{"name", "grad." + s.node.attributes.text("name")}});
  return terms;
}

Tensor cumsum_cotangent(Site s) {
  const int64_t axis = s.node.attributes.integer("axis");
  return flip(backward_op(Op::cumsum, {flip(s.g, axis)}, s), axis);
}

// The backward op takes no cotangent of the log-sum-exp.
Cotangents attention_rule(Site s) {
  if (s.cotangents[1].has_value()) return by_decomposition(s);
  std::vector<Operand> operands = {s.g, s.a, s.b, s.operands[2], s.y, s.results[1]};
  operands.insert(operands.end(), s.operands.begin() + 3, s.operands.end());
  const Tensors results =
      Trace::current().record(Op::attention_backward, operands, s.node.attributes);
  Cotangents cotangents(results.begin(), results.end());
  cotangents.resize(s.operands.size());
  if (s.operands.size() > 3 && s.needed[3]) {
    const Tensor& bias = s.operands[3];
    const Tensor by_scores = Trace::current().record(Op::attention_backward, operands,
                                                     s.node.attributes.with("of_scores", true))[0];
    cotangents[3] = Trace::current().cast_if_needed(sum_to_shape(by_scores, bias.shape()),
                                                    bias.dtype(), kRuleCast);
  }
  return cotangents;
}

VjpRule norm_rule(Op backward) {
  return [backward](Site s) {
    const Tensors results = Trace::current().record(backward, {s.g, s.a, s.b}, s.node.attributes);
    return Cotangents(results.begin(), results.end());
  };
}

}  // namespace

VjpTable composite_vjp_rules() {
  return {
      {Op::softmax, partials(softmax_cotangent)},
      {Op::log_softmax, partials(log_softmax_cotangent)},
      {Op::max_pool, partials(max_pool_cotangent)},
      {Op::cross_entropy, partials(cross_entropy_cotangent)},
      {Op::dropout, partials(under_same_mask)},
      {Op::check, partials(under_same_mask)},
      {Op::tap, tap_rule},
      {Op::group_norm, norm_rule(Op::group_norm_backward)},
      {Op::layer_norm, norm_rule(Op::layer_norm_backward)},
      {Op::instance_norm, norm_rule(Op::instance_norm_backward)},
      {Op::batch_norm, norm_rule(Op::batch_norm_backward)},
      {Op::rms_norm, norm_rule(Op::rms_norm_backward)},
      {Op::attention, attention_rule},
      {Op::cumsum, partials(cumsum_cotangent)},
  };
}

VjpRule decomposition_vjp_rule(const OpInfo& op) {
  return op.has(Trait::backward) ? by_decomposition : by_widened_decomposition;
}

}  // namespace plait::internal
