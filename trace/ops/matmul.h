// Matrix products. Operands need one element type, except under autocast.
#pragma once

#include <optional>

#include "plait/trace/tensor.h"

namespace plait {

// As numpy.matmul: a vector counts as a row on the left or a column on the right, and the axes
// before the last two broadcast.
Tensor matmul(const TensorArg& a, const Tensor& b);

// x [..., in] times the transpose of weight [out, in], plus bias [out]. It rounds once.
Tensor linear(const TensorArg& x, const Tensor& weight,
              const std::optional<Tensor>& bias = std::nullopt);

}  // namespace plait
