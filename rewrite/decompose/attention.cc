// Decompositions of attention and of its backward op.
#include <optional>
#include <string>

#include "plait/rewrite/decompose/named_sizes.h"
#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/attention_parts.h"

namespace plait::internal::decompositions {
namespace {

constexpr bool kKeepAxes = true;

Tensor transposed(const Tensor& x) { return swap_axes(x, -1, -2); }

// `x` after dropout, if the operands have a mask for it.
Tensor kept(const Tensor& x, const Tensors& operands, size_t position,
            const Attributes& attributes) {
  if (position >= operands.size()) return x;
  return record(Op::dropout, {x, broadcast_to(operands[position], x.shape())},
                {{"rate", attributes.real("rate")}});
}

std::optional<Tensor> bias_at(const Tensors& operands, size_t position) {
  if (position >= operands.size()) return std::nullopt;
  return Trace::current().cast_if_needed(operands[position], operands[0].dtype(), kRuleCast);
}

Tensor scores_of(const Tensor& q, const Tensor& k, const std::optional<Tensor>& bias,
                 const Attributes& attributes) {
  const Tensor products = grouped_matmul(q, transposed(k));
  // The cast keeps the softmax wide if a later autocast lowers the product.
  const Tensor wide =
      record(Op::cast, {products}, {{"dtype", q.dtype()}, {"reason", std::string(kRuleCast)}});
  return masked_scores(wide * attributes.real("scale"), bias, attributes.flag("causal"));
}

// For each group, the sum over its heads of a' b.
Tensor summed_over_queries(const Tensor& a, const Tensor& b, int64_t groups) {
  const Tensor left = transposed(by_group(a, groups));
  return matmul(left, by_group(b, groups));
}

}  // namespace

Tensors attention(const Tensors& operands, const Attributes& attributes) {
  const Tensor scores = scores_of(operands[0], operands[1], bias_at(operands, 3), attributes);
  const Tensor largest = largest_of(stop_gradient(scores), {-1});
  const Tensor exponentials = exp(scores - largest);
  const Tensor total = sum(exponentials, -1, kKeepAxes);
  return {grouped_matmul(kept(exponentials / total, operands, 4, attributes), operands[2]),
          squeeze(log(total) + largest, -1)};
}

// The output and the log-sum-exp are read, not recomputed, as a fused kernel reads them.
Tensors attention_backward(const Tensors& operands, const Attributes& attributes) {
  const Tensor& cotangent = operands[0];
  const Tensor& q = operands[1];
  const Tensor& k = operands[2];
  const Tensor& v = operands[3];
  const Tensor& output = operands[4];
  const Tensor log_total =
      unsqueeze(Trace::current().cast_if_needed(operands[5], q.dtype(), kRuleCast), -1);
  const Tensor weights = exp(scores_of(q, k, bias_at(operands, 6), attributes) - log_total);
  const Tensor by_weights = kept(grouped_matmul(cotangent, transposed(v)), operands, 7, attributes);
  const Tensor through_total = sum(cotangent * output, -1, kKeepAxes);
  const Tensor by_scores = weights * (by_weights - through_total);
  if (attributes.find("of_scores") != nullptr) return {by_scores};
  const Tensor by_products = by_scores * attributes.real("scale");
  const int64_t groups = k.size(-3);
  return {grouped_matmul(by_products, k), summed_over_queries(by_products, q, groups),
          summed_over_queries(kept(weights, operands, 7, attributes), cotangent, groups)};
}

}  // namespace plait::internal::decompositions
