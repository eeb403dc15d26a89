// The steps of attention in plain ops, for its decompositions and for ONNX's variants.
// Tensors are [..., heads or groups, rows, columns].
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/tensor.h"

namespace plait::internal {

// Stacks the rows of the heads that share a group, so that keys and values need no copies.
Tensor by_group(const Tensor& x, int64_t groups);

// The product of each head's matrix with its group's.
Tensor grouped_matmul(const Tensor& by_head, const Tensor& shared);

// products + bias, with minus infinity at the keys that `causal` hides.
Tensor masked_scores(const Tensor& products, const std::optional<Tensor>& bias, bool causal);

}  // namespace plait::internal
