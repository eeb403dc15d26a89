// Derivatives of the composites: through a backward op, or else through the decomposition.
#include <string>
#include <utility>

#include "plait/rewrite/decompose.h"
#include "plait/rewrite/reverse_mode.h"
#include "plait/rewrite/rules/vjp_rules.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

std::vector<std::string> numbered_names(const char* prefix, size_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (size_t i = 0; i < count; ++i) names.push_back(absl::StrCat(prefix, i));
  return names;
}

GraphData decomposition_of(Site s) {
  Trace scratch(Trace::Kind::root);
  const Rewriting origin(s.node, "grad");
  Tensors operands;
  for (const Tensor& operand : s.operands) {
    operands.push_back(scratch.add_input(absl::StrCat("operand", operands.size()), operand.type()));
  }
  const Tensors results = decompose(s.node.op, operands, s.node.attributes);
  return scratch.finish(results, numbered_names("result", results.size()));
}

// A backward pass that recomputes what it needs of the forward pass.
struct BackwardPass {
  GraphData graph;  // from the operands, then the results' nonzero cotangents
  std::vector<size_t> operand_of_output;
};

BackwardPass backward_pass_of(const GraphData& decomposition, Site s) {
  std::vector<size_t> wrt;
  for (size_t i = 0; i < s.needed.size(); ++i) {
    if (s.needed[i]) wrt.push_back(i);
  }
  ReverseMode reverse(decomposition, wrt);
  for (size_t i = 0; i < s.cotangents.size(); ++i) {
    if (s.cotangents[i].has_value()) reverse.seed_with_new_input(i, absl::StrCat("cotangent", i));
  }
  reverse.sweep();
  std::erase_if(wrt, [&](size_t operand) { return !reverse.cotangent(operand).has_value(); });
  Tensors outputs;
  outputs.reserve(wrt.size());
  for (const size_t operand : wrt) outputs.push_back(reverse.gradient(operand));
  return {without_dead_nodes(reverse.joint_graph(outputs, numbered_names("grad", wrt.size()))),
          std::move(wrt)};
}

Cotangents by_decomposition(Site s) {
  const BackwardPass backward = backward_pass_of(decomposition_of(s), s);
  Tensors inputs = s.operands;
  for (const Cotangent& cotangent : s.cotangents) {
    if (cotangent.has_value()) inputs.push_back(*cotangent);
  }
  const Tensors outputs = replay_graph(backward.graph, inputs);
  Cotangents result(s.operands.size());
  for (size_t i = 0; i < outputs.size(); ++i) result[backward.operand_of_output[i]] = outputs[i];
  return result;
}

// With casts that keep the arithmetic in f32 if a later autocast turns the operands into halves.
Cotangents by_widened_decomposition(Site s) {
  VjpSite wide = s;
  for (Tensor& operand : wide.operands) {
    if (is_float(operand.dtype())) operand = widened(operand);
  }
  wide.cotangents = {widened(s.g)};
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

Tensor dropout_cotangent(Site s) { return backward_op(Op::dropout, {s.g, s.b}, s); }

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
      {Op::dropout, partials(dropout_cotangent)},
      {Op::group_norm, norm_rule(Op::group_norm_backward)},
      {Op::layer_norm, norm_rule(Op::layer_norm_backward)},
      {Op::instance_norm, norm_rule(Op::instance_norm_backward)},
      {Op::rms_norm, norm_rule(Op::rms_norm_backward)},
      {Op::softmax_backward, by_decomposition},
      {Op::log_softmax_backward, by_decomposition},
      {Op::max_pool_backward, by_decomposition},
      {Op::cross_entropy_backward, by_decomposition},
      {Op::group_norm_backward, by_decomposition},
      {Op::layer_norm_backward, by_decomposition},
      {Op::instance_norm_backward, by_decomposition},
      {Op::rms_norm_backward, by_decomposition},
      {Op::masked_mean, by_widened_decomposition},
      {Op::logsumexp, by_widened_decomposition},
      {Op::variance, by_widened_decomposition},
      {Op::standard_deviation, by_widened_decomposition},
      {Op::nll_loss, by_widened_decomposition},
      {Op::mse_loss, by_widened_decomposition},
      {Op::l1_loss, by_widened_decomposition},
      {Op::huber_loss, by_widened_decomposition},
      {Op::binary_cross_entropy_with_logits, by_widened_decomposition},
      {Op::gelu, by_widened_decomposition},
      {Op::gelu_tanh, by_widened_decomposition},
      {Op::silu, by_widened_decomposition},
      {Op::log_sigmoid, by_widened_decomposition},
      {Op::softplus, by_widened_decomposition},
      {Op::elu, by_widened_decomposition},
      {Op::leaky_relu, by_widened_decomposition},
  };
}

}  // namespace plait::internal
