#include "plait/rewrite/decompose/decompose.h"

#include <algorithm>
#include <array>

#include "plait/graph/core/element.h"
#include "plait/rewrite/decompose/rules.h"

namespace plait::internal {
namespace {

// An op that only selects elements, or whose arithmetic is one primitive, rounds once as it is.
enum class Halves : uint8_t { widened, kept };

struct Decomposition {
  Op op;
  Tensors (*rule)(const Tensors& operands, const Attributes& attributes);
  Halves halves = Halves::widened;
};

constexpr auto kDecompositions = std::to_array<Decomposition>({
    {Op::mean, decompositions::mean},
    {Op::masked_mean, decompositions::masked_mean},
    {Op::norm2, decompositions::norm2},
    {Op::logsumexp, decompositions::logsumexp},
    {Op::variance, decompositions::variance},
    {Op::standard_deviation, decompositions::standard_deviation},
    {Op::prod, decompositions::prod},
    {Op::cumsum, decompositions::cumsum},
    {Op::cumprod, decompositions::cumprod},
    {Op::vector_norm, decompositions::vector_norm},
    {Op::normalize, decompositions::normalize},
    {Op::cosine_similarity, decompositions::cosine_similarity},
    {Op::argsort, decompositions::argsort, Halves::kept},
    {Op::linear, decompositions::linear},
    {Op::softmax, decompositions::softmax},
    {Op::softmax_backward, decompositions::softmax_backward},
    {Op::log_softmax, decompositions::log_softmax},
    {Op::log_softmax_backward, decompositions::log_softmax_backward},
    {Op::group_norm, decompositions::group_norm},
    {Op::group_norm_backward, decompositions::group_norm_backward},
    {Op::layer_norm, decompositions::group_norm},
    {Op::layer_norm_backward, decompositions::group_norm_backward},
    {Op::instance_norm, decompositions::group_norm},
    {Op::instance_norm_backward, decompositions::group_norm_backward},
    {Op::batch_norm, decompositions::group_norm},
    {Op::batch_norm_backward, decompositions::group_norm_backward},
    {Op::batch_norm_eval, decompositions::batch_norm_eval},
    {Op::rms_norm, decompositions::rms_norm},
    {Op::rms_norm_backward, decompositions::rms_norm_backward},
    {Op::attention, decompositions::attention},
    {Op::attention_backward, decompositions::attention_backward},
    {Op::cross_entropy, decompositions::cross_entropy},
    {Op::cross_entropy_backward, decompositions::cross_entropy_backward},
    {Op::nll_loss, decompositions::nll_loss},
    {Op::mse_loss, decompositions::mse_loss},
    {Op::l1_loss, decompositions::l1_loss},
    {Op::huber_loss, decompositions::huber_loss},
    {Op::binary_cross_entropy_with_logits, decompositions::binary_cross_entropy_with_logits},
    {Op::gelu, decompositions::gelu},
    {Op::gelu_tanh, decompositions::gelu_tanh},
    {Op::silu, decompositions::silu},
    {Op::log_sigmoid, decompositions::log_sigmoid},
    {Op::softplus, decompositions::softplus},
    {Op::elu, decompositions::elu},
    {Op::leaky_relu, decompositions::leaky_relu},
    {Op::dropout, decompositions::dropout},
    {Op::check, decompositions::check, Halves::kept},
    {Op::random_bits, decompositions::random_bits},
    {Op::avg_pool, decompositions::avg_pool},
    {Op::adaptive_avg_pool, decompositions::adaptive_avg_pool},
    {Op::upsample_linear, decompositions::upsample_linear},
    {Op::upsample_nearest, decompositions::upsample_nearest, Halves::kept},
    {Op::max_pool, decompositions::max_pool, Halves::kept},
    {Op::max_pool_backward, decompositions::max_pool_backward, Halves::kept},
    {Op::fold, decompositions::fold, Halves::kept},
    {Op::conv_transpose, decompositions::conv_transpose, Halves::kept},
});

const Decomposition* find_decomposition(Op op) {
  const auto* found = std::ranges::find(kDecompositions, op, &Decomposition::op);
  return found == kDecompositions.end() ? nullptr : found;
}

}  // namespace

bool has_decomposition(Op op) { return find_decomposition(op) != nullptr; }

Tensors decompose(Op op, const Tensors& operands, const Attributes& attributes) {
  const Decomposition* decomposition = find_decomposition(op);
  if (decomposition == nullptr) fail_internal(info(op).name, " has no decomposition.");
  if (decomposition->halves == Halves::kept) return decomposition->rule(operands, attributes);

  Trace& trace = Trace::current();
  Types operand_types;
  Tensors widened;
  for (const Tensor& operand : operands) {
    operand_types.push_back(operand.type());
    widened.push_back(trace.cast_if_needed(operand, accumulator_type(operand.dtype()), kRuleCast));
  }
  Tensors results = decomposition->rule(widened, attributes);
  const Types result_types = infer_types(op, operand_types, attributes);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = trace.cast_if_needed(results[i], result_types[i].dtype, kRuleCast);
  }
  return results;
}

}  // namespace plait::internal
