// The decompositions, each named after its op. decompose.cc widens half operands for them.
//
// A backward op recomputes its forward op's statistics with the very same ops, so that merging
// common nodes leaves one copy.
#pragma once

#include "plait/graph/attributes.h"
#include "plait/trace/trace.h"

namespace plait::internal::decompositions {

// decompose_nn.cc
Tensors mean(const Tensors& operands, const Attributes& attributes);
Tensors masked_mean(const Tensors& operands, const Attributes& attributes);
Tensors norm2(const Tensors& operands, const Attributes& attributes);
Tensors logsumexp(const Tensors& operands, const Attributes& attributes);
Tensors variance(const Tensors& operands, const Attributes& attributes);
Tensors standard_deviation(const Tensors& operands, const Attributes& attributes);
Tensors linear(const Tensors& operands, const Attributes& attributes);
Tensors softmax(const Tensors& operands, const Attributes& attributes);
Tensors softmax_backward(const Tensors& operands, const Attributes& attributes);
Tensors log_softmax(const Tensors& operands, const Attributes& attributes);
Tensors log_softmax_backward(const Tensors& operands, const Attributes& attributes);
Tensors group_norm(const Tensors& operands, const Attributes& attributes);
Tensors group_norm_backward(const Tensors& operands, const Attributes& attributes);
Tensors rms_norm(const Tensors& operands, const Attributes& attributes);
Tensors rms_norm_backward(const Tensors& operands, const Attributes& attributes);
Tensors cross_entropy(const Tensors& operands, const Attributes& attributes);
Tensors cross_entropy_backward(const Tensors& operands, const Attributes& attributes);
Tensors nll_loss(const Tensors& operands, const Attributes& attributes);
Tensors batch_norm_eval(const Tensors& operands, const Attributes& attributes);
Tensors vector_norm(const Tensors& operands, const Attributes& attributes);
Tensors normalize(const Tensors& operands, const Attributes& attributes);
Tensors cosine_similarity(const Tensors& operands, const Attributes& attributes);

// decompose_attention.cc
Tensors attention(const Tensors& operands, const Attributes& attributes);
Tensors attention_backward(const Tensors& operands, const Attributes& attributes);

// decompose_cumulative.cc
Tensors prod(const Tensors& operands, const Attributes& attributes);
Tensors cumsum(const Tensors& operands, const Attributes& attributes);
Tensors cumprod(const Tensors& operands, const Attributes& attributes);

// decompose_sort.cc
Tensors argsort(const Tensors& operands, const Attributes& attributes);

// decompose_resize.cc
Tensors upsample_nearest(const Tensors& operands, const Attributes& attributes);
Tensors upsample_linear(const Tensors& operands, const Attributes& attributes);
Tensors adaptive_avg_pool(const Tensors& operands, const Attributes& attributes);

// decompose_pointwise.cc
Tensors gelu(const Tensors& operands, const Attributes& attributes);
Tensors gelu_tanh(const Tensors& operands, const Attributes& attributes);
Tensors silu(const Tensors& operands, const Attributes& attributes);
Tensors log_sigmoid(const Tensors& operands, const Attributes& attributes);
Tensors softplus(const Tensors& operands, const Attributes& attributes);
Tensors elu(const Tensors& operands, const Attributes& attributes);
Tensors leaky_relu(const Tensors& operands, const Attributes& attributes);
Tensors check(const Tensors& operands, const Attributes& attributes);
Tensors dropout(const Tensors& operands, const Attributes& attributes);
Tensors mse_loss(const Tensors& operands, const Attributes& attributes);
Tensors l1_loss(const Tensors& operands, const Attributes& attributes);
Tensors huber_loss(const Tensors& operands, const Attributes& attributes);
Tensors binary_cross_entropy_with_logits(const Tensors& operands, const Attributes& attributes);

// decompose_random.cc
Tensors random_bits(const Tensors& operands, const Attributes& attributes);

// decompose_window.cc
Tensors fold(const Tensors& operands, const Attributes& attributes);
Tensors conv_transpose(const Tensors& operands, const Attributes& attributes);
Tensors max_pool(const Tensors& operands, const Attributes& attributes);
Tensors max_pool_backward(const Tensors& operands, const Attributes& attributes);
Tensors avg_pool(const Tensors& operands, const Attributes& attributes);

// Slower than max_pool's decomposition, but with the op's derivative at ties.
Tensors max_pool_by_selection(const Tensors& operands, const Attributes& attributes);

}  // namespace plait::internal::decompositions
