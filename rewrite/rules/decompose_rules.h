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
Tensors norm2(const Tensors& operands, const Attributes& attributes);
Tensors softmax(const Tensors& operands, const Attributes& attributes);
Tensors softmax_backward(const Tensors& operands, const Attributes& attributes);
Tensors log_softmax(const Tensors& operands, const Attributes& attributes);
Tensors log_softmax_backward(const Tensors& operands, const Attributes& attributes);
Tensors group_norm(const Tensors& operands, const Attributes& attributes);
Tensors group_norm_backward(const Tensors& operands, const Attributes& attributes);
Tensors cross_entropy(const Tensors& operands, const Attributes& attributes);
Tensors cross_entropy_backward(const Tensors& operands, const Attributes& attributes);

// decompose_window.cc
Tensors fold(const Tensors& operands, const Attributes& attributes);
Tensors conv_transpose(const Tensors& operands, const Attributes& attributes);
Tensors max_pool(const Tensors& operands, const Attributes& attributes);
Tensors max_pool_backward(const Tensors& operands, const Attributes& attributes);
Tensors avg_pool(const Tensors& operands, const Attributes& attributes);

}  // namespace plait::internal::decompositions
